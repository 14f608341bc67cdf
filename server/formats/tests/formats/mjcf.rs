use std::collections::BTreeMap;
use std::fs;

use motiondeck_formats::Model;

use crate::support::*;

#[test]
fn hand_made_models_match_mujoco() {
    let models: BTreeMap<String, (Vec<String>, Vec<Vec<f64>>)> = expected("models.json");
    assert_eq!(models.len(), 4);
    for (file, (names, rows)) in models {
        let robot = Model::read(&fixture("models").join(&file)).unwrap().skeleton;
        assert_eq!(robot.body_names().chain(robot.dof_names()).collect::<Vec<_>>(), names);
        for ((ours, theirs), body) in kinematics(&robot).iter().zip(rows).zip(names) {
            assert_close(ours, &theirs, 1e-6, &format!("{file}, body {body}"));
        }
    }
}

#[test]
fn what_a_skeleton_does_not_need_is_ignored() {
    let cluttered = ROBOT
        .replace("<worldbody>", r#"<option gravity="down"/><worldbody><geom class="absent"/>"#)
        .replace(r#"name="hip""#, r#"name="hip" damping="1 2 3" user="R&D""#);
    let saved = format!("\u{feff}<!-- first -->\r\n<?xml version=\"1.0\"?>{cluttered}");
    let utf16: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(model(utf16).unwrap(), model(ROBOT).unwrap());
}

#[test]
fn unnamed_bodies_and_joints_take_mujocos_numbers() {
    let robot = other_robot(r#"name="shin" pos="0 0 -0.4"><joint name="knee""#, "><joint");
    assert_eq!(robot.skeleton.body_names().nth(2), Some("body_3"));
    assert_eq!(robot.skeleton.dof_names().nth(1), Some("joint_2"));
}

#[test]
fn a_hollow_geom_leaves_the_centre_of_mass_unknown() {
    let robot = other_robot("<freejoint/>", r#"<freejoint/><geom size="1" shellinertia="true"/>"#);
    assert_eq!(robot.skeleton.bodies()[0].com, None);
}

#[test]
fn each_fault_is_named_with_its_place() {
    let deep = "<frame>".repeat(10_000);
    for (from, to, words) in [
        (r#"name="knee""#, r#"name="knee" class="leg""#, "line 4 uses class `leg`"),
        (r#"name="knee""#, r#"name="hip""#, "two joints are named `hip`"),
        ("<freejoint/>", "<freejoint/><joint/>", "free root with no other joint"),
        ("<freejoint/>", "<freejoint/><bdy/>", "<bdy> on line 2 is not an MJCF element"),
        ("<freejoint/>", "<freejoint/><replicate/>", "<replicate> on line 2 makes bodies"),
        ("<freejoint/>", "<include file='no.xml'/>", "line 2 names `no.xml`, which is missing"),
        ("<freejoint/>", &deep, "nested over 128 deep"),
        ("<worldbody>", "<compiler eulerseq='xyzx'/><worldbody>", "`eulerseq` must be three"),
        ("<worldbody>", "<default><default/></default><worldbody>", "needs a `class` name"),
        ("0 0 -0.4", "0 0 nan", "<body> on line 4: `pos` is `0 0 nan`"),
        ("0 0 -0.4", "0 0", "it takes 3 finite numbers"),
        ("0 3 4", "0 0 0", "line 6: `axis` is `0 0 0`, which has no direction"),
        (r#"name="shin""#, "quat='1 0 0 0' euler='0 0 0'", "gives its rotation twice"),
        ("</mujoco>", "", "truncated"),
        ("</worldbody>", "</world>", "line 8: the XML is malformed"),
        ("<mujoco", "1,2,3", "it is not XML"),
    ] {
        assert_refused(model(ROBOT.replace(from, to)), words);
    }
}

#[test]
fn the_deepest_model_allowed_is_read() {
    let (open, close) = ("<body>".repeat(124), "</body>".repeat(124));
    let robot = other_robot("<freejoint/>", &format!("<freejoint/>{open}{close}"));
    assert_eq!(robot.skeleton.bodies().len(), 128);
}

#[test]
fn an_include_cycle_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("loop.xml");
    fs::write(&path, r#"<mujoco><include file="loop.xml"/></mujoco>"#).unwrap();
    assert_refused(Model::read(&path), "line 1 of `loop.xml` includes `loop.xml` a second time");
}

#[test]
fn a_missing_file_is_an_io_error() {
    let error = Model::read(&fixture("absent.xml")).unwrap_err();
    assert!(error.is_io());
    assert_eq!(error.to_string(), "no such file; check the path");
}
