//! Mending a clip's faults, and finding its contacts. docs/repair.md describes both.
//!
//! A repair moves the root or replaces lone frames. It never bends a joint to reach the floor.

mod contacts;
mod ground;
mod skating;
mod spikes;

use glam::Vec3;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::options::Repair;
use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::tables::Tables;

pub use self::contacts::add_contacts;
use crate::floor::{Hull, Stance};

/// Part of each file's fingerprint. Raise this when a repair's or a contact's numbers change, so
/// that stores are rebuilt.
pub const REPAIR_VERSION: u32 = 1;

/// Makes one repair to a motion that has passed [`Motion::check`], and says what changed. A motion
/// with no such fault is left as it is, and gives `None`.
pub fn apply(
    motion: &mut Motion,
    skeleton: &Skeleton,
    hull: &Hull,
    repair: Repair,
) -> Option<String> {
    let change = match repair {
        Repair::Spikes => spikes::mend(motion, skeleton),
        Repair::Ground => ground::mend(&stance(motion, skeleton, hull), motion),
        Repair::Skating => skating::mend(&stance(motion, skeleton, hull), motion),
    };
    Some(format!("the {} repair {}", repair.name(), change?))
}

/// The repair that a note of [`apply`]'s is about, or `None` for any other note.
pub fn of_note(note: &str) -> Option<Repair> {
    let (name, _) = note.strip_prefix("the ")?.split_once(" repair ")?;
    [Repair::Spikes, Repair::Ground, Repair::Skating].into_iter().find(|it| it.name() == name)
}

fn stance(motion: &Motion, skeleton: &Skeleton, hull: &Hull) -> Stance {
    Stance::new(&Tables::poses(motion, skeleton), hull, motion.fps)
}

/// Moves each frame by an offset. Objects move with the robot, so that what it holds stays in its
/// hands, and recorded velocities gain the offset's own.
fn shift(motion: &mut Motion, offsets: &[Vec3]) {
    let rate = |frame| motion.difference(frame).of_pos(offsets);
    let rates = Vec::from_iter((0..offsets.len()).map(rate));
    let add = |values: &mut [Vec3], changes: &[Vec3]| {
        values.iter_mut().zip(changes).for_each(|(value, change)| *value += *change);
    };
    add(&mut motion.root_pos, offsets);
    for track in &mut motion.recorded.bodies {
        add(&mut track.pos, offsets);
        add(&mut track.vel, &rates);
    }
    for channel in &mut motion.channels {
        let changes = match channel.spec.name.as_str() {
            "object_pos" => offsets,
            "object_vel" => &rates,
            _ => continue,
        };
        for (frame, change) in channel.values.chunks_exact_mut(channel.spec.width()).zip(changes) {
            for xyz in frame.chunks_exact_mut(3) {
                (Vec3::from_slice(xyz) + *change).write_to_slice(xyz);
            }
        }
    }
}
