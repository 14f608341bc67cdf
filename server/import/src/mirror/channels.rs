//! Mirroring the channels whose meaning is known. A mirror has none of the others, since values
//! that were copied unchanged could belong to the wrong side.

use glam::{Quat, Vec3};
use itertools::Itertools;
use motiondeck_formats::{HAS_BETA, POSE_AA};
use motiondeck_shared::channel::Channel;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::Skeleton;

use super::joint_rule::JointRule;
use super::symmetry::Symmetry;
use super::{WORLD, each, human};
use crate::diagnostic::Diagnostic;

/// These channels have no left or right.
const UNSIDED: [&str; 5] = ["floor", "goal_states", "has_smpl", "has_soma", HAS_BETA];

impl Symmetry {
    /// The reflections of a motion's channels, with notes on what is in doubt.
    pub(super) fn channels(
        &self,
        motion: &Motion,
        skeleton: &Skeleton,
    ) -> (Vec<Channel>, Vec<Diagnostic>) {
        let mut channels = Vec::new();
        let mut left_out = Vec::new();
        for channel in &motion.channels {
            match self.channel(channel, motion, skeleton) {
                Some(values) => channels.push(Channel { spec: channel.spec.clone(), values }),
                // A robot's `pose_aa` only repeats its joints, and no user sees it.
                None if channel.spec.name == POSE_AA => {}
                None => left_out.push(format!("`{}`", channel.spec.name)),
            }
        }
        let mut notes = Vec::new();
        if !left_out.is_empty() {
            let names = left_out.join(", ");
            notes.push(format!(
                "its mirror lacks the channels that have no known reflection: {names}"
            ));
        }
        if channels.iter().any(|channel| channel.spec.name == "object_rot") {
            let note =
                "its mirror takes each object to be symmetric about the object's own xz plane";
            notes.push(note.into());
        }
        (channels, notes.into_iter().map(Diagnostic::new).collect())
    }

    /// A channel's values in the mirror, if its name and width say what they mean.
    fn channel(&self, channel: &Channel, motion: &Motion, skeleton: &Skeleton) -> Option<Vec<f32>> {
        let Channel { spec, values } = channel;
        let bodies = self.partners.len();
        let dofs = skeleton.dof_count();
        Some(match (spec.name.as_str(), spec.width()) {
            (name, _) if UNSIDED.contains(&name) => values.clone(),
            ("contacts", width) if width == bodies => {
                let rows = values.chunks_exact(bodies).cartesian_product(&self.partners);
                rows.map(|(row, partner)| partner.map_or(0.0, |it| row[it.index])).collect()
            }
            ("contacts" | "object_contacts", 1) => values.clone(),
            // The two are the left foot and the right, or the left hand and the right.
            ("contacts" | "object_contacts", 2) => each(values, |[left, right]| [right, left]),
            ("action", width) if width == dofs => {
                self.dofs(values, motion.frames(), JointRule::push_change)
            }
            ("object_pos" | "object_vel", width) if width % 3 == 0 => {
                each(values, |it| WORLD.vector(Vec3::from(it)).into())
            }
            ("object_ang_vel", width) if width % 3 == 0 => {
                each(values, |it| WORLD.spin(Vec3::from(it)).into())
            }
            ("object_rot", width) if width % 4 == 0 => {
                each(values, |it| WORLD.rotation(Quat::from_array(it), WORLD).into())
            }
            ("local_rigid_body_rot", width) if width == 4 * bodies => {
                let rows = values.chunks_exact(width).cartesian_product(0..bodies);
                rows.flat_map(|(row, body)| self.local_rotation(row, body, skeleton).to_array())
                    .collect()
            }
            (POSE_AA, _) if skeleton.balls().next().is_some() => human::smpl_pose(channel, WORLD)?,
            _ => human::paired_channel(channel, motion)?,
        })
    }

    /// A body's rotation in its parent, given a frame of those of all the original's bodies.
    fn local_rotation(&self, row: &[f32], body: usize, skeleton: &Skeleton) -> Quat {
        let rotation = |index: usize| Quat::from_slice(&row[4 * index..]);
        let parent = skeleton.bodies()[body].parent.and_then(|parent| self.partners[parent]);
        let outer = parent.map_or(WORLD, |parent| parent.frame);
        // A body with no partner is fixed, so it keeps its own rotation.
        self.partners[body]
            .map_or(rotation(body), |it| outer.rotation(rotation(it.index), it.frame))
    }
}
