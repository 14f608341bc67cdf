//! Centres of mass as Isaac has them, once it has merged each fixed body into its parent.

use std::collections::HashMap;

use glam::Vec3;
use motiondeck_shared::kinematics::Link;
use motiondeck_shared::skeleton::Skeleton;

/// For each body, a point in its frame. `masses` are by name, and without them nothing moves.
pub fn merged_centres(skeleton: &Skeleton, masses: &HashMap<String, f32>) -> Vec<Option<Vec3>> {
    let bodies = skeleton.bodies();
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
        let mass = masses.get(&body.name).copied().unwrap_or(0.0);
        sums[owner].0 += mass;
        sums[owner].1 += mass * pose.at(body.com.unwrap_or_default()).pos;
    }
    let centres = bodies.iter().zip(sums);
    centres
        .map(|(body, (mass, moment))| if mass > 0.0 { Some(moment / mass) } else { body.com })
        .collect()
}
