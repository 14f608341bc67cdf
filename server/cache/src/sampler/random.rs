//! Random numbers that are a function of a counter, so that a draw needs no history.
//!
//! Saved states depend on every bit of this file's results.

use serde::{Deserialize, Serialize};

/// What random numbers are used for. Each purpose has its own counter, so that one never shifts another.
#[derive(Clone, Copy)]
pub enum Purpose {
    Reset = 0,
    /// The start in a clip that the trainer chose.
    Forced = 1,
    Pool = 2,
    Window = 3,
    /// The held clip that plays in place of a deferred draw, and its start.
    Substitute = 4,
}

/// One rank's random numbers.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct RandomStream {
    pub seed: u64,
    pub rank: u32,
    /// Zero, until the rank resumes from another's state.
    branch: u64,
}

impl RandomStream {
    pub fn new(seed: u64, rank: u32) -> Self {
        Self { seed, rank, branch: 0 }
    }

    pub fn words(&self, purpose: Purpose, n: u64) -> [u64; 4] {
        philox([n, purpose as u64, self.branch, 0], [self.seed, self.rank.into()])
    }

    /// A new stream for a rank that resumes from another rank's state. That state does not say how
    /// far the rank's own stream had got, so continuing it could repeat draws.
    pub fn branch(&self, rank: u32, counters: [u64; 4]) -> Self {
        let [branch, ..] = philox(counters, [self.branch, self.rank.into()]);
        Self { seed: self.seed, rank, branch }
    }
}

/// Uniform on [0, 1).
pub fn unit(word: u64) -> f64 {
    (word >> 11) as f64 / (1u64 << 53) as f64
}

/// Uniform on `0..bound`.
pub fn below(word: u64, bound: u64) -> u64 {
    multiply(word, bound).0
}

/// Philox4x64-10 (Salmon et al., SC 2011), which is `numpy.random.Philox`.
fn philox(mut counter: [u64; 4], mut key: [u64; 2]) -> [u64; 4] {
    for _ in 0..10 {
        let (high0, low0) = multiply(0xD2E7_470E_E14C_6C93, counter[0]);
        let (high2, low2) = multiply(0xCA5A_8263_9512_1157, counter[2]);
        counter = [high2 ^ counter[1] ^ key[0], low2, high0 ^ counter[3] ^ key[1], low0];
        key[0] = key[0].wrapping_add(0x9E37_79B9_7F4A_7C15);
        key[1] = key[1].wrapping_add(0xBB67_AE85_84CA_A73B);
    }
    counter
}

/// The high and low halves of the product.
fn multiply(a: u64, b: u64) -> (u64, u64) {
    let product = u128::from(a) * u128::from(b);
    ((product >> 64) as u64, product as u64)
}
