//! What an import is to do: which files to read, how, and what to take from each.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use motiondeck_formats::{JointOrder, Keys, READER_VERSION, ReadOptions, UpAxis};
use motiondeck_shared::clip::ENCODER_VERSION;
use motiondeck_shared::codec;
use motiondeck_shared::error::{Error, Flag, Result};
use motiondeck_shared::query::QuatOrder;
use serde::Serialize;
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_128};

use super::edit::Edit;
use super::names::Naming;
use super::outcome::Remark;
use super::profile::{PROFILE_VERSION, Profile, Variant};
use super::robots::Robots;
use super::stamp::Stamp;
use crate::options::OpenOptions;

pub struct Plan {
    /// The same for the same sources and options, whatever the files hold.
    pub key: u128,
    /// Absolute, and local.
    pub sources: Vec<PathBuf>,
    /// The store's.
    pub folder: PathBuf,
    pub variant: Variant,
    pub robots: Robots,
    /// Covers the robots' meshes, if the clips depend on them.
    pub meshes: Option<u128>,
    pub files: Vec<SourceFile>,
    /// Covers all that decides the dataset.
    pub digest: u128,
    /// On the sources themselves.
    pub notes: Vec<(PathBuf, Remark)>,
    /// Files, folders and links that could not be found or entered.
    pub unreachable: Vec<(PathBuf, Remark)>,
    /// If the system failed to list a folder, whose files may then only seem to be gone.
    pub outage: Option<Error>,
}

/// A file that is read once, however many picks it has.
pub struct SourceFile {
    /// As the user would write it.
    pub path: PathBuf,
    pub origin: Origin,
    /// Shared, like a pick's edit, since most files have the options' own.
    pub dialect: Arc<Dialect>,
    pub picks: Vec<Pick>,
    /// From [`Plan::fingerprint`].
    pub fingerprint: u128,
    pub is_unfinished: bool,
}

impl SourceFile {
    /// The same for every version of the file.
    pub fn role(&self) -> u64 {
        let name = self.path.file_name().unwrap_or_default().as_encoded_bytes();
        let picks: Vec<_> = self.picks.iter().map(|it| (it.content(), &it.naming)).collect();
        xxh3_64(&codec::encode(&(name, picks)))
    }

    /// Its fingerprint then holds while it is written, so that the store is not rebuilt meanwhile.
    pub fn set_aside(&mut self) {
        self.is_unfinished = true;
        self.fingerprint = self.role().into();
    }
}

/// How a file came to be a source, which decides how much its faults matter.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum Origin {
    /// By the user, so it must give a clip.
    Named,
    /// In a manifest, so it should hold motion.
    Listed,
    /// In a folder, where it may be anything.
    Found,
}

/// What a file cannot tell of itself.
#[derive(Clone, PartialEq, Serialize)]
pub struct Dialect {
    /// Which of [`Plan::robots`] it may be for.
    #[serde(skip)]
    pub robots: Range<usize>,
    pub fps: Option<f64>,
    /// Whether every pick has a frame rate of its own, so that the file's does not matter.
    pub fps_is_replaced: bool,
    pub quat: Option<QuatOrder>,
    pub joint_order: Option<JointOrder>,
    pub scale: Option<f64>,
    pub up: Option<UpAxis>,
    pub keys: Option<Keys>,
    pub as_is: bool,
    pub match_joints: bool,
    /// The options that a manifest's entry gave, in place of the user's.
    pub from_entry: Vec<Flag>,
}

impl Dialect {
    /// What the options say of every file. The user's robots are the first `robots` of the plan's.
    pub fn new(options: &OpenOptions, robots: usize) -> Result<Self> {
        Ok(Self {
            robots: 0..robots,
            fps: options.fps,
            fps_is_replaced: false,
            quat: options.source_quat,
            joint_order: options.source_joint_order.map(crate::options::JointOrder::of_files),
            scale: options.scale,
            up: options.up.map(crate::options::UpAxis::of_files),
            keys: options.parsed_keys()?,
            as_is: options.as_is,
            match_joints: options.match_joints,
            from_entry: Vec::new(),
        })
    }

