//! "The process is killed during evaluation, while the GPU has room: the host ran out."

use bytesize::ByteSize;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::query::SampleOptions;

use crate::cli::stress::event::{Event, figure, promise};
use crate::cli::stress::footprint;
use crate::cli::stress::rig::Rig;

/// One load's batch, one call's answers, and the allocator's slack. Two clips come on top.
const MOST_GROWTH: u64 = 12 << 20;

pub fn run(rig: &mut Rig) -> Result<()> {
    // The first pass fills the cache, which on the CPU is host memory too. It takes only as many
    // clips as that needs, so the rest are new to the second.
    let batches = rig.examiner.batches(0.9);
    evaluate(rig, &batches[..2])?;
    let growth = footprint::peak_growth(|| evaluate(rig, &batches))?;

    let sizes =
        || batches.iter().flatten().map(|&clip| rig.examiner.dataset[clip].resident_bytes());
    let limit = MOST_GROWTH + 2 * sizes().max().unwrap_or(0);
    figure("evaluated_bytes", sizes().sum());
    figure("peak_host_growth_bytes", growth);
    let shown = ByteSize(growth);
    let most = ByteSize(limit);
    promise(6, growth <= limit, format_args!("host memory rose by {shown}, and {most} is allowed"));
    ask_for_everything(rig, &batches.concat())
}

fn evaluate(rig: &mut Rig, batches: &[Vec<u32>]) -> Result<()> {
    let every = batches.concat();
    for batch in batches {
        let pin = rig.deck.pin(batch)?;
        rig.examiner.read(&pin)?;
        // With no pin, and often no room: then they come through from the store.
        let draws = rig.examiner.draw(&every);
        let found = rig.deck.read(&draws.query(), &SampleOptions::default())?;
        rig.examiner.check(&draws.query(), &found)?;
    }
    Ok(())
}

/// The load that kills other libraries is refused here, by name and at no cost.
fn ask_for_everything(rig: &Rig, clips: &[u32]) -> Result<()> {
    let _held = rig.deck.pin_for("training", &clips[..1])?;
    let before = rig.audit();
    let refusal = match rig.deck.pin(clips) {
        Err(Error::Budget(why, _)) => why,
        other => other.map(|_| "it was granted".into())?,
    };
    Event::Refused.send();
    promise(3, rig.audit() == before, "a pin that cannot fit changed the cache");
    let explains = ["needs", "is free", "`training`"].iter().all(|part| refusal.contains(part));
    promise(3, explains, format_args!("a pin that cannot fit was told: {refusal}"));
    Ok(())
}
