//! The deck under test: the user's clips, repeated until they are several times the budget.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytesize::ByteSize;
use motiondeck_cache::Cache;
use motiondeck_deck::device::Readers;
use motiondeck_deck::token::Token;
use motiondeck_deck::{ServedDeck, device};
use motiondeck_serve::Socket;
use motiondeck_shared::error::Result;
use serde::{Deserialize, Serialize};

use super::process::{eventually, figure, promise};
use super::verifier::Verifier;
use crate::cli::{log, workload};
use crate::{CacheStats, Dataset, Device, Error, Server};

const USUAL_BUDGET: u64 = 32 << 20;
const LEAST_BUDGET: u64 = 1 << 20;
/// Clips over this fraction of the budget are left out, so that a scenario can fill a share of the
/// budget closely.
const CLIPS_IN_A_BUDGET: u64 = 32;
const BUDGETS_IN_THE_DATASET: u64 = 4;
/// The dataset's clips are limited because each client fetches their list when it starts.
const MOST_CLIPS: u64 = 500_000;

/// What a scenario shares with the others of its run, and with its clients.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Config {
    /// `cpu` or `cuda:N`.
    pub device: String,
    pub budget: u64,
    pub seed: u64,
    pub socket: PathBuf,
    /// The fixture sets these two, if it serves.
    pub url: String,
    pub token: String,
}

impl Config {
    /// Tries the device and the budget, so that a mistake in them is not taken for a finding.
    pub fn choose(
        source: &Dataset,
        device: Device,
        budget: Option<u64>,
        seed: u64,
        folder: &Path,
    ) -> Result<Self> {
        let clips = workload::clips_of_one_skeleton(source);
        let largest = clips.iter().map(|&clip| source[clip].resident_bytes()).max().unwrap_or(0);
        let roomy = USUAL_BUDGET.max(CLIPS_IN_A_BUDGET * largest);
        let budget = budget.unwrap_or(roomy.next_multiple_of(USUAL_BUDGET));
        let (cache, fallback) = device::open_cache(device, Some(budget))?;
        fallback.inspect(|why| log("warning", why));
        let CacheStats { device, budget_bytes, .. } = cache.accounts();
        let socket = folder.join("socket");
        let config =
            Self { device, budget: budget.min(budget_bytes), seed, socket, ..Self::default() };

        let clips = config.usable_clips(source);
        let size = ByteSize(budget);
        if clips.is_empty() || config.budget < LEAST_BUDGET {
            return Err(Error::budget(format!(
                "a budget of {size} is too small for these clips; give --budget {}, or none",
                ByteSize(roomy).to_string().replace(' ', "")
            )));
        }
        let mean_bytes = workload::resident_bytes(source, &clips) / clips.len() as u64;
        if BUDGETS_IN_THE_DATASET * budget / mean_bytes > MOST_CLIPS {
            return Err(Error::budget(format!(
                "it would take over {MOST_CLIPS} clips like these to overfill a budget of {size}; \
                 lower --budget"
            )));
        }
        if let left_out @ 1.. = source.live_count() - clips.len() {
            let why = format!("another skeleton, or over 1/{CLIPS_IN_A_BUDGET} of the budget");
            log("warning", format_args!("leaving out {left_out} clips that have {why}"));
        }
        Ok(config)
    }

    fn usable_clips(&self, source: &Dataset) -> Vec<u32> {
        let mut clips = workload::clips_of_one_skeleton(source);
        clips.retain(|&clip| source[clip].resident_bytes() <= self.budget / CLIPS_IN_A_BUDGET);
        clips
    }

    /// The dataset to test with: copies of a small source, or a random part of a large one.
    pub fn dataset(&self, source: &Dataset) -> Result<Arc<Dataset>> {
        let bytes = BUDGETS_IN_THE_DATASET * self.budget;
        let mut clips = self.usable_clips(source);
        fastrand::Rng::with_seed(self.seed).shuffle(&mut clips);
        workload::repeat_to_size(source, &workload::truncate_to_size(source, clips, bytes), bytes)
    }
}

pub struct Fixture {
    pub deck: ServedDeck,
    pub verifier: Verifier,
    pub config: Config,
    _servers: Option<(Socket, Server)>,
    reported_evictions: u64,
}

impl Fixture {
    /// For attached `readers`, it serves on a socket and on a loopback port that asks for a token.
    pub fn new(dataset: Arc<Dataset>, mut config: Config, readers: Readers) -> Result<Self> {
        let serves = matches!(readers, Readers::Attached);
        let devices = [config.device.parse()?];
        let (mut caches, _) = device::open_caches(readers, &devices, Some(config.budget))?;
        let deck = ServedDeck::of_dataset(dataset, caches.remove(0))?;
        let mut servers = None;
        if serves {
            config.token = Token::random()?.reveal().into();
            let server = Server::start(&deck, "127.0.0.1", 0, Some(&config.token), false)?;
            config.url = server.url().into();
            let socket = Socket::listen(&config.socket)?;
            socket.serve(&deck, &config.url)?;
            servers = Some((socket, server));
        }
        let verifier = Verifier::new(&deck, config.budget, config.seed)?;
        Ok(Self { deck, verifier, config, _servers: servers, reported_evictions: 0 })
    }

    pub fn cache(&self) -> &Cache {
        &self.deck.caches()[0]
    }

    /// Reports the cache's accounts, and checks them against the budget that was asked for.
    pub fn audit(&mut self) -> CacheStats {
        let accounts = self.cache().accounts();
        let peak_bytes = accounts.peak_allocated_bytes;
        figure("peak_bytes", peak_bytes);
        figure("evictions", accounts.evictions - self.reported_evictions);
        self.reported_evictions = accounts.evictions;
        let [peak, budget] = [peak_bytes, self.config.budget].map(ByteSize);
        promise(2, peak <= budget, format_args!("the cache took {peak} of a budget of {budget}"));
        accounts
    }

    /// Checks that nothing is held any more, and that a trim gives back all of the memory.
    pub fn check_empty(&mut self) -> Result<()> {
        let holders = || Vec::from_iter(self.cache().stats().1.into_iter().map(|it| it.owner));
        let are_gone = eventually(|| Ok(holders().is_empty()))?;
        promise(5, are_gone, format_args!("clips are still held by {:?}", holders()));
        self.deck.trim()?;
        let is_empty = eventually(|| Ok(self.cache().accounts().allocated_bytes == 0))?;
        let left = ByteSize(self.audit().allocated_bytes);
        promise(6, is_empty, format_args!("{left} stays taken with nothing held, after a trim"));
        Ok(())
    }
}
