//! What the formats for human figures share.

mod poser;
mod rate;
pub mod smpl;

pub use self::poser::Poser;
pub use self::rate::{POSE_FPS, rate_of};

/// Metres from end to end, beyond which a skeleton must be in other units.
pub const LARGEST_SPAN: f32 = 8.0;

/// Metres in a unit, and its name, for a skeleton of this [`span`] with these joints.
pub fn units(span: f32, names: &[&str]) -> (f64, &'static str) {
    // An adult spans about 2.2 m. A robot or a lone limb may be any size, so only a whole human
    // can show one of the rarer units.
    let is_hips = |name: &&str| ["hips", "hip"].map(|end| name.to_lowercase().ends_with(end));
    let is_human = names.len() >= 15 && names[..3].iter().flat_map(is_hips).any(|is| is);
    match span {
        ..LARGEST_SPAN => (1.0, "metres"),
        ..28.0 if is_human => (0.1, "decimetres"),
        ..55.0 if is_human => (0.0254 / 0.45, "CMU's units of 0.0564 m"),
        ..115.0 if is_human => (0.0254, "inches"),
        ..900.0 => (0.01, "centimetres"),
        _ => (0.001, "millimetres"),
    }
}

/// Whether a given scale makes a skeleton about as large as the inferred one does. It may be that
/// of a child or a giant.
pub fn is_like_scale(given: f64, inferred: f64) -> bool {
    (0.5..=2.0).contains(&(given / inferred))
}

/// The longest way along a tree's bones, which in a human runs from a toe to a finger. No pose
/// changes it. Takes each joint's parent, which comes before it, and its distance from that.
pub fn span(bones: &[(Option<usize>, f32)]) -> f32 {
    let mut reach = vec![0.0_f32; bones.len()];
    let mut longest = 0.0_f32;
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
    let mut order = Vec::new();
    let mut waiting = vec![root];
    while let Some(joint) = waiting.pop() {
        order.push(joint);
        waiting.extend((0..parents.len()).rev().filter(|&child| parents[child] == Some(joint)));
    }
    order
}
