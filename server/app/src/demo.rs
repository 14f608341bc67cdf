//! The demo humanoid and its clips, which are built into the binary.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use include_dir::{Dir, include_dir};
use xxhash_rust::xxh3::Xxh3;

use crate::QuatOrder;
use crate::error::Result;
use crate::import::store_failure;
use crate::options::{JointOrder, OpenOptions};

static ROBOT: &[u8] = include_bytes!("../../../assets/humanoid.xml");
static CLIPS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../assets/clips");
const FPS: f64 = 30.0;

/// Writes the demo into the store, so that it is imported as any user's files are. Returns its
/// folder, and sets the options that describe it.
pub fn unpack(options: &mut OpenOptions) -> Result<PathBuf> {
    let robot = Path::new("humanoid.xml");
    let clips = CLIPS.files().map(|file| (file.path(), file.contents()));
    let files: Vec<_> = clips.chain([(robot, ROBOT)]).collect();
    let mut hasher = Xxh3::new();
    files.iter().for_each(|(_, contents)| hasher.update(contents));

    let store = options.store_folder()?;
    let folder = store.join(format!("demo-{:016x}", hasher.digest()));
    for (name, contents) in files {
        ensure(&folder, name, contents).map_err(|error| store_failure(&store, &error))?;
    }
    options.robots = vec![folder.join(robot)];
    options.fps = Some(FPS);
    options.source_quat = Some(QuatOrder::Xyzw);
    options.source_joint_order = Some(JointOrder::Mjcf);
    Ok(folder)
}

/// Leaves a file that is right already alone, so that it is not imported again.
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
