//! What an import is to do: which files to read, how, and which clips to take from each.

use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexSet;
use motiondeck_formats::{
    Keys, OptionKeys, READER_VERSION, ReadOptions, companions, names_its_folder,
};
use motiondeck_shared::clip::{ENCODER_VERSION, Layout};
use motiondeck_shared::codec;
use motiondeck_shared::error::{Error, Flag, Result};
use serde::Serialize;
use serde_json::Value;
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_128};

use crate::diagnostic::Diagnostic;
use crate::edit::Edit;
use crate::options::{Mirror, OpenOptions};
use crate::pair_files::PairFiles;
use crate::profile::{PROFILE_VERSION, Profile, Variant};
use crate::repair::REPAIR_VERSION;
use crate::robots::Robots;
use crate::spec::ImportSpec;
use crate::stamp::Stamp;
use crate::store::Slot;

/// The result of a scan. The plan for a `.deck` that is opened in place has no files.
#[derive(Default)]
pub struct Plan {
    pub variant: Variant,
    pub robots: Robots,
    pub pair_files: Vec<PairFiles>,
    /// How the user's options say to read a file.
    pub settings: Arc<ReadSettings>,
    /// What the user's options say to do to a clip.
    pub edit: Arc<Edit>,
    /// Every `labels` path of the options and the entries, and the files that those stand for.
    pub labels: IndexSet<PathBuf>,
    pub label_files: Vec<PathBuf>,
    /// The sources as absolute local paths. A list of entries appears as its files' common folder.
    pub sources: Vec<PathBuf>,
    pub has_entry_list: bool,
    pub are_rollouts: bool,
    pub store_folder: PathBuf,
    /// Names the plan's slot in the store. It depends on the sources and the options, and not on
    /// what the files hold.
    pub key: u128,
    pub files: Vec<SourceFile>,
    /// A hash of the stamps of the robots' meshes, if the clips depend on them.
    pub meshes: Option<u128>,
    /// A hash of everything that decides the dataset.
    pub digest: u128,
    /// Notes on manifests and on the options.
    pub notes: Vec<(PathBuf, Diagnostic)>,
    /// Files, folders and links that could not be found or entered.
    pub unreachable: Vec<(PathBuf, Diagnostic)>,
    /// Set if the system failed to list a folder, whose files may then only seem to be gone.
    pub outage: Option<Error>,
}

impl Plan {
    /// A plan with the spec's robots and options, and no files yet.
    pub fn new(spec: &ImportSpec, layout: Layout) -> Result<Self> {
        let ImportSpec { options, profile, pairs, .. } = spec;
        let robots = Robots::read(spec)?;
        let extra_bodies = options.extra_bodies.clone();
        Ok(Self {
            variant: Variant { layout, profile: *profile, extra_bodies, pairs: pairs.clone() },
            pair_files: pairs.iter().map(PairFiles::find).collect::<Result<_>>()?,
            settings: ReadSettings::new(options, 0..robots.models.len(), Vec::new())?.into(),
            edit: Edit::new(options, layout).into(),
            are_rollouts: spec.are_rollouts,
            labels: options.labels.iter().cloned().collect(),
            robots,
            ..Self::default()
        })
    }

    pub fn slot(&self) -> Slot {
        Slot::of_import(&self.store_folder, self.key)
    }

    pub fn read_options<'a>(&'a self, settings: &'a ReadSettings) -> ReadOptions<'a> {
        let options = &settings.options;
        ReadOptions {
            robots: &self.robots.models[settings.robots.clone()],
            layout: self.variant.layout,
            for_phc: self.variant.profile.is_some_and(Profile::is_phc_family),
            as_stored: self.variant.profile == Some(Profile::AsStored),
            fps: options.fps,
            fps_is_replaced: settings.from_entry.contains(&Flag::Fps),
            quat: options.source_quat,
            joint_order: options.source_joint_order,
            scale: options.scale,
            up: options.up,
            keys: settings.keys.as_ref(),
            as_is: options.as_is,
            match_joints: options.match_joints,
            declinable: &[],
            are_rollouts: self.are_rollouts,
            scratch: Some(&self.store_folder),
        }
    }

