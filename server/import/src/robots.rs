//! The robots of an import: the user's, then those that manifest entries name.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use motiondeck_formats::Model;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::{codec, message};
use xxhash_rust::xxh3::xxh3_64;

use crate::diagnostic::Diagnostic;
use crate::floor::Hull;
use crate::profile::Skin;
use crate::spec::ImportSpec;
use crate::stamp::Stamp;

/// Parallel lists, because the readers take a slice of models.
#[derive(Default)]
pub struct Robots {
    pub models: Vec<Model>,
    /// Each model's file. A skeleton that was made in memory has none.
    pub paths: Vec<Option<PathBuf>>,
    /// A hash of each model, without its meshes.
    pub fingerprints: Vec<u64>,
    skins: Vec<OnceLock<Result<Skin, Diagnostic>>>,
    hulls: Vec<OnceLock<Hull>>,
}

impl Robots {
    /// Of robots with equal skeletons only the first is kept, since no file could choose another.
    pub fn read(spec: &ImportSpec) -> Result<Self> {
        let files = spec.options.robots.iter().map(|it| Ok((Some(it.clone()), read_model(it)?)));
        let skeletons = spec.skeletons.iter().map(|it| Ok((None, Model::bare(it.clone()))));
        let mut robots = Self::default();
        for (path, model) in files.chain(skeletons).collect::<Result<Vec<_>>>()? {
            if !robots.models.iter().any(|known| known.skeleton == model.skeleton) {
                robots.push(path, model);
            }
        }
        Ok(robots)
    }

    /// The range that holds just the robot at `path`, which is added if it is new.
    pub fn only(&mut self, path: &Path) -> Result<Range<usize>> {
        let known = self.paths.iter().position(|known| known.as_deref() == Some(path));
        let index = known.unwrap_or(self.models.len());
        if known.is_none() {
            self.push(Some(path.into()), read_model(path)?);
        }
        Ok(index..index + 1)
    }

    /// The models' files, with their includes and meshes.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.paths.iter().flatten().chain(self.models.iter().flat_map(Model::parts))
    }

    pub fn file_stamps(&self) -> Vec<Option<Stamp>> {
        self.files().map(Stamp::of).collect()
    }

    /// A robot's meshes, which are read on the first call.
    pub fn skin(&self, robot: usize) -> Result<&Skin, Diagnostic> {
        let model = &self.models[robot];
        let skin = self.skins[robot].get_or_init(|| Skin::new(&model.visuals().0, &model.skeleton));
        skin.as_ref().map_err(Diagnostic::clone)
    }

    /// A robot's surface, whose meshes are read on the first call.
    pub fn hull(&self, robot: usize) -> &Hull {
        let model = &self.models[robot];
        self.hulls[robot].get_or_init(|| Hull::new(&model.visuals().0, &model.skeleton))
    }

    fn push(&mut self, path: Option<PathBuf>, model: Model) {
        self.paths.push(path);
        self.fingerprints.push(xxh3_64(&codec::encode(&model.fingerprint())));
        self.skins.push(OnceLock::new());
        self.hulls.push(OnceLock::new());
        self.models.push(model);
    }
}

fn read_model(path: &Path) -> Result<Model> {
    Model::read(path).map_err(|why| Error::Format(message!("robot {}: {}", path.display(), why)))
}
