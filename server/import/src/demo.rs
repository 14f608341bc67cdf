//! The demo humanoid and its clips, which are built into the binary.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use include_dir::{Dir, include_dir};
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::options::JointOrder;
use motiondeck_shared::query::QuatOrder;
use xxhash_rust::xxh3::Xxh3;

use crate::options::OpenOptions;
use crate::store;

static ROBOT: &[u8] = include_bytes!("../../../assets/humanoid.xml");
static CLIPS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../assets/clips");
const ROBOT_NAME: &str = "humanoid.xml";
const FPS: f64 = 30.0;

/// Writes the demo into the store, so that it is imported as any user's files are. Returns its
/// folder, and sets the options that describe it.
pub fn unpack(options: &mut OpenOptions) -> Result<PathBuf> {
    let reading = options.for_reading();
    if !options.robots.is_empty() || !reading.to_keys().is_empty() || options.root.is_some() {
        let why = "some options describe files, but there is no source; give one first";
        return Err(Error::query(why));
    }
    let store = options.store_folder()?;
    let folder = store.join(folder_name());
    for (name, contents) in files() {
        ensure(&folder, name, contents).map_err(|error| store::write_error(&store, &error))?;
    }
    options.robots = vec![folder.join(ROBOT_NAME)];
    options.fps = Some(FPS);
    options.source_quat = Some(QuatOrder::Xyzw);
    options.source_joint_order = Some(JointOrder::Mjcf);
    Ok(folder)
}

/// Takes the demo out of a store, unless it is one of these `sources`. Other files in its folder stay,
/// and so does a file that someone has edited.
pub fn remove_unless_among<'a>(store: &Path, mut sources: impl Iterator<Item = &'a String>) {
    let name = folder_name();
    if sources.any(|source| source.ends_with(&name)) {
        return;
    }
    let folder = store.join(name);
    for (path, contents) in files().map(|(name, contents)| (folder.join(name), contents)) {
        if std::fs::read(&path).is_ok_and(|found| found == contents) {
            let _ = std::fs::remove_file(path);
        }
    }
    let _ = std::fs::remove_dir(folder);
}

fn files() -> impl Iterator<Item = (&'static Path, &'static [u8])> {
    let clips = CLIPS.files().map(|file| (file.path(), file.contents()));
    clips.chain([(Path::new(ROBOT_NAME), ROBOT)])
}

fn folder_name() -> String {
    let mut hasher = Xxh3::new();
    files().for_each(|(_, contents)| hasher.update(contents));
    format!("demo-{:016x}", hasher.digest())
}

/// Writes a file unless it is already right, in which case it need not be imported again.
fn ensure(folder: &Path, name: &Path, contents: &[u8]) -> io::Result<()> {
    let path = folder.join(name);
    if std::fs::read(&path).is_ok_and(|found| found == contents) {
        return Ok(());
    }
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(contents)?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}
