use std::fmt::Write;

use glam::{DMat4, DVec3, Quat, Vec3};
use motiondeck_formats::{ReadOptions, SourceClip, UpAxis};
use motiondeck_shared::error::Error;
use motiondeck_shared::tables::Tables;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, subsequence};
use proptest::test_runner::{Config, RngSeed};

use crate::support::{MotionFile, assert_refused, read_with};

const LEG: &str = "HIERARCHY
ROOT Hips
{
  OFFSET 5 90 7
  CHANNELS 6 Xposition Yposition Zposition Zrotation Xrotation Yrotation
  JOINT Knee
  {
    OFFSET 0 -45.5 0
    CHANNELS 3 Zrotation Xrotation Yrotation
    End Site
    {
      OFFSET 0 -45 0
    }
  }
}
MOTION
Frames: 2
Frame Time: .0083333
10 90.5 20 0 0 0 0 0 0
11 91 22 0 0 90 0 30 0
";
const CHANNELS: [&str; 6] =
    ["Xposition", "Yposition", "Zposition", "Xrotation", "Yrotation", "Zrotation"];

fn read(text: &str) -> MotionFile {
    read_with(text, ReadOptions::default()).unwrap()
}

fn clip(text: &str) -> SourceClip {
    read(text).clips.remove(0)
}

#[track_caller]
fn assert_noted(text: &str, words: &str) {
    let notes = read(text).notes;
    assert!(notes.iter().any(|note| note.contains(words)), "{notes:?} lack {words:?}");
}

/// [`LEG`] with position channels on the knee, which hold these in its two frames.
fn with_knee_at(first: &str, second: &str) -> String {
    LEG.replace("CHANNELS 3", "CHANNELS 6 Xposition Yposition Zposition")
        .replace("20 0 0 0", &format!("20 0 0 0 {first}"))
        .replace("22 0 0 90", &format!("22 0 0 90 {second}"))
}

#[test]
fn a_leg_reads_as_worked_out_by_hand() {
    let SourceClip { skeleton, motion, .. } = clip(LEG);
    assert_eq!(skeleton.body_names().collect::<Vec<_>>(), ["Hips", "Knee"]);
    assert_eq!(skeleton.dof_names().collect::<Vec<_>>(), ["Knee_x", "Knee_y", "Knee_z"]);
    assert!(skeleton.bodies()[1].pos.abs_diff_eq(Vec3::new(0.0, 0.0, -0.455), 1e-6));
    assert_eq!(motion.fps, 120.0);
    assert!(motion.root_pos[1].abs_diff_eq(Vec3::new(0.11, -0.22, 0.91), 1e-6));
    assert!(motion.root_rot[1].abs_diff_eq(Quat::from_rotation_z(90_f32.to_radians()), 1e-6));
    assert!(Vec3::from_slice(motion.dofs(1)).abs_diff_eq(Vec3::X * 30_f32.to_radians(), 1e-6));
}

#[test]
fn other_spellings_read_the_same() {
    let (head, rows) = LEG.split_at(LEG.find("10 90.5").unwrap());
    for text in [
        LEG.replace("\n{", " {").replace("\n  {", "{"),
        head.replace('\n', " ") + rows,
        LEG.replace('\n', "\r\n\r\n").replace(' ', "\t"),
        LEG.replace('.', ","),
        LEG.replace('.', ",").replace(' ', ";"),
        head.to_owned() + &rows.replace(' ', ", "),
        head.to_owned() + &rows.replace(' ', "\n"),
        format!("Take 3\n# a comment\n{LEG}// the end\n"),
        LEG.replace("rotation", "ROTATION").replace("End Site", "End site"),
        LEG.replace("OFFSET 5 90 7", "OFFSET 0 0 0"),
        with_knee_at("0 -45.5 0.00001", "0 -45.50001 0"),
    ] {
        assert_eq!(read(&text), read(LEG), "{text}");
    }
}

#[test]
fn names_keep_their_spaces_and_repeats_are_numbered() {
    let named = clip(&LEG.replace("Hips", "rig:Bip01 Pié").replace("Knee", "rig:Bip01 Pié"));
    let names: Vec<&str> = named.skeleton.body_names().collect();
    assert_eq!(names, ["rig:Bip01 Pié", "rig:Bip01 Pié_2"]);
}

