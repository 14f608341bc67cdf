//! A schedule as bytes: the version, four bytes little-endian, then [`SavedState`] under zlib, whose
//! checksum finds damage.
//!
//! Users keep saved states for ever. A change to any type in [`SavedState`] needs a new [`VERSION`], and code
//! that still reads the old one.

use std::io::{Read, Write};
use std::iter::zip;

use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use motiondeck_shared::codec;
use motiondeck_shared::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::bins::Bin;
use super::distribution::{Draw, Queue};
use super::options::{Rules, Sizes, Weights};
use super::random::RandomStream;
use super::schedule::{Episode, Pool, Schedule};

const VERSION: u32 = 1;
const MAX_BYTES: usize = 1 << 30;

/// A saved schedule. Its clip ids are indices into `clips`, where each clip is known by name.
#[derive(Serialize, Deserialize)]
pub struct SavedState {
    pub(super) dataset_hash: u128,
    /// `None` for a removed clip.
    pub(super) clips: Vec<Option<SavedClip>>,
    pub(super) weights: SavedWeights,
    pub(super) rules: Rules,
    pub(super) sizes: Sizes,
    pub(super) stream: RandomStream,
    pub(super) queue: Queue,
    pub(super) forced: u64,
    /// By environment: its clip and its episode.
    pub(super) episodes: Vec<Option<(u32, Episode)>>,
    pub(super) pool: Pool,
}

#[derive(Serialize, Deserialize)]
pub struct SavedClip {
    pub name: String,
    pub duration: f64,
    /// Empty if no bin of the clip has been tried.
    pub bins: Vec<Bin>,
}

/// The saved form of [`Weights`], kept separate so that the public enum is free to change.
#[derive(Serialize, Deserialize)]
pub enum SavedWeights {
    Uniform,
    Duration,
    /// The manifest's weights by clip, saved only to warn if they have changed.
    Manifest(Vec<f64>),
    Adaptive,
    Given(Vec<f64>),
}

impl SavedState {
    /// `clips` has each environment's clip.
    pub(super) fn of(schedule: &Schedule, clips: &[Option<u32>]) -> Self {
        let distribution = &schedule.distribution;
        let dataset = &schedule.distribution.dataset;
        let clip = |id: u32| {
            let tried = distribution.bins(id).iter().any(|bin| *bin != Bin::UNTRIED);
            dataset.is_live(id).then(|| SavedClip {
                name: dataset[id].name.clone(),
                duration: dataset[id].duration(),
                bins: if tried { distribution.bins(id).to_vec() } else { Vec::new() },
            })
        };
        Self {
            dataset_hash: dataset.hash(),
            clips: (0..dataset.clips().len() as u32).map(clip).collect(),
            weights: match &distribution.weights {
                Weights::Uniform => SavedWeights::Uniform,
                Weights::Duration => SavedWeights::Duration,
                Weights::Manifest => {
                    SavedWeights::Manifest(dataset.clips().iter().map(|clip| clip.weight).collect())
                }
                Weights::Adaptive => SavedWeights::Adaptive,
                Weights::Given(given) => SavedWeights::Given(given.clone()),
            },
            rules: distribution.rules,
            sizes: schedule.sizes,
            stream: schedule.stream,
            queue: schedule.queue.clone(),
            forced: schedule.forced,
            episodes: zip(clips, &schedule.episodes).map(|(clip, it)| clip.zip(*it)).collect(),
            pool: schedule.pool.clone(),
        }
    }

    /// How far each purpose's random numbers have got.
    pub(super) fn counters(&self) -> [u64; 4] {
        [self.queue.made, self.forced, self.pool.queue.made, self.pool.windows]
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut packer = ZlibEncoder::new(VERSION.to_le_bytes().to_vec(), Compression::new(3));
        let packed = packer.write_all(&codec::encode(self)).and_then(|()| packer.finish());
        packed.expect("writing to memory cannot fail")
    }

    /// Reads what `Sampler::save` gave.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (version, packed) = bytes.split_first_chunk().ok_or_else(|| damaged("it is empty"))?;
        match u32::from_le_bytes(*version) {
            VERSION => {}
            0 => return Err(damaged("its version is 0")),
            newer => {
                return Err(Error::query(format!(
                    "the sampler's state has version {newer}, and this motiondeck reads up to \
                     {VERSION}; upgrade motiondeck"
                )));
            }
        }
        let mut plain = Vec::new();
        let mut unpacker = ZlibDecoder::new(packed).take(MAX_BYTES as u64);
        unpacker.read_to_end(&mut plain).map_err(damaged)?;
        let state: Self = codec::decode::<_, MAX_BYTES>(&plain).map_err(damaged)?;
        state.rules.checked().map_err(damaged)?;
        if state.is_consistent() { Ok(state) } else { Err(damaged("its parts disagree")) }
    }

    fn is_consistent(&self) -> bool {
        let draws = || self.queue.ahead.iter().chain(&self.pool.queue.ahead);
        let playing = self.episodes.iter().flatten().map(|(clip, _)| *clip);
        let pooled = self.pool.clips.iter().flatten().copied();
        let mut clips = draws().map(|draw| draw.clip).chain(playing).chain(pooled);
        clips.all(|clip| (clip as usize) < self.clips.len())
            && draws().all(|Draw { start, .. }| start.is_finite())
            && self.counters().iter().all(|&count| count < 1 << 63)
            && self.pool.oldest < self.pool.clips.len()
            && !matches!(&self.weights, SavedWeights::Given(all) if all.len() != self.clips.len())
    }
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::query(format!(
        "the sampler's state is damaged: {cause}; load another checkpoint, or go on without it"
    ))
}
