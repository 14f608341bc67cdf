//! What the bad-clip scan looks for, and what it says of a clip.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::options::Repair;

/// A kind of fault. The floor is at z = 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// Nothing touches the floor, for longer than a jump explains.
    Floating,
    /// Some part is below the floor.
    Penetration,
    /// A foot slides while it is on the floor.
    Skating,
    /// The robot moves too far between two frames.
    Teleport,
    /// A joint moves too far between two frames.
    JointJump,
    /// A joint is beyond its model's limit.
    JointLimit,
    /// A joint moves faster than its model allows.
    JointSpeed,
    /// A joint stays at its limit, as it does where retargeting asked for more than it has.
    HeldLimit,
    /// A joint or the root shakes from frame to frame.
    Jitter,
    /// One body is inside another.
    SelfCollision,
}

impl Fault {
    /// Every fault, in the order of declaration.
    pub const ALL: [Self; 10] = [
        Self::Floating,
        Self::Penetration,
        Self::Skating,
        Self::Teleport,
        Self::JointJump,
        Self::JointLimit,
        Self::JointSpeed,
        Self::HeldLimit,
        Self::Jitter,
        Self::SelfCollision,
    ];

    /// The fault's name in reports.
    pub fn name(self) -> &'static str {
        self.facts().0
    }

    /// The fault's name in JSON, in tables and as a Python keyword.
    pub fn key(self) -> String {
        self.name().replace([' ', '-'], "_")
    }

    /// The unit of the fault's value and threshold.
    pub fn unit(self) -> &'static str {
        self.facts().2
    }

    /// The fault's name, its default threshold and its unit.
    fn facts(self) -> (&'static str, f32, &'static str) {
        match self {
            Self::Floating => ("floating", 0.05, "m"),
            Self::Penetration => ("penetration", 0.05, "m"),
            Self::Skating => ("skating", 0.5, "m/s"),
            Self::Teleport => ("teleport", 5.0, "m/s"),
            Self::JointJump => ("joint jump", 15.0, "rad/s"),
            Self::JointLimit => ("joint limit", 0.02, "rad"),
            Self::JointSpeed => ("joint speed", 1.0, "x limit"),
            Self::HeldLimit => ("held limit", 1.0, "s"),
            Self::Jitter => ("jitter", 0.03, "rad"),
            Self::SelfCollision => ("self-collision", 0.05, "m"),
        }
    }
}

/// A set of faults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Faults(u16);

impl Faults {
    /// The faults in the set, in the order of [`Fault::ALL`].
    pub fn iter(self) -> impl Iterator<Item = Fault> {
        Fault::ALL.into_iter().filter(move |&fault| self.contains(fault))
    }

    /// Whether `fault` is in the set.
    pub fn contains(self, fault: Fault) -> bool {
        self.0 >> fault as u8 & 1 == 1
    }

    /// Whether the set is empty.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl FromIterator<Fault> for Faults {
    fn from_iter<I: IntoIterator<Item = Fault>>(faults: I) -> Self {
        Self(faults.into_iter().fold(0, |bits, fault| bits | 1 << fault as u8))
    }
}

/// For each fault, the value beyond which it is flagged.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Thresholds([f32; Fault::ALL.len()]);

impl Default for Thresholds {
    fn default() -> Self {
        Self(Fault::ALL.map(|fault| fault.facts().1))
    }
}

impl Index<Fault> for Thresholds {
    type Output = f32;

    fn index(&self, fault: Fault) -> &f32 {
        &self.0[fault as usize]
    }
}

impl IndexMut<Fault> for Thresholds {
    fn index_mut(&mut self, fault: Fault) -> &mut f32 {
        &mut self.0[fault as usize]
    }
}

/// One stretch of a clip that has a fault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Flag {
    /// The kind of fault.
    pub fault: Fault,
    /// The first frame of the stretch, and the last.
    pub frames: [u32; 2],
    /// The frame that has the `value`.
    pub worst_frame: u32,
    /// The worst value in the stretch, in the fault's unit.
    pub value: f32,
    /// The threshold that `value` exceeds.
    pub threshold: f32,
    /// The name of the body or dof, or of both bodies that collide.
    pub subject: String,
    /// The repair that takes the flag away, if there is one.
    pub repair: Option<Repair>,
}
