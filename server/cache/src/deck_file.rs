//! `.deck` files: encoded clips in the bytes that an arena holds, and an index.
//!
//! ```text
//! header   "MOTNDECK", version u64, index offset u64, index XXH3 u64; little-endian
//! clips    end to end; each one's offset, length and XXH3 are in the index
//! index    to the end of the file: skeletons, clip records, and the writer's provenance
//! ```

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};
use motiondeck_shared::codec;
use motiondeck_shared::skeleton::Skeleton;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::dataset::{ClipRecord, ClipSource, Dataset};
use crate::error::{Error, Result};

/// Raise it with any change to the header or the index.
pub const VERSION: u64 = 1;
const MAGIC: [u8; 8] = *b"MOTNDECK";
/// About ten million clips.
const MAX_INDEX_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    version: u64,
    index_offset: u64,
    index_checksum: u64,
}

#[derive(Serialize, Deserialize)]
struct Index {
    skeletons: Vec<Skeleton>,
    clips: Vec<ClipRecord>,
    provenance: Vec<u8>,
}

/// Writes a `.deck` one clip at a time. The file has no header until [`Writer::finish`].
pub struct Writer {
    file: BufWriter<File>,
    length: u64,
    index: Index,
}

impl Writer {
    /// Starts an empty file.
    pub fn new(file: File, skeletons: Vec<Skeleton>) -> io::Result<Self> {
        let mut file = BufWriter::new(file);
        file.write_all(bytes_of(&Header::zeroed()))?;
        let index = Index { skeletons, clips: Vec::new(), provenance: Vec::new() };
        Ok(Self { file, length: size_of::<Header>() as u64, index })
    }

    /// Appends an encoded clip of one of the file's skeletons. It is named in [`Writer::finish`].
    pub fn add(&mut self, skeleton: u32, encoded: &[u8]) -> io::Result<()> {
        let skeleton = (skeleton, &self.index.skeletons[skeleton as usize]);
        let record = ClipRecord::new(String::new(), skeleton, encoded, self.length);
        self.index.clips.push(record.map_err(io::Error::other)?);
        self.length += encoded.len() as u64;
        self.file.write_all(encoded)
    }

    /// Writes the index and syncs. `names` are in the order that the clips were added, and
    /// `provenance` is whatever the caller wants back from [`open`].
    pub fn finish(mut self, names: Vec<String>, provenance: Vec<u8>) -> io::Result<()> {
        assert_eq!(names.len(), self.index.clips.len(), "each clip has one name");
        self.index.clips.iter_mut().zip(names).for_each(|(clip, name)| clip.name = name);
        let index = codec::encode(&Index { provenance, ..self.index });
        self.file.write_all(&index)?;
        let file = self.file.into_inner()?;
        let header = Header {
            magic: MAGIC,
            version: VERSION,
            index_offset: self.length,
            index_checksum: xxh3_64(&index),
        };
        file.write_all_at(bytes_of(&header), 0)?;
        file.sync_all()
    }
}

/// Opens a `.deck`, and returns its clips and provenance. The file stays open, so the dataset
/// outlives its deletion or replacement.
pub fn open(path: &Path) -> Result<(Dataset, Vec<u8>)> {
    let unreadable = |cause| Error::Store(format!("cannot open {}: {cause}", path.display()));
    let file = File::open(path).map_err(unreadable)?;
    let index = read_index(&file).map_err(unreadable)?;
    let source = Arc::new(DeckFile { file, path: path.to_owned() });
    Ok((Dataset::new(index.skeletons, index.clips, source)?, index.provenance))
}

fn read_index(file: &File) -> io::Result<Index> {
    let mut header = Header::zeroed();
    file.read_exact_at(bytes_of_mut(&mut header), 0)?;
    if header.magic != MAGIC {
        return Err(io::Error::other("it is not a .deck file"));
    }
    if header.version != VERSION {
        return Err(io::Error::other(format!(
            "it is a version {} .deck file and this motiondeck reads version {VERSION}; upgrade \
             motiondeck",
            header.version
        )));
    }
    let damaged = || io::Error::other("it is cut short or its index is damaged");
    let length = file.metadata()?.len().checked_sub(header.index_offset);
    let length = length.filter(|&length| length <= MAX_INDEX_BYTES as u64).ok_or_else(damaged)?;
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, header.index_offset)?;
    if xxh3_64(&bytes) != header.index_checksum {
        return Err(damaged());
    }
    codec::decode::<Index, MAX_INDEX_BYTES>(&bytes).map_err(|_| damaged())
}

struct DeckFile {
    file: File,
    path: PathBuf,
}

impl ClipSource for DeckFile {
    fn read(&self, clip: &ClipRecord, into: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(into, clip.offset)
    }

    fn advice(&self) -> String {
        format!("delete {} and open the sources again to rebuild it", self.path.display())
    }
}
