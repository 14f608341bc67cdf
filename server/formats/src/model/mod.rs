//! Robot models: a skeleton, and what it looks like.
//!
//! Each format's reader describes its whole file as a [`scene::Scene`], which then gives the robot.

mod deepmimic;
mod mesh;
mod mjcf;
mod scene;
mod urdf;
mod xml;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use motiondeck_shared::shape::{Shape, Visuals};
use motiondeck_shared::skeleton::Skeleton;
use serde::Serialize;

use self::mesh::MeshFile;
use crate::error::{Flag, Message, Result, bail, message, quote};
use crate::{json, text};

const MAX_FILE_MIB: u64 = 64;

/// A robot as its model file describes it. Its meshes stay on disk until [`Model::looks`].
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    /// For messages, since unlike models often have one name.
    pub(crate) origin: Origin,
    /// As MuJoCo moves it: several hinges on one body are a chain.
    pub skeleton: Arc<Skeleton>,
    /// The same, for formats that store a rotation where a body has three hinges.
    pub with_balls: Arc<Skeleton>,
    /// Their meshes are indices into `mesh_files`.
    pub shapes: Vec<Shape>,
    /// Where each mesh should be.
    pub mesh_files: Vec<PathBuf>,
    /// What its `<include>`s name.
    pub(crate) included_files: Vec<PathBuf>,
    /// Assumptions and warnings.
    pub notes: Vec<String>,
    /// The bodies as the file lists them. A DeepMimic character's need not be depth first.
    pub(crate) listed_order: Vec<usize>,
    pub(crate) meshes: Vec<MeshFile>,
    /// In kilograms, by body name. Only a URDF's are read.
    pub(crate) masses: HashMap<String, f32>,
}

/// The path that a model was read from. Models that differ only in this are equal.
#[derive(Clone, Debug, Default)]
pub(crate) struct Origin(pub String);

impl PartialEq for Origin {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Model {
    /// Reads a model, whatever its extension. Its meshes need not exist.
    pub fn read(path: &Path) -> Result<Self> {
        let text = text::read(path, MAX_FILE_MIB)?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let mut included_files = Vec::new();
        let scene = match (json::strict_object(&text), text.trim_start().as_bytes()) {
            (Some(object), _) => deepmimic::read(&object)?,
            (_, [b'<', ..]) => {
                let (root, included) = xml::parse_with_includes(&text, folder)?;
                included_files = included;
                match root.tag.as_str() {
                    "mujoco" => mjcf::read(&root, folder)?,
                    "robot" => urdf::read(&root, folder)?,
                    tag => bail!("its root element is {}; {}", quote(tag), what_is_read()),
                }
            }
            _ => bail!("it is not XML or JSON; {}", what_is_read()),
        };
        let model = scene.into_robot(&path.file_stem().unwrap_or_default().to_string_lossy())?;
        Ok(Self { origin: Origin(path.display().to_string()), included_files, ..model })
    }

    /// One with no shapes.
    pub fn bare(skeleton: Skeleton) -> Self {
        Self {
            origin: Origin::default(),
            listed_order: (0..skeleton.bodies().len()).collect(),
            with_balls: Arc::new(skeleton.with_balls()),
            skeleton: Arc::new(skeleton),
            shapes: Vec::new(),
            mesh_files: Vec::new(),
            included_files: Vec::new(),
            notes: Vec::new(),
            meshes: Vec::new(),
            masses: HashMap::new(),
        }
    }

    /// The other files that go into it: those that it includes, and its meshes.
    pub fn parts(&self) -> impl Iterator<Item = &PathBuf> {
        self.included_files.iter().chain(&self.mesh_files)
    }

    /// All that reading a motion for it may depend on, for a caller to hash.
    pub fn essence(&self) -> impl Serialize {
        let masses: BTreeMap<_, _> = self.masses.iter().collect();
        (&*self.skeleton, &self.shapes, &self.listed_order, masses)
    }

    /// Reads the meshes, and warns of those that it could not.
    pub fn looks(&self) -> (Visuals, Vec<String>) {
        let (meshes, warning) = mesh::read_all(&self.meshes);
        (Visuals { shapes: self.shapes.clone(), meshes }, warning.into_iter().collect())
    }
}

/// The advice for a file that is no model.
fn what_is_read() -> Message {
    message!("{} takes an MJCF or URDF model, or a DeepMimic character", Flag::Robot)
}
