use glam::{Quat, Vec3};
use motiondeck_formats::{ReadOptions, SourceClip};
use motiondeck_shared::error::Error;
use motiondeck_shared::rotation::{exp, turn};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use crate::support::{self, MotionFile, assert_refused, model, read_with};

const CHARACTER: &str = r#"{"Skeleton": {"Joints": [
  {"Name": "root", "Type": "none", "Parent": -1},
  {"Name": "hip", "Type": "spherical", "Parent": 0, "AttachZ": 0.1},
  {"Name": "knee", "Type": "revolute", "Parent": 1, "AttachY": -0.4},
  {"Name": "foot", "Type": "fixed", "Parent": 2, "AttachY": -0.4}
]}}"#;
const MORE_JOINTS: &str = r#",
  {"Name": "tail", "Type": "revolute", "Parent": 0},
  {"Name": "toe", "Type": "revolute", "Parent": 3}
]}}"#;

fn read(text: impl AsRef<[u8]>) -> Result<MotionFile, Error> {
    let robots = &[model(support::ROBOT).unwrap(), model(CHARACTER).unwrap()];
    read_with(text, ReadOptions { robots, ..Default::default() })
}

/// At each time t the root is at (t, 1, 2), the hip has turned t about Y, and the knee is at -t.
/// The quaternions are a tenth too long.
fn steady(durations: &[f64]) -> String {
    let mut time = 0.0_f64;
    let row = |&duration: &f64| {
        let (sine, cosine) = (time / 2.0).sin_cos();
        let hip = [1.1 * cosine, 0.0, 1.1 * sine, 0.0];
        let row = [&[duration, time, 1.0, 2.0, 1.1, 0.0, 0.0, 0.0][..], &hip, &[-time]].concat();
        time += duration;
        row
    };
    let rows: Vec<Vec<f64>> = durations.iter().chain(&[0.0]).map(row).collect();
    json!({"Loop": "wrap", "RightJoints": [1], "Frames": rows}).to_string()
}

#[test]
fn even_durations_give_a_whole_rate_and_no_note() {
    let MotionFile { clips, notes, .. } = read(steady(&[0.033332; 4])).unwrap();
    let SourceClip { motion, robot, .. } = &clips[0];
    assert_eq!((motion.frames(), motion.fps, motion.looping, *robot), (5, 30.0, true, Some(1)));
    assert_eq!(notes, [""; 0]);
    assert_eq!(read(steady(&[])).unwrap().clips[0].motion.frames(), 1);
}

#[test]
fn rows_follow_the_characters_file_and_not_its_tree() {
    let robots = &[model(CHARACTER.replace("]}}", MORE_JOINTS)).unwrap()];
    let text = r#"{"Frames": [[0, 0,0,0, 1,0,0,0, 1,0,0,0, 0.1, 0.2, 0.3]]}"#;
    let file = read_with(text, ReadOptions { robots, ..Default::default() }).unwrap();
    let SourceClip { skeleton, motion, .. } = &file.clips[0];
    let values: Vec<_> = skeleton.dof_names().zip(motion.dofs(0).iter().copied()).collect();
    assert_eq!(values[3..], [("knee", 0.1), ("toe", 0.3), ("tail", 0.2)]);
}

#[test]
fn one_long_frame_among_many_keeps_the_frames() {
    let mut durations = [0.016666; 120];
    durations[5] = 0.032666;
    let MotionFile { clips, notes, .. } = read(steady(&durations)).unwrap();
    assert_eq!((clips[0].motion.frames(), clips[0].motion.fps), (121, 60.0));
    assert!(notes[0].contains("the usual rate"));
}

