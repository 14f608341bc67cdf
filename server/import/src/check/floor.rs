//! Floating, penetration and skating.

use std::ops::Range;

use itertools::Itertools;
use motiondeck_shared::motion::Track;
use motiondeck_shared::quality::Fault;
use motiondeck_shared::skeleton::Skeleton;

use super::Flagger;
use crate::floor::{Hull, SKATING_SECONDS, Stance, Underside, lasts_as_a_jump};

/// A robot whose lowest point is higher than this, in metres, is off the floor.
const CONTACT_HEIGHT: f32 = 0.05;

pub(super) fn check(tracks: &[Track], hull: &Hull, skeleton: &Skeleton, flagger: &mut Flagger) {
    let Flagger { frames, fps, .. } = *flagger;
    let Stance { undersides, is_flying, .. } = Stance::new(tracks, hull, fps);
    let named = |(value, body): (f32, usize)| (value, skeleton.bodies()[body].name.as_str());
    let seconds = |run: &Range<usize>| run.len() as f64 / fps;

    let clearances = undersides.iter().map(|it| named(it.clearance)).collect_vec();
    flagger.add_lasting(Fault::Floating, &clearances, |run, highest| {
        let lowest = clearances[run.clone()].iter().fold(highest, |low, it| low.min(it.0));
        run.len() == frames || !lasts_as_a_jump(seconds(&run), highest - lowest)
    });
    flagger.add(Fault::Penetration, &undersides.iter().map(|it| named(it.depth)).collect_vec());

    let slip = |(underside, is_flying): (&Underside, bool)| {
        let point = underside.stillest();
        let is_off = is_flying || underside.clearance.0 > CONTACT_HEIGHT;
        named((if is_off { 0.0 } else { point.vel.length() }, point.body))
    };
    let slips = undersides.iter().zip(is_flying).map(slip).collect_vec();
    flagger.add_lasting(Fault::Skating, &slips, |run, _| seconds(&run) >= SKATING_SECONDS);
}
