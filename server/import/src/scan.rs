//! From the sources to a plan, without reading any motion.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use motiondeck_cache::{Dataset, deck_file};
use motiondeck_formats::{Manifest, ManifestEntry, OptionKeys, is_stray, read_manifest};
use motiondeck_shared::clip::Layout;
use motiondeck_shared::error::{Error, Flag, Message, Result};
use motiondeck_shared::options::Repair;
use motiondeck_shared::{codec, message};
use walkdir::{DirEntry, WalkDir};
use xxhash_rust::xxh3::xxh3_128;

use crate::diagnostic::Diagnostic;
use crate::edit::Edit;
use crate::option_use::FILE_OPTIONS;
use crate::options::{Mirror, OpenOptions};
use crate::plan::{Naming, Origin, Plan, ReadSettings, Selector, SourceFile};
use crate::profile::Profile;
use crate::spec::{ImportSpec, Source};
use crate::stamp::Inode;
use crate::store::{self, Slot};
use crate::{labels, parallel, progress};

/// What a source turned out to be, by its content.
pub enum Content {
    Folder(PathBuf),
    Motions(PathBuf),
    Deck(PathBuf, Dataset),
    /// A remote dataset, with its URL less any secrets.
    Remote(String, Dataset),
    /// A manifest with its file, or a list of entries with none.
    Manifest(Option<PathBuf>, Arc<Manifest>),
}

impl Content {
    pub fn open(source: &Source, spec: &ImportSpec) -> Result<Self> {
        let path = match source {
            Source::Path(path) => path.clone(),
            Source::Entries(manifest) => return Ok(Self::Manifest(None, Arc::clone(manifest))),
        };
        if let Some((url, dataset)) = spec.open_url.map_or(Ok(None), |open| open(&path))? {
            return Ok(Self::Remote(url, dataset));
        }
        let metadata = path.metadata().map_err(|error| cannot_open(&path, &error))?;
        if metadata.is_dir() {
            Ok(Self::Folder(path))
        } else if !metadata.is_file() {
            Err(Error::format(format!("{} is not a file or a folder; name one", path.display())))
        } else if deck_file::is_deck(&path) {
            let (dataset, _) = deck_file::open(&path).map_err(Error::format)?;
            Ok(Self::Deck(path, dataset))
        } else {
            let manifest = read_manifest(&path, &OpenOptions::key_names());
            Ok(match manifest.map_err(|why| Error::format(why).at(path.display()))? {
                Some(manifest) => Self::Manifest(Some(path), manifest.into()),
                None => Self::Motions(path),
            })
        }
    }

    /// The layouts that the source's clips or entries ask for.
    pub fn layouts(&self) -> Vec<Layout> {
        let manifest = match self {
            Self::Folder(_) | Self::Motions(_) => return Vec::new(),
            Self::Deck(_, dataset) | Self::Remote(_, dataset) => return vec![dataset.layout()],
            Self::Manifest(_, manifest) => manifest,
        };
        let given = manifest.entries.iter().filter_map(|entry| entry.options.get("layout"));
        let options = given.flat_map(|it| OpenOptions::from_keys([("layout".into(), it.clone())]));
        options.filter_map(|options| options.layout).collect()
    }
}

