//! Turning one source file into encoded clips.

use motiondeck_formats::{READER_VERSION, ReadOptions, read_motions, read_skeleton};
use motiondeck_shared::clip::{ENCODER_VERSION, encode};
use motiondeck_shared::codec;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::Skeleton;
use serde::{Deserialize, Serialize};

use super::scan::{SourceFile, Stamp};
use crate::error::{Error, Result};
use crate::options::{JointOrder, OpenOptions};

/// What came of reading a file. The store keeps it, so that a restart says the same things.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub relative: String,
    /// `None` if the file could not be opened, which may not happen next time.
    pub stamp: Option<Stamp>,
    /// For each clip that it gave: its key, if the file holds several.
    pub keys: Vec<Option<String>>,
    pub notes: Vec<String>,
    /// Why the file, or each of some clips in it, was skipped.
    pub problems: Vec<String>,
}

impl Outcome {
    /// Whether reading the file again would give the same.
    pub fn holds_for(&self, file: &SourceFile) -> bool {
        self.relative == file.relative && self.stamp == Some(file.stamp)
    }
}

pub struct EncodedClip {
    pub skeleton: u32,
    pub bytes: Vec<u8>,
}

pub struct Reader<'a> {
    pub robots: Vec<Skeleton>,
    options: &'a OpenOptions,
}

impl<'a> Reader<'a> {
    pub fn new(options: &'a OpenOptions) -> Result<Self> {
        let mut robots = Vec::new();
        for path in &options.robots {
            let unreadable = |error| Error::Format(format!("robot {}: {error}", path.display()));
            let robot = read_skeleton(path).map_err(unreadable)?;
            if !robots.contains(&robot) {
                robots.push(robot);
            }
        }
        Ok(Self { robots, options })
    }

    /// Everything besides a file itself that decides which bytes it gives.
    pub fn identity(&self) -> Vec<u8> {
        let OpenOptions { fps, source_quat, source_joint_order, .. } = self.options;
        let versions = (READER_VERSION, ENCODER_VERSION);
        codec::encode(&(versions, &self.robots, fps, source_quat, source_joint_order))
    }

    pub fn read(&self, file: &SourceFile) -> (Outcome, Vec<EncodedClip>) {
        let mut outcome = Outcome {
            relative: file.relative.clone(),
            stamp: Some(file.stamp),
            ..Outcome::default()
        };
        let mut encoded = Vec::new();
        match read_motions(&file.path, &self.read_options()) {
            Ok(motions) => {
                outcome.notes = motions.notes;
                let alone = motions.clips.len() == 1;
                if motions.clips.iter().any(|clip| is_far_above_the_floor(&clip.motion)) {
                    let note = "the root never comes within 10 m of the floor; positions must be in metres";
                    outcome.notes.push(note.into());
                }
                for clip in motions.clips {
                    match encode(&clip.motion, &self.robots[clip.robot]) {
                        Ok(bytes) => {
                            encoded.push(EncodedClip { skeleton: clip.robot as u32, bytes });
                            outcome.keys.push((!alone).then_some(clip.key));
                        }
                        Err(why) if alone => outcome.problems.push(why.to_string()),
                        Err(why) => outcome.problems.push(format!("clip `{}`: {why}", clip.key)),
                    }
                }
            }
            Err(error) => {
                outcome.stamp.take_if(|_| error.is_io());
                outcome.problems.push(error.to_string());
            }
        }
        (outcome, encoded)
    }

    fn read_options(&self) -> ReadOptions<'_> {
        ReadOptions {
            robots: &self.robots,
            fps: self.options.fps,
            quat: self.options.source_quat,
            joint_order: self.options.source_joint_order.map(|order| match order {
                JointOrder::Mjcf => motiondeck_formats::JointOrder::Mjcf,
                JointOrder::Isaac => motiondeck_formats::JointOrder::Isaac,
            }),
        }
    }
}

/// As it is in a file of centimetres.
fn is_far_above_the_floor(motion: &Motion) -> bool {
    !motion.root_pos.is_empty() && motion.root_pos.iter().all(|pos| pos.z > 10.0)
}
