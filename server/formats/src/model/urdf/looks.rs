//! A link's visuals and collisions, and where their meshes may be.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use glam::DVec3;
use motiondeck_shared::shape::{Shape, Solid};
use urdf_rs::{Geometry, Link, Material, Pose, Robot};

use crate::model::mesh::MeshSource;
use crate::model::scene::{GREY, colour};
use crate::model::xml::Element;

/// How many folders above the model a ROS package is sought in.
const PACKAGE_DEPTH: usize = 6;

pub struct Dresser<'a> {
    pub sources: Vec<MeshSource>,
    numbers: HashMap<&'a str, u32>,
    colours: HashMap<&'a str, [f32; 4]>,
    folder: PathBuf,
    /// From the section that a URDF may have for MuJoCo.
    mesh_folder: Option<&'a str>,
}

impl<'a> Dresser<'a> {
    pub fn new(robot: &'a Robot, root: &'a Element, folder: &Path) -> Self {
        // A material that one link defines may be used by another.
        let visuals = robot.links.iter().flat_map(|link| &link.visual);
        let materials = robot.materials.iter().chain(visuals.flat_map(|visual| &visual.material));
        let named = materials.filter(|material| !material.name.is_empty()).rev();
        let compiler = root.child("mujoco").and_then(|section| section.child("compiler"));
        Self {
            sources: Vec::new(),
            numbers: HashMap::new(),
            colours: named.filter_map(|each| Some((&*each.name, own_colour(each)?))).collect(),
            // Absolute, so that it has the folders above it.
            folder: folder.join(".").canonicalize().unwrap_or_else(|_| folder.into()),
            mesh_folder: compiler.and_then(|compiler| compiler.get("meshdir")),
        }
    }

    pub fn shapes(&mut self, link: &'a Link) -> Vec<Shape> {
        let mut shapes = Vec::new();
        for visual in &link.visual {
            let rgba = visual.material.as_ref().and_then(|material| {
                own_colour(material).or_else(|| self.colours.get(&*material.name).copied())
            });
            shapes.push(self.shape(&visual.origin, &visual.geometry, rgba.unwrap_or(GREY), false));
        }
        let rgba = shapes.last().map_or(GREY, |visual| visual.rgba);
        for collision in &link.collision {
            shapes.push(self.shape(&collision.origin, &collision.geometry, rgba, true));
        }
        shapes
    }

    fn shape(&mut self, at: &Pose, form: &'a Geometry, rgba: [f32; 4], collides: bool) -> Shape {
        let solid = match *form {
            Geometry::Sphere { radius } => Solid::Sphere { radius: radius as f32 },
            Geometry::Box { size } => Solid::Box { half_sizes: DVec3::from(*size).as_vec3() / 2.0 },
            Geometry::Cylinder { radius, length } => {
                Solid::Cylinder { radius: radius as f32, half_length: length as f32 / 2.0 }
            }
            Geometry::Capsule { radius, length } => {
                Solid::Capsule { radius: radius as f32, half_length: length as f32 / 2.0 }
            }
            Geometry::Mesh { ref filename, scale } => Solid::Mesh {
                index: self.mesh(filename),
                scale: scale.map_or(DVec3::ONE, |scale| DVec3::from(*scale)).as_vec3(),
            },
        };
        let (pos, rot) = super::pose(at);
        Shape { body: 0, pos, rot, solid, rgba, visible: !collides && rgba[3] > 0.0, collides }
    }

    fn mesh(&mut self, file: &'a str) -> u32 {
        let next = self.sources.len() as u32;
        let number = *self.numbers.entry(file).or_insert(next);
        if number == next {
            let source = MeshSource::named(file);
            let candidates = self.candidates(&source.written_path().to_string_lossy());
            self.sources.push(MeshSource { candidates, ..source });
        }
        number
    }

    /// With no ROS to ask, a package is a folder near the model, whose name may have changed.
    fn candidates(&self, file: &str) -> Vec<PathBuf> {
        let file = file.strip_prefix("file://").unwrap_or(file);
        let in_package = match file.split_once("://") {
            Some((_, rest)) => rest.trim_start_matches('/').split_once('/'),
            None => file.strip_prefix("$(find ").and_then(|rest| rest.split_once(")/")),
        };
        let above = self.folder.ancestors().take(PACKAGE_DEPTH);
        let mut paths: Vec<_> = match in_package {
            Some((package, rest)) => {
                let rest = rest.trim_start_matches('/');
                let by_name = above.clone().map(|folder| folder.join(package).join(rest));
                by_name.chain(above.map(|folder| folder.join(rest))).collect()
            }
            None => vec![self.folder.join(file)],
        };
        let name = Path::new(file).file_name().unwrap_or_default();
        paths.extend(self.mesh_folder.map(|folder| self.folder.join(folder).join(name)));
        paths
    }
}

fn own_colour(material: &Material) -> Option<[f32; 4]> {
    material.color.as_ref().map(|color| colour(*color.rgba))
}
