//! BONES-SEED files and SONIC folders.

use std::f32::consts::{FRAC_PI_2, PI};
use std::fs;

use glam::{Quat, Vec3, vec3};
use motiondeck_formats::{ReadOptions, companions, is_stray, names_its_folder};
use motiondeck_shared::clip::Layout;
use motiondeck_shared::error::Error;
use proptest::prelude::*;
use proptest::sample::Index;
use tempfile::TempDir;

use crate::damage::damaged;
use crate::support::*;

const BONES_SEED: &str = "Frame,root_translateX,root_translateY,root_translateZ,root_rotateX,\
                          root_rotateY,root_rotateZ,arm_dof,hip_dof,knee_dof\n\
                          0,10.0,20.0,90.0,90.0,0.0,90.0,180.0,90.0,-90.0\n\
                          1,30.0,40.0,95.0,0.0,90.0,90.0,0.0,0.0,0.0\n";

/// The root and the shin, which is Isaac's body 3. In the second frame the hip has turned a right
/// angle about Y, which swings the shin from below the root to behind it.
const SONIC: [(&str, &str); 7] = [
    ("joint_pos.csv", "joint_0,joint_1,joint_2\n0,0.5,0\n1.5707964,0.25,0\n"),
    ("joint_vel.csv", "joint_vel_0,joint_vel_1,joint_vel_2\n1,2,3\n4,5,6\n"),
    ("body_pos.csv", "a,b,c,d,e,f\n1,2,1,1,2,0.6\n1,2,1,0.6,2,1\n"),
    ("body_quat.csv", "a,b,c,d,e,f,g,h\n1,0,0,0,1,0,0,0\n1,0,0,0,0.7071068,0,0.7071068,0\n"),
    ("body_lin_vel.csv", "a,b,c,d,e,f\n0,0,0,0,0,0\n0,0,0,0,0,0\n"),
    ("body_ang_vel.csv", "a,b,c,d,e,f\n0,0,0,0,7,0\n0,0,0,0,8,0\n"),
    (
        "metadata.txt",
        "Metadata for: a [1]\n\nBody part indexes:\n[ 0\n  3]\n\nTotal timesteps: 2\n",
    ),
];

fn without_fps(bytes: impl AsRef<[u8]>) -> Result<MotionFile, Error> {
    read_with(bytes, ReadOptions { robots: &[model(ROBOT).unwrap()], ..Default::default() })
}

/// [`SONIC`] with some files replaced. An empty one is left out.
fn sonic_folder(changes: &[(&str, &[u8])]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, text) in SONIC {
        let change = changes.iter().find(|change| change.0 == name);
        let bytes = change.map_or(text.as_bytes(), |change| change.1);
        if !bytes.is_empty() {
            fs::write(folder.path().join(name), bytes).unwrap();
        }
    }
    folder
}

fn read_sonic(changes: &[(&str, &[u8])]) -> Result<MotionFile, Error> {
    let robots = &[model(ROBOT).unwrap()];
    let options = ReadOptions { robots, layout: Layout::Bodies, ..Default::default() };
    read_file(&sonic_folder(changes).path().join("joint_pos.csv"), &options)
}

#[test]
fn bones_seed_is_in_centimetres_and_degrees_about_fixed_axes() {
    let file = without_fps(BONES_SEED).unwrap();
    let motion = &file.clips[0].motion;
    assert_eq!(motion.root_pos, [vec3(0.1, 0.2, 0.9), vec3(0.3, 0.4, 0.95)]);
    let in_words = BONES_SEED.replace("root_", "Root ").replace("_dof", " DoF");
    assert_eq!(without_fps(in_words).unwrap(), file);
    assert_eq!(motion.dofs(0), [FRAC_PI_2, -FRAC_PI_2, PI]);
    // About X, Y goes to Z, and stays there. About Y, Z goes to X, and then about Z to Y.
    assert!((motion.root_rot[0] * Vec3::Y).abs_diff_eq(Vec3::Z, 1e-6));
    assert!((motion.root_rot[1] * Vec3::Z).abs_diff_eq(Vec3::Y, 1e-6));
}

#[test]
fn bones_seed_says_where_its_rate_came_from() {
    for (file, fps, words) in [
        (without_fps(BONES_SEED), 120.0, "assumed BONES-SEED's 120 frames a second;"),
        (without_fps(BONES_SEED.replace("\n1,", "\n4,")), 30.0, "BONES-SEED's 30 frames"),
        (read(BONES_SEED), 30.0, "used --fps 30 in place of BONES-SEED's 120"),
    ] {
        let file = file.unwrap();
        assert_eq!((file.clips[0].motion.fps, file.notes.len()), (fps, 1));
        assert!(file.notes[0].contains(words), "{:?}", file.notes);
    }
}

#[test]
fn bones_seed_must_name_the_robots_joints_and_the_root() {
    assert_refused(read(BONES_SEED.replace("knee", "elbow")), "`tiny` lacks, but not `knee`");
    assert_refused(read(BONES_SEED.replace("root_translateY", "y")), "no `root_translateY`");
    assert_refused(read(BONES_SEED.replace(",hip_dof,knee_dof", "")), "one name for each");
    assert_refused(read(&BONES_SEED[..BONES_SEED.len() - 9]), "truncated");
}

