//! Mirrors: clips with left and right swapped, and their names.
//!
//! The world is reflected in its xz plane, and each body takes the reflected motion of its partner
//! in the skeleton's [`Symmetry`].

mod channels;
mod human;
mod joint_rule;
mod name;
mod reflection;
mod symmetry;

use glam::Vec3;
use itertools::izip;
use motiondeck_shared::motion::{Motion, Recorded, Track};
use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::tables::Tables;

pub(crate) use self::human::reflect_pair;
use self::joint_rule::JointRule;
pub use self::name::{mirror_name, original_name, unmirrored_name};
use self::reflection::Reflection;
pub(crate) use self::symmetry::Symmetry;
use crate::diagnostic::Diagnostic;

/// The subject of whatever is said about a mirror that could not be made.
pub(crate) const SUBJECT: &str = "its mirror";
const WORLD: Reflection = Reflection::WORLD;
/// Bones that differ by fewer metres than this need no correction of recorded bodies.
const EXACT: f32 = 1e-4;

impl Symmetry {
    /// The mirror of a motion that has passed [`Motion::check`], with notes on what is not exact.
    pub fn reflect(&self, motion: &Motion, skeleton: &Skeleton) -> (Motion, Vec<Diagnostic>) {
        let root = self.partners[0].expect("the root is its own partner").frame;
        let (channels, notes) = self.channels(motion, skeleton);
        let mut mirror = Motion {
            fps: motion.fps,
            looping: motion.looping,
            root_pos: vectors(&motion.root_pos),
            root_rot: motion.root_rot.iter().map(|&rot| WORLD.rotation(rot, root)).collect(),
            dof_pos: self.dofs(&motion.dof_pos, motion.frames(), JointRule::push_pos),
            recorded: Recorded::default(),
            channels,
        };
        let Recorded { dof_vel, bodies } = &motion.recorded;
        mirror.recorded = Recorded {
            dof_vel: self.dofs(dof_vel, motion.frames(), JointRule::push_change),
            bodies: self.tracks_on_own_bones(bodies, [motion, &mirror], skeleton),
        };
        (mirror, [self.notes.clone(), notes].concat())
    }

    /// Applies `push` to every joint of every frame of a table that is laid out by dof.
    fn dofs(
        &self,
        table: &[f32],
        frames: usize,
        push: fn(JointRule, &[f32], &mut Vec<f32>),
    ) -> Vec<f32> {
        let mut values = Vec::with_capacity(table.len());
        for row in table.chunks_exact((table.len() / frames).max(1)) {
            self.joints.iter().for_each(|&rule| push(rule, row, &mut values));
        }
        values
    }

    /// Gives each body the reflection of its partner's track. One with no partner is left to be
    /// derived.
    fn tracks(&self, tracks: &[Track]) -> Vec<Track> {
        let reflected = self.partners.iter().take(tracks.len()).map(|partner| {
            let Some(partner) = partner else { return Track::default() };
            let Track { pos, rot, vel, ang_vel } = &tracks[partner.index];
            Track {
                pos: vectors(pos),
                rot: rot.iter().map(|&rot| WORLD.rotation(rot, partner.frame)).collect(),
                vel: vectors(vel),
                ang_vel: ang_vel.iter().map(|&spin| WORLD.spin(spin)).collect(),
            }
        });
        reflected.collect()
    }

    /// [`Self::tracks`] for recorded bodies. Where paired bones differ, a reflection would pull the
    /// bodies off the joints, so each is moved by as much as kinematics says that it would be off.
    fn tracks_on_own_bones(
        &self,
        recorded: &[Track],
        motions: [&Motion; 2],
        skeleton: &Skeleton,
    ) -> Vec<Track> {
        let mut tracks = self.tracks(recorded);
        if tracks.is_empty() || self.partners.iter().flatten().all(|it| it.gap < EXACT) {
            return tracks;
        }
        let [original, mirror] = motions.map(|motion| derived_tracks(motion, skeleton));
        for (track, placed, reflected) in izip!(&mut tracks, mirror, self.tracks(&original)) {
            let positions = izip!(&mut track.pos, placed.pos, reflected.pos);
            let velocities = izip!(&mut track.vel, placed.vel, reflected.vel);
            for (value, placed, reflected) in positions.chain(velocities) {
                *value += placed - reflected;
            }
        }
        tracks
    }
}

fn vectors(vectors: &[Vec3]) -> Vec<Vec3> {
    vectors.iter().map(|&vector| WORLD.vector(vector)).collect()
}

/// Every body's track by kinematics, whatever the motion has recorded.
fn derived_tracks(motion: &Motion, skeleton: &Skeleton) -> Vec<Track> {
    let Motion { fps, root_pos, root_rot, dof_pos, .. } = motion.clone();
    Tables::new(&Motion { fps, root_pos, root_rot, dof_pos, ..Motion::default() }, skeleton).bodies
}

/// Maps every `N` values in turn.
fn each<const N: usize>(values: &[f32], map: impl Fn([f32; N]) -> [f32; N]) -> Vec<f32> {
    values.as_chunks().0.iter().copied().flat_map(map).collect()
}
