use std::fs;

use motiondeck_formats::Model;
use motiondeck_shared::error::Error;

use super::{assert_one_note, body_names, text_of};
use crate::support::*;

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
fn the_robot_of_a_scene_is_the_tree_with_by_far_the_most_dofs() {
    let beside = |other: &str| model(ROBOT.replace("<worldbody>", &format!("<worldbody>{other}")));
    let lid = "<body><joint/></body>";
    for other in [
        "<body name='box'><freejoint/></body>".into(),
        format!("<body name='box'><freejoint/>{lid}</body>"),
        format!("<body name='box'>{}</body>", lid.repeat(4)),
    ] {
        let scene = beside(&other).unwrap();
        assert_eq!(scene.skeleton.bodies(), model(ROBOT).unwrap().skeleton.bodies());
        assert_one_note(&scene.notes, "took `root` and the bodies below it as the robot");
    }
    assert_eq!(beside("<replicate/><body><composite/></body>").unwrap(), model(ROBOT).unwrap());
    let twin = format!("<body name='twin'><freejoint/>{lid}{lid}</body>");
    assert_refused(beside(&twin), "`root` and `twin` could each be the robot's root");
    assert_refused(model("<mujoco><worldbody/></mujoco>"), "it has no bodies");
    assert_refused(model("<mujoco><worldbody><attach/></worldbody></mujoco>"), "<attach> on line");
}

#[test]
fn a_root_that_is_not_free_is_placed_by_the_motion() {
    let free = model(ROBOT).unwrap();
    assert_eq!(free.notes, [""; 0]);
    let slides = "<joint name='x' type='slide'/>".to_owned() + &"<joint type='slide'/>".repeat(2);
    let carried = ROBOT
        .replace("<worldbody>", &format!("<worldbody><body>{slides}"))
        .replace("<freejoint/>", "<joint name='turn' type='ball'/>")
        .replace("</worldbody>", "</body></worldbody>");
    for (text, words) in [
        (ROBOT.replace("<freejoint/>", ""), "body `root` has no free joint; assumed"),
        (ROBOT.replace("<freejoint/>", &slides), "are not dofs (`x joint_1 joint_2`)"),
        (carried, "joint_2 turn_x turn_y turn_z`)"),
    ] {
        let held = model(text).unwrap();
        assert_eq!(held.skeleton, free.skeleton);
        assert_one_note(&held.notes, words);
    }
}

#[test]
fn collision_geoms_are_seen_only_where_nothing_else_is() {
    let visible = |text: &str| -> Vec<u8> {
        model(text).unwrap().shapes.iter().map(|shape| shape.visible.into()).collect()
    };
    assert_eq!(visible(&text_of("looks.xml")), [1, 1, 1, 1, 0, 1, 1, 1, 1, 0]);
    let hidden = "<freejoint/><geom size='1' group='3'/><geom size='1' rgba='1 1 1 0'/>";
    assert_eq!(visible(&ROBOT.replace("<freejoint/>", hidden)), [1, 0]);
}

#[test]
fn an_included_file_may_keep_its_meshes_beside_it() {
    let folder = tempfile::tempdir().unwrap();
    let scene = folder.path().join("scene.xml");
    let parts = folder.path().join("mes pièces");
    fs::create_dir(&parts).unwrap();
    fs::write(&scene, r"<mujoco><include file='mes pièces\robot.xml'/></mujoco>").unwrap();
    let robot = ROBOT
        .replace("<worldbody>", "<asset><mesh file='wedge.stl'/></asset><worldbody>")
        .replace("<freejoint/>", "<freejoint/><geom type='mesh' mesh='wedge'/>");
    fs::write(parts.join("robot.xml"), robot).unwrap();
    fs::copy(fixture("models/meshes/wedge.stl"), parts.join("wedge.stl")).unwrap();
    let model = Model::read(&scene).unwrap();
    assert_eq!(body_names(&model), "root thigh shin upper_arm");
    assert_eq!(model.visuals().0.meshes[0].triangles.len(), 4);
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
        (r#"name="knee""#, "type='screw'", "`type` is `screw`; it takes hinge, slide"),
        ("<worldbody>", "<compiler angle='rad'/><worldbody>", "it takes radian or degree"),
        ("<worldbody>", "<compiler coordinate='global'/><worldbody>", "global coordinates"),
        ("</mujoco>", "", "truncated"),
        ("</worldbody>", "</world>", "line 8: the XML is malformed"),
        ("<mujoco", "1,2,3", "it is not XML"),
    ] {
        assert_refused(model(ROBOT.replace(from, to)), words);
    }
}

#[test]
fn the_deepest_model_allowed_is_read() {
    let open = "<body>".repeat(124);
    let close = "</body>".repeat(124);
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
    assert!(matches!(error, Error::Io(_)));
    assert_eq!(error.to_string(), "no such file; check the path");
}

/// MuJoCo 3 loads each of these as if the attribute were not there.
#[test]
fn a_blank_number_is_absent_and_its_class_supplies_it() {
    let robot = |blank: [&str; 3]| {
        let [body, joint, geom] = blank;
        model(format!(
            r#"<mujoco model="m"><default><joint axis="1 0 0"/><geom density="10"/></default>
            <worldbody><body name="a"><freejoint/><body name="b" quat="0 1 0 0" {body}>
            <joint {joint}/><geom size="0.1" {geom}/><geom size="0.1" pos="1 0 0" density="30"/>
            </body></body></worldbody></mujoco>"#
        ))
        .unwrap()
    };
    let blanks = [
        r#"pos="" euler="""#,
        r#"axis="" range=" " ref="""#,
        r#"density="" mass="" rgba="" fromto="" contype="""#,
    ];
    assert_eq!(robot(blanks), robot([""; 3]));
}
