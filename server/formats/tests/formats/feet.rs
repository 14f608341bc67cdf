use std::fs;
use std::path::{Path, PathBuf};

use motiondeck_formats::{JointOrder, Model, ReadOptions};
use motiondeck_shared::query::QuatOrder;

use crate::real::real_data;
use crate::support::*;

type Orders = (QuatOrder, JointOrder);

const USUAL: Orders = (QuatOrder::Xyzw, JointOrder::Mjcf);
const WXYZ: Orders = (QuatOrder::Wxyz, JointOrder::Mjcf);
const ISAAC: Orders = (QuatOrder::Xyzw, JointOrder::Isaac);
const BOTH: Orders = (QuatOrder::Wxyz, JointOrder::Isaac);

/// The options that the warning names, if there is one.
fn advice(path: &Path, robot: &Model, fps: f64, (quat, order): Orders) -> Option<String> {
    let options = ReadOptions {
        robots: std::slice::from_ref(robot),
        fps: Some(fps),
        quat: Some(quat),
        joint_order: Some(order),
        ..Default::default()
    };
    let notes = read_file(path, &options).unwrap().notes;
    let note = notes.iter().find(|note| note.contains("the feet"))?;
    Some(note[note.find("--")?..note.rfind(',')?].into())
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_wrong_order_is_told_from_the_feet() {
    let assets = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../assets");
    let robot = Model::read(&assets.join("humanoid.xml")).unwrap();
    for clip in files_in(&assets.join("clips")) {
        assert_eq!(advice(&clip, &robot, 30.0, USUAL), None, "{clip:?}");
    }
    let advice = |orders| advice(&assets.join("clips/walk.csv"), &robot, 30.0, orders);
    assert_eq!(advice(WXYZ).unwrap(), "--source-quat xyzw");
    assert_eq!(advice(ISAAC).unwrap(), "--source-joint-order mjcf");
    assert_eq!(advice(BOTH).unwrap(), "--source-quat xyzw --source-joint-order mjcf");
}

#[test]
fn a_robot_that_falls_and_gets_up_is_no_cause_for_doubt() {
    let Some(data) = real_data() else { return };
    let robot = Model::read(&data.join("robots/pi_plus/pi_22dof_0826.xml")).unwrap();
    let options = ReadOptions { robots: std::slice::from_ref(&robot), ..Default::default() };
    let path = data.join("gmr_pkl/pi_plus_fallAndGetUp2_subject2.pkl");
    let motion = read_file(&path, &options).unwrap().clips.remove(0).motion;
    let row = |frame: usize| {
        let (pos, rot) = (motion.root_pos[frame].to_array(), motion.root_rot[frame].to_array());
        format!("{:?}\n", [&pos, &rot[..], motion.dofs(frame)].concat()).replace(['[', ']'], "")
    };
    let rows: Vec<String> = (0..motion.frames()).map(row).collect();
    // In many of the parts it only lies on the floor.
    for part in rows.chunks(100).chain([&rows[..]]) {
        assert_eq!(advice(file_of(part.concat()).path(), &robot, 30.0, USUAL), None);
    }
}

#[test]
fn real_clips_warn_only_when_read_wrongly() {
    let Some(data) = real_data() else { return };
    let robot = Model::read(&data.join("robots/g1_29dof/g1_29dof_rev_1_0.xml")).unwrap();
    let files = ["g1_csv", "dataset_g1_29dof_csv"].map(|folder| files_in(&data.join(folder)));
    let mut missed = Vec::new();
    for path in files.iter().flatten() {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let (right, fps) = match name {
            "kimodo_output_jumpjack" => (WXYZ, 30.0),
            "right_kick_reference" => (ISAAC, 50.0),
            "jog_forward_loop_003__A022" => (USUAL, 120.0),
            _ => (USUAL, 30.0),
        };
        for orders in [USUAL, WXYZ, ISAAC, BOTH] {
            let fixes = [
                (orders.0 != right.0).then(|| format!("--source-quat {:?}", right.0)),
                (orders.1 != right.1).then(|| format!("--source-joint-order {:?}", right.1)),
            ];
            let fix = fixes.into_iter().flatten().collect::<Vec<_>>().join(" ").to_lowercase();
            match advice(path, &robot, fps, orders) {
                Some(advice) => assert_eq!(advice, fix, "{name} read as {orders:?}"),
                None if orders != right => missed.push((name, orders)),
                None => {}
            }
        }
    }
    assert_eq!(missed, []);
}
