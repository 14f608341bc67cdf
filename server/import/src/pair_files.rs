//! Finding and reading the file that holds a clip's paired human motion.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use motiondeck_formats::{Arrays, read_arrays};
use motiondeck_shared::codec;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::motion::Motion;
use walkdir::WalkDir;
use xxhash_rust::xxh3::xxh3_128;

use crate::mirror::reflect_pair;
use crate::profile::{Human, Pairs};
use crate::stamp::Stamp;
use crate::store;

const MAX_PAIR_BYTES: usize = 1 << 32;

/// The files of one kind of paired motion, as a scan found them.
pub struct PairFiles {
    pub pairs: Pairs,
    files: Files,
}

enum Files {
    /// A folder's files, by their names without `.pkl`.
    Folder(BTreeMap<String, PathBuf>),
    /// One file, which is read when the first clip needs it.
    One(OnceLock<Result<Spool>>),
}

impl PairFiles {
    pub fn find(pairs: &Pairs) -> Result<Self> {
        let Pairs { human, path } = pairs;
        if path.is_file() {
            return Ok(Self { pairs: pairs.clone(), files: Files::One(OnceLock::new()) });
        }
        // SONIC looks below a folder's top level for SOMA alone.
        let depth = if *human == Human::Smpl { 1 } else { usize::MAX };
        let mut files = BTreeMap::new();
        for entry in WalkDir::new(path).max_depth(depth).follow_links(true).sort_by_file_name() {
            let entry = entry.map_err(|why| {
                Error::format(format!("cannot list the paired motion: {why}; check the path"))
            })?;
            if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(".pkl") {
                files.insert(name.into(), entry.path().into());
            }
        }
        Ok(Self { pairs: pairs.clone(), files: Files::Folder(files) })
    }

    /// A hash that changes when the pair with this key changes, comes or goes, or else any pair.
    pub fn fingerprint(&self, key: Option<&str>) -> u128 {
        let stamps: Vec<_> = match (&self.files, key) {
            (Files::One(_), _) => vec![("", Stamp::of(&self.pairs.path))],
            (Files::Folder(files), None) => {
                files.iter().map(|(name, path)| (&name[..], Stamp::of(path))).collect()
            }
            (Files::Folder(files), Some(key)) => vec![("", files.get(key).and_then(Stamp::of))],
        };
        xxh3_128(&codec::encode(&(self.pairs.human, stamps)))
    }

    /// Gives a clip the channels of its pair, or those of a clip that has none. A mirror gets the
    /// reflection of its original's pair.
    pub fn add_to(
        &self,
        motion: &mut Motion,
        key: Option<&str>,
        is_mirror: bool,
        scratch: &Path,
    ) -> Result<()> {
        let human = self.pairs.human;
        let found = key.and_then(|key| self.read(key, scratch));
        if let Some((path, arrays)) = found {
            let mut added = arrays.and_then(|arrays| human.add_pair(motion, arrays));
            if is_mirror {
                let [names @ .., _flag] = human.channels().map(|(name, _)| name);
                added = added.and_then(|()| reflect_pair(motion, &names));
            }
            added.map_err(|why| why.at(format!("its pair in {}", path.display())))?;
        }
        human.fill(motion);
        Ok(())
    }

    /// The pair with this key and its file, if there is one.
    fn read(&self, key: &str, scratch: &Path) -> Option<(&Path, Result<Arrays>)> {
        let Pairs { human, path } = &self.pairs;
        match &self.files {
            Files::Folder(files) => {
                let path = files.get(key.rsplit('/').next()?)?;
                Some((path, read_first(path, *human, scratch)))
            }
            Files::One(spool) => match spool.get_or_init(|| Spool::new(path, *human, scratch)) {
                Ok(spool) => Some((path, spool.read(key)?)),
                Err(error) => Some((path, Err(error.clone()))),
            },
        }
    }
}

fn read_first(path: &Path, human: Human, scratch: &Path) -> Result<Arrays> {
    let mut first = None;
    read_arrays(path, scratch, &human.arrays(), &mut |_, arrays| {
        first.get_or_insert(arrays);
        Ok(())
    })?;
    first.unwrap_or_else(|| Err(Error::format("it is empty; export it again")))
}

/// The pairs of one file, decoded into a temporary file. So the import's threads unpack the file
/// once between them, and it need not fit in memory.
struct Spool {
    file: File,
    /// Where each pair starts in `file`, and its length.
    places: HashMap<String, Result<(u64, usize)>>,
}

impl Spool {
    fn new(path: &Path, human: Human, scratch: &Path) -> Result<Self> {
        let unwritable = |error: io::Error| store::write_error(scratch, &error);
        let mut file = tempfile::tempfile_in(scratch).map_err(unwritable)?;
        let mut places = HashMap::new();
        read_arrays(path, scratch, &human.arrays(), &mut |key, arrays| {
            if key.is_empty() {
                return Err(Error::format("it is not a dict by the clips' keys; give its folder"));
            }
            let start = file.stream_position().map_err(unwritable)?;
            let bytes = arrays.map(|arrays| codec::encode(&arrays));
            file.write_all(bytes.as_deref().unwrap_or_default()).map_err(unwritable)?;
            places.insert(key.into(), bytes.map(|bytes| (start, bytes.len())));
            Ok(())
        })?;
        Ok(Self { file, places })
    }

    fn read(&self, key: &str) -> Option<Result<Arrays>> {
        Some(self.places.get(key)?.clone().and_then(|(start, length)| {
            let mut bytes = vec![0; length];
            self.file.read_exact_at(&mut bytes, start).map_err(|why| Error::io(why.to_string()))?;
            codec::decode::<_, MAX_PAIR_BYTES>(&bytes).map_err(|why| Error::io(why.to_string()))
        }))
    }
}
