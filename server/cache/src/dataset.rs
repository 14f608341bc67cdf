//! An immutable list of clips, and the source of their bytes.

use std::io;
use std::ops::Index;
use std::sync::Arc;

use bytemuck::bytes_of;
use motiondeck_shared::clip::{Clip, InvalidClip};
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::{QueryError, Rows, SampleOptions};
use motiondeck_shared::reference::Reference;
use motiondeck_shared::sample::Outputs;
use motiondeck_shared::skeleton::Skeleton;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::error::{Error, Result};
use crate::span::{PAGE_BYTES, pages_for};

/// What is known of a clip without reading it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClipRecord {
    /// Unique in a dataset.
    pub name: String,
    /// An index into the dataset's skeletons.
    pub skeleton: u32,
    /// At least one.
    pub frames: u32,
    /// Frames a second.
    pub fps: f64,
    /// Where its source keeps it.
    pub offset: u64,
    /// Its encoded length.
    pub bytes: u32,
    /// XXH3 of its encoded bytes.
    pub checksum: u64,
}

impl ClipRecord {
    /// Describes an encoded clip that its source keeps at `offset`.
    pub fn new(
        name: String,
        (skeleton_id, skeleton): (u32, &Skeleton),
        encoded: &[u8],
        offset: u64,
    ) -> Result<Self, InvalidClip> {
        let header = *Clip::parse(encoded, skeleton)?.header();
        Ok(Self {
            name,
            skeleton: skeleton_id,
            frames: header.frames,
            fps: header.fps,
            offset,
            bytes: encoded.len() as u32,
            checksum: xxh3_64(encoded),
        })
    }

    /// Seconds from the first frame to the last.
    pub fn duration(&self) -> f64 {
        f64::from(self.frames.saturating_sub(1)) / self.fps
    }

    /// What it takes in a cache, in whole pages.
    pub fn resident_bytes(&self) -> u64 {
        u64::from(pages_for(self.bytes as usize)) * PAGE_BYTES as u64
    }
}

/// Where a cache miss is read from. Calls block, and come from many threads.
pub trait ClipSource: Send + Sync {
    /// Fills `into`, which is `clip.bytes` long.
    fn read(&self, clip: &ClipRecord, into: &mut [u8]) -> io::Result<()>;

    /// Names the source in an error, and says how to repair it.
    fn advice(&self) -> String;
}

/// Clips end to end in host memory.
impl ClipSource for Vec<u8> {
    fn read(&self, clip: &ClipRecord, into: &mut [u8]) -> io::Result<()> {
        io::Read::read_exact(&mut self.get(clip.offset as usize..).unwrap_or_default(), into)
    }

    fn advice(&self) -> String {
        "it was held in memory".into()
    }
}

/// Clips by id. A pin keeps the dataset that it was made from.
pub struct Dataset {
    skeletons: Vec<Skeleton>,
    clips: Vec<ClipRecord>,
    source: Arc<dyn ClipSource>,
    hash: u128,
}

impl Dataset {
    /// Numbers the clips in the byte order of their names.
    pub fn new(
        skeletons: Vec<Skeleton>,
        mut clips: Vec<ClipRecord>,
        source: Arc<dyn ClipSource>,
    ) -> Result<Self> {
        clips.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        if let Some([clip, _]) = clips.array_windows().find(|[a, b]| a.name == b.name) {
            return Err(Error::Store(format!("two clips are named `{}`; rename one", clip.name)));
        }
        if skeletons.is_empty() || clips.iter().any(|c| c.skeleton as usize >= skeletons.len()) {
            return Err(Error::Store(format!("a skeleton is missing; {}", source.advice())));
        }
        let kinematics: Vec<u64> = skeletons.iter().map(kinematics_hash).collect();
        let mut hasher = Xxh3::new();
        for clip in &clips {
            hash_name(&mut hasher, &clip.name);
            hasher.update(bytes_of(&[kinematics[clip.skeleton as usize], clip.checksum]));
        }
        Ok(Self { skeletons, clips, source, hash: hasher.digest128() })
    }

    /// A dataset of one skeleton whose encoded clips stay in host memory.
    pub fn in_memory(
        skeleton: Skeleton,
        clips: impl IntoIterator<Item = (String, Vec<u8>)>,
    ) -> Result<Self> {
        let (mut records, mut source) = (Vec::new(), Vec::new());
        for (name, encoded) in clips {
            let record = ClipRecord::new(name, (0, &skeleton), &encoded, source.len() as u64);
            records.push(record.map_err(|invalid| Error::Store(invalid.to_string()))?);
            source.extend(encoded);
        }
        Self::new(vec![skeleton], records, Arc::new(source))
    }

    /// Some clips `times` over, each copy with a name and id of its own, to fill a cache of any size.
    pub fn repeated(&self, clips: &[u32], times: usize) -> Result<Self> {
        let copies = (0..times).flat_map(|copy| {
            let name = move |id: u32| format!("{copy:06}/{}", self[id].name);
            clips.iter().map(move |&id| ClipRecord { name: name(id), ..self[id].clone() })
        });
        Self::new(self.skeletons.clone(), copies.collect(), Arc::clone(&self.source))
    }