#[test]
fn the_rows_rule_and_a_cut_one_is_left_out() {
    let miscounted = LEG.replace("Frames: 2", "Frames: 99999999999");
    for (text, words) in [
        (miscounted, "`Frames` disagrees"),
        (format!("{LEG}12 92 24 0"), "cut short"),
        (format!("{LEG}12 92 24 0 0 0 0 0 -"), "cut short"),
    ] {
        assert_eq!(clip(&text), clip(LEG));
        assert_noted(&text, words);
    }
}

#[test]
fn position_channels_are_a_rest_offset_or_slides() {
    let longer = clip(&with_knee_at("0 -50 0", "0 -50 0"));
    assert_eq!(longer.skeleton.dof_count(), 3);
    assert!((longer.skeleton.bodies()[1].pos.z + 0.5).abs() < 1e-6);

    let sliding = clip(&with_knee_at("0 -45.5 0", "1 -47.5 3"));
    assert_eq!(sliding.skeleton.dof_names().next(), Some("Knee_slide_x"));
    let slid = Vec3::from_slice(sliding.motion.dofs(1));
    assert!(slid.abs_diff_eq(Vec3::new(0.01, -0.03, -0.02), 1e-6));

    let relative = with_knee_at("0 0 0", "0 0 0");
    assert_eq!(clip(&relative), clip(LEG));
    assert_noted(&relative, "added to `OFFSET`");
}

/// A figure of 16 joints in a T-pose with its feet on the floor, which it gives as (left, up,
/// forward) in metres to `written`.
fn figure(written: impl Fn(Vec3) -> Vec3, root_turn: &str) -> String {
    let numbers = |v: Vec3| written(v).to_array().map(|number| number.to_string()).join(" ");
    let chain = |bones: &[[f32; 3]]| {
        let open = |&bone: &[f32; 3]| format!("JOINT j {{ OFFSET {}\n", numbers(bone.into()));
        bones.iter().map(open).collect::<String>()
    };
    let limb = |bones: &[[f32; 3]]| chain(bones) + &"}".repeat(bones.len());
    let leg = |x| limb(&[[x, 0.0, 0.0], [0.0, -0.45, 0.0], [0.0, -0.45, 0.1]]);
    let arm = |x| limb(&[[x, 0.0, 0.0]; 3]);
    let spine = chain(&[[0.0, 0.25, 0.0]; 2]);
    let head = limb(&[[0.0, 0.25, 0.0]]);
    let body = [leg(0.1), leg(-0.1), spine, arm(0.25), arm(-0.25), head].concat();
    let height = if root_turn == "-90 0 0" { 0.08 } else { 0.92 };
    let channels = CHANNELS.join(" ");
    let root = numbers(Vec3::Y * height);
    format!(
        "HIERARCHY ROOT Hips {{ CHANNELS 6 {channels} {body} }}}}}} \
         MOTION Frames: 1 Frame Time: 0.04\n{root} {root_turn}"
    )
}

#[test]
fn units_and_up_axis_are_inferred_and_named_unless_usual() {
    type Axes = fn(Vec3) -> Vec3;
    let ups: [(&str, Axes); 3] =
        [("Y", |v| v), ("Z", |v| Vec3::new(v.x, -v.z, v.y)), ("X", |v| Vec3::new(v.y, v.z, v.x))];
    for (unit, name) in [
        (1.0, "metres"),
        (0.1, "decimetres"),
        (0.056444, "CMU's"),
        (0.0254, "inches"),
        (0.01, "centimetres"),
        (0.001, "millimetres"),
    ] {
        for (up, axes) in ups {
            let text = figure(|v| axes(v) / unit, "0 0 0");
            let is_noted =
                |words| read(&text).notes.concat().contains(&format!("inferred {words}"));
            assert_eq!((is_noted(name), is_noted(up)), (name != "centimetres", up != "Y"));
            assert!(clip(&text).motion.root_pos[0].abs_diff_eq(Vec3::Z * 0.92, 1e-4));
        }
    }
    assert!(!read(&figure(ups[0].1, "-90 0 0")).notes.concat().contains("no up axis"));
    assert_noted(&figure(ups[1].1, "-90 0 0"), "inferred Z ");
    // A giant from Mixamo, and a small robot with the span of a human in inches.
    assert_noted(&figure(|v| v * 210.0, "0 0 0"), "centimetres");
    assert_noted(&figure(|v| v * 40.0, "0 0 0").replace("Hips", "base_link"), "centimetres");
}

