//! The choices that describe source files. Flags, Python's keywords and manifests all spell them in
//! lower case.

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Serialize};

/// The order of the joint values in a file that does not name them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum JointOrder {
    /// Depth first, as MuJoCo numbers joints.
    Mjcf,
    /// Breadth first with siblings sorted by name, as Isaac Sim numbers joints.
    Isaac,
}

/// The axis of a file that points up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "the names say it all")]
pub enum UpAxis {
    X,
    Y,
    Z,
}

/// Where the velocities of the `bodies` layout come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Velocities {
    /// The file's own where it has them, and otherwise central differences.
    File,
    /// Central differences, as in the joints layout.
    Central,
}

/// A fault that an import can mend. Repairs are made in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Repair {
    /// Replaces lone bad frames from their neighbours.
    Spikes,
    /// Shifts the root up or down, so that stance touches the floor and flight keeps its arc.
    Ground,
    /// Shifts the root along the floor, so that the stance foot is still.
    Skating,
}

impl Repair {
    /// The repair's name in options and reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Spikes => "spikes",
            Self::Ground => "ground",
            Self::Skating => "skating",
        }
    }
}

/// The variant of an enum that serde gives this name.
pub fn parse_choice<T: DeserializeOwned>(name: &str) -> Result<T, Expected> {
    T::deserialize(StrDeserializer::new(name))
}

/// The names that [`parse_choice`] would have accepted.
#[derive(Debug, thiserror::Error)]
#[error("give \"{}\"", .0.join("\" or \""))]
pub struct Expected(&'static [&'static str]);

impl de::Error for Expected {
    fn custom<T>(_: T) -> Self {
        Self(&[])
    }

    fn unknown_variant(_: &str, names: &'static [&'static str]) -> Self {
        Self(names)
    }
}
