//! Writing a `.deck`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;

use bytemuck::{Zeroable, bytes_of};
use motiondeck_shared::channel::ChannelSpec;
use motiondeck_shared::clip::Layout;
use motiondeck_shared::codec;
use motiondeck_shared::shape::Visuals;
use motiondeck_shared::skeleton::Skeleton;
use xxhash_rust::xxh3::xxh3_64;

use super::{Extent, Header, Index, MAGIC, MAX_VISUALS_BYTES, VERSION};
use crate::catalog::{Catalog, ClipRecord};
use crate::dataset::Dataset;
use crate::labels::{Labels, MAX_LABELS_BYTES};

/// Fills an empty file with these clips of a dataset, their visuals and their labels. The bytes
/// depend on the clips alone, and not on how their own source is laid out.
pub fn write(dataset: &Dataset, clips: &[u32], file: &File) -> io::Result<()> {
    write_counting(dataset, clips, file, &|| ())
}

/// [`write`], which calls `count` after each clip.
pub fn write_counting(
    dataset: &Dataset,
    clips: &[u32],
    file: &File,
    count: &dyn Fn(),
) -> io::Result<()> {
    let mut writer = Writer::new(file, dataset.layout())?;
    let mut skeletons = HashMap::new();
    let mut records = Vec::new();
    dataset.read_each(clips, |id, _, bytes| -> io::Result<()> {
        let clip = &dataset[id];
        let form = dataset.form(id);
        if let Entry::Vacant(unknown) = skeletons.entry(clip.skeleton) {
            let visuals = writer.add_visuals(&dataset.visuals(clip.skeleton)?)?;
            unknown.insert(writer.add_skeleton(form.skeleton, visuals));
        }
        let record = writer.add(skeletons[&clip.skeleton], form.channels, bytes)?;
        records.push(ClipRecord { name: clip.name.clone(), weight: clip.weight, ..record });
        count();
        Ok(())
    })?;
    writer.add_labels(&dataset.labels_of(clips)?)?;
    writer.finish(records, Vec::new())
}

/// Writes a `.deck` one part at a time. The file has no header until [`Writer::finish`].
pub struct Writer<'a> {
    file: BufWriter<&'a File>,
    length: u64,
    catalog: Catalog,
    visuals: Vec<Extent>,
    visuals_by_checksum: HashMap<u64, Extent>,
    skeleton_ids: HashMap<(Vec<u8>, Extent), u32>,
    last_skeleton: usize,
    labels: Option<Extent>,
}

impl<'a> Writer<'a> {
    /// Starts an empty file.
    pub fn new(file: &'a File, layout: Layout) -> io::Result<Self> {
        let mut file = BufWriter::with_capacity(1 << 20, file);
        file.write_all(bytes_of(&Header::zeroed()))?;
        Ok(Self {
            file,
            length: size_of::<Header>() as u64,
            catalog: Catalog::new(layout, Vec::new()),
            visuals: Vec::new(),
            visuals_by_checksum: HashMap::new(),
            skeleton_ids: HashMap::new(),
            last_skeleton: 0,
            labels: None,
        })
    }

    /// Appends shapes and meshes, unless the file has the same already.
    pub fn add_visuals(&mut self, visuals: &Visuals) -> io::Result<Extent> {
        let encoded = codec::encode(visuals);
        if encoded.len() > MAX_VISUALS_BYTES / 2 {
            return Err(io::Error::other("a robot's meshes take over 512 MiB"));
        }
        let bytes = encoded.len() as u64;
        let checksum = xxh3_64(&encoded);
        if let Some(&known) = self.visuals_by_checksum.get(&checksum) {
            return Ok(known);
        }
        let extent = Extent { offset: self.length, bytes, checksum };
        self.visuals_by_checksum.insert(checksum, extent);
        self.append(&encoded).map(|()| extent)
    }

    /// Appends the labels of all of the file's clips.
    pub fn add_labels(&mut self, labels: &Labels) -> io::Result<()> {
        if labels.columns.is_empty() {
            return Ok(());
        }
        let encoded = codec::encode(labels);
        // Decoding counts an index as four bytes, even where it was encoded as one.
        if encoded.len() > MAX_LABELS_BYTES / 4 && Labels::decode(&encoded).is_none() {
            return Err(io::Error::other("the labels take over 1 GiB; leave some columns out"));
        }
        let bytes = encoded.len() as u64;
        self.labels = Some(Extent { offset: self.length, bytes, checksum: xxh3_64(&encoded) });
        self.append(&encoded)
    }

    /// A number for [`Writer::add`], which is the same for equal skeletons with equal visuals.
    pub fn add_skeleton(&mut self, skeleton: &Skeleton, visuals: Extent) -> u32 {
        // Most clips have the skeleton of the one before, and comparing beats encoding.
        let last = self.last_skeleton;
        if self.visuals.get(last) == Some(&visuals) && self.catalog.skeletons[last] == *skeleton {
            return last as u32;
        }
        let id =
            *self.skeleton_ids.entry((codec::encode(skeleton), visuals)).or_insert_with(|| {
                self.catalog.skeletons.push(skeleton.clone());
                self.visuals.push(visuals);
                self.visuals.len() as u32 - 1
            });
        self.last_skeleton = id as usize;
        id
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
        let mut new_ids = vec![None; self.visuals.len()];
        let mut old_ids = Vec::new();
        for clip in by_name {
            let old = clip.skeleton as usize;
            clip.skeleton = *new_ids[old].get_or_insert_with(|| {
                old_ids.push(old);
                old_ids.len() as u32 - 1
            });
        }
        self.visuals = old_ids.iter().map(|&old| self.visuals[old]).collect();
        let skeletons = old_ids.iter().map(|&old| self.catalog.skeletons[old].clone());
        self.catalog.skeletons = skeletons.collect();
    }

    /// Writes the index and syncs. `clips` are records from [`Writer::add`], in their sources'
    /// order, and `provenance` is whatever the caller wants back from [`open`](super::open).
    pub fn finish(mut self, mut clips: Vec<ClipRecord>, provenance: Vec<u8>) -> io::Result<()> {
        self.renumber_skeletons(&mut clips);
        let index = Index { catalog: self.catalog, visuals: self.visuals, clips, provenance };
        let index = codec::encode(&(index, self.labels));
        self.file.write_all(&index)?;
        let file = self.file.into_inner()?;
        let index_checksum = xxh3_64(&index);
        let header =
            Header { magic: MAGIC, version: VERSION, index_offset: self.length, index_checksum };
        file.write_all_at(bytes_of(&header), 0)?;
        file.sync_all()
    }
}
