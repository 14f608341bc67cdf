//! Against the tables of `generate_models.py`, whose functions have the same names as these.

use std::collections::BTreeMap;

use glam::{Mat3, Quat, Vec3};
use motiondeck_formats::Model;
use motiondeck_shared::kinematics::{Link, walk};
use motiondeck_shared::shape::{Shape, Solid};
use motiondeck_shared::skeleton::{Body, Skeleton};

use crate::real::{real_data, weighted_sum};
use crate::support::*;

type Table = Vec<Vec<f64>>;

fn row(parts: &[&[f32]]) -> Vec<f64> {
    parts.concat().into_iter().map(f64::from).collect()
}

fn matrix(rot: Quat) -> [f32; 9] {
    Mat3::from_quat(rot).transpose().to_cols_array()
}

fn motion(skeleton: &Skeleton) -> Table {
    let (pos, vel): (Vec<_>, Vec<_>) =
        (1..=skeleton.dof_count()).map(|dof| (dof as f32).sin_cos()).unzip();
    let mut links = Vec::new();
    walk(skeleton, Link::default(), &pos, &vel, &mut links);
    let of_link = |Link { pos, rot, vel, ang_vel }| {
        row(&[&pos.to_array(), &matrix(rot), &vel.to_array(), &ang_vel.to_array()])
    };
    links.into_iter().map(of_link).collect()
}

fn centre(body: &Body) -> Vec<f64> {
    row(&[&body.com.map_or([0.0; 4], |com| [1.0, com.x, com.y, com.z])])
}

fn shape(shape: &Shape) -> Vec<f64> {
    let (kind, size) = match shape.solid {
        Solid::Sphere { radius } => (2.0, [radius, 0.0, 0.0]),
        Solid::Capsule { radius, half_length } => (3.0, [radius, half_length, 0.0]),
        Solid::Ellipsoid { radii } => (4.0, radii.into()),
        Solid::Cylinder { radius, half_length } => (5.0, [radius, half_length, 0.0]),
        Solid::Box { half_sizes } => (6.0, half_sizes.into()),
        Solid::Mesh { scale, .. } => (7.0, scale.into()),
    };
    let pos = shape.pos.to_array();
    let collides = [shape.collides.into()];
    row(&[&[shape.body.into(), kind], &pos, &matrix(shape.rot), &size, &shape.rgba, &collides])
}

fn mesh_bounds(model: &Model) -> Table {
    let (visuals, warnings) = model.visuals();
    assert_eq!(warnings, [""; 0]);
    let bounds = |shape: &Shape| {
        let Solid::Mesh { index, scale } = shape.solid else { return None };
        let vertices = visuals.meshes[index as usize].vertices.iter();
        let placed = vertices.map(|&vertex| shape.pos + shape.rot * (scale * Vec3::from(vertex)));
        let low = placed.clone().reduce(Vec3::min)?;
        let high = placed.reduce(Vec3::max)?;
        Some(row(&[&low.to_array(), &high.to_array()]))
    };
    visuals.shapes.iter().filter_map(bounds).collect()
}

fn table(model: &Model, name: &str) -> Table {
    let skeleton = &model.skeleton;
    match name {
        "motion" => motion(skeleton),
        "motion_with_balls" => motion(&model.with_balls),
        "centres" => skeleton.bodies().iter().map(centre).collect(),
        "limits" => skeleton.dofs().map(|dof| row(&[&dof.range.unwrap_or_default()])).collect(),
        "shapes" => model.shapes.iter().map(shape).collect(),
        "mesh_bounds" => mesh_bounds(model),
        _ => panic!("no table {name}"),
    }
}

#[test]
fn hand_made_models_match_mujoco() {
    let models: BTreeMap<String, (Vec<String>, BTreeMap<String, Table>)> = expected("models.json");
    assert_eq!(models.len(), 9);
    for (file, (names, tables)) in models {
        let model = Model::read(&fixture("models").join(&file)).unwrap();
        let skeleton = &model.skeleton;
        assert_eq!(skeleton.body_names().chain(skeleton.dof_names()).collect::<Vec<_>>(), names);
        for (name, rows) in tables {
            let ours = table(&model, &name);
            assert_eq!(ours.len(), rows.len(), "{file}, {name}");
            for (index, (ours, theirs)) in ours.iter().zip(rows).enumerate() {
                assert_close(ours, &theirs, 1e-6, &format!("{file}, {name}, row {index}"));
            }
        }
    }
}

#[test]
fn every_real_robot_matches_mujoco() {
    let Some(data) = real_data() else { return };
    let robots: BTreeMap<String, BTreeMap<String, Vec<f64>>> = expected("real_robots.json");
    assert_eq!(robots.len(), 30);
    for (path, tables) in robots {
        let model = Model::read(&data.join(&path)).unwrap();
        assert_eq!(model.notes, [""; 0], "{path}");
        assert_eq!(model.with_balls != model.skeleton, tables.contains_key("motion_with_balls"));
        for (name, sums) in tables {
            let rows = table(&model, &name);
            // The walk is in float32, so each body adds the rounding that a hand-made one may have.
            let tolerance =
                if name.starts_with("motion") { 1e-6 * rows.len() as f64 } else { 2e-5 };
            assert_close(&weighted_sum(&rows), &sums, tolerance, &format!("{path}, {name}"));
        }
    }
}

#[test]
fn a_real_urdf_has_the_dof_order_of_its_mjcf() {
    let Some(data) = real_data() else { return };
    for (stem, mjcf_ending) in [
        ("g1_29dof/g1_29dof_rev_1_0", ""),
        ("g1_23dof_asap/g1_29dof_anneal_23dof", "_fitmotionONLY"),
        ("g1_23dof_pbhc/g1_23dof_lock_wrist", "_fitmotionONLY"),
        ("h1/h1", ""),
        ("atom01/atom01", ""),
    ] {
        let [urdf, mjcf] = [format!("{stem}.urdf"), format!("{stem}{mjcf_ending}.xml")]
            .map(|file| Model::read(&data.join("robots").join(file)).unwrap().skeleton);
        assert!(urdf.dof_names().eq(mjcf.dof_names()), "{stem}");
    }
}