    /// A hash of everything that decides what comes of reading a file, as the file is now. Names
    /// and weights are left out, so that changing one reads nothing again.
    pub fn fingerprint(&self, file: &SourceFile) -> u128 {
        let stamps: Vec<_> = file.parts().map(Stamp::of).collect();
        let selectors: Vec<_> = file.selectors.iter().map(Selector::content).collect();
        let robots = &self.robots.fingerprints[file.settings.robots.clone()];
        let has_keys = file.selectors.iter().any(|it| matches!(it.naming, Naming::Keys));
        let pair_key = (!has_keys).then(|| file.stem());
        let pairs: Vec<_> = self.pair_files.iter().map(|it| it.fingerprint(pair_key)).collect();
        let versions = (READER_VERSION, REPAIR_VERSION, PROFILE_VERSION, ENCODER_VERSION);
        let how =
            (versions, &self.variant, &*file.settings, robots, self.meshes, self.are_rollouts);
        xxh3_128(&codec::encode(&(file.name(), stamps, file.origin, how, selectors, pairs)))
    }

    /// Brings the digest up to date with the files' fingerprints.
    pub fn update_digest(&mut self) {
        let mut hasher = Xxh3::new();
        hasher.update(&codec::encode(&self.robots.file_stamps()));
        for file in &self.files {
            for Selector { order, naming, weight, lacks_original, .. } in &file.selectors {
                let name = (naming, lacks_original);
                hasher.update(&codec::encode(&(file.fingerprint, order, name, weight)));
            }
        }
        self.digest = hasher.digest128();
    }
}

/// A file to read. It is read once, however many selectors it has.
pub struct SourceFile {
    /// The path as the user would write it.
    pub path: PathBuf,
    pub origin: Origin,
    pub settings: Arc<ReadSettings>,
    pub selectors: Vec<Selector>,
    /// [`Plan::fingerprint`] at the time of the scan.
    pub fingerprint: u128,
    /// Whether some process is still writing the file.
    pub is_unfinished: bool,
}

impl SourceFile {
    pub fn stem(&self) -> &str {
        self.path.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
    }

    /// The file, and those that are read with it.
    pub fn parts(&self) -> impl Iterator<Item = PathBuf> {
        [self.path.clone()].into_iter().chain(companions(&self.path))
    }

    /// A hash that is the same for every version of the file.
    pub fn stable_key(&self) -> u64 {
        let selectors = Vec::from_iter(self.selectors.iter().map(|it| (it.content(), &it.naming)));
        xxh3_64(&codec::encode(&(self.name(), selectors)))
    }

    /// Also freezes the fingerprint, so that the store is not rebuilt as the file grows.
    pub fn mark_unfinished(&mut self) {
        self.is_unfinished = true;
        self.fingerprint = self.stable_key().into();
    }

    fn name(&self) -> &[u8] {
        self.path.file_name().unwrap_or_default().as_encoded_bytes()
    }
}

/// How a file came to be a source, which decides how much its faults matter.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum Origin {
    /// The user named the file, so it must give a clip.
    Named,
    /// A manifest lists the file, so it should hold motion.
    Listed,
    /// The file is in a folder, and may be anything.
    Found,
}

/// How to read a file: the user's options, with those of the file's manifest entry over them.
#[derive(Clone, Default, Serialize)]
pub struct ReadSettings {
    /// Holds none of the options that apply after a file is read.
    pub options: OpenOptions,
    /// The options that the entry gave.
    pub from_entry: Vec<Flag>,
    /// Which of [`Plan::robots`] the file may be for.
    #[serde(skip)]
    pub robots: Range<usize>,
    #[serde(skip)]
    keys: Option<Keys>,
    #[serde(skip)]
    values: OptionKeys,
}