#[test]
fn a_rest_pose_in_front_is_kept_and_noted() {
    let text = LEG.replace("0 0 90 0 30 0", "1 2 90 3 30 4\n11 91 22 1 2 91 3 31 4");
    assert_eq!(clip(&text).motion.frames(), 3);
    assert_noted(&text, "rest pose");
}

#[test]
fn faults_are_named_with_their_line() {
    let deep = format!("HIERARCHY ROOT a {{ {}", "JOINT b { ".repeat(100_000));
    for (text, words) in [
        (LEG.replace("-45.5", "abc"), "line 8: `abc` stands where BVH has a number"),
        (LEG.replace("3 Zrotation", "3 Wrotation"), "line 9: `Wrotation`"),
        (LEG.replace("CHANNELS 3", "CHANNELS 999999999999"), "a count of channels"),
        (LEG.replace("90.5", "nan"), "line 19: `nan` is not a finite number"),
        (LEG.replace("90.5 ", ""), "line 19: it has 8 numbers, but the joints have 9 channels"),
        (LEG.replace("MOTION", "ROOT Other"), "a second skeleton"),
        (LEG.replace(".0083333", "0.0"), "--fps"),
        (LEG[..LEG.find("MOTION").unwrap()].into(), "it ends where BVH has `MOTION`"),
        (LEG[..LEG.find("10 90.5").unwrap()].into(), "no whole frame"),
        ("HIERARCHY\n".into(), "it ends where BVH has `ROOT`"),
        (deep, "over 256 joints"),
    ] {
        assert_refused(read_with(text, ReadOptions::default()), words);
    }
}

/// How many open joints end before it, its offset, and its channels with their two frames.
type Node = (Index, [f64; 3], Vec<(usize, [f64; 2])>);

fn node() -> impl Strategy<Value = Node> {
    let channels = subsequence(vec![0, 1, 2, 3, 4, 5], 0..=6).prop_shuffle();
    let values = vec(prop::array::uniform2(-400.0..400.0), 6);
    let channels = (channels, values).prop_map(|(kinds, values)| kinds.into_iter().zip(values));
    (any::<Index>(), prop::array::uniform3(-9.0..9.0), channels.prop_map(Vec::from_iter))
}

