//! `.deck` files: encoded clips in the bytes that an arena holds, and an index.
//!
//! ```text
//! header   "MOTNDECK", version u64, index offset u64, index XXH3 u64; little-endian
//! parts    clips and looks, end to end; each one's offset, length and XXH3 are in the index
//! index    to the end of the file: the catalog, clip records, and the writer's provenance
//! ```

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};
use motiondeck_shared::channel::ChannelSpec;
use motiondeck_shared::clip::Layout;
use motiondeck_shared::codec;
use motiondeck_shared::shape::Looks;
use motiondeck_shared::skeleton::Skeleton;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::catalog::{Catalog, ClipRecord};
use crate::dataset::{ClipSource, Dataset};
use crate::error::{Error, Result};

/// Raise it with any change to the header or the index.
pub const VERSION: u64 = 1;
/// What every `.deck` starts with.
pub const MAGIC: [u8; 8] = *b"MOTNDECK";
/// About ten million clips.
const MAX_INDEX_BYTES: usize = 1 << 30;
const MAX_LOOKS_BYTES: usize = 1 << 30;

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
    catalog: Catalog,
    /// By skeleton id.
    looks: Vec<Extent>,
    /// In their sources' order.
    clips: Vec<ClipRecord>,
    provenance: Vec<u8>,
}

/// Where encoded [`Looks`] are.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Extent {
    offset: u64,
    bytes: u64,
    checksum: u64,
}

/// Writes a `.deck` one part at a time. The file has no header until [`Writer::finish`].
pub struct Writer {
    file: BufWriter<File>,
    length: u64,
    catalog: Catalog,
    looks: Vec<Extent>,
    looks_by_checksum: HashMap<u64, Extent>,
    skeleton_ids: HashMap<(Vec<u8>, Extent), u32>,
}

impl Writer {
    /// Starts an empty file.
    pub fn new(file: File, layout: Layout) -> io::Result<Self> {
        let mut file = BufWriter::with_capacity(1 << 20, file);
        file.write_all(bytes_of(&Header::zeroed()))?;
        Ok(Self {
            file,
            length: size_of::<Header>() as u64,
            catalog: Catalog::new(layout, Vec::new()),
            looks: Vec::new(),
            looks_by_checksum: HashMap::new(),
            skeleton_ids: HashMap::new(),
        })
    }

    /// Appends shapes and meshes, unless the file has the same already.
    pub fn add_looks(&mut self, looks: &Looks) -> io::Result<Extent> {
        let encoded = codec::encode(looks);
        if encoded.len() > MAX_LOOKS_BYTES / 2 {
            return Err(io::Error::other("a robot's meshes take over 512 MiB"));
        }
        let (bytes, checksum) = (encoded.len() as u64, xxh3_64(&encoded));
        if let Some(&known) = self.looks_by_checksum.get(&checksum) {
            return Ok(known);
        }
        let extent = Extent { offset: self.length, bytes, checksum };
        self.looks_by_checksum.insert(checksum, extent);
        self.append(&encoded).map(|()| extent)
    }

    /// A number for [`Writer::add`], which is the same for equal skeletons with equal looks.
    pub fn add_skeleton(&mut self, skeleton: &Skeleton, looks: Extent) -> u32 {
        *self.skeleton_ids.entry((codec::encode(skeleton), looks)).or_insert_with(|| {
            self.catalog.skeletons.push(skeleton.clone());
            self.looks.push(looks);
            self.looks.len() as u32 - 1
        })
    }

    /// Appends an encoded clip, and returns a record for the caller to name and weigh.
    pub fn add(
        &mut self,
        skeleton: u32,
        channels: &[ChannelSpec],
        encoded: &[u8],
    ) -> io::Result<ClipRecord> {
        let record = self.catalog.record(skeleton, channels, encoded, self.length);
        self.append(encoded).and(record.map_err(io::Error::other))
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.length += bytes.len() as u64;
        self.file.write_all(bytes)
    }

    /// Numbers skeletons by their first clip, whatever order threads added them in.
    fn renumber_skeletons(&mut self, clips: &mut [ClipRecord]) {
        let mut by_name: Vec<&mut ClipRecord> = clips.iter_mut().collect();
        by_name.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let (mut new_ids, mut old_ids) = (vec![None; self.looks.len()], Vec::new());
        for clip in by_name {
            let old = clip.skeleton as usize;
            clip.skeleton = *new_ids[old].get_or_insert_with(|| {
                old_ids.push(old);
                old_ids.len() as u32 - 1
            });
        }
        self.looks = old_ids.iter().map(|&old| self.looks[old]).collect();
        let skeletons = old_ids.iter().map(|&old| self.catalog.skeletons[old].clone());
        self.catalog.skeletons = skeletons.collect();
    }

    /// Writes the index and syncs. `clips` are records from [`Writer::add`], in their sources'
    /// order, and `provenance` is whatever the caller wants back from [`open`].
    pub fn finish(mut self, mut clips: Vec<ClipRecord>, provenance: Vec<u8>) -> io::Result<()> {
        self.renumber_skeletons(&mut clips);
        let index = Index { catalog: self.catalog, looks: self.looks, clips, provenance };
        let index = codec::encode(&index);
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
    let source = Arc::new(DeckFile { file, path: path.to_owned(), looks: index.looks });
    Ok((Dataset::new(index.catalog, index.clips, source)?, index.provenance))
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
    looks: Vec<Extent>,
}

impl ClipSource for DeckFile {
    fn read(&self, clip: &ClipRecord, into: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(into, clip.offset)
    }

    fn looks(&self, skeleton: u32) -> io::Result<Looks> {
        let damaged = || io::Error::other("they are damaged");
        let longest = self.file.metadata()?.len().min(MAX_LOOKS_BYTES as u64);
        let extent = self.looks.get(skeleton as usize).filter(|extent| extent.bytes <= longest);
        let extent = extent.ok_or_else(damaged)?;
        let mut bytes = vec![0; extent.bytes as usize];
        self.file.read_exact_at(&mut bytes, extent.offset)?;
        if xxh3_64(&bytes) != extent.checksum {
            return Err(damaged());
        }
        codec::decode::<Looks, MAX_LOOKS_BYTES>(&bytes).map_err(|_| damaged())
    }

    fn advice(&self) -> String {
        format!("delete {} and open the sources again to rebuild it", self.path.display())
    }
}
