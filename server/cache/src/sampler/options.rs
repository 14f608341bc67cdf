//! What a trainer chooses about a sampler.

use motiondeck_shared::error::Result;
use serde::{Deserialize, Serialize};

use super::refusal;

/// Far above any simulator's count, and low enough that a slip cannot exhaust the host.
const MOST_ROWS: usize = 1 << 24;

/// How likely each clip is to be drawn.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Weights {
    /// Every clip alike.
    #[default]
    Uniform,
    /// By length, so that every second of motion is alike.
    Duration,
    /// As the manifest gives them.
    Manifest,
    /// By how often the policy is reported to fail in each clip, and where.
    Adaptive,
    /// By clip id, at any scale.
    Given(Vec<f64>),
}

/// How a sampler draws. Start from `default()`, and set fields.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SamplerOptions {
    /// Until they are set anew.
    pub weights: Weights,
    /// The same on every rank.
    pub seed: u64,
    /// Each rank has its own stream of draws.
    pub rank: u32,
    /// How many draws are made and loaded ahead of their use. By default, one an environment.
    pub lookahead: Option<usize>,
    /// The share of draws that start at zero.
    pub start_prob: f64,
    /// Seconds at the end of a clip in which no draw starts.
    pub end_margin: f64,
    /// The length of the stretches of a clip whose failures are counted together.
    pub bin_seconds: f64,
    /// How many seconds before a hard stretch an adaptive draw starts.
    pub lead_in: f64,
    /// The share of adaptive draws that stays uniform.
    pub floor: f64,
    /// How many clips random windows come from. By default a quarter as many as there are
    /// environments, and at least 16.
    pub pool_size: Option<usize>,
    /// The share of those clips that each call for windows replaces, rounded up.
    pub pool_turnover: f64,
}

impl Default for SamplerOptions {
    fn default() -> Self {
        Self {
            weights: Weights::Uniform,
            seed: 0,
            rank: 0,
            lookahead: None,
            start_prob: 0.0,
            end_margin: 0.0,
            bin_seconds: 1.0,
            lead_in: 1.0,
            floor: 0.1,
            pool_size: None,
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
        let within = |name: &str, least: usize, value: usize| match value {
            _ if (least..=MOST_ROWS).contains(&value) => Ok(value),
            _ => Err(refusal(format!("`{name}` is {value}; give {least} to {MOST_ROWS}"))),
        };
        Ok(Sizes {
            envs: within("num_envs", 1, envs)?,
            lookahead: within("lookahead", 0, self.lookahead.unwrap_or(envs))?,
            pool: within("pool_size", 1, self.pool_size.unwrap_or((envs / 4).max(16)))?,
        })
    }
}

/// The options that a sampler keeps for life.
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

/// The options that a saved state brings with it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Rules {
    pub start_prob: f64,
    pub end_margin: f64,
    pub bin_seconds: f64,
    pub lead_in: f64,
    pub floor: f64,
    pub pool_turnover: f64,
}

impl Rules {
    pub fn named(&self) -> [(&'static str, f64); 6] {
        [
            ("start_prob", self.start_prob),
            ("end_margin", self.end_margin),
            ("bin_seconds", self.bin_seconds),
            ("lead_in", self.lead_in),
            ("floor", self.floor),
            ("pool_turnover", self.pool_turnover),
        ]
    }

    pub fn checked(self) -> Result<Self> {
        for (name, value) in self.named() {
            let (allowed, wanted) = match name {
                "end_margin" | "lead_in" => (0.0..=f64::MAX, "zero or more seconds"),
                "bin_seconds" => (0.001..=f64::MAX, "0.001 seconds or more"),
                "pool_turnover" => (f64::MIN_POSITIVE..=1.0, "a share above 0, and at most 1"),
                _ => (0.0..=1.0, "a share from 0 to 1"),
            };
            if !allowed.contains(&value) {
                return Err(refusal(format!("`{name}` is {value}; give {wanted}")));
            }
        }
        Ok(self)
    }
}