    /// By skeleton id.
    pub fn skeletons(&self) -> &[Skeleton] {
        &self.skeletons
    }

    /// By clip id.
    pub fn clips(&self) -> &[ClipRecord] {
        &self.clips
    }

    /// Covers ids, names, skeletons and content.
    pub fn hash(&self) -> u128 {
        self.hash
    }

    /// The clip with this id.
    pub fn clip(&self, id: u32) -> Result<&ClipRecord> {
        self.clips.get(id as usize).ok_or_else(|| {
            let count = self.clips.len();
            Error::NotFound(format!("there is no clip {id}; ids are below {count}"))
        })
    }

    /// The id of the clip with this name.
    pub fn id(&self, name: &str) -> Result<u32> {
        match self.clips.binary_search_by(|clip| clip.name.as_str().cmp(name)) {
            Ok(id) => Ok(id as u32),
            Err(_) => Err(Error::NotFound(format!(
                "there is no clip named `{name}`; a name is the file's path below its source \
                 folder, without the extension"
            ))),
        }
    }

    /// Resolves options against the skeleton of a call's first clip.
    pub fn plan(&self, clips: &[u32], options: &SampleOptions) -> Result<(u32, Plan<'_>)> {
        let skeleton =
            clips.first().map_or(Ok(0), |&id| self.clip(id).map(|clip| clip.skeleton))?;
        Ok((skeleton, Plan::new(&self.skeletons[skeleton as usize], options)?))
    }

    /// Checks that the clips exist and share a skeleton.
    pub fn check_one_skeleton(&self, clips: &[u32]) -> Result<()> {
        for &id in clips {
            let (first, clip) = (self.clip(clips[0])?, self.clip(id)?);
            if clip.skeleton != first.skeleton {
                return Err(Error::Query(QueryError(format!(
                    "clips `{}` and `{}` have different skeletons; sample them in separate calls",
                    first.name, clip.name
                ))));
            }
        }
        Ok(())
    }

    /// Reads a clip into `into`, which is `self[id].bytes` long, and checks it.
    pub fn read<'a>(&self, id: u32, into: &'a mut [u8]) -> Result<Clip<'a>> {
        let record = self.clip(id)?;
        let unreadable = |cause: &dyn std::fmt::Display| {
            let (name, advice) = (&record.name, self.source.advice());
            Error::Store(format!("cannot read clip `{name}`: {cause}; {advice}"))
        };
        self.source.read(record, into).map_err(|error| unreadable(&error))?;
        if xxh3_64(into) != record.checksum {
            return Err(unreadable(&"its checksum is wrong"));
        }
        Clip::parse(into, &self.skeletons[record.skeleton as usize]).map_err(|bad| unreadable(&bad))
    }

    /// Samples straight from the source with the scalar reference, one clip in memory at a time.
    pub fn read_through(&self, plan: &Plan, rows: &Rows, out: &mut Outputs) -> Result<()> {
        let mut order: Vec<_> = (0..rows.count()).map(|row| (rows.get(row).clip, row)).collect();
        order.sort_unstable();
        let (mut reference, mut encoded) = (Reference::new(plan, rows), Vec::new());
        for of_one_clip in order.chunk_by(|a, b| a.0 == b.0) {
            let id = of_one_clip[0].0;
            encoded.resize(self.clip(id)?.bytes as usize, 0);
            let clip = self.read(id, &mut encoded)?;
            of_one_clip.iter().for_each(|&(_, row)| reference.sample(row, &clip, out));
        }
        Ok(())
    }
}

/// Covers what a sample depends on. It is spelled out, so that a field added to [`Skeleton`] does
/// not change the hashes that users have saved.
fn kinematics_hash(skeleton: &Skeleton) -> u64 {
    let mut hasher = Xxh3::new();
    for body in skeleton.bodies() {
        hash_name(&mut hasher, &body.name);
        hasher.update(bytes_of(&[body.parent.unwrap_or(0) as u32, body.joints.len() as u32]));
        hasher.update(bytes_of(&body.pos));
        hasher.update(bytes_of(&body.rot.to_array()));
        hasher.update(bytes_of(&body.com.unwrap_or_default()));
        for joint in &body.joints {
            hash_name(&mut hasher, &joint.name);
            hasher.update(bytes_of(&[joint.axis, joint.anchor]));
            hasher.update(bytes_of(&joint.reference));
        }
    }
    hasher.digest()
}

fn hash_name(hasher: &mut Xxh3, name: &str) {
    hasher.update(&(name.len() as u64).to_le_bytes());
    hasher.update(name.as_bytes());
}

/// For an id already known to be in the dataset.
impl Index<u32> for Dataset {
    type Output = ClipRecord;

    fn index(&self, id: u32) -> &ClipRecord {
        &self.clips[id as usize]
    }
}
