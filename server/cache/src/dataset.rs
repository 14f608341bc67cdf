//! An immutable list of clips, and the source of their bytes.

use std::io;
use std::ops::Index;
use std::sync::Arc;

use motiondeck_shared::clip::{Clip, Form, Layout, encode};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::{QueryError, Rows, SampleOptions};
use motiondeck_shared::reference::Reference;
use motiondeck_shared::sample::Outputs;
use motiondeck_shared::shape::Looks;
use motiondeck_shared::skeleton::Skeleton;
use xxhash_rust::xxh3::xxh3_64;

use crate::catalog::{Catalog, ClipRecord};
use crate::error::{Error, Result};

/// Where a cache miss is read from. Calls block, and come from many threads.
pub trait ClipSource: Send + Sync {
    /// Fills `into`, which is `clip.bytes` long.
    fn read(&self, clip: &ClipRecord, into: &mut [u8]) -> io::Result<()>;

    /// Reads what a skeleton looks like.
    fn looks(&self, _skeleton: u32) -> io::Result<Looks> {
        Ok(Looks::default())
    }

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
    catalog: Catalog,
    clips: Vec<ClipRecord>,
    source_order: Vec<u32>,
    source: Arc<dyn ClipSource>,
    hash: u128,
}

impl Dataset {
    /// Takes the clips in their sources' order, and numbers them in the byte order of their names.
    pub fn new(
        catalog: Catalog,
        clips: Vec<ClipRecord>,
        source: Arc<dyn ClipSource>,
    ) -> Result<Self> {
        let mut placed: Vec<(usize, ClipRecord)> = clips.into_iter().enumerate().collect();
        placed.sort_unstable_by(|(_, a), (_, b)| a.name.cmp(&b.name));
        let mut source_order = vec![0; placed.len()];
        placed.iter().zip(0..).for_each(|((place, _), id)| source_order[*place] = id);
        let clips: Vec<ClipRecord> = placed.into_iter().map(|(_, clip)| clip).collect();

        if let Some([clip, _]) = clips.array_windows().find(|[a, b]| a.name == b.name) {
            return Err(Error::Store(format!("two clips are named `{}`; rename one", clip.name)));
        }
        if catalog.skeletons.is_empty() || clips.iter().any(|clip| catalog.form(clip).is_none()) {
            return Err(Error::Store(format!("a skeleton is missing; {}", source.advice())));
        }
        Ok(Self { hash: catalog.hash(&clips), catalog, clips, source_order, source })
    }

    /// A dataset of one skeleton whose encoded clips stay in host memory.
    pub fn in_memory<'a>(
        skeleton: &Skeleton,
        layout: Layout,
        motions: impl IntoIterator<Item = (String, &'a Motion)>,
    ) -> Result<Self> {
        let mut catalog = Catalog::new(layout, vec![skeleton.clone()]);
        let (mut records, mut source) = (Vec::new(), Vec::new());
        for (name, motion) in motions {
            let encoded = encode(motion, skeleton, layout).map_err(|why| Error::Store(why.0))?;
            let record = catalog.record(0, &motion.channel_specs(), &encoded, source.len() as u64);
            records.push(ClipRecord { name, ..record.expect("it was just encoded") });
            source.extend(encoded);
        }
        Self::new(catalog, records, Arc::new(source))
    }

    /// Some clips `times` over, each copy with a name and id of its own, to fill a cache of any size.
    pub fn repeated(&self, clips: &[u32], times: usize) -> Result<Self> {
        let copies = (0..times).flat_map(|copy| {
            let name = move |id: u32| format!("{copy:06}/{}", self[id].name);
            clips.iter().map(move |&id| ClipRecord { name: name(id), ..self[id].clone() })
        });
        Self::new(self.catalog.clone(), copies.collect(), Arc::clone(&self.source))
    }

    /// By skeleton id.
    pub fn skeletons(&self) -> &[Skeleton] {
        &self.catalog.skeletons
    }

    /// Of every clip.
    pub fn layout(&self) -> Layout {
        self.catalog.layout
    }

    /// The skeleton and channels of a clip that is in the dataset.
    pub fn form(&self, id: u32) -> Form<'_> {
        self.catalog.form(&self[id]).expect("`new` checked every record")
    }

    /// Reads the shapes and meshes of a skeleton that is in the dataset.
    pub fn looks(&self, skeleton: u32) -> Result<Looks> {
        self.source.looks(skeleton).map_err(|cause| {
            Error::Store(format!("cannot read a robot's meshes: {cause}; {}", self.source.advice()))
        })
    }

    /// Clip ids, in the order of the manifest or files that they came from.
    pub fn source_order(&self) -> &[u32] {
        &self.source_order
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

    /// Resolves options against a call's first clip, and gives its skeleton's id too.
    pub fn plan(&self, clips: &[u32], options: &SampleOptions) -> Result<(u32, Plan<'_>)> {
        let first = clips.first().copied().unwrap_or(0);
        Ok((self.clip(first)?.skeleton, Plan::new(self.form(first), options)?))
    }

    /// Checks that the clips exist, share a skeleton, and have the plan's channels.
    pub fn check_alike(&self, clips: &[u32], plan: &Plan) -> Result<()> {
        let unlike = |id: u32, how: std::fmt::Arguments| {
            let (first, clip) = (&self[clips[0]].name, &self[id].name);
            let why = format!("clips `{first}` and `{clip}` {how}; sample them in separate calls");
            Err(Error::Query(QueryError(why)))
        };
        for &id in clips {
            if self.clip(clips[0])?.skeleton != self.clip(id)?.skeleton {
                return unlike(id, format_args!("have different skeletons"));
            }
            for wanted in &plan.channels {
                let (name, mut held) = (&wanted.name, self.form(id).channels.iter());
                if !held.any(|held| held.name == *name && held.shape == wanted.shape) {
                    return unlike(id, format_args!("do not both have a `{name}` of one shape"));
                }
            }
        }
        Ok(())
    }

    /// Reads a clip into `into`, which is `self[id].bytes` long, and checks it.
    pub fn read<'a>(&'a self, id: u32, into: &'a mut [u8]) -> Result<Clip<'a>> {
        let record = self.clip(id)?;
        let unreadable = |cause: &dyn std::fmt::Display| {
            let (name, advice) = (&record.name, self.source.advice());
            Error::Store(format!("cannot read clip `{name}`: {cause}; {advice}"))
        };
        self.source.read(record, into).map_err(|error| unreadable(&error))?;
        if xxh3_64(into) != record.checksum {
            return Err(unreadable(&"its checksum is wrong"));
        }
        Clip::parse(into, self.form(id)).map_err(|bad| unreadable(&bad))
    }

    /// Samples straight from the source with the scalar reference, one clip in memory at a time.
    /// The rows have passed [`Self::check_alike`].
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

/// For an id already known to be in the dataset.
impl Index<u32> for Dataset {
    type Output = ClipRecord;

    fn index(&self, id: u32) -> &ClipRecord {
        &self.clips[id as usize]
    }
}
