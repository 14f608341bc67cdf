//! The robots of an import: the user's, then those that manifest entries name.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use motiondeck_formats::Model;
use motiondeck_shared::codec;
use motiondeck_shared::error::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::outcome::Remark;
use super::profile::Skin;
use super::stamp::Stamp;

#[derive(Default)]
pub struct Robots {
    models: Vec<Model>,
    paths: Vec<PathBuf>,
    fingerprints: Vec<u64>,
    skins: Vec<OnceLock<Result<Skin, Remark>>>,
    by_path: HashMap<PathBuf, usize>,
}

impl Robots {
    /// Keeps only the first of robots that move alike, since no file could choose between them.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut robots = Self::default();
        for path in paths {
            let model = read_model(path)?;
            if !robots.models.iter().any(|known| known.skeleton == model.skeleton) {
                robots.push(path, model);
            }
        }
        Ok(robots)
    }

    /// The range that holds just this robot, which is read the first time.
    pub fn only(&mut self, path: &Path) -> Result<Range<usize>> {
        if !self.by_path.contains_key(path) {
            self.push(path, read_model(path)?);
        }
        let index = self.by_path[path];
        Ok(index..index + 1)
    }

    pub fn models(&self) -> &[Model] {
        &self.models
    }

    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// Each covers a model, apart from its meshes.
    pub fn fingerprints(&self) -> &[u64] {
        &self.fingerprints
    }

    /// The files that meshes come from, which include the models' own.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.paths.iter().chain(self.models.iter().flat_map(Model::parts))
    }

    pub fn mesh_stamps(&self) -> Vec<Option<Stamp>> {
        self.files().map(Stamp::of).collect()
    }

    /// A robot's meshes, which are read the first time.
    pub fn skin(&self, robot: usize) -> Result<&Skin, Remark> {
        let model = &self.models[robot];
        let skin = self.skins[robot].get_or_init(|| Skin::new(&model.looks().0, &model.skeleton));
        skin.as_ref().map_err(Remark::clone)
    }

    fn push(&mut self, path: &Path, model: Model) {
        self.by_path.insert(path.into(), self.models.len());
        self.paths.push(path.into());
        self.fingerprints.push(xxh3_64(&codec::encode(&model.essence())));
        self.skins.push(OnceLock::new());
        self.models.push(model);
    }
}

fn read_model(path: &Path) -> Result<Model> {
    Model::read(path).map_err(|error| Error::format(format!("robot {}: {error}", path.display())))
}
