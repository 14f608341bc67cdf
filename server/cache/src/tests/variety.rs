//! Fixtures that only the sampling tests need: other joints than hinges, and channels.

use fastrand::Rng;
use motiondeck_shared::channel::{Blend, Channel};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::query::Blending;
use motiondeck_shared::skeleton::Skeleton;

use super::fixtures::{rotation, signed, tree};

pub const BLENDINGS: [Blending; 4] =
    [Blending::Exact, Blending::Phc, Blending::MimicKit, Blending::Amp];

/// A random tree of hinges, slides and balls.
pub fn mixed_skeleton(bodies: usize, seed: u64) -> Skeleton {
    tree(bodies, seed, ["s", "b", "", "hsb", "b"])
}

/// The names of the channels that [`with_channels`] adds.
pub const CHANNELS: [&str; 5] = ["phase", "action", "object", "contacts", "varied"];

/// Adds a channel of each blend rule. Their order, and the rule of one, differ from clip to clip.
pub fn with_channels(mut motion: Motion, seed: u64) -> Motion {
    let random = &mut Rng::with_seed(seed);
    let frames = motion.frames();
    let rotations = (0..2 * frames).flat_map(|_| rotation(random).to_array()).collect();
    let mut values = |width: usize| Vec::from_iter((0..width * frames).map(|_| signed(random)));
    let flags = |values: Vec<f32>| values.iter().map(|value| value.ceil().abs()).collect();
    let [phase, action, object, contacts, varied] = CHANNELS;
    motion.channels = vec![
        Channel::new(phase, &[], Blend::Linear, values(1)),
        Channel::new(action, &[300], Blend::Hold, values(300)),
        Channel::new(object, &[2, 4], Blend::Slerp, rotations),
        Channel::new(contacts, &[33], Blend::Either, flags(values(33))),
        Channel::new(
            varied,
            &[2],
            [Blend::Linear, Blend::Either][seed as usize % 2],
            flags(values(2)),
        ),
    ];
    motion.channels.rotate_left(seed as usize % CHANNELS.len());
    motion
}