#[test]
fn a_sonic_folder_is_one_clip_in_isaac_order() {
    let file = read_sonic(&[]).unwrap();
    let motion = &file.clips[0].motion;
    assert_eq!((motion.fps, motion.dofs(1)), (50.0, &[FRAC_PI_2, 0.0, 0.25][..]));
    assert_eq!((motion.root_pos[1], motion.root_rot[1]), (vec3(1.0, 2.0, 1.0), Quat::IDENTITY));
    assert_eq!(motion.recorded.dof_vel, [1.0, 3.0, 2.0, 4.0, 6.0, 5.0]);
    let [_, thigh, shin, _] = &motion.recorded.bodies[..] else { panic!("not four bodies") };
    assert_eq!((shin.pos[1], shin.ang_vel[1]), (vec3(0.6, 2.0, 1.0), vec3(0.0, 8.0, 0.0)));
    assert!(thigh.pos.is_empty());
    assert!(!file.notes.iter().any(|note| note.contains("by position")), "{:?}", file.notes);
}

#[test]
fn a_sonic_folder_may_keep_less() {
    let whole = read_sonic(&[]).unwrap().clips.remove(0).motion;
    let root_quat = ("body_quat.csv", &b"w,x,y,z\n1,0,0,0\n1,0,0,0\n"[..]);
    let no_velocities = [("body_lin_vel.csv", &b""[..]), ("body_ang_vel.csv", b"")];
    // With no bodies to show that the joints are in the model's order, they are taken as sorted.
    let sorted = ("joint_pos.csv", &b"0.5,0,0\n0.25,1.5707964,0\n"[..]);
    let root_only = [root_quat, ("body_pos.csv", b"x,y,z\n1,2,1\n1,2,1\n"), sorted];
    for changes in
        [vec![root_quat], vec![("metadata.txt", b"")], [&root_only[..], &no_velocities].concat()]
    {
        let motion = read_sonic(&changes).unwrap().clips.remove(0).motion;
        assert_eq!((&motion.root_pos, &motion.root_rot), (&whole.root_pos, &whole.root_rot));
        assert_eq!(motion.dof_pos, whole.dof_pos);
    }
    let in_words = SONIC[2].1.replace("a,b,c,d,e,f", &["Body 0 X"; 6].join(","));
    let file = read_sonic(&[("body_pos.csv", in_words.as_bytes())]).unwrap();
    assert_eq!(file.clips[0].motion, whole);
    let unplaced = read_sonic(&[("body_pos.csv", b"0,0,0,0,0,0\n0,0,0,0,0,0\n")]).unwrap();
    assert!(unplaced.notes.iter().any(|note| note.contains("all zeros")));
}

#[test]
fn a_damaged_sonic_folder_names_the_file() {
    for (name, text, words) in [
        ("body_quat.csv", "", "needs joint_pos.csv, body_pos.csv and body_quat.csv"),
        ("body_pos.csv", "1,2,1,1,2,0.6\n", "body_pos.csv: it has 1 rows and joint_pos.csv has 2"),
        ("body_pos.csv", "1,2,1,1\n1,2,1,1\n", "body_pos.csv: it has 4 columns"),
        ("body_pos.csv", "1,2,1,1,2,0\n1,2,1,0,2,1\n", "not where its joints put"),
        ("joint_vel.csv", "1,2,3\n4,nan,6\n", "joint_vel.csv: line 2, column 2 is NaN"),
        ("body_quat.csv", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ] {
        assert_refused(read_sonic(&[(name, text.as_bytes())]), words);
    }
}

#[test]
fn the_rest_of_a_sonic_folder_is_stray_unless_its_entry_is_lost() {
    let folder = sonic_folder(&[]);
    let [entry, parts @ ..] = SONIC.map(|(name, _)| folder.path().join(name));
    assert!(names_its_folder(&entry) && !is_stray(&entry));
    assert_eq!(companions(&entry), parts);
    assert!(parts.iter().all(|part| is_stray(part)));
    assert_refused(read_file(&parts[1], &ReadOptions::default()), "name its folder");

    fs::remove_file(&entry).unwrap();
    assert!(!is_stray(&parts[0]));
    assert_refused(read_file(&parts[0], &ReadOptions::default()), "copy the whole folder");
}

fn assert_whole_or_one_line(result: Result<MotionFile, Error>) {
    match result {
        Ok(file) => {
            let motion = &file.clips[0].motion;
            assert_eq!(motion.root_rot.len(), motion.frames());
            assert_eq!(motion.dof_pos.len(), 3 * motion.frames());
        }
        Err(error) => assert!(!matches!(error, Error::Io(_)) && !error.to_string().contains('\n')),
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn damaged_bones_seed_gives_whole_frames_or_one_line(bytes in damaged(vec![BONES_SEED.into()])) {
        assert_whole_or_one_line(without_fps(bytes));
    }

    #[test]
    fn a_damaged_sonic_file_gives_whole_frames_or_one_line(
        (name, bytes) in any::<Index>().prop_flat_map(|index| {
            let (name, text) = *index.get(&SONIC);
            (Just(name), damaged(vec![text.into()]))
        }),
    ) {
        assert_whole_or_one_line(read_sonic(&[(name, &bytes)]));
    }
}
