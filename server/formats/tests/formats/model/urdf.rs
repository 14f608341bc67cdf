use std::fs;

use glam::Vec3;
use motiondeck_formats::Model;

use super::{assert_one_note, body_names, text_of};
use crate::support::*;

const ARM: &str = r#"<robot name="arm">
<link name="base"/>
<link name="hand"/>
<joint name="wrist" type="revolute"><parent link="base"/><child link="hand"/>
  <origin xyz="0 0 1"/><axis xyz="0 1 0"/></joint>
</robot>"#;

/// [`ARM`] below a chain of new links, each given with the type of the joint below it.
fn held_by(chain: &[(&str, &str)]) -> Model {
    let mut added = String::new();
    for (index, (link, kind)) in chain.iter().enumerate() {
        let child = chain.get(index + 1).map_or("base", |next| next.0);
        added += &format!(
            "<link name='{link}'/><joint name='j{index}' type='{kind}'>\
             <parent link='{link}'/><child link='{child}'/></joint>"
        );
    }
    model(ARM.replace("</robot>", &(added + "</robot>"))).unwrap()
}

#[test]
fn what_holds_the_root_to_the_world_is_left_out() {
    let plain = model(ARM).unwrap();
    assert_eq!((body_names(&plain).as_str(), plain.notes.len()), ("base hand", 0));
    assert_eq!(held_by(&[("world", "floating")]), plain);
    assert_eq!(held_by(&[("map", "fixed"), ("odom", "floating")]), plain);

    let fixed = held_by(&[("world", "fixed")]);
    assert_eq!(fixed.skeleton, plain.skeleton);
    assert_one_note(&fixed.notes, "body `base` has no free joint");
    let slides = ["ground", "x", "y"].map(|link| (link, "prismatic"));
    let carried = held_by(&[slides, ["z", "a", "b"].map(|link| (link, "continuous"))].concat());
    assert_eq!(carried.skeleton, plain.skeleton);
    assert_one_note(&carried.notes, "are not dofs (`j0 j1 j2 j3 j4 j5`)");

    assert_eq!(body_names(&held_by(&[("footprint", "fixed")])), "footprint base hand");
}

/// As urdfdom reads them. A quarter turn about Z takes X to Y.
#[test]
fn later_versions_have_quaternions_and_no_default_limit() {
    let hand = |version: &str| {
        let text = ARM
            .replace("<robot ", &format!("<robot version='{version}' "))
            .replace("<origin ", "<limit upper='1'/><origin quat_xyzw='0 0 2 2' ");
        let hand = model(text).unwrap().skeleton.bodies()[1].clone();
        ((hand.rot * Vec3::X).round(), hand.joints[0].dofs()[0].range)
    };
    assert_eq!(hand("1.0"), (Vec3::X, Some([0.0, 1.0])));
    assert_eq!(hand("1.1"), (Vec3::Y, Some([0.0, 1.0])));
    assert_eq!(hand("1.2"), (Vec3::Y, None));
}

#[test]
fn a_mimic_joint_is_said_to_be_a_dof() {
    let notes = model(text_of("joints.urdf")).unwrap().notes;
    assert_one_note(&notes, "such as `counter_grip`, are dofs of their own");
}

#[test]
fn faults_outside_kinematics_are_passed_over() {
    let cluttered = ARM.replace(
        r#"<link name="hand"/>"#,
        r#"<link name="hand"><inertial><mass value="heavy"/></inertial><visual/>
           <collision><geometry><box size="1 1"/></geometry></collision>
           <collision><geometry><sphere radius="1e99"/></geometry></collision></link>
           <material/><gazebo><plugin name="${kept}"/><include file="absent"/></gazebo>"#,
    );
    let unlimited = cluttered.replace("<axis", "<limit lower='-inf' upper='inf'/><axis");
    assert_eq!(model(unlimited).unwrap(), model(ARM).unwrap());
}

#[test]
fn a_mesh_is_found_in_its_package_whatever_the_folder_is_called() {
    let workspace = tempfile::tempdir().unwrap();
    let top = workspace.path().canonicalize().unwrap();
    let own = top.join("mon robot-é/meshes/Hand.STL");
    let sibling = top.join("parts/Hand.STL");
    let path = top.join("mon robot-é/urdf/arm.urdf");
    for file in [&own, &sibling, &path] {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, "").unwrap();
    }
    for (name, found) in [
        ("package://arm_description/meshes/Hand.STL", &own),
        ("package://parts/Hand.STL", &sibling),
        ("package:///arm_description/meshes/Hand.STL", &own),
        ("package://parts//Hand.STL", &sibling),
        ("$(find parts)/Hand.STL", &sibling),
        (&format!("file://{}", sibling.display()), &sibling),
        (r"..\meshes\hand.stl", &own),
    ] {
        let visual = format!("<visual><geometry><mesh filename='{name}'/></geometry></visual>");
        fs::write(&path, ARM.replacen("/>", &format!(">{visual}</link>"), 1)).unwrap();
        let model = Model::read(&path).unwrap();
        assert_eq!(&model.parts().next().unwrap().canonicalize().unwrap(), found, "{name}");
    }
}

#[test]
fn each_fault_is_named() {
    let back = "<joint name='b' type='fixed'><parent link='hand'/><child link='base'/></joint>";
    let looped = back.to_owned() + "</robot>";
    let twice = back.replace("base", "hand") + "</robot>";
    for (from, to, words) in [
        ("</robot>", "<xacro:include/></robot>", "a xacro template (<xacro:include> on line 6)"),
        ("0 0 1", "0 0 ${height}", "a xacro template (<origin> on line 5)"),
        ("0 0 1", "0 0 nan", "<origin> on line 5: `xyz` is `0 0 nan`"),
        ("0 0 1", "0 0 1e99", "body `hand` needs a finite position"),
        ("0 1 0", "0 0 0", "the axis of joint `wrist` has no direction"),
        ("revolute", "hinge", "line 4: `type` is `hinge`; it takes revolute"),
        (r#"<parent link="base"/>"#, "", "<joint> on line 4 needs a <parent>"),
        (r#"link name="hand""#, "link", "<link> on line 3 needs the attribute `name`"),
        (r#"link name="hand""#, "link name='base'", "two links are named `base`"),
        (r#"link name="hand""#, "link name='paw'", "joint `wrist` names link `hand`"),
        ("</robot>", &looped, "the joints above link `base` form a loop"),
        ("</robot>", &twice, "link `hand` has two parents"),
        ("</robot>", &"<a>".repeat(100_000), "nested over 128 deep"),
    ] {
        assert_refused(model(ARM.replace(from, to)), words);
    }
}
