//! A schedule as bytes: the version, four bytes little-endian, then [`SavedState`] and its
//! [`Additions`] under zlib, whose checksum finds damage.
//!
//! Users keep saved states for ever. A change to any type in [`SavedState`] needs a new [`VERSION`], and code
//! that still reads the old one.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::iter::zip;

use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use motiondeck_shared::codec;
use motiondeck_shared::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::bins::{Bin, Progress};
use super::distribution::{Draw, Queue};
use super::options::{Rules, Sizes, Weights};
use super::random::RandomStream;
use super::schedule::{Episode, Pool, Schedule};
use super::split::Split;
use crate::dataset::Dataset;

const VERSION: u32 = 2;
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
    /// Encoded after the rest, which is all that version 1 has.
    #[serde(skip)]
    pub(super) additions: Additions,
}

/// What version 2 added. The default is what a state of version 1 means.
#[derive(Default, Serialize, Deserialize)]
pub struct Additions {
    /// The option `clips`.
    pub split: Option<Vec<u32>>,
    pub base_weights: Option<SavedWeights>,
    pub deferred: Vec<Draw>,
    pub substitutes: u64,
    pub interrupted: BTreeMap<u32, (u32, Progress)>,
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

impl SavedWeights {
    fn of(weights: &Weights, dataset: &Dataset) -> Self {
        match weights {
            Weights::Uniform => Self::Uniform,
            Weights::Duration => Self::Duration,
            Weights::Manifest => {
                Self::Manifest(dataset.clips().iter().map(|it| it.weight).collect())
            }
            Weights::Adaptive => Self::Adaptive,
            Weights::Given(given) => Self::Given(given.clone()),
        }
    }
}

impl SavedState {
    /// `clips` has each environment's clip.
    pub(super) fn of(schedule: &Schedule, clips: &[Option<u32>]) -> Self {
        let distribution = &schedule.distribution;
        let dataset = &schedule.distribution.dataset;
        let Split { clips: split, base_weights } = &distribution.split;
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
            weights: SavedWeights::of(&distribution.weights, dataset),
            rules: distribution.rules,
            sizes: schedule.sizes,
            stream: schedule.stream,
            queue: schedule.queue.clone(),
            forced: schedule.forced,
            episodes: zip(clips, &schedule.episodes).map(|(clip, it)| clip.zip(*it)).collect(),
            pool: schedule.pool.clone(),
            additions: Additions {
                split: split.clone(),
                base_weights: base_weights.as_ref().map(|base| SavedWeights::of(base, dataset)),
                deferred: schedule.deferred.clone(),
                substitutes: schedule.substitutes,
                interrupted: schedule.interrupted.clone(),
            },
        }
    }

    /// Whether any draw has left the queue.
    pub(super) fn has_drawn(&self) -> bool {
        self.queue.made > self.queue.ahead.len() as u64
    }

    /// How far each purpose's random numbers have got.
    pub(super) fn counters(&self) -> [u64; 4] {
        [self.queue.made, self.forced, self.pool.queue.made, self.pool.windows]
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut packer = ZlibEncoder::new(VERSION.to_le_bytes().to_vec(), Compression::new(3));
        let plain = codec::encode(&(self, &self.additions));
        let packed = packer.write_all(&plain).and_then(|()| packer.finish());
        packed.expect("writing to memory cannot fail")
    }

    /// Reads what `Sampler::save` gave.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (version, packed) = bytes.split_first_chunk().ok_or_else(|| damaged("it is empty"))?;
        let version = u32::from_le_bytes(*version);
        match version {
            1..=VERSION => {}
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
        let decoded = match version {
            1 => codec::decode::<Self, MAX_BYTES>(&plain),
            _ => codec::decode::<_, MAX_BYTES>(&plain)
                .map(|(rest, additions)| Self { additions, ..rest }),
        };
        let state = decoded.map_err(damaged)?;
        state.rules.checked().map_err(damaged)?;
        if state.is_consistent() { Ok(state) } else { Err(damaged("its parts disagree")) }
    }

    fn is_consistent(&self) -> bool {
        let Additions { split, base_weights, deferred, substitutes, interrupted } = &self.additions;
        let draws = || self.queue.ahead.iter().chain(&self.pool.queue.ahead).chain(deferred);
        let playing = self.episodes.iter().flatten().map(|(clip, _)| *clip);
        let playing = playing.chain(interrupted.values().map(|(clip, _)| *clip));
        let listed = self.pool.clips.iter().flatten().chain(split.iter().flatten()).copied();
        let mut clips = draws().map(|draw| draw.clip).chain(playing).chain(listed);
        let is_misfit =
            |it: &_| matches!(it, SavedWeights::Given(all) if all.len() != self.clips.len());
        clips.all(|clip| (clip as usize) < self.clips.len())
            && draws().all(|Draw { start, .. }| start.is_finite())
            && self.counters().iter().chain([substitutes]).all(|&count| count < 1 << 63)
            && self.pool.oldest < self.pool.clips.len()
            && !base_weights.iter().chain([&self.weights]).any(is_misfit)
    }
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::query(format!(
        "the sampler's state is damaged: {cause}; load another checkpoint, or go on without it"
    ))
}
