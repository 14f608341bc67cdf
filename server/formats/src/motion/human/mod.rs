//! What the formats for human figures share.

mod poser;
mod rate;
pub mod smpl;

pub use self::poser::Poser;
pub use self::rate::{POSE_FPS, rate_of};

/// Metres from end to end, beyond which a skeleton must be in other units.
pub const LARGEST_SPAN: f32 = 8.0;

/// The longest way along a tree's bones, which in a human runs from a toe to a finger. No pose
/// changes it. Takes each joint's parent, which comes before it, and its distance from that.
pub fn span(bones: &[(Option<usize>, f32)]) -> f32 {
    let (mut reach, mut longest) = (vec![0.0_f32; bones.len()], 0.0_f32);
    for (joint, &(parent, length)) in bones.iter().enumerate().rev() {
        if let Some(parent) = parent {
            let branch = reach[joint] + length;
            longest = longest.max(reach[parent] + branch);
            reach[parent] = reach[parent].max(branch);
        }
    }
    longest
}

/// The joints below `root`, and it, depth first with siblings in their own order.
pub fn depth_first(parents: &[Option<usize>], root: usize) -> Vec<usize> {
    let (mut order, mut waiting) = (Vec::new(), vec![root]);
    while let Some(joint) = waiting.pop() {
        order.push(joint);
        waiting.extend((0..parents.len()).rev().filter(|&child| parents[child] == Some(joint)));
    }
    order
}
