//! What a tracker is asked for: the reference motion as a simulated robot sees it, and how far the
//! robot is from it. [`reference`] defines both.
//!
//! There are N environments, J tracked bodies, D dofs and K future times.

mod plan;
pub mod reference;

use std::ops::{Index, IndexMut};

use serde::Deserialize;

pub use self::plan::TrackerPlan;
use crate::query::{Looping, QuatOrder, VelAt};

/// The most future times, which travel in a launch's parameters.
pub const MAX_FUTURE: usize = 64;
/// A heading's quaternion whose squared length is below this has no direction, and is no turn.
pub const NO_HEADING: f32 = 1e-30;

/// The part of a rotation that counts as its turn about the world's Z axis. The two rules agree for
/// an upright body, and part as it tilts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Heading {
    /// The bearing of the turned X axis, as in BeyondMimic, mjlab and PHC.
    #[default]
    Yaw,
    /// The quaternion with its x and y zeroed, as in SONIC.
    Twist,
}

/// The choices that a tracker keeps.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TrackerOptions {
    /// The tracked body by which the reference is put on the robot. The default is the first.
    pub anchor: Option<String>,
    /// Selects and orders the tracked bodies by name.
    pub bodies: Option<Vec<String>>,
    /// Names the bodies in the robot's arrays, if those have other bodies too, or another order.
    pub robot_bodies: Option<Vec<String>>,
    /// Selects and orders dofs by name, in the targets and in the robot's arrays.
    pub dofs: Option<Vec<String>>,
    /// The order of every quaternion, given or returned.
    pub quat: QuatOrder,
    /// Seconds after each environment's time.
    pub future: Vec<f64>,
    /// The rule that turns the anchored targets.
    pub heading: Heading,
    /// What happens to times outside a clip.
    pub looping: Looping,
    /// Where linear velocities are taken.
    pub vel_at: VelAt,
    /// The targets to return. The default is all, and the future ones only with a `future`.
    pub targets: Option<Vec<TargetField>>,
    /// The errors to return. The default is all.
    pub errors: Option<Vec<ErrorField>>,
}

/// Defines an enum of named arrays, and an array type that it indexes.
macro_rules! fields {
    ($(#[$doc:meta])* $enum:ident in $each:ident {
        $($(#[$field_doc:meta])* $field:ident = $name:tt,)+
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
        pub enum $enum {
            $($(#[$field_doc])* #[serde(rename = $name)] $field,)+
        }

        #[doc = concat!("One value for each [`", stringify!($enum), "`].")]
        pub type $each<T> = [T; [$($name),+].len()];

        impl $enum {
            /// Every field, in the order that the kernels number them.
            pub const ALL: $each<Self> = [$(Self::$field),+];

            /// The field's name in Python.
            pub fn name(self) -> &'static str {
                [$($name),+][self as usize]
            }
        }

        impl<T> Index<$enum> for $each<T> {
            type Output = T;

            #[inline(always)]
            fn index(&self, field: $enum) -> &T {
                &self.as_slice()[field as usize]
            }
        }

        impl<T> IndexMut<$enum> for $each<T> {
            #[inline(always)]
            fn index_mut(&mut self, field: $enum) -> &mut T {
                &mut self.as_mut_slice()[field as usize]
            }
        }
    };
}

fields! {
    /// One array of a tracker's targets. A 6D rotation is R00 R01 R10 R11 R20 R21.
    TargetField in PerTarget {
        /// `[N, J, 3]`: the reference, with each environment's origin added.
        BodyPos = "body_pos",
        /// `[N, J, 4]`
        BodyRot = "body_rot",
        /// `[N, J, 3]`
        BodyVel = "body_vel",
        /// `[N, J, 3]`
        BodyAngVel = "body_ang_vel",
        /// `[N, D]`
        DofPos = "dof_pos",
        /// `[N, D]`
        DofVel = "dof_vel",
        /// `[N, J, 3]`: the reference, moved along the floor and turned onto the robot's anchor.
        AnchoredPos = "anchored_pos",
        /// `[N, J, 4]`
        AnchoredRot = "anchored_rot",
        /// `[N, 3]`: the reference's anchor, in the frame of the robot's anchor.
        AnchorPosB = "anchor_pos_b",
        /// `[N, 6]`
        AnchorRot6dB = "anchor_rot6d_b",
        /// `[N, J, 3]`: the robot's own bodies, in that frame.
        RobotPosB = "robot_pos_b",
        /// `[N, J, 6]`
        RobotRot6dB = "robot_rot6d_b",
        /// `[N, K, D]`: the dofs at each future time.
        FutureDofPos = "future_dof_pos",
        /// `[N, K, D]`
        FutureDofVel = "future_dof_vel",
        /// `[N, K, 3]`: the reference's anchor at each future time, in the frame of the robot's now.
        FutureAnchorPosB = "future_anchor_pos_b",
        /// `[N, K, 6]`
        FutureAnchorRot6dB = "future_anchor_rot6d_b",
    }
}

fields! {
    /// One array of a tracker's errors. None is squared.
    ErrorField in PerError {
        /// `[N, J]`: the distance from the reference.
        BodyPos = "body_pos",
        /// `[N, J]`: the angle from the reference, up to π.
        BodyRot = "body_rot",
        /// `[N, J]`: the norm of the difference.
        BodyVel = "body_vel",
        /// `[N, J]`
        BodyAngVel = "body_ang_vel",
        /// `[N, J]`: the distance from the anchored target.
        AnchoredPos = "anchored_pos",
        /// `[N, J]`: the angle from the anchored target.
        AnchoredRot = "anchored_rot",
        /// `[N, J]`: the absolute difference in z.
        Height = "height",
        /// `[N]`: the absolute difference of the two anchors' R22.
        Tilt = "tilt",
        /// `[N]`: the norm of the difference.
        DofPos = "dof_pos",
        /// `[N]`
        DofVel = "dof_vel",
    }
}

fields! {
    /// One array of the simulated robot's state, in the world frame.
    RobotField in PerRobotField {
        /// `[N, J, 3]`, or with a row for each of [`TrackerOptions::robot_bodies`].
        BodyPos = "body_pos",
        /// `[N, J, 4]`
        BodyRot = "body_rot",
        /// `[N, J, 3]`
        BodyVel = "body_vel",
        /// `[N, J, 3]`
        BodyAngVel = "body_ang_vel",
        /// `[N, D]`
        DofPos = "dof_pos",
        /// `[N, D]`
        DofVel = "dof_vel",
    }
}

impl TargetField {
    /// Whether the field has a value for each future time.
    pub fn is_future(self) -> bool {
        self as usize >= Self::FutureDofPos as usize
    }
}

impl ErrorField {
    /// The target and the robot's array that the error lies between.
    pub fn compares(self) -> (TargetField, RobotField) {
        match self {
            Self::BodyPos | Self::Height => (TargetField::BodyPos, RobotField::BodyPos),
            Self::BodyRot | Self::Tilt => (TargetField::BodyRot, RobotField::BodyRot),
            Self::BodyVel => (TargetField::BodyVel, RobotField::BodyVel),
            Self::BodyAngVel => (TargetField::BodyAngVel, RobotField::BodyAngVel),
            Self::AnchoredPos => (TargetField::AnchoredPos, RobotField::BodyPos),
            Self::AnchoredRot => (TargetField::AnchoredRot, RobotField::BodyRot),
            Self::DofPos => (TargetField::DofPos, RobotField::DofPos),
            Self::DofVel => (TargetField::DofVel, RobotField::DofVel),
        }
    }
}
