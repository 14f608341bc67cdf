//! Robot models: a skeleton, and its visuals.
//!
//! Each format's reader describes its whole file as a [`Scene`], which then gives the robot.

mod deepmimic;
mod mesh;
mod mjcf;
mod scene;
mod urdf;
mod xml;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use motiondeck_shared::shape::{Physics, Shape, Visuals};
use motiondeck_shared::skeleton::Skeleton;
use serde::Serialize;

use self::mesh::MeshFile;
use self::scene::Scene;
use crate::error::{Flag, Message, Result, bail, message, quote};
use crate::text;

const MAX_FILE_MIB: u64 = 64;

/// A robot as its model file describes it. Its meshes stay on disk until [`Model::visuals`].
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    /// The model's path, for messages, since different models often have the same name.
    pub path: PathBuf,
    /// The skeleton as MuJoCo moves it: several hinges on one body are a chain.
    pub skeleton: Arc<Skeleton>,
    /// The skeleton with a ball wherever a body has three hinges, for formats that store a rotation
    /// there.
    pub with_balls: Arc<Skeleton>,
    /// The visual and collision shapes. Their meshes are indices into those of [`Self::visuals`].
    pub shapes: Vec<Shape>,
    /// The files that its `<include>`s name.
    pub(crate) included_files: Vec<PathBuf>,
    /// Assumptions and warnings.
    pub notes: Vec<String>,
    /// The bodies in the file's order, which in a DeepMimic character need not be depth first.
    pub(crate) listed_order: Vec<usize>,
    pub(crate) meshes: Vec<MeshFile>,
    /// Masses in kilograms, by body name. Only a URDF's are read.
    pub(crate) masses: BTreeMap<String, f32>,
    pub(crate) physics: Physics,
}

impl Model {
    /// Reads a model, whatever its extension. Its meshes need not exist.
    pub fn read(path: &Path) -> Result<Self> {
        let text = text::read(path, MAX_FILE_MIB)?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let scene = match text.trim_start().as_bytes() {
            _ if text::is_json_object(&text) => deepmimic::read(&text)?,
            [b'<', ..] => {
                let (root, included_files) = xml::parse(&text, folder)?;
                match root.tag.as_str() {
                    "mujoco" => Scene { included_files, ..mjcf::read(&root, folder)? },
                    "robot" => urdf::read(&root, folder)?,
                    tag => bail!("its root element is {}; {}", quote(tag), what_is_read()),
                }
            }
            _ => bail!("it is not XML or JSON; {}", what_is_read()),
        };
        scene.into_robot(path)
    }

    /// A model of a skeleton alone, with no shapes.
    pub fn bare(skeleton: Skeleton) -> Self {
        Self {
            path: PathBuf::new(),
            listed_order: (0..skeleton.bodies().len()).collect(),
            with_balls: Arc::new(skeleton.with_balls()),
            skeleton: Arc::new(skeleton),
            shapes: Vec::new(),
            included_files: Vec::new(),
            notes: Vec::new(),
            meshes: Vec::new(),
            masses: BTreeMap::new(),
            physics: Physics::default(),
        }
    }

    /// The other files that the model is made from: those that it includes, and its meshes.
    pub fn parts(&self) -> impl Iterator<Item = &PathBuf> {
        self.included_files.iter().chain(self.meshes.iter().flat_map(|mesh| &mesh.paths))
    }

    /// All of the model that reading a motion may depend on, for a caller to hash.
    pub fn fingerprint(&self) -> impl Serialize {
        (&*self.skeleton, &self.shapes, &self.listed_order, &self.masses, &self.physics)
    }

    /// Reads the meshes, and warns of those that it could not.
    pub fn visuals(&self) -> (Visuals, Vec<String>) {
        let (meshes, warnings) = mesh::read_all(&self.meshes);
        (Visuals { shapes: self.shapes.clone(), meshes, physics: self.physics.clone() }, warnings)
    }
}

/// The advice for a file that is no model.
fn what_is_read() -> Message {
    message!("{} takes an MJCF or URDF model, or a DeepMimic character", Flag::Robot)
}
