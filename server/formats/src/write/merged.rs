//! Centres of mass as Isaac has them, once it has merged each fixed body into its parent.

use std::collections::HashMap;

use glam::Vec3;

use super::OutgoingClip;
use crate::error::{Flag, Notes, message};
use crate::fit::merged_centres;

/// For each body that is left, a point in its frame.
pub fn centres_of_mass(clip: OutgoingClip, notes: &mut Notes) -> Vec<Vec3> {
    let unknown = HashMap::new();
    let masses = clip.robot.map_or(&unknown, |robot| &robot.masses);
    for body in clip.skeleton.bodies() {
        let is_merged = body.parent.is_some() && body.joints.is_empty();
        if !is_merged && body.com.is_none() {
            notes.add(
                "some bodies have no centre of mass, so their linear velocities are those of \
                 their origins, unlike Isaac's",
            );
        } else if is_merged && masses.is_empty() {
            notes.add(message!(
                "centres of mass do not count the bodies that were left out; they do with a URDF \
                 as {}",
                Flag::Robot
            ));
        }
    }
    merged_centres(clip.skeleton, masses).into_iter().map(Option::unwrap_or_default).collect()
}