    /// An option's value as the user writes it, if it is given. That of `--robot` is empty.
    pub fn given(&self, option: Flag) -> Option<String> {
        fn word(choice: Option<impl std::fmt::Debug>) -> Option<String> {
            choice.map(|choice| format!("{choice:?}").to_lowercase())
        }
        match option {
            Flag::Robot => (!self.robots.is_empty()).then(String::new),
            Flag::Fps => self.fps.map(|fps| fps.to_string()),
            Flag::SourceQuat => word(self.quat),
            Flag::SourceJointOrder => word(self.joint_order),
            Flag::Scale => self.scale.map(|scale| scale.to_string()),
            Flag::Up => word(self.up),
            Flag::Keys => self.keys.as_ref().map(Keys::to_string),
            Flag::MatchJoints => self.match_joints.then(String::new),
            _ => None,
        }
    }

    /// Whether one reading of a file serves for both.
    pub fn reads_as(&self, other: &Self) -> bool {
        let fps = if self.fps_is_replaced { other.fps } else { self.fps };
        Self { fps, ..self.clone() } == *other
    }
}

/// Clips to take from a file. Only manifests pick from one file twice.
pub struct Pick {
    /// Its place among all the picks of a plan, which gives the source order.
    pub order: usize,
    /// The key of one clip, or else all of them.
    pub clip: Option<String>,
    pub edit: Arc<Edit>,
    pub naming: Naming,
    pub weight: Option<f64>,
}

impl Pick {
    /// All of it that decides a clip's bytes.
    pub fn content(&self) -> impl Serialize {
        (&self.clip, &*self.edit)
    }
}

impl Plan {
    pub fn read_options<'a>(&'a self, dialect: &'a Dialect) -> ReadOptions<'a> {
        ReadOptions {
            robots: &self.robots.models()[dialect.robots.clone()],
            layout: self.variant.layout,
            for_phc: self.variant.profile.is_some_and(Profile::is_of_phc),
            as_stored: self.variant.profile == Some(Profile::AsStored),
            fps: dialect.fps,
            fps_is_replaced: dialect.fps_is_replaced,
            quat: dialect.quat,
            joint_order: dialect.joint_order,
            scale: dialect.scale,
            up: dialect.up,
            keys: dialect.keys.as_ref(),
            as_is: dialect.as_is,
            match_joints: dialect.match_joints,
            declinable: &[],
            scratch: Some(&self.folder),
        }
    }

    /// Covers all that decides what comes of reading a file. Names and weights do not.
    pub fn fingerprint(&self, file: &SourceFile) -> u128 {
        let name = file.path.file_name().unwrap_or_default().as_encoded_bytes();
        let companions = motiondeck_formats::companions(&file.path);
        let stamps: Vec<_> = [&file.path].into_iter().chain(&companions).map(Stamp::of).collect();
        let picks: Vec<_> = file.picks.iter().map(Pick::content).collect();
        let robots = &self.robots.fingerprints()[file.dialect.robots.clone()];
        let versions = (READER_VERSION, PROFILE_VERSION, ENCODER_VERSION);
        let how = (versions, &self.variant, &*file.dialect, robots, self.meshes);
        xxh3_128(&codec::encode(&(name, stamps, file.origin, how, picks)))
    }

    /// Brings the digest up to date with the files' fingerprints.
    pub fn seal(&mut self) {
        let mut hasher = Xxh3::new();
        hasher.update(&codec::encode(&self.robots.mesh_stamps()));
        for file in &self.files {
            for pick in &file.picks {
                hasher.update(&codec::encode(&(
                    file.fingerprint,
                    pick.order,
                    &pick.naming,
                    pick.weight,
                )));
            }
        }
        self.digest = hasher.digest128();
    }
}