#[test]
fn comments_and_trailing_commas_change_nothing() {
    let clean = steady(&[0.1]);
    let edited = clean.replace("]]", ",],/* é\n*/]").replace('}', r#","By": "\"// me",}"#);
    let motion = |text: String| read(text).unwrap().clips.remove(0).motion;
    assert_eq!(motion(format!("// a walk\n{edited}//")), motion(clean));
}

#[test]
fn a_missing_comma_and_endless_nesting_are_refused() {
    assert_refused(read(steady(&[0.25]).replace("0.25,", "0.2 5,")), "line 1 column");
    let deep = "[".repeat(100_000);
    assert_refused(read(format!(r#"{{"Loop": "wrap", "Extra": {deep}"#)), "nesting depth");
    assert_refused(read(format!(r#"{{"Loop": {deep}"#)), "nesting depth");
    assert_refused(model(format!(r#"{{"Skeleton": {deep}"#)), "nesting depth");
}

#[test]
fn only_wrap_loops() {
    for (mode, loops) in [("\"none\"", false), ("\"mirror\"", false), ("true", true)] {
        let file = read(steady(&[0.1]).replace("\"wrap\"", mode)).unwrap();
        assert_eq!(file.clips[0].motion.looping, loops);
        assert_eq!(file.notes.len(), usize::from(mode.contains("mirror")));
    }
}

#[test]
fn other_json_is_stray() {
    for text in [CHARACTER, r#"{"fps": 30}"#, "{ not: json"] {
        assert!(matches!(read(text).unwrap_err(), Error::NoMotion(_)), "{text}");
    }
}

#[test]
fn faults_are_named() {
    let good = steady(&[0.25, 0.5]);
    for (text, words) in [
        (good.replace("\"Loop\"", "\"FrameDuration\":0.02,\"LoopMode\""), "legged_gym"),
        (good.replace("wrap", "bounce"), "`Loop` is `bounce`"),
        (good.replace("[0.5,", "[-0.5,"), "frame 1 lasts -0.5 s"),
        (good.replace("[0.5,", "["), "frame 1 has 12 numbers and the first has 13"),
        (good.replace("2.0,1.1", "2.0,0"), "frame 0 has [0, 0, 0, 0]"),
        (good.replace(",1.0,", ","), "12 numbers a frame"),
        (good[..60].into(), "line 1 column 61"),
        (r#"{"Frames": []}"#.into(), "is empty"),
        (r#"{"Frames": [[]]}"#.into(), "0 numbers a frame"),
        // As many numbers as the robot of hinges would need.
        (r#"{"Frames": [[1,0,0,0,1,0,0,0,0,0,0]]}"#.into(), "pass its character file"),
    ] {
        assert!(!matches!(read(&text).unwrap_err(), Error::NoMotion(_)));
        assert_refused(read(text), words);
    }
}

#[test]
fn retiming_is_bounded() {
    let file = read(steady(&[1e-9, 1e-9, 900.0])).unwrap();
    assert_eq!(file.clips[0].motion.frames(), 3 * 256 + 1);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn uneven_frames_are_retimed_and_keep_their_poses(mut durations in vec(0.01..0.2, 1..12)) {
        durations.extend([0.0, 0.7]);
        let MotionFile { clips, notes, .. } = read(steady(&durations)).unwrap();
        let motion = &clips[0].motion;
        prop_assert!(notes[0].contains("retimed") && motion.looping);
        prop_assert!((motion.duration() - durations.iter().sum::<f64>()).abs() < 1e-9);
        for frame in 0..motion.frames() {
let time = (frame as f64 / motion.fps) as f32;
let dofs = motion.dofs(frame);
            prop_assert!(motion.root_pos[frame].abs_diff_eq(Vec3::new(time, -2.0, 1.0), 1e-5));
            prop_assert!(motion.root_rot[frame].abs_diff_eq(Quat::IDENTITY, 1e-6));
            prop_assert!(turn(exp(dofs), Quat::from_rotation_z(time)).length() < 1e-5);
            prop_assert!((dofs[3] + time).abs() < 1e-5);
        }
    }

    #[test]
    fn a_damaged_file_gives_an_error_or_a_whole_clip(
        edits in vec((any::<Index>(), r"(\[|\]|\{|null)?(1e300|1e-300|-1|0|7)?,"), 1..3),
    ) {
        let text = steady(&[0.25, 0.5]);
        let mut cells: Vec<&str> = text.split_inclusive(',').collect();
        for (place, cell) in &edits {
            *place.get_mut(&mut cells) = cell;
        }
        match read(cells.concat()) {
            Ok(file) => {
                let motion = &file.clips[0].motion;
                prop_assert_eq!(motion.dof_pos.len(), 4 * motion.frames());
            }
            Err(error) => prop_assert!(!matches!(error, Error::Io(_))),
        }
    }
}
