//! Which bodies a protocol looks at: the defaults for the G1 and SMPL, and a user's own.

use std::cell::RefCell;

use super::protocol::EvaluatorOptions;
use crate::error::{Error, Result};
use crate::skeleton::Skeleton;

/// The bodies that BeyondMimic's family tracks on the G1.
const G1: [&str; 14] = [
    "pelvis",
    "left_hip_roll_link",
    "left_knee_link",
    "left_ankle_roll_link",
    "right_hip_roll_link",
    "right_knee_link",
    "right_ankle_roll_link",
    "torso_link",
    "left_shoulder_roll_link",
    "left_elbow_link",
    "left_wrist_yaw_link",
    "right_shoulder_roll_link",
    "right_elbow_link",
    "right_wrist_yaw_link",
];
/// Their counterparts on PHC's SMPL humanoid.
const SMPL: [&str; 14] = [
    "Pelvis",
    "L_Hip",
    "L_Knee",
    "L_Ankle",
    "R_Hip",
    "R_Knee",
    "R_Ankle",
    "Chest",
    "L_Shoulder",
    "L_Elbow",
    "L_Wrist",
    "R_Shoulder",
    "R_Elbow",
    "R_Wrist",
];
/// Places in those lists.
pub const FOURTEEN: &[usize] = &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13];
pub const TORSO: usize = 7;
pub const END_EFFECTORS: &[usize] = &[3, 6, 10, 13];
pub const SONIC_PARTS: [(&str, &[usize]); 4] = [
    ("legs", &[1, 2, 3, 4, 5, 6]),
    ("vr_3points", &[7, 10, 13]),
    ("other_upper_bodies", &[0, 8, 9, 11, 12]),
    ("foot", &[3, 6]),
];
/// PHC leaves these out of its failure rule, since AMASS has no good data for them.
pub const UNRELIABLE: [&str; 4] = ["L_Toe", "R_Toe", "L_Hand", "R_Hand"];

/// Finds subsets and anchors among the rows of a caller's arrays.
pub struct Subsets<'a> {
    options: &'a EvaluatorOptions,
    /// The names of those rows.
    pub bodies: Vec<&'a str>,
    pub root: &'a str,
    /// The list above that the skeleton has, if any.
    known: Option<[&'a str; 14]>,
    /// The subsets that a protocol has looked for.
    used: RefCell<Vec<&'static str>>,
}

impl<'a> Subsets<'a> {
    pub fn new(skeleton: &'a Skeleton, options: &'a EvaluatorOptions) -> Self {
        let has = |name: &&str| skeleton.body_names().any(|body| body == *name);
        Self {
            options,
            bodies: match &options.bodies {
                Some(bodies) => bodies.iter().map(String::as_str).collect(),
                None => skeleton.body_names().collect(),
            },
            root: &skeleton.bodies()[0].name,
            known: [G1, SMPL].into_iter().find(|names| names.iter().all(has)),
            used: RefCell::default(),
        }
    }

    /// The names at some places of the G1's or SMPL's list, if the skeleton is one of those.
    pub fn known(&self, places: &[usize]) -> Option<Vec<&'a str>> {
        self.known.map(|names| places.iter().map(|&place| names[place]).collect())
    }

    /// The rows of a subset that may be empty.
    pub fn optional(&self, subset: &'static str, default: Option<Vec<&str>>) -> Result<Vec<u32>> {
        self.used.borrow_mut().push(subset);
        let given = self.options.subsets.get(subset);
        let names = given.map(|names| names.iter().map(String::as_str).collect()).or(default);
        let row = |name| self.row(name, &format!("the subset `{subset}`"));
        names.into_iter().flatten().map(row).collect()
    }

    /// The rows of a subset that a protocol cannot do without.
    pub fn required(&self, subset: &'static str, default: Option<Vec<&str>>) -> Result<Vec<u32>> {
        Some(self.optional(subset, default)?).filter(|rows| !rows.is_empty()).ok_or_else(|| {
            Error::query(format!(
                "the subset `{subset}` has no bodies, and only the 29-dof G1 and SMPL have \
                 defaults; name some for it from {}",
                self.bodies.join(", ")
            ))
        })
    }

    /// The anchor's row.
    pub fn anchor(&self, default: Option<&str>) -> Result<u32> {
        let name = self.options.anchor.as_deref().or(default).ok_or_else(|| {
            Error::query("only the 29-dof G1 and SMPL have a default anchor; name this robot's torso as the anchor")
        })?;
        self.row(name, "the anchor")
    }

    /// Refuses a subset of the user's that no protocol has looked for.
    pub fn check_all_used(self) -> Result<()> {
        let mut used = self.used.into_inner();
        used.sort_unstable();
        used.dedup();
        match self.options.subsets.keys().find(|name| !used.contains(&name.as_str())) {
            Some(name) => Err(Error::query(format!(
                "these protocols have no subset `{name}`; choose from {}",
                used.join(", ")
            ))),
            None => Ok(()),
        }
    }

    fn row(&self, name: &str, wanted_by: &str) -> Result<u32> {
        let row = self.bodies.iter().position(|body| *body == name).ok_or_else(|| {
            Error::query(format!(
                "{wanted_by} needs `{name}`, which is not among the recorded bodies; record that \
                 body too, or choose {wanted_by} from {}",
                self.bodies.join(", ")
            ))
        });
        Ok(row? as u32)
    }
}
