//! Its kinematics are compared with MuJoCo's elsewhere. These values were worked out by hand.

use glam::{Vec3, vec3};
use motiondeck_formats::ReadOptions;
use motiondeck_shared::shape::Solid;

use super::{body_names, text_of};
use crate::support::*;

#[test]
fn limits_follow_the_change_of_axes() {
    let skeleton = model(text_of("character.txt")).unwrap().skeleton;
    let ranges: Vec<_> = skeleton.dofs().map(|dof| dof.range).collect();
    let limited = [[-1.0, 2.0], [-2.5, 1.5], [-0.25, 0.5], [-3.0, 0.0]].map(Some);
    assert_eq!(ranges, [&limited[..], &[None]].concat());
}

#[test]
fn solids_collide_and_drawn_shapes_are_seen() {
    let shapes = model(text_of("character.txt")).unwrap().shapes;
    let found: Vec<_> =
        shapes.iter().map(|it| (it.body, it.solid, it.visible, it.collides)).collect();
    assert_eq!(
        found,
        [
            (0, Solid::Sphere { radius: 0.25 }, false, true),
            (1, Solid::Capsule { radius: 0.125, half_length: 0.5 }, false, true),
            (2, Solid::Cylinder { radius: 0.25, half_length: 1.0 }, false, false),
            (3, Solid::Box { half_sizes: vec3(0.5, 1.5, 1.0) }, false, true),
            (4, Solid::Capsule { radius: 0.25, half_length: 0.5 }, true, false),
        ]
    );
    let tail = &shapes[4];
    assert_eq!((tail.pos, tail.rgba), (vec3(0.0, -0.5, 0.0), [1.0, 0.5, 0.25, 1.0]));
    assert!((tail.rot * Vec3::Z).abs_diff_eq(Vec3::NEG_X, 1e-6));
}

#[test]
fn a_character_may_have_comments_and_trailing_commas() {
    let plain = text_of("character.txt");
    let edited = format!("// Mine\n{}, /* end */ }}", plain.trim_end().strip_suffix('}').unwrap());
    let [plain, edited] = [plain, edited].map(|text| model(text).unwrap());
    assert_eq!((edited.skeleton.bodies(), edited.shapes), (plain.skeleton.bodies(), plain.shapes));
}

#[test]
fn each_fault_is_named() {
    for (from, to, words) in [
        (r#""Parent": 2"#, r#""Parent": 3"#, "entry 3 of `Joints`: `Parent` must be an earlier"),
        (r#""Parent": 2"#, r#""Parent": -1"#, "entry 3 of `Joints`: `Parent` must be an earlier"),
        ("fixed", "planar", "entry 3 of `Joints`: `Type` is `planar`"),
        ("0.07", r#""high""#, "entry 0 of `BodyDefs`: `AttachY` must be a number"),
        ("0.07", &"[".repeat(100_000), "the JSON is malformed"),
    ] {
        assert_refused(model(text_of("character.txt").replace(from, to)), words);
    }
}

#[test]
fn a_motion_follows_the_files_order_where_that_is_not_depth_first() {
    let text = text_of("character.txt")
        .replace(r#""Parent": 1,"#, r#""Parent":0,"#)
        .replace(r#""Parent": 0, "AttachX": -0.3"#, r#""Parent": 1"#);
    let robots = &[model(text).unwrap()];
    assert_eq!(body_names(&robots[0]), "root hip tail knee foot");
    let bodies_of_shapes: Vec<_> = robots[0].shapes.iter().map(|shape| shape.body).collect();
    assert_eq!(bodies_of_shapes, [0, 1, 2, 3, 4]);
    assert!(robots[0].shapes[2].visible);

    let knee = 0.25;
    let tail = 0.5;
    let frames = format!(r#"{{"Frames": [[0.1, 0,0,0, 1,0,0,0, 1,0,0,0, {knee}, {tail}]]}}"#);
    let file = read_with(frames, ReadOptions { robots, ..Default::default() }).unwrap();
    assert_eq!(file.clips[0].motion.dof_pos, [0.0, 0.0, 0.0, tail, knee]);
}