/// Adds the sources' files to a plan that has none yet, and works out its key and digest.
pub fn scan(plan: &mut Plan, sources: Vec<Content>, options: &OpenOptions) -> Result<()> {
    plan.store_folder = options.store_folder()?;
    let robot_paths = options.robots.iter().chain(&options.root).map(canonical);
    let mut key_paths: Vec<_> = robot_paths.collect::<Result<_>>()?;
    for pairs in &plan.variant.pairs {
        key_paths.push(canonical(&pairs.path)?);
    }
    let unsaved = plan.robots.paths.iter().zip(&plan.robots.fingerprints);
    let skeletons: Vec<u64> = unsaved.filter(|(path, _)| path.is_none()).map(|it| *it.1).collect();

    let profile = plan.variant.profile;
    // PHC knows the clips of a lone file by their keys alone.
    let names_by_keys = sources.len() == 1 && profile.is_some_and(Profile::is_phc_family);
    let has_manifest = sources.iter().any(|it| matches!(it, Content::Manifest(..)));
    let labels = Arc::default();
    let mut scan = Scan { plan, options, listed: Listed::default(), selector_count: 0, labels };
    for source in sources {
        scan.use_labels([]);
        if let Content::Manifest(None, manifest) = &source {
            key_paths.extend(manifest.entries.iter().map(|it| manifest.base.join(&it.file)));
        }
        let path = scan.add_source(source, names_by_keys)?;
        scan.plan.sources.push(canonical(path)?);
    }
    if let Some(root) = options.root.as_ref().filter(|_| !has_manifest) {
        scan.note(root, message!("{} has no effect without a manifest", Flag::Root));
    }
    plan.files.iter_mut().for_each(drop_repeated_mirrors);
    plan.label_files = labels::files(&plan.labels)?;
    drop_label_files(plan);

    let paths = [&plan.sources, &key_paths].map(|paths| {
        paths.iter().map(|path| path.as_os_str().as_encoded_bytes()).collect::<Vec<_>>()
    });
    let how = (&plan.variant, &*plan.settings, &*plan.edit, options.mirror, plan.are_rollouts);
    plan.key = xxh3_128(&codec::encode(&(deck_file::VERSION, paths, skeletons, how)));
    let mut selectors = plan.files.iter().flat_map(|file| &file.selectors);
    if profile.is_some_and(Profile::needs_meshes) || selectors.any(|it| it.edit.has_repairs()) {
        plan.meshes = Some(xxh3_128(&codec::encode(&plan.robots.file_stamps())));
    }
    // On a network file system, most of a restart is spent waiting for the files' metadata.
    let bar = progress::bar("scanning", plan.files.len(), "files");
    let fingerprints = parallel::map(&plan.files, |file| {
        bar.inc(1);
        plan.fingerprint(file)
    });
    plan.files.iter_mut().zip(fingerprints).for_each(|(file, found)| file.fingerprint = found);
    plan.update_digest();
    Ok(())
}

struct Scan<'a> {
    plan: &'a mut Plan,
    options: &'a OpenOptions,
    listed: Listed,
    selector_count: usize,
    /// The label files of the source or the entry that is being added.
    labels: Arc<[PathBuf]>,
}

/// The user's options with an entry's over them, and the settings that they make.
type EntrySettings = (OpenOptions, Arc<ReadSettings>);

/// What the manifests have listed so far, so that nothing is parsed, read or taken twice.
#[derive(Default)]
struct Listed {
    /// Entries' settings, by the robot and the keys that the entry gives.
    settings: HashMap<(Option<PathBuf>, Arc<OptionKeys>), EntrySettings>,
    /// For each path, its indices in the plan: one for each way in which it is read.
    files: HashMap<PathBuf, Vec<usize>>,
    /// A selector's index, by its file's index and by all of its fields but the weight.
    selectors: HashMap<(usize, Vec<u8>), usize>,
}

