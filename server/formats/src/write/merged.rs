//! Centres of mass as Isaac has them, once it has merged each fixed body into its parent.

use glam::Vec3;
use motiondeck_shared::kinematics::Link;

use super::OutgoingClip;
use crate::notes::Notes;

/// For each body that is left, a point in its frame.
pub fn centres_of_mass(clip: OutgoingClip, notes: &mut Notes) -> Vec<Vec3> {
    let bodies = clip.skeleton.bodies();
    let masses = clip.robot.map(|robot| &robot.masses).filter(|masses| !masses.is_empty());
    // For each body: the one that it is merged into, and its pose there.
    let mut places: Vec<(usize, Link)> = Vec::new();
    let mut sums = vec![(0.0, Vec3::ZERO); bodies.len()];
    for (index, body) in bodies.iter().enumerate() {
        let (owner, pose) = match body.parent.filter(|_| body.joints.is_empty()) {
            Some(parent) => {
                let (owner, pose) = places[parent];
                (owner, Link { rot: pose.rot * body.rot, ..pose.at(body.pos) })
            }
            None => (index, Link::default()),
        };
        places.push((owner, pose));
        if owner == index && body.com.is_none() {
            notes.add(
                "some bodies have no centre of mass, so their linear velocities are those of \
                 their origins, unlike Isaac's",
            );
        } else if owner != index && masses.is_none() {
            notes.add(
                "centres of mass do not count the bodies that were left out; they do with a URDF \
                 as --robot",
            );
        }
        let mass = masses.and_then(|masses| masses.get(&body.name)).copied().unwrap_or(0.0);
        sums[owner].0 += mass;
        sums[owner].1 += mass * pose.at(body.com.unwrap_or_default()).pos;
    }
    let centres = bodies.iter().zip(sums).map(|(body, (mass, moment))| match mass > 0.0 {
        true => moment / mass,
        false => body.com.unwrap_or_default(),
    });
    centres.collect()
}
