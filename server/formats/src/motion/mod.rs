//! Motion formats, one module each.

mod amass;
mod amp;
mod arrays;
mod beyondmimic;
mod bones_seed;
mod bvh;
mod csv;
mod deepmimic;
mod gmr;
mod gvhmr;
pub(crate) mod human;
mod legged_gym;
mod mimickit;
mod named_clips;
mod phc_robot;
mod phc_smpl;
mod poselib;
mod protomotions;
mod reading;
mod sonic;

pub(crate) use self::reading::Reading;
pub use self::reading::{Sink, SourceClip, Summary, read_motions};
use crate::container::Contents;
use crate::error::Result;

/// Emits the clips of one format. For contents in another it gives `false`, and says nothing.
type Reader = fn(&Contents, &mut Reading) -> Result<bool>;

/// Each with its format's name.
const READERS: &[(&str, Reader)] = &[
    // The user's word comes before what a file's other keys suggest.
    ("keys", arrays::read_given_keys),
    ("phc-robot", phc_robot::read),
    ("phc-smpl", phc_smpl::read),
    ("poselib", poselib::read),
    ("bvh", bvh::read),
    // Before DeepMimic, whose files have `Frames` too.
    ("legged-gym", legged_gym::read),
    ("deepmimic", deepmimic::read),
    ("gmr", gmr::read),
    ("mimickit", mimickit::read),
    ("beyondmimic", beyondmimic::read),
    ("amp", amp::read),
    ("protomotions", protomotions::read),
    ("phuma", arrays::read_phuma),
    ("pyroki", arrays::read_pyroki),
    ("base-pos-w", arrays::read_base_pos_w),
    ("gvhmr", gvhmr::read),
    // After the robot formats, whose files may keep the SMPL motion that they were made from.
    ("amass", amass::read),
    // After AMASS, whose copies may keep a simulated figure's `qpos` too.
    ("qpos", arrays::read_qpos),
    ("sonic", sonic::read),
    ("bones-seed", bones_seed::read),
    ("csv", csv::read),
];
