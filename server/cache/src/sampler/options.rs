//! What a trainer chooses about a sampler.

use std::ops::RangeInclusive;
use std::str::FromStr;

use motiondeck_shared::error::{Error, Result};
use serde::{Deserialize, Serialize};

/// Far above any simulator's count, and low enough that a slip cannot exhaust the host.
pub const MAX_ROWS: usize = 1 << 24;

/// How likely each clip is to be drawn.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Weights {
    /// Every clip is equally likely.
    #[default]
    Uniform,
    /// By length, so that every second of motion is equally likely.
    Duration,
    /// By the weights in the manifest.
    Manifest,
    /// By how often the policy is reported to fail in each clip, and where.
    Adaptive,
    /// By clip id, at any scale.
    Given(Vec<f64>),
}

impl Weights {
    const NAMED: [(&str, Self); 4] = [
        ("uniform", Self::Uniform),
        ("duration", Self::Duration),
        ("manifest", Self::Manifest),
        ("adaptive", Self::Adaptive),
    ];

    /// The name that `from_str` takes, in quotes, or else the words for an array.
    pub(super) fn describe(&self, array: &str) -> String {
        let named = Self::NAMED.into_iter().find(|(_, weights)| weights == self);
        named.map_or(array.into(), |(name, _)| format!("{name:?}"))
    }
}

impl FromStr for Weights {
    type Err = Error;

    fn from_str(given: &str) -> Result<Self> {
        let found = Self::NAMED.into_iter().find(|(name, _)| *name == given);
        found.map(|(_, weights)| weights).ok_or_else(|| {
            let names = Self::NAMED.map(|(name, _)| format!("{name:?}")).join(", ");
            Error::query(format!("`weights` is {given:?}; give {names}, or an array by clip id"))
        })
    }
}

/// How a sampler draws. Start from `default()`, and set fields.
///
/// Python's keywords are these fields, found through serde.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SamplerOptions {
    /// The first weights, which `set_weights` can replace.
    #[serde(skip)]
    pub weights: Weights,
    /// The ids of the only clips to draw, such as a training split. The default is all.
    #[serde(skip)]
    pub clips: Option<Vec<u32>>,
    /// Fixed weights that multiply `weights`, and that the floor of adaptive draws follows.
    #[serde(skip)]
    pub base_weights: Option<Weights>,
    /// The seed, which should be the same on every rank.
    pub seed: u64,
    /// Each rank has its own stream of draws.
    pub rank: u32,
    /// How many draws are made and loaded ahead of their use. The default is one an environment.
    pub lookahead: Option<usize>,
    /// How many clips random windows come from. The default is a quarter as many as there are
    /// environments, and at least 16.
    pub pool_size: Option<usize>,
    /// The share of draws that start at zero.
    pub start_prob: f64,
    /// Seconds at the end of a clip in which no draw starts.
    pub end_margin: f64,
    /// The length of the stretches of a clip whose failures are counted together.
    pub bin_seconds: f64,
    /// How many seconds before a hard stretch an adaptive draw starts.
    pub lead_in: f64,
    /// The share of adaptive draws that ignores failures.
    pub floor: f64,
    /// The share of the pool's clips that each `draw` replaces, rounded up.
    pub pool_turnover: f64,
}

impl Default for SamplerOptions {
    fn default() -> Self {
        Self {
            weights: Weights::Uniform,
            clips: None,
            base_weights: None,
            seed: 0,
            rank: 0,
            lookahead: None,
            pool_size: None,
            start_prob: 0.0,
            end_margin: 0.0,
            bin_seconds: 1.0,
            lead_in: 1.0,
            floor: 0.1,
            pool_turnover: 0.25,
        }
    }
}

impl SamplerOptions {
    pub(super) fn rules(&self) -> Result<Rules> {
        let Self { start_prob, end_margin, bin_seconds, lead_in, floor, pool_turnover, .. } = *self;
        Rules { start_prob, end_margin, bin_seconds, lead_in, floor, pool_turnover }.checked()
    }

    pub(super) fn sizes(&self, envs: usize) -> Result<Sizes> {
        let within = |name: &str, least: usize, value: usize| {
            let why = || Error::query(format!("`{name}` is {value}; give {least} to {MAX_ROWS}"));
            (least..=MAX_ROWS).contains(&value).then_some(value).ok_or_else(why)
        };
        Ok(Sizes {
            envs: within("num_envs", 1, envs)?,
            lookahead: within("lookahead", 0, self.lookahead.unwrap_or(envs))?,
            pool: within("pool_size", 1, self.pool_size.unwrap_or((envs / 4).max(16)))?,
        })
    }
}

/// The options that loading a state does not replace.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Sizes {
    pub envs: usize,
    pub lookahead: usize,
    pub pool: usize,
}

impl Sizes {
    pub fn named(&self) -> [(&'static str, usize); 3] {
        [("num_envs", self.envs), ("lookahead", self.lookahead), ("pool_size", self.pool)]
    }
}

/// The options that a saved state brings with it, and that loading it replaces.
// Saved states hold this struct, so a change to its fields needs a new state version.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    pub start_prob: f64,
    pub end_margin: f64,
    pub bin_seconds: f64,
    pub lead_in: f64,
    pub floor: f64,
    pub pool_turnover: f64,
}

/// The values that an option may have, and how to say so.
type Allowed = (RangeInclusive<f64>, &'static str);

impl Rules {
    pub(super) fn named(&self) -> [(&'static str, f64, Allowed); 6] {
        const SHARE: Allowed = (0.0..=1.0, "a share from 0 to 1");
        const SECONDS: Allowed = (0.0..=f64::MAX, "zero or more seconds");
        const SOME_SHARE: Allowed = (f64::MIN_POSITIVE..=1.0, "a share above 0, and at most 1");
        [
            ("start_prob", self.start_prob, SHARE),
            ("end_margin", self.end_margin, SECONDS),
            ("bin_seconds", self.bin_seconds, (0.001..=f64::MAX, "0.001 seconds or more")),
            ("lead_in", self.lead_in, SECONDS),
            ("floor", self.floor, SHARE),
            ("pool_turnover", self.pool_turnover, SOME_SHARE),
        ]
    }

    pub(super) fn checked(self) -> Result<Self> {
        for (name, value, (allowed, wanted)) in self.named() {
            if !allowed.contains(&value) {
                return Err(Error::query(format!("`{name}` is {value}; give {wanted}")));
            }
        }
        Ok(self)
    }
}
