//! "Every reload leaks 50 to 100 MB, and a run needs hundreds of reloads."

use bytesize::ByteSize;
use motiondeck_cache::sampler::SamplerOptions;
use motiondeck_shared::error::Result;

use crate::cli::stress::event::{figure, promise};
use crate::cli::stress::footprint::{descriptors, resident_bytes, threads};
use crate::cli::stress::process::eventually;
use crate::cli::stress::rig::Rig;

/// By then the allocator and the thread pools have settled.
const BASELINE_CYCLE: u32 = 50;
const MOST_GROWTH: u64 = 5_000_000;
const CYCLES_TO_A_REFRESH: u32 = 10;

pub fn run(rig: &mut Rig, cycles: u32) -> Result<()> {
    reload(rig, 0..BASELINE_CYCLE)?;
    let before = (resident_bytes()?, descriptors()?, threads()?);
    reload(rig, BASELINE_CYCLE..cycles)?;
    // A thread that has been joined may take a moment more to leave the kernel's count.
    eventually(|| Ok(threads()? <= before.2))?;

    let growth = resident_bytes()?.saturating_sub(before.0);
    figure("cycles", cycles.into());
    figure("host_growth_bytes", growth);
    let shown = ByteSize(growth);
    promise(6, growth <= MOST_GROWTH, format_args!("host memory grew by {shown} after cycle 50"));
    for (name, before, now) in
        [("descriptors", before.1, descriptors()?), ("threads", before.2, threads()?)]
    {
        figure(&format!("more_{name}"), now.saturating_sub(before));
        promise(6, now <= before, format_args!("{name} went from {before} to {now}"));
    }
    Ok(())
}

/// Each cycle swaps the pinned clips and makes a new sampler. It ends with an empty cache, whose
/// memory would otherwise hide a leak or pass for one.
fn reload(rig: &mut Rig, cycles: std::ops::Range<u32>) -> Result<()> {
    let mut pin = rig.deck.pin(&rig.examiner.pick(0.3))?;
    for cycle in cycles {
        if cycle % CYCLES_TO_A_REFRESH == 0 {
            rig.deck.refresh()?;
        }
        let clips = rig.examiner.pick(0.3);
        pin = rig.examiner.read_and_release(pin, || rig.deck.pin(&clips))?;
        let options = &mut SamplerOptions::default();
        options.seed = cycle.into();
        rig.deck.sampler(4, options)?.reset(&[0, 1, 2, 3])?;
    }
    drop(pin);
    rig.settle()
}
