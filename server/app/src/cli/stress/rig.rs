//! The deck under test: the user's clips, repeated until they are several times the budget.

use std::cell::Cell;
use std::path::Path;
use std::sync::Arc;

use bytesize::ByteSize;
use motiondeck_cache::{Cache, Dataset};
use motiondeck_deck::deck::{Home, Opened, Origin};
use motiondeck_deck::device::Readers;
use motiondeck_deck::{Deck, device};
use motiondeck_import::Variant;
use motiondeck_serve::{Server, Socket};
use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::report::CacheStats;
use serde::{Deserialize, Serialize};

use super::clients::Venue;
use super::event::{Event, promise};
use super::examiner::Examiner;
use super::process::eventually;
use crate::cli::{log, workload};

const USUAL_BUDGET: u64 = 32 << 20;
const LEAST_BUDGET: u64 = 1 << 20;
/// No clip is more than this part of the budget, so that a scenario's shares of it are close.
const CLIPS_IN_A_BUDGET: u64 = 32;
const BUDGETS_IN_THE_DATASET: u64 = 4;
/// Each client fetches their list when it starts.
const MOST_CLIPS: u64 = 500_000;

/// What every scenario of a run shares.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setting {
    /// `cpu` or `cuda:N`.
    pub device: String,
    pub budget: u64,
    pub seed: u64,
}

impl Setting {
    /// Tries the device and the budget, so that a mistake in them is not taken for a finding.
    pub fn choose(
        source: &Dataset,
        device: Device,
        budget: Option<u64>,
        seed: u64,
    ) -> Result<Self> {
        let sizes = alike(source).map(|clip| source[clip].resident_bytes());
        let roomy = USUAL_BUDGET.max(CLIPS_IN_A_BUDGET * sizes.max().unwrap_or(0));
        let budget = budget.unwrap_or(roomy.next_multiple_of(USUAL_BUDGET));
        let (cache, fallback) = device::open_cache(device, Some(budget))?;
        fallback.inspect(|why| log("warning", why));
        let accounts = cache.accounts();
        let setting =
            Self { device: accounts.device, budget: budget.min(accounts.budget_bytes), seed };

        let clips = setting.usable(source);
        if clips.is_empty() || setting.budget < LEAST_BUDGET {
            return Err(Error::budget(format!(
                "a budget of {} is too small for these clips; give --budget {}, or none",
                ByteSize(budget),
                ByteSize(roomy).to_string().replace(' ', "")
            )));
        }
        let mean_bytes = workload::resident_bytes(source, &clips) / clips.len() as u64;
        if BUDGETS_IN_THE_DATASET * budget / mean_bytes > MOST_CLIPS {
            return Err(Error::budget(format!(
                "it would take over {MOST_CLIPS} clips like these to overfill a budget of {}; lower \
                 --budget",
                ByteSize(budget)
            )));
        }
        if let left_out @ 1.. = source.live_count() - clips.len() {
            let why = format!("another skeleton, or over 1/{CLIPS_IN_A_BUDGET} of the budget");
            log("warning", format_args!("leaving out {left_out} clips that have {why}"));
        }
        Ok(setting)
    }

    fn usable(&self, source: &Dataset) -> Vec<u32> {
        let fits = |&clip: &u32| source[clip].resident_bytes() <= self.budget / CLIPS_IN_A_BUDGET;
        alike(source).filter(fits).collect()
    }

    /// Of a large dataset it takes a random part.
    pub fn dataset(&self, source: &Dataset) -> Result<Arc<Dataset>> {
        let mut clips = self.usable(source);
        let bytes = BUDGETS_IN_THE_DATASET * self.budget;
        fastrand::Rng::with_seed(self.seed).shuffle(&mut clips);
        let mut taken = 0;
        clips.retain(|&clip| {
            let has_room = taken < bytes;
            taken += source[clip].resident_bytes();
            has_room
        });
        workload::repeat_to_size(source, &clips, bytes)
    }
}

