//! Real robots and motions, against sums of what MuJoCo, numpy and joblib read from them.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use glam::dvec3;
use motiondeck_formats::{JointOrder, Model, ReadOptions};
use motiondeck_shared::motion::Motion;

use crate::support::*;

const G1: &str = "robots/g1_29dof/g1_29dof_rev_1_0.xml";
const H1: &str = "robots/h1/h1.xml";
const ASAP_G1: &str = "robots/g1_23dof_asap/g1_29dof_anneal_23dof_fitmotionONLY.xml";

pub fn real_data() -> Option<PathBuf> {
    let beside_repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared");
    let data =
        env::var_os("MOTIONDECK_TEST_DATA").map_or(beside_repository, PathBuf::from).join("data");
    if !data.is_dir() {
        let required = env::var("MOTIONDECK_REQUIRE_TEST_DATA").is_ok_and(|value| value == "1");
        assert!(!required, "no test data in {}; set MOTIONDECK_TEST_DATA", data.display());
        #[expect(clippy::explicit_write, reason = "the test harness would swallow `eprintln!`")]
        writeln!(io::stderr(), "skipped: no test data in {}", data.display()).unwrap();
        return None;
    }
    Some(data)
}

pub fn weighted_sum(rows: &[Vec<f64>]) -> Vec<f64> {
    let weight = |row: usize| 1.0 + row as f64 / (rows.len() - 1).max(1) as f64;
    let sum =
        |column| rows.iter().enumerate().map(|(row, values)| weight(row) * values[column]).sum();
    (0..rows[0].len()).map(|column: usize| sum(column)).collect()
}

fn motion_sums(motion: &Motion) -> Vec<f64> {
    let frames = motion.root_pos.len();
    let dofs = motion.dof_pos.chunks(motion.dof_pos.len() / frames);
    let rows = motion.root_pos.iter().zip(&motion.root_rot).zip(dofs).map(|((pos, rot), dofs)| {
        let turned = rot.as_dquat().normalize() * dvec3(1.0, 2.0, 3.0);
        let root = [pos.as_dvec3().to_array(), turned.to_array()].concat();
        root.into_iter().chain(dofs.iter().copied().map(f64::from)).collect()
    });
    [vec![frames as f64], weighted_sum(&rows.collect::<Vec<_>>())].concat()
}

#[test]
fn every_real_motion_matches_python_and_finds_its_robot() {
    let Some(data) = real_data() else { return };
    let sums: BTreeMap<String, Vec<f64>> = expected("real_motions.json");
    let robots = &[G1, ASAP_G1, H1].map(|path| Model::read(&data.join(path)).unwrap());
    let options = ReadOptions { robots, fps: Some(30.0), ..Default::default() };
    for (source, robot, notes) in [
        ("dataset_g1_29dof_csv", 0, 0),
        ("dataset_g1_23dof_asap", 1, 0),
        ("phc_robot_pkl/Horse-stance_punch.pkl", 1, 0),
        ("phc_robot_pkl/Roundhouse_kick.pkl", 1, 0),
        // Its `dof` disagrees with its `pose_aa`.
        ("phc_robot_pkl/h1_stable_punch.pkl", 2, 1),
    ] {
        let mut paths = match fs::read_dir(data.join(source)) {
            Ok(entries) => entries.map(|entry| entry.unwrap().path()).collect(),
            Err(_) => vec![data.join(source)],
        };
        paths.sort();
        let mut clips = Vec::new();
        for path in paths {
            let file = read_file(&path, &options).unwrap();
            assert_eq!(file.notes.len(), notes, "{path:?}: {:?}", file.notes);
            assert!(
                file.clips.iter().all(|clip| clip.robot == Some(robot) && clip.motion.fps == 30.0)
            );
            clips.extend(file.clips.iter().map(|clip| motion_sums(&clip.motion)));
        }
        // Tens of thousands of values are summed, each rounded to float32.
        assert_close(&weighted_sum(&clips), &sums[source], 2e-3, source);
    }
}

#[test]
fn the_isaac_order_of_g1_is_the_one_in_isaac_made_files() {
    let Some(data) = real_data() else { return };
    let mjcf_joint_of_column =
        "0 6 12 1 7 13 2 8 14 3 9 15 22 4 10 16 23 5 11 17 24 18 25 19 26 20 27 21 28";
    let options = ReadOptions {
        robots: &[Model::read(&data.join(G1)).unwrap()],
        fps: Some(50.0),
        joint_order: Some(JointOrder::Isaac),
        as_is: true,
        ..Default::default()
    };
    let file = read_with(format!("0 0 0 0 0 0 1 {mjcf_joint_of_column}\n"), options).unwrap();
    assert_eq!(file.clips[0].motion.dof_pos, (0..29u8).map(f32::from).collect::<Vec<_>>());
}
