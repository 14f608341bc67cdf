//! Clients that map the cache's memory.

use bytesize::ByteSize;
use motiondeck_cache::sampler::SamplerOptions;
use motiondeck_deck::Deck;
use motiondeck_shared::error::Result;
use motiondeck_shared::query::{Query, SampleOptions, Times};

use super::unless_full;
use crate::cli::stress::event::{Event, figure, promise};
use crate::cli::stress::examiner::Examiner;
use crate::cli::stress::footprint;
use crate::cli::workload;

/// Of the budget: what every worker pins.
const WORKERS_SHARE: f64 = 0.75;
const WORKERS_CALL: usize = 128;
const MOST_ENVIRONMENTS: usize = 32;

/// One pin lasts while several others come and go.
pub fn pin(deck: &Deck, mut examiner: Examiner) -> Result<()> {
    loop {
        let Some(lasting) = unless_full(deck.pin(&examiner.pick_any()))? else { continue };
        for _ in 0..examiner.random.u32(1..8) {
            let clips = examiner.pick_any();
            let next = examiner.pick_any();
            if let Some(pin) = unless_full(deck.pin(&clips))? {
                examiner.read_and_release(pin, || unless_full(deck.pin(&next)))?;
            }
            examiner.read(&lasting)?;
            Event::Ready.send();
        }
    }
}

pub fn sample(deck: &Deck, mut examiner: Examiner) -> Result<()> {
    loop {
        let count = examiner.pick(0.2).len().min(MOST_ENVIRONMENTS);
        let envs = Vec::from_iter(0..count as u32);
        let mut options = SamplerOptions::default();
        options.seed = examiner.random.u64(..);
        let Some(mut sampler) = unless_full(deck.sampler(count, &options))? else { continue };
        if unless_full(sampler.reset(&envs))?.is_none() {
            continue;
        }
        for _ in 0..examiner.random.u32(1..64) {
            let ended = examiner.random.choose_multiple(envs.iter().copied(), count.div_ceil(4));
            // After a refusal too, every environment has to read as the clip that it is said to be on.
            unless_full(sampler.reset(&ended))?;
            examiner.read_sampler(&sampler)?;
            Event::Ready.send();
        }
    }
}

/// A copy of its own would show in its private memory, which may not grow by half of the clips.
pub fn work(deck: &Deck, mut examiner: Examiner) -> Result<()> {
    let clips = examiner.pick(WORKERS_SHARE);
    examiner.read(&deck.pin(&clips[..1])?)?;
    let before = footprint::private_bytes()?;

    let pin = deck.pin(&clips)?;
    for clips in pin.clips().chunks(WORKERS_CALL) {
        let middles = Vec::from_iter(clips.iter().map(|&id| examiner.dataset[id].duration() / 2.0));
        let query = Query::new(clips, Times::Seconds(&middles));
        examiner.check(&query, &pin.sample(&query, &SampleOptions::default())?)?;
    }
    let growth = footprint::private_bytes()?.saturating_sub(before);
    let pinned = workload::resident_bytes(&examiner.dataset, &pin.clips());
    figure("growth_of_a_worker_bytes", growth);
    promise(
        6,
        growth < (pinned / 2).max(2 << 20),
        format_args!("a worker grew by {} to pin {}", ByteSize(growth), ByteSize(pinned)),
    );
    Event::Ready.send();
    loop {
        std::thread::park();
    }
}