/// The clips that have the first one's skeleton.
fn alike(source: &Dataset) -> impl Iterator<Item = u32> {
    let skeleton = source[source.first_id()].skeleton;
    source.live_ids().filter(move |&clip| source[clip].skeleton == skeleton)
}

pub struct Rig {
    pub deck: Deck,
    pub examiner: Examiner,
    pub setting: Setting,
    services: Option<(Socket, Server)>,
    reported_evictions: Cell<u64>,
}

impl Rig {
    pub fn over(dataset: Arc<Dataset>, setting: &Setting, readers: Readers) -> Result<Self> {
        let device = setting.device.parse()?;
        let budget = setting.budget;
        let (mut caches, _) = device::open_caches(readers, &[device], Some(budget))?;
        let opened = Opened {
            dataset,
            skipped: Arc::default(),
            notes: Arc::default(),
            warnings: Vec::new(),
            basis: None,
        };
        let origin = Arc::new(Unchanging(opened.clone()));
        let deck = Deck::assemble(Home::own(caches.remove(0)), origin, opened);
        let examiner = Examiner::new(&deck, budget, setting.seed)?;
        Ok(Self {
            deck,
            examiner,
            setting: setting.clone(),
            services: None,
            reported_evictions: 0.into(),
        })
    }

    pub fn cache(&self) -> &Cache {
        &self.deck.caches()[0]
    }

    /// Opens it to clients: on a socket, and on a loopback port that asks for a token.
    pub fn serve(&mut self, path: &Path) -> Result<Venue> {
        let secret = getrandom::u64().map_err(|why| Error::io(format!("cannot serve: {why}")))?;
        let token = format!("stress-{secret:016x}");
        let server = Server::start(&self.deck, "127.0.0.1", 0, Some(&token), false)?;
        let socket = Socket::listen(path)?;
        let url = server.url().to_owned();
        socket.serve(&self.deck, &url)?;
        self.services = Some((socket, server));
        Ok(Venue { socket: path.into(), url, token, budget: self.setting.budget })
    }

    /// Reports the accounts, and holds them to the budget that was asked for.
    pub fn audit(&self) -> CacheStats {
        let accounts = self.cache().accounts();
        let peak_bytes = accounts.peak_allocated_bytes;
        let budget = self.setting.budget;
        let evictions = accounts.evictions - self.reported_evictions.replace(accounts.evictions);
        Event::Accounts { evictions, peak_bytes }.send();
        let peak = ByteSize(peak_bytes);
        let limit = ByteSize(budget);
        promise(
            2,
            peak_bytes <= budget,
            format_args!("the cache took {peak} of a budget of {limit}"),
        );
        accounts
    }

    /// With every client dead and every pin released, a trim has to give back all of the memory.
    pub fn settle(&self) -> Result<()> {
        let holders = || self.cache().stats().1.into_iter().map(|holder| holder.owner);
        let are_gone = eventually(|| Ok(holders().len() == 0))?;
        promise(
            5,
            are_gone,
            format_args!("clips are still held by {:?}", Vec::from_iter(holders())),
        );
        self.deck.trim()?;
        let is_empty = eventually(|| Ok(self.cache().accounts().allocated_bytes == 0))?;
        let left = ByteSize(self.audit().allocated_bytes);
        promise(6, is_empty, format_args!("{left} stays taken with nothing held, after a trim"));
        Ok(())
    }
}

/// Sources in which a refresh finds the same clips, and makes a new dataset of them all the same.
struct Unchanging(Opened);

impl Origin for Unchanging {
    fn refresh(&self, current: &Opened, _: &dyn Fn()) -> Result<Opened> {
        Ok(Opened {
            dataset: Arc::new(current.dataset.revised(&self.0.dataset)?),
            ..self.0.clone()
        })
    }

    fn variant(&self, _: &Variant) -> Result<(Arc<dyn Origin>, Opened)> {
        Err(Error::query("a stress run serves its clips in one layout"))
    }
}
