//! The choices that describe source files. Flags, Python's keywords and manifests all spell them in
//! lower case.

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