impl Scan<'_> {
    /// Adds a source's files, and gives its local path.
    fn add_source(&mut self, source: Content, names_by_keys: bool) -> Result<PathBuf> {
        Ok(match source {
            Content::Folder(folder) => {
                for file in self.walk(&folder) {
                    let naming =
                        Naming::of_file(&file, file.strip_prefix(&folder).unwrap_or(&file));
                    self.add_whole(file, Origin::Found, naming);
                }
                folder
            }
            Content::Motions(path) if !names_by_keys => {
                let naming = Naming::of_file(&path, path.file_name().unwrap_or_default().as_ref());
                self.add_whole(path.clone(), Origin::Named, naming);
                path
            }
            Content::Motions(path) | Content::Deck(path, _) => {
                self.add_whole(path.clone(), Origin::Named, Naming::Keys);
                path
            }
            Content::Remote(url, dataset) => {
                let copy = store::download(&url, &dataset, &self.plan.store_folder)?;
                self.add_whole(copy.clone(), Origin::Named, Naming::Keys);
                copy
            }
            Content::Manifest(Some(path), manifest) => {
                self.add_manifest(&path, &manifest).map_err(|error| error.at(path.display()))?;
                path
            }
            Content::Manifest(None, manifest) => {
                let folder = common_folder(&manifest);
                self.add_manifest(&folder, &manifest)?;
                self.plan.has_entry_list = true;
                folder
            }
        })
    }

    fn add_whole(&mut self, path: PathBuf, origin: Origin, naming: Naming) {
        let file = self.add_file(path, origin, Arc::clone(&self.plan.settings));
        for selector in Selector::whole(&self.plan.edit, naming).with_mirror(self.options.mirror) {
            self.add_selector(file, selector);
        }
    }

    /// Adds a file with no selector yet, and gives its index.
    fn add_file(&mut self, path: PathBuf, origin: Origin, settings: Arc<ReadSettings>) -> usize {
        let selectors = Vec::with_capacity(1);
        let file =
            SourceFile { path, origin, settings, selectors, fingerprint: 0, is_unfinished: false };
        self.plan.files.push(file);
        self.plan.files.len() - 1
    }

    /// Puts a selector last in the source order, and gives its index in its file.
    fn add_selector(&mut self, file: usize, selector: Selector) -> usize {
        let selectors = &mut self.plan.files[file].selectors;
        let labels = Arc::clone(&self.labels);
        selectors.push(Selector { order: self.selector_count, labels, ..selector });
        self.selector_count += 1;
        selectors.len() - 1
    }

    /// Gives the selectors that follow the user's label files, and these.
    fn use_labels(&mut self, more: impl IntoIterator<Item = PathBuf>) {
        let labels = Vec::from_iter(self.options.labels.iter().cloned().chain(more));
        if labels != *self.labels {
            self.plan.labels.extend(labels.iter().cloned());
            self.labels = labels.into();
        }
    }

    /// The files below a folder that may hold motion, in the order of their names.
    fn walk(&mut self, folder: &Path) -> Vec<PathBuf> {
        let store = Inode::of(&self.plan.store_folder);
        let is_hidden = |entry: &DirEntry| entry.file_name().as_encoded_bytes().starts_with(b".");
        let is_stores = |entry: &DirEntry| {
            if entry.file_type().is_dir() {
                store.is_some() && Inode::of(entry.path()) == store
            } else {
                Slot::of_file(entry.path()).is_some_and(|slot| slot.label().is_some())
            }
        };
        // Siblings' whole paths sort as their names do, and need no parsing.
        let by_name = |a: &DirEntry, b: &DirEntry| a.path().as_os_str().cmp(b.path().as_os_str());
        let entries = WalkDir::new(folder).follow_links(true).sort_by(by_name).into_iter();
        let mut files = Vec::new();
        for entry in entries.filter_entry(|it| it.depth() == 0 || !(is_hidden(it) || is_stores(it)))
        {
            match entry {
                Ok(entry) if !entry.file_type().is_file() || is_stray(entry.path()) => {}
                Ok(entry) => files.push(entry.into_path()),
                Err(error) => {
                    let cause = error.io_error().map(ToString::to_string);
                    let cause = cause.as_deref().unwrap_or("it links back to a folder above it");
                    let why = format!("cannot open it: {cause}");
                    let path = error.path().unwrap_or(folder);
                    if error.io_error().is_some_and(is_outage) {
                        let outage = Error::io(format!("{why}; try again"));
                        self.plan.outage = Some(outage.at(path.display()));
                    }
                    self.plan.unreachable.push((path.into(), Diagnostic::new(why)));
                }
            }
        }
        files
    }

    fn note(&mut self, path: &Path, text: impl Into<Message>) {
        self.plan.notes.push((path.into(), Diagnostic::new(text)));
    }

    /// `path` stands for the manifest in notes.
    fn add_manifest(&mut self, path: &Path, manifest: &Manifest) -> Result<()> {
        manifest.notes.iter().for_each(|note| self.note(path, note));
        let layout = self.plan.variant.layout;
        let base = std::path::absolute(manifest.base.join(".")).unwrap_or_default();
        let mut has_other_layout = false;
        let mut overridden_repairs = BTreeSet::new();
        for entry in &manifest.entries {
            let (options, settings) = self.settings_of(entry)?;
            let own_labels = options.labels.iter().filter(|_| entry.options.contains_key("labels"));
            self.use_labels(own_labels.map(|file| manifest.base.join(file)));
            has_other_layout |=
                entry.options.contains_key("layout") && options.layout != Some(layout);
            let asked = self.options.repair.iter().copied();
            overridden_repairs.extend(asked.filter(|it| !options.repair.contains(it)));
            let edit = Edit {
                fps: options.fps.filter(|_| settings.from_entry.contains(&Flag::Fps)),
                start_s: entry.start_s,
                end_s: entry.end_s,
                ..Edit::new(&options, layout)
            };
            let edit =
                if edit == *self.plan.edit { Arc::clone(&self.plan.edit) } else { edit.into() };
            match manifest.locate(entry, self.options.root.as_deref()) {
                Ok(found) => {
                    let written = entry.file.strip_prefix(&base).unwrap_or(&entry.file);
                    self.add_entry(entry, found, written, &settings, &edit, options.mirror);
                }
                Err(why) => self.plan.unreachable.push((entry.file.clone(), Diagnostic::new(why))),
            }
        }
        if has_other_layout {
            let note = "ignored an entry's `layout`, as a dataset has one; choose it with";
            self.note(path, message!("{note} {}", Flag::Layout));
        }
        for name in overridden_repairs.into_iter().map(Repair::name) {
            let why = "since their own `repair` overrides the option; to make it, add it there";
            self.note(path, format!("entries do not get the `{name}` repair, {why}"));
        }
        Ok(())
    }

    fn settings_of(&mut self, entry: &ManifestEntry) -> Result<EntrySettings> {
        let given = (entry.robot.clone(), Arc::clone(&entry.options));
        if let Some(known) = self.listed.settings.get(&given) {
            return Ok(known.clone());
        }
        let keys = self.options.to_keys().into_iter().chain(OptionKeys::clone(&entry.options));
        let options = OpenOptions::from_keys(keys)
            .and_then(|it| it.check(|flag| message!("`{}`", flag.key())).map(|()| it))
            .map_err(|why| Error::format(why).at(format!("entry `{}`", entry.file.display())))?;
        let robots = match &entry.robot {
            Some(path) => self.plan.robots.only(path)?,
            None => self.plan.settings.robots.clone(),
        };
        let is_in_entry = |&option: &Flag| match option {
            Flag::Robot => entry.robot.is_some(),
            _ => entry.options.contains_key(&option.key()),
        };
        let from_entry = FILE_OPTIONS.into_iter().filter(is_in_entry).collect();
        let settings = Arc::new(ReadSettings::new(&options, robots, from_entry)?);
        Ok(self.listed.settings.entry(given).or_insert((options, settings)).clone())
    }

    /// Adds the file or the folder that an entry has `written`, and that was `found`.
    fn add_entry(
        &mut self,
        entry: &ManifestEntry,
        found: PathBuf,
        written: &Path,
        settings: &Arc<ReadSettings>,
        edit: &Arc<Edit>,
        mirror: Mirror,
    ) {
        let selectors = |naming| {
            let whole = Selector::whole(edit, naming);
            Selector { clip: entry.clip.clone(), weight: entry.weight, ..whole }.with_mirror(mirror)
        };
        if found.is_file() {
            let given = entry.name.as_deref().map(|name| Naming::Given(name.into()));
            let naming = given.unwrap_or_else(|| Naming::of_file(&found, written));
            return self.add_listed(found, Origin::Listed, settings, selectors(naming));
        }
        let files = if found.is_dir() { self.walk(&found) } else { Vec::new() };
        if files.is_empty() {
            let why = "it is neither a file nor a folder of motions; check the entry";
            self.plan.unreachable.push((found.clone(), Diagnostic::new(why)));
        }
        let folder = entry.name.as_ref().map_or(written, Path::new);
        for file in files {
            let below = file.strip_prefix(&found).unwrap_or(&file);
            let naming = Naming::of_file(&file, &folder.join(below));
            self.add_listed(file, Origin::Found, settings, selectors(naming));
        }
    }

    /// A trainer draws a clip that is listed twice by both weights, so it becomes one clip with
    /// their sum.
    fn add_listed(
        &mut self,
        path: PathBuf,
        origin: Origin,
        settings: &Arc<ReadSettings>,
        selectors: impl Iterator<Item = Selector>,
    ) {
        let mut known = self.listed.files.get(&path).into_iter().flatten().copied();
        let known = known.find(|&file| self.plan.files[file].settings.reads_like(settings));
        let file = known.unwrap_or_else(|| {
            let file = self.add_file(path.clone(), origin, Arc::clone(settings));
            *self.listed.files.entry(path.clone()).or_default().push_mut(file)
        });
        let mut is_repeat = false;
        for selector in selectors {
            let identity = (file, codec::encode(&(selector.content(), &selector.naming)));
            let Some(&first) = self.listed.selectors.get(&identity) else {
                let index = self.add_selector(file, selector);
                self.listed.selectors.insert(identity, index);
                continue;
            };
            let Selector { weight, labels, .. } = &mut self.plan.files[file].selectors[first];
            *labels = labels.iter().chain(&*self.labels).unique().cloned().collect();
            *weight = Some((weight.unwrap_or(1.0) + selector.weight.unwrap_or(1.0)).min(f64::MAX));
            is_repeat = true;
        }
        if is_repeat {
            let note = "it is listed again, so it is one clip with the sum of the weights; give \
                        the entries each a `name` to keep them apart";
            self.note(&path, note);
        }
    }
}