impl ReadSettings {
    pub fn new(options: &OpenOptions, robots: Range<usize>, from_entry: Vec<Flag>) -> Result<Self> {
        let keys = options.keys.as_deref().map(str::parse).transpose()?;
        let options = options.for_reading();
        Ok(Self { values: options.to_keys(), options, from_entry, robots, keys })
    }

    /// An option's value, if it is set. That of `--robot` is `true`.
    pub fn value(&self, option: Flag) -> Option<Value> {
        if option == Flag::Robot {
            return (!self.robots.is_empty()).then_some(true.into());
        }
        self.values.get(&option.key()).cloned()
    }

    /// Whether one reading of a file serves both settings. An entry's `fps` is applied afterwards.
    pub fn reads_like(&self, other: &Self) -> bool {
        let mut ours = self.clone();
        if self.from_entry.contains(&Flag::Fps) {
            ours.options.fps = other.options.fps;
        }
        self.robots == other.robots && codec::encode(&ours) == codec::encode(other)
    }
}

/// Says which clips to take from a file, and how to cut, name and weigh them. Only a manifest or a
/// mirror gives a file more than one selector.
#[derive(Clone)]
pub struct Selector {
    /// The selector's position among all of a plan's, which gives the dataset's source order.
    pub order: usize,
    /// The key of one clip. `None` takes them all.
    pub clip: Option<String>,
    pub edit: Arc<Edit>,
    pub naming: Naming,
    pub weight: Option<f64>,
    /// Whether the clips are reflected after the edit.
    pub is_mirror: bool,
    /// Whether the clips' originals are left out, so that a given name needs no suffix.
    pub lacks_original: bool,
    /// The clips' label files: those of the user's options, and then those of the entry.
    pub labels: Arc<[PathBuf]>,
}

impl Selector {
    /// A selector of every clip of a file.
    pub fn whole(edit: &Arc<Edit>, naming: Naming) -> Self {
        let edit = Arc::clone(edit);
        Self {
            order: 0,
            clip: None,
            edit,
            naming,
            weight: None,
            is_mirror: false,
            lacks_original: false,
            labels: Arc::default(),
        }
    }

    /// This selector, the one for its clips' mirrors, or both.
    pub fn with_mirror(self, mirror: Mirror) -> impl Iterator<Item = Self> {
        let lacks_original = mirror == Mirror::Only;
        let mirrored = || Self { is_mirror: true, lacks_original, ..self.clone() };
        let mirrored = (mirror != Mirror::No).then(mirrored);
        (!lacks_original).then_some(self).into_iter().chain(mirrored)
    }

    /// The fields that decide a clip's bytes.
    pub fn content(&self) -> impl Serialize {
        (&self.clip, &*self.edit, self.is_mirror)
    }
}

/// Where a selector's clips get their names.
#[derive(Clone, Serialize)]
pub enum Naming {
    /// From a path. Its extension, which follows the stem, stays only if names would collide.
    Path { path: Box<str>, stem_bytes: u32 },
    /// From a manifest entry's `name`.
    Given(Box<str>),
    /// From their keys alone, as in a `.deck`. A clip with no key takes its file's name.
    Keys,
}

impl Naming {
    /// Names the clips of the file at `path` after `relative`, its path within its source.
    pub fn of_file(path: &Path, relative: &Path) -> Self {
        let is_a_step = |part: &Component| !matches!(part, Component::RootDir | Component::CurDir);
        let mut relative: PathBuf = relative.components().filter(is_a_step).collect();
        let names_its_folder = names_its_folder(path);
        if names_its_folder {
            relative.pop();
            if relative.as_os_str().is_empty() {
                let folder = path.with_file_name(".").canonicalize().unwrap_or_default();
                relative.extend(folder.file_name());
            }
        }
        let extension = relative.extension().filter(|_| !names_its_folder);
        let extension_bytes = extension.map_or(0, |it| ".".len() + it.to_string_lossy().len());
        let path = Box::<str>::from(relative.to_string_lossy());
        Self::Path { stem_bytes: (path.len() - extension_bytes) as u32, path }
    }
}
