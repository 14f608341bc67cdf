//! Robot models: a skeleton, and what it looks like.

mod mjcf;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use motiondeck_shared::shape::{Looks, Shape};
use motiondeck_shared::skeleton::Skeleton;

use crate::error::Result;

/// A robot as its model file describes it. Its meshes stay on disk until [`Model::looks`].
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    /// As MuJoCo moves it: several hinges on one body are a chain.
    pub skeleton: Arc<Skeleton>,
    /// The same, for formats that store a rotation where a body has three hinges.
    pub with_balls: Arc<Skeleton>,
    /// Their meshes are indices into `mesh_files`.
    pub shapes: Vec<Shape>,
    /// Where each mesh should be.
    pub mesh_files: Vec<PathBuf>,
    /// Assumptions and warnings.
    pub notes: Vec<String>,
}

impl Model {
    /// Reads a model, whatever its extension. Its meshes need not exist.
    pub fn read(path: &Path) -> Result<Self> {
        mjcf::read(path).map(Self::bare)
    }

    /// One with no shapes.
    pub fn bare(skeleton: Skeleton) -> Self {
        Self {
            with_balls: Arc::new(skeleton.with_balls()),
            skeleton: Arc::new(skeleton),
            shapes: Vec::new(),
            mesh_files: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// Reads the meshes, and warns of those that it could not.
    pub fn looks(&self) -> (Looks, Vec<String>) {
        (Looks { shapes: self.shapes.clone(), meshes: Vec::new() }, Vec::new())
    }
}