/// The file, and each joint's matrix in the world in each frame.
fn written(nodes: &[Node]) -> (String, Vec<[DMat4; 2]>) {
    let mut text = String::from("HIERARCHY\n");
    let mut rows = [String::new(), String::new()];
    let mut open = Vec::<[DMat4; 2]>::new();
    let mut world = Vec::new();
    for (index, (ends, [x, y, z], channels)) in nodes.iter().enumerate() {
        for _ in 0..ends.index(open.len().max(1)) {
            open.pop();
            text += "}\n";
        }
        let keyword = if index == 0 { "ROOT" } else { "JOINT" };
        let names: Vec<&str> = channels.iter().map(|&(kind, _)| CHANNELS[kind]).collect();
        let count = names.len();
        let names = names.join(" ");
        writeln!(text, "{keyword} j{index}\n{{\nOFFSET {x} {y} {z}\nCHANNELS {count} {names}")
            .unwrap();
        let matrices = [0, 1].map(|frame| {
            let mut place = DVec3::new(*x, *y, *z);
            let mut turn = DMat4::IDENTITY;
            for &(kind, values) in channels {
                write!(rows[frame], "{} ", values[frame]).unwrap();
                match kind.checked_sub(3) {
                    None => place[kind] = values[frame],
                    Some(axis) => {
                        turn *=
                            DMat4::from_axis_angle(DVec3::AXES[axis], values[frame].to_radians());
                    }
                }
            }
            let parent = open.last().map_or(DMat4::IDENTITY, |parent| parent[frame]);
            parent * DMat4::from_translation(place) * turn
        });
        open.push(matrices);
        world.push(matrices);
    }
    let ends = "}\n".repeat(open.len());
    (format!("{text}{ends}MOTION\nFrames: 2\nFrame Time: 0.02\n{}", rows.join("\n")), world)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_tree_and_channels_move_as_matrices_say(nodes in vec(node(), 1..8)) {
        prop_assume!(nodes.iter().any(|(_, _, channels)| !channels.is_empty()));
        let (text, world) = written(&nodes);
        let options = ReadOptions { scale: Some(0.001), up: Some(UpAxis::Y), as_is: true, ..Default::default() };
        let MotionFile { clips, notes, .. } = read_with(text, options).unwrap();
        prop_assume!(notes.is_empty());
        let SourceClip { skeleton, motion, .. } = &clips[0];
        motion.check(skeleton).unwrap();
        let z_up = DMat4::from_rotation_x(90_f64.to_radians());
        for (track, matrices) in Tables::new(motion, skeleton).bodies.iter().zip(world) {
            for (frame, matrix) in matrices.into_iter().enumerate() {
let rot = track.rot[frame].as_dquat();
let pos = track.pos[frame].as_dvec3();
                let mut expected = z_up * matrix * z_up.inverse();
                expected.w_axis = (expected.w_axis.truncate() * 0.001).extend(1.0);
                prop_assert!(DMat4::from_rotation_translation(rot, pos).abs_diff_eq(expected, 2e-5));
            }
        }
    }

    #[test]
    fn a_damaged_file_gives_an_error_or_a_whole_clip(
        edits in vec((any::<Index>(), "([{}\n:#,é ]|JOINT|End|3e38|-1|0){0,3}"), 1..4),
    ) {
        let mut words: Vec<&str> = LEG.split_inclusive([' ', '\n']).collect();
        for (place, word) in &edits {
            *place.get_mut(&mut words) = word;
        }
        match read_with(words.concat(), ReadOptions::default()) {
            Ok(file) => {
                let SourceClip { skeleton, motion, .. } = &file.clips[0];
                prop_assert_eq!(motion.dof_pos.len(), motion.frames() * skeleton.dof_count());
            }
            Err(error) => prop_assert!(!matches!(error, Error::Io(_))),
        }
    }
}

/// [`LEG`] below a joint that has these channels, with their values in its two frames.
fn below_marker(channels: &str, first: &str, second: &str) -> String {
    LEG.replace("ROOT Hips", &format!("ROOT Origin\n{{\nOFFSET 0 0 0\n{channels}\nJOINT Hips"))
        .replace("MOTION", "}\nMOTION")
        .replace("\n10 90.5", &format!("\n{first} 10 90.5"))
        .replace("\n11 91", &format!("\n{second} 11 91"))
}

#[test]
fn the_hips_are_the_root_below_a_joint_that_never_moves() {
    let six = "CHANNELS 6 Xposition Yposition Zposition Zrotation Xrotation Yrotation";
    let read = |text: &str| {
        let options = ReadOptions { scale: Some(0.01), up: Some(UpAxis::Y), ..Default::default() };
        read_with(text, options).unwrap().clips.remove(0)
    };
    assert_eq!(read(&below_marker("", "", "")), read(LEG));
    assert_eq!(read(&below_marker(six, "0 0 0 0 0 0", "0 0 0 0 0 0")), read(LEG));
    assert_noted(&below_marker("", "", ""), "`Origin` never moves");

    // A quarter turn about Y takes the hips' (10, 90.5, 20) to (20, 90.5, -10).
    let placed = read(&below_marker(six, "100 0 0 0 0 90", "100 0 0 0 0 90")).motion;
    assert!(placed.root_pos[0].abs_diff_eq(Vec3::new(1.2, 0.1, 0.905), 1e-6));
    assert!(placed.root_rot[0].abs_diff_eq(Quat::from_rotation_z(90_f32.to_radians()), 1e-6));

    for second in ["1 0 0 0 0 0", "0 0 0 0 0 1"] {
        let moving = read(&below_marker(six, "0 0 0 0 0 0", second));
        assert_eq!(moving.skeleton.body_names().next(), Some("Origin"));
    }
}
