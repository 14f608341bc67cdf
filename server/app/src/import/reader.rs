//! Turning one source file into encoded clips.

use motiondeck_formats::{Model, READER_VERSION, ReadOptions, read_motions};
use motiondeck_shared::channel::ChannelSpec;
use motiondeck_shared::clip::{ENCODER_VERSION, Layout, encode};
use motiondeck_shared::codec;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::Skeleton;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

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
    pub skeleton: Arc<Skeleton>,
    pub channels: Vec<ChannelSpec>,
    pub bytes: Vec<u8>,
}

pub struct Reader<'a> {
    robots: Vec<Model>,
    options: &'a OpenOptions,
}

impl<'a> Reader<'a> {
    pub fn new(options: &'a OpenOptions) -> Result<Self> {
        let mut robots = Vec::new();
        for path in &options.robots {
            let unreadable = |error| Error::Format(format!("robot {}: {error}", path.display()));
            let robot = Model::read(path).map_err(unreadable)?;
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
        let robots: Vec<&Skeleton> = self.robots.iter().map(|robot| &*robot.skeleton).collect();
        codec::encode(&(versions, robots, self.layout(), fps, source_quat, source_joint_order))
    }

    pub fn layout(&self) -> Layout {
        self.options.layout.unwrap_or_default()
    }

    pub fn read(&self, file: &SourceFile) -> (Outcome, Vec<EncodedClip>) {
        let mut outcome = Outcome {
            relative: file.relative.clone(),
            stamp: Some(file.stamp),
            ..Outcome::default()
        };
        let mut encoded = Vec::new();
        let mut clips = Vec::new();
        let read = read_motions(&file.path, &self.read_options(), &mut |key, clip| {
            clips.push((key.to_owned(), clip));
            Ok(())
        });
        match read {
            Ok(notes) => {
                outcome.notes = notes;
                let alone = clips.len() == 1;
                if clips
                    .iter()
                    .flat_map(|(_, clip)| clip)
                    .any(|clip| is_far_above_the_floor(&clip.motion))
                {
                    let note = "the root never comes within 10 m of the floor; positions must be in metres";
                    outcome.notes.push(note.into());
                }
                for (key, clip) in clips {
                    let clip = clip.map_err(|why| why.to_string()).and_then(|clip| {
                        let bytes = encode(&clip.motion, &clip.skeleton, self.layout())
                            .map_err(|why| why.0)?;
                        Ok(EncodedClip {
                            skeleton: clip.skeleton,
                            channels: clip.motion.channel_specs(),
                            bytes,
                        })
                    });
                    match clip {
                        Ok(clip) => {
                            encoded.push(clip);
                            outcome.keys.push((!alone).then_some(key));
                        }
                        Err(why) if alone => outcome.problems.push(why),
                        Err(why) => outcome.problems.push(format!("clip `{key}`: {why}")),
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
            layout: self.layout(),
            ..ReadOptions::default()
        }
    }
}

/// As it is in a file of centimetres.
fn is_far_above_the_floor(motion: &Motion) -> bool {
    !motion.root_pos.is_empty() && motion.root_pos.iter().all(|pos| pos.z > 10.0)
}