/// A mirror that an entry lists by itself is not added again for its original.
fn drop_repeated_mirrors(file: &mut SourceFile) {
    let content = |selector: &Selector| codec::encode(&selector.content());
    let listed: HashSet<_> =
        file.selectors.iter().filter(|it| it.lacks_original).map(content).collect();
    file.selectors
        .retain(|it| !it.is_mirror || it.lacks_original || !listed.contains(&content(it)));
}

/// A label file that lies among the motions is not read as one.
fn drop_label_files(plan: &mut Plan) {
    let name = |path: &Path| path.file_name().map(ToOwned::to_owned);
    let by_name = plan.label_files.iter().into_group_map_by(|path| name(path));
    plan.files.retain(|file| {
        let mut namesakes = by_name.get(&name(&file.path)).into_iter().flatten();
        file.origin != Origin::Found || !namesakes.any(|it| Inode::of(it) == Inode::of(&file.path))
    });
}

/// The deepest folder that exists and holds all of a list's files.
fn common_folder(list: &Manifest) -> PathBuf {
    let files: Vec<_> = list.entries.iter().map(|entry| list.base.join(&entry.file)).collect();
    let holds_all =
        |folder: &&Path| files.iter().all(|it| it.starts_with(folder)) && folder.is_dir();
    files[0].ancestors().find(holds_all).unwrap_or(&list.base).into()
}

/// Whether an error is the system's or the network's, and says nothing about the folder.
fn is_outage(error: &io::Error) -> bool {
    use libc::{EHOSTDOWN, EIO, EMFILE, ENFILE, ENOMEM, ENOTCONN, ESTALE, ETIMEDOUT};
    let codes = [EHOSTDOWN, EIO, EMFILE, ENFILE, ENOMEM, ENOTCONN, ESTALE, ETIMEDOUT];
    error.raw_os_error().is_some_and(|code| codes.contains(&code))
}

fn canonical(path: impl AsRef<Path>) -> Result<PathBuf> {
    path.as_ref().canonicalize().map_err(|error| cannot_open(path.as_ref(), &error))
}

fn cannot_open(path: &Path, error: &io::Error) -> Error {
    Error::format(format!("cannot open {}: {error}; check the path", path.display()))
}
