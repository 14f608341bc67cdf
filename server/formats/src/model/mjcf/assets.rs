//! What geoms refer to by name. A name that nothing defines is no error here.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use glam::{DVec3, Vec3};
use motiondeck_shared::shape::Solid;

use super::classes::{Classes, MAIN_CLASS, Styled};
use super::compiler::{Compiler, quaternion};
use crate::error::Result;
use crate::model::mesh::{MeshSource, check_mesh_count};
use crate::model::scene::colour;
use crate::model::xml::Element;

#[derive(Default)]
pub struct Assets<'a> {
    pub colours: HashMap<&'a str, [f32; 4]>,
    /// Geoms in a `<pair>`, which collide whatever their `contype`.
    pub paired: HashSet<&'a str>,
    pub sources: Vec<MeshSource>,
    meshes: HashMap<String, Solid>,
}

impl<'a> Assets<'a> {
    pub fn of(
        root: &'a Element,
        folder: &Path,
        compiler: &Compiler,
        classes: &Classes<'a>,
    ) -> Result<Self> {
        let within = |section| root.children_tagged(section).flat_map(|section| &section.children);
        let mut assets = Self::default();
        for asset in within("asset") {
            match (asset.tag.as_str(), asset.get("name")) {
                ("mesh", _) => {
                    assets.add_mesh(&classes.style(asset, MAIN_CLASS)?, folder, compiler)?;
                }
                ("material", Some(name)) => {
                    let rgba = classes.style(asset, MAIN_CLASS)?.numbers("rgba")?;
                    assets.colours.insert(name, colour(rgba.unwrap_or([1.0; 4])));
                }
                _ => {}
            }
        }
        for pair in within("contact") {
            assets.paired.extend(["geom1", "geom2"].into_iter().filter_map(|end| pair.get(end)));
        }
        Ok(assets)
    }

    fn add_mesh(&mut self, mesh: &Styled, folder: &Path, compiler: &Compiler) -> Result<()> {
        let Some(file) = mesh.get("file") else { return Ok(()) };
        let mut source = MeshSource::named(file);
        let written = source.written_path();
        let name = Path::new(written.file_name().unwrap_or_default());
        let path = if compiler.strips_paths { name } else { &written };
        let mesh_folder = compiler.mesh_folder.replace('\\', "/");
        source.candidates.push(folder.join(&mesh_folder).join(path));
        if let Some(included) = mesh.element.included_folder() {
            source.candidates.extend([included.join(path), included.join(mesh_folder).join(path)]);
        }
        source.origin = DVec3::from(mesh.numbers("refpos")?.unwrap_or_default()).as_vec3();
        source.axes = quaternion(mesh.element, "refquat")?.as_quat();

        let scale = DVec3::from(mesh.numbers("scale")?.unwrap_or([1.0; 3])).as_vec3();
        let stem = name.file_stem().unwrap_or_default().to_string_lossy();
        self.add(mesh.get("name").unwrap_or(&stem), source, scale);
        check_mesh_count(self.sources.len())
    }

    fn add(&mut self, name: &str, source: MeshSource, scale: Vec3) {
        self.meshes.insert(name.into(), Solid::Mesh { index: self.sources.len() as u32, scale });
        self.sources.push(source);
    }

    pub fn mesh(&mut self, name: &str) -> Solid {
        if !self.meshes.contains_key(name) {
            self.add(name, MeshSource::named(name), Vec3::ONE);
        }
        self.meshes[name]
    }
}
