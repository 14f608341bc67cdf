//! The joints of SMPL, SMPL-H and SMPL-X, as one tree that holds them all.

use std::ops::Range;

/// Pelvis to wrists, with which every variant starts.
pub const BODY: Range<usize> = 0..22;
/// SMPL's alone: one joint for each hand's fingers.
pub const HANDS: Range<usize> = 22..24;
pub const JAW: Range<usize> = 24..25;
pub const EYES: Range<usize> = 25..27;
/// Of the left hand and then the right: three for each of [`FINGER_NAMES`].
pub const FINGERS: Range<usize> = 27..57;
pub const COUNT: usize = FINGERS.end;

pub const PELVIS: usize = 0;
pub const LEFT_HIP: usize = 1;
pub const RIGHT_HIP: usize = 2;
pub const NECK: usize = 12;
const LEFT_WRIST: usize = 20;

const FINGER_NAMES: [&str; 5] = ["index", "middle", "pinky", "ring", "thumb"];
/// SMPL's own name, any other that PHC's and ProtoMotions' models use, and the parent.
const NAMED: [(&[&str], usize); FINGERS.start] = [
    (&["pelvis"], 0),
    (&["l_hip"], 0),
    (&["r_hip"], 0),
    (&["spine1", "torso"], 0),
    (&["l_knee"], 1),
    (&["r_knee"], 2),
    (&["spine2", "spine"], 3),
    (&["l_ankle"], 4),
    (&["r_ankle"], 5),
    (&["spine3", "chest"], 6),
    (&["l_foot", "l_toe"], 7),
    (&["r_foot", "r_toe"], 8),
    (&["neck"], 9),
    (&["l_collar", "l_thorax"], 9),
    (&["r_collar", "r_thorax"], 9),
    (&["head"], 12),
    (&["l_shoulder"], 13),
    (&["r_shoulder"], 14),
    (&["l_elbow"], 16),
    (&["r_elbow"], 17),
    (&["l_wrist"], 18),
    (&["r_wrist"], 19),
    (&["l_hand"], 20),
    (&["r_hand"], 21),
    (&["jaw"], 15),
    (&["l_eye_smplhf", "l_eye"], 15),
    (&["r_eye_smplhf", "r_eye"], 15),
];

/// The joints of the variant that has this many, in SMPL's order.
pub fn variant(count: usize) -> Option<Vec<usize>> {
    match count {
        22..=24 => Some((0..count).collect()),
        52 => Some(BODY.chain(FINGERS).collect()),
        55 => Some(BODY.chain(JAW).chain(EYES).chain(FINGERS).collect()),
        _ => None,
    }
}

/// It has a lower number than its child.
pub fn parent(joint: usize) -> Option<usize> {
    match joint.checked_sub(FINGERS.start) {
        None => (joint != PELVIS).then_some(NAMED[joint].1),
        Some(finger) if finger % 3 == 0 => Some(LEFT_WRIST + finger / (FINGERS.len() / 2)),
        Some(_) => Some(joint - 1),
    }
}

/// The joint that a model's body is, in any case and with `left` or `L`.
pub fn named(body: &str) -> Option<usize> {
    let name = body.to_lowercase().replace("left_", "l_").replace("right_", "r_");
    let finger = || {
        let (side, rest) = name.split_once('_')?;
        let side = ["l", "r"].iter().position(|&known| known == side)?;
        let finger = FINGER_NAMES.iter().position(|known| rest.starts_with(known))?;
        let digit = &rest[FINGER_NAMES[finger].len()..];
        let bone = ["1", "2", "3"].iter().position(|&known| known == digit)?;
        Some(FINGERS.start + 3 * (side * FINGER_NAMES.len() + finger) + bone)
    };
    NAMED.iter().position(|(names, _)| names.contains(&name.as_str())).or_else(finger)
}
