//! From the sources to a plan.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use motiondeck_cache::deck_file;
use motiondeck_formats::is_stray;
use motiondeck_shared::clip::Layout;
use motiondeck_shared::codec;
use motiondeck_shared::error::{Error, Result};
use walkdir::{DirEntry, WalkDir};
use xxhash_rust::xxh3::xxh3_128;

use super::edit::Edit;
use super::listing::Listing;
use super::names::Naming;
use super::outcome::Remark;
use super::plan::{Dialect, Origin, Pick, Plan, SourceFile};
use super::pool;
use super::profile::{Profile, Variant};
use super::robots::Robots;
use super::source::{Kind, Source};
use super::stamp::Inode;
use super::store::Slot;
use crate::options::OpenOptions;

pub fn scan(sources: Vec<Source>, layout: Layout, options: &OpenOptions) -> Result<Plan> {
    let mut scan = Scan::new(&sources, layout, options)?;
    let mut listing = Listing::default();
    let mut has_manifest = false;
    let goes_by_keys = sources.len() == 1 && options.profile.is_some_and(Profile::is_of_phc);
    for Source { path, kind, .. } in sources {
        match kind {
            Kind::Folder => {
                for file in scan.walk(path) {
                    let naming = Naming::of_file(&file, file.strip_prefix(path).unwrap_or(&file));
                    scan.add_whole(file, Origin::Found, naming);
                }
            }
            Kind::Deck(_) => scan.add_whole(path.into(), Origin::Named, Naming::Keys),
            Kind::Manifest(manifest) => {
                listing.add(&mut scan, path, &manifest, options.root.as_deref())?;
                has_manifest = true;
            }
            Kind::Motions if goes_by_keys => {
                scan.add_whole(path.into(), Origin::Named, Naming::Keys)
            }
            Kind::Motions => {
                let naming = Naming::of_file(path, path.file_name().unwrap_or_default().as_ref());
                scan.add_whole(path.into(), Origin::Named, naming);
            }
        }
    }
    let mut plan = scan.plan;
    if let Some(root) = options.root.as_ref().filter(|_| !has_manifest) {
        plan.notes.push((root.clone(), Remark::new("--root has no effect without a manifest")));
    }
    if options.profile.is_some_and(Profile::needs_meshes) {
        plan.meshes = Some(xxh3_128(&codec::encode(&plan.robots.mesh_stamps())));
    }
    // On a network file system, most of a restart is spent waiting for these.
    let fingerprints = pool::map(&plan.files, |file| plan.fingerprint(file), || {});
    plan.files.iter_mut().zip(fingerprints).for_each(|(file, found)| file.fingerprint = found);
    plan.seal();
    Ok(plan)
}

/// A plan in the making.
pub struct Scan {
    pub plan: Plan,
    /// What the options say of every file.
    pub dialect: Arc<Dialect>,
    pub edit: Arc<Edit>,
    picks: usize,
}

impl Scan {
    fn new(sources: &[Source], layout: Layout, options: &OpenOptions) -> Result<Self> {
        let sources = sources.iter().map(|source| absolute(source.path));
        let sources: Vec<_> = sources.collect::<Result<_>>()?;
        let robots = Robots::read(&options.robots)?;
        let dialect = Dialect::new(options, robots.models().len())?;
        let edit = Edit::new(options, layout);
        let others = options.robots.iter().chain(&options.root);
        let others: Vec<_> = others.map(absolute).collect::<Result<_>>()?;
        let variant = Variant::new(options, layout);
        let key = (deck_file::VERSION, bytes(&sources), bytes(&others), &variant, &dialect, edit);
        let plan = Plan {
            key: xxh3_128(&codec::encode(&key)),
            sources,
            folder: options.store_folder()?,
            variant,
            robots,
            meshes: None,
            files: Vec::new(),
            digest: 0,
            notes: Vec::new(),
            unreachable: Vec::new(),
            outage: None,
        };
        Ok(Self { plan, dialect: dialect.into(), edit: edit.into(), picks: 0 })
    }

    /// Adds a file with no pick yet, and gives its index.
    pub fn add_file(&mut self, path: PathBuf, origin: Origin, dialect: Arc<Dialect>) -> usize {
        let picks = Vec::with_capacity(1);
        let file =
            SourceFile { path, origin, dialect, picks, fingerprint: 0, is_unfinished: false };
        self.plan.files.push(file);
        self.plan.files.len() - 1
    }

    /// Puts a pick last in the source order, and gives its index in its file.
    pub fn add_pick(&mut self, file: usize, pick: Pick) -> usize {
        let picks = &mut self.plan.files[file].picks;
        picks.push(Pick { order: self.picks, ..pick });
        self.picks += 1;
        picks.len() - 1
    }

    /// The files below a folder that may hold motion, in the order of their names.
    pub fn walk(&mut self, folder: &Path) -> Vec<PathBuf> {
        let store = Inode::of(&self.plan.folder);
        let is_ours_or_hidden = |entry: &DirEntry| match entry.file_type().is_dir() {
            _ if entry.file_name().as_encoded_bytes().starts_with(b".") => true,
            true => store.is_some() && Inode::of(entry.path()) == store,
            false => Slot::of_file(entry.path()).is_some_and(|slot| slot.label().is_some()),
        };
        // Siblings' whole paths sort as their names do, and need no parsing.
        let by_name = |a: &DirEntry, b: &DirEntry| a.path().as_os_str().cmp(b.path().as_os_str());
        let entries = WalkDir::new(folder).follow_links(true).sort_by(by_name).into_iter();
        let mut files = Vec::new();
        for entry in entries.filter_entry(|entry| entry.depth() == 0 || !is_ours_or_hidden(entry)) {
            match entry {
                Ok(entry) if !entry.file_type().is_file() || is_stray(entry.path()) => {}
                Ok(entry) => files.push(entry.into_path()),
                Err(error) => {
                    let cause = error.io_error().map(ToString::to_string);
                    let cause = cause.as_deref().unwrap_or("it links back to a folder above it");
                    let why = Remark::new(format_args!("cannot open it: {cause}"));
                    let path = error.path().unwrap_or(folder);
                    if error.io_error().is_some_and(is_outage) {
                        let why = format!("{}: {}; try again", path.display(), why.text);
                        self.plan.outage = Some(Error::io(why));
                    }
                    self.plan.unreachable.push((path.into(), why));
                }
            }
        }
        files
    }

    fn add_whole(&mut self, path: PathBuf, origin: Origin, naming: Naming) {
        let file = self.add_file(path, origin, Arc::clone(&self.dialect));
        self.add_pick(
            file,
            Pick { order: 0, clip: None, edit: Arc::clone(&self.edit), naming, weight: None },
        );
    }
}

/// Whether the fault is the system's or the network's, and says nothing of the folder.
fn is_outage(error: &io::Error) -> bool {
    use libc::{EHOSTDOWN, EIO, EMFILE, ENFILE, ENOMEM, ENOTCONN, ESTALE, ETIMEDOUT};
    let codes = [EHOSTDOWN, EIO, EMFILE, ENFILE, ENOMEM, ENOTCONN, ESTALE, ETIMEDOUT];
    error.raw_os_error().is_some_and(|code| codes.contains(&code))
}

fn absolute(path: impl AsRef<Path>) -> Result<PathBuf> {
    let path = path.as_ref();
    path.canonicalize().map_err(|error| {
        Error::format(format!("cannot open {}: {error}; check the path", path.display()))
    })
}

fn bytes(paths: &[PathBuf]) -> Vec<&[u8]> {
    paths.iter().map(|path| path.as_os_str().as_encoded_bytes()).collect()
}
