//! "Train, evaluate, train again with a viewer open: out of memory, or frames deleted under it."

use bytesize::ByteSize;
use motiondeck_deck::Pin;
use motiondeck_shared::error::Result;

use crate::cli::stress::clients::{Client, Role, Venue};
use crate::cli::stress::event::{figure, promise};
use crate::cli::stress::process::eventually;
use crate::cli::stress::rig::Rig;

const ROUNDS: usize = 2;

pub fn run(venue: &Venue, rig: &mut Rig) -> Result<()> {
    let clips = rig.examiner.pick(0.35);
    let training = rig.deck.pin(&clips)?;
    let shown = std::iter::repeat_with(|| rig.examiner.any_clip()).find(|it| !clips.contains(it));
    let viewer = Client::ready(Role::Viewer(shown), venue, rig.setting.seed)?;
    let shown = Vec::from_iter(shown);

    let level = rig.audit().allocated_bytes;
    let slab = rig.cache().slab_bytes();
    figure("training_bytes", level);
    figure("slab_bytes", slab);
    for _ in 0..ROUNDS {
        evaluate(rig, 0.5, Some(&training), &[&clips[..], &shown].concat())?;
        // The viewer's read in progress may keep its table's slabs through one trim.
        let mut taken = 0;
        let is_back = eventually(|| {
            taken = rig.deck.trim().map(|()| rig.cache().accounts().allocated_bytes)?;
            Ok(taken <= level + slab)
        })?;
        figure("after_a_trim_bytes", taken);
        let taken = ByteSize(taken);
        let level = ByteSize(level);
        promise(6, is_back, format_args!("training took {level}, and {taken} after evaluation"));
        rig.examiner.read(&training)?;
    }

    // Where training and evaluation do not fit together, they take turns.
    drop(training);
    let clips = rig.examiner.pick(0.8);
    rig.examiner.read(&rig.deck.pin(&clips)?)?;
    evaluate(rig, 0.8, None, &shown)?;
    rig.examiner.read(&rig.deck.pin(&clips)?)?;
    viewer.kill()
}

/// Goes through every clip. Each batch needs the pages of the one before, which on a GPU is still
/// being read.
fn evaluate(rig: &mut Rig, share: f64, training: Option<&Pin>, held: &[u32]) -> Result<()> {
    let batches = rig.examiner.batches(share);
    let mut pin = rig.deck.pin(&batches[0])?;
    for next in &batches[1..] {
        pin = rig.examiner.read_and_release(pin, || rig.deck.pin(next))?;
        rig.audit();
        training.map(|pin| rig.examiner.read(pin)).transpose()?;
        for &clip in held {
            let clip = rig.deck.clip(clip)?;
            promise(1, clip.resident, format_args!("`{}` was evicted while held", clip.name));
        }
    }
    rig.examiner.read(&pin)
}
