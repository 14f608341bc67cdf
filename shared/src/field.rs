//! The arrays that a sample can hold.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

/// One array of a sample. Metres, radians and seconds, in the world frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Field {
    /// `[B, 3]`
    RootPos,
    /// `[B, 4]`
    RootRot,
    /// `[B, 3]`
    RootVel,
    /// `[B, 3]`
    RootAngVel,
    /// `[B, D]`
    DofPos,
    /// `[B, D]`
    DofVel,
    /// `[B, J, 3]`
    BodyPos,
    /// `[B, J, 4]`
    BodyRot,
    /// `[B, J, 3]`
    BodyVel,
    /// `[B, J, 3]`
    BodyAngVel,
    /// `[B, J, 4]`: each body's rotation in its parent's frame, and the root's in the world.
    LocalRot,
}

/// Every field, in the order that the kernels number them.
pub const ALL_FIELDS: [Field; 11] = [
    Field::RootPos,
    Field::RootRot,
    Field::RootVel,
    Field::RootAngVel,
    Field::DofPos,
    Field::DofVel,
    Field::BodyPos,
    Field::BodyRot,
    Field::BodyVel,
    Field::BodyAngVel,
    Field::LocalRot,
];

/// The fields of a sample that names none.
pub const DEFAULT_FIELDS: &[Field] = ALL_FIELDS.split_at(10).0;

impl Field {
    /// The field's name over HTTP, such as `body_pos`.
    pub fn name(self) -> &'static str {
        match self {
            Self::RootPos => "root_pos",
            Self::RootRot => "root_rot",
            Self::RootVel => "root_vel",
            Self::RootAngVel => "root_ang_vel",
            Self::DofPos => "dof_pos",
            Self::DofVel => "dof_vel",
            Self::BodyPos => "body_pos",
            Self::BodyRot => "body_rot",
            Self::BodyVel => "body_vel",
            Self::BodyAngVel => "body_ang_vel",
            Self::LocalRot => "local_rot",
        }
    }
}

/// The field with this [`Field::name`].
pub fn field_named(name: &str) -> Option<Field> {
    ALL_FIELDS.into_iter().find(|field| field.name() == name)
}

/// What a field has one value for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The root alone.
    Root,
    /// Each selected dof.
    Dofs,
    /// Each selected body.
    Bodies,
}

/// What a field has one value for, and how many floats make that value.
#[inline]
pub fn form(field: Field) -> (Subject, usize) {
    use Field::*;
    match field {
        RootPos | RootVel | RootAngVel => (Subject::Root, 3),
        RootRot => (Subject::Root, 4),
        DofPos | DofVel => (Subject::Dofs, 1),
        BodyPos | BodyVel | BodyAngVel => (Subject::Bodies, 3),
        BodyRot | LocalRot => (Subject::Bodies, 4),
    }
}

/// One value for each field.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PerField<T>(pub [T; ALL_FIELDS.len()]);

impl<T> PerField<T> {
    /// Calls `value` for each field, in order.
    pub fn from_fn(value: impl FnMut(Field) -> T) -> Self {
        Self(ALL_FIELDS.map(value))
    }
}

impl<T> Index<Field> for PerField<T> {
    type Output = T;

    #[inline]
    fn index(&self, field: Field) -> &T {
        &self.0[field as usize]
    }
}

impl<T> IndexMut<Field> for PerField<T> {
    #[inline]
    fn index_mut(&mut self, field: Field) -> &mut T {
        &mut self.0[field as usize]
    }
}
