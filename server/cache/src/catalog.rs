//! What is known of a dataset's clips without reading them.

use bytemuck::bytes_of;
use motiondeck_shared::channel::ChannelSpec;
use motiondeck_shared::clip::{Clip, Form, InvalidClip, Layout};
use motiondeck_shared::skeleton::{Joint, Skeleton};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::span::{PAGE_BYTES, pages_for};

/// One clip. A `.deck` stores these, so a change needs a new [`crate::deck_file::VERSION`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClipRecord {
    /// The clip's name, which is unique in a dataset.
    pub name: String,
    /// An index into the catalog's skeletons.
    pub skeleton: u32,
    /// An index into the catalog's channel sets.
    pub channels: u32,
    /// How many frames the clip has: at least one.
    pub frames: u32,
    /// Frames a second.
    pub fps: f64,
    /// Whether the clip's source marks it as a cycle.
    pub looping: bool,
    /// The weight that a manifest gave the clip, and otherwise one.
    pub weight: f64,
    /// Where the clip's bytes start in their source.
    pub offset: u64,
    /// The length of the encoded clip.
    pub bytes: u32,
    /// The XXH3 of the encoded clip.
    pub checksum: u64,
}

impl ClipRecord {
    /// Seconds from the first frame to the last.
    pub fn duration(&self) -> f64 {
        f64::from(self.frames.saturating_sub(1)) / self.fps
    }

    /// A value that changes whenever the clip's poses do. The skeleton is part of it, because an
    /// edit to the robot may leave the clip's bytes as they were.
    pub fn version(&self) -> (u64, u32) {
        (self.checksum, self.skeleton)
    }

    /// What the clip takes in a cache, in whole pages.
    pub fn resident_bytes(&self) -> u64 {
        u64::from(pages_for(self.bytes as usize)) * PAGE_BYTES as u64
    }
}

/// What clips share. A `.deck` stores it too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Catalog {
    /// The layout that every clip is encoded in.
    pub layout: Layout,
    /// The skeletons, by skeleton id.
    pub skeletons: Vec<Skeleton>,
    /// Each distinct list of channels.
    pub channel_sets: Vec<Vec<ChannelSpec>>,
}

impl Catalog {
    /// A catalog with no channel sets yet.
    pub fn new(layout: Layout, skeletons: Vec<Skeleton>) -> Self {
        Self { layout, skeletons, channel_sets: Vec::new() }
    }

    /// Describes an encoded clip that its source keeps at `offset`. The record has no name yet.
    pub fn record(
        &mut self,
        skeleton: u32,
        channels: &[ChannelSpec],
        encoded: &[u8],
        offset: u64,
    ) -> Result<ClipRecord, InvalidClip> {
        if !self.channel_sets.iter().any(|known| known == channels) {
            self.channel_sets.push(channels.to_vec());
        }
        Ok(ClipRecord { offset, ..self.describe(skeleton, channels, encoded)? })
    }

    /// The record, with no name or offset, of a clip whose skeleton and channels are here.
    pub(crate) fn describe(
        &self,
        skeleton: u32,
        channels: &[ChannelSpec],
        encoded: &[u8],
    ) -> Result<ClipRecord, InvalidClip> {
        let form =
            Form { layout: self.layout, skeleton: &self.skeletons[skeleton as usize], channels };
        let channels = self.channel_sets.iter().position(|known| known == channels);
        let header = *Clip::parse(encoded, form)?.header();
        Ok(ClipRecord {
            name: String::new(),
            skeleton,
            channels: channels.ok_or(InvalidClip)? as u32,
            frames: header.frames,
            fps: header.fps,
            looping: header.looping(),
            weight: 1.0,
            offset: 0,
            bytes: encoded.len() as u32,
            checksum: xxh3_64(encoded),
        })
    }

    /// `None` if the record refers to something that is not here.
    pub(crate) fn form(&self, clip: &ClipRecord) -> Option<Form<'_>> {
        Some(Form {
            layout: self.layout,
            skeleton: self.skeletons.get(clip.skeleton as usize)?,
            channels: self.channel_sets.get(clip.channels as usize)?,
        })
    }

    /// Hashes the clips' order, names, skeletons and content. `None` is a removed clip's place.
    pub(crate) fn hash<'a>(&self, clips: impl Iterator<Item = Option<&'a ClipRecord>>) -> u128 {
        let kinematics: Vec<u64> = self.skeletons.iter().map(kinematics_hash).collect();
        let mut hasher = Xxh3::new();
        for clip in clips {
            let Some(clip) = clip else {
                // No name is this long.
                hasher.update(&u64::MAX.to_le_bytes());
                continue;
            };
            hash_name(&mut hasher, &clip.name);
            hasher.update(bytes_of(&[kinematics[clip.skeleton as usize], clip.checksum]));
        }
        hasher.digest128()
    }
}

/// Hashes what a sample depends on, field by field, so that a field added to [`Skeleton`] does
/// not change the hashes that users have saved.
fn kinematics_hash(skeleton: &Skeleton) -> u64 {
    let mut hasher = Xxh3::new();
    for body in skeleton.bodies() {
        hash_name(&mut hasher, &body.name);
        hasher.update(bytes_of(&[body.parent.unwrap_or(0) as u32, body.joints.len() as u32]));
        hasher.update(bytes_of(&body.pos));
        hasher.update(bytes_of(&body.rot.to_array()));
        hasher.update(bytes_of(&body.com.unwrap_or_default()));
        for joint in &body.joints {
            joint.dofs().iter().for_each(|dof| hash_name(&mut hasher, &dof.name));
            let (kind, numbers): (u8, &[&[u8]]) = match joint {
                Joint::Hinge { axis, anchor, reference, .. } => {
                    (0, &[bytes_of(axis), bytes_of(anchor), bytes_of(reference)])
                }
                Joint::Slide { axis, reference, .. } => (1, &[bytes_of(axis), bytes_of(reference)]),
                Joint::Ball { anchor, .. } => (2, &[bytes_of(anchor)]),
                Joint::Unplaced { .. } => (3, &[]),
            };
            hasher.update(&[kind]);
            numbers.iter().for_each(|bytes| hasher.update(bytes));
        }
    }
    hasher.digest()
}

fn hash_name(hasher: &mut Xxh3, name: &str) {
    hasher.update(&(name.len() as u64).to_le_bytes());
    hasher.update(name.as_bytes());
}
