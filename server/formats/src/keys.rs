//! `--keys`: where a file of no known format keeps its arrays.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result, bail, quote};

const USAGE: &str = "give `root_pos=KEY,root_rot=KEY,dof_pos=KEY` or `qpos=KEY`";

/// The keys of a clip's arrays in its file.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub enum Keys {
    /// An array for each part of the pose.
    #[expect(missing_docs, reason = "they are named as in the option")]
    Parts { root_pos: String, root_rot: String, dof_pos: String },
    /// One array whose rows are root position, root quaternion and joint values.
    Qpos(String),
}

impl Keys {
    /// From pairs such as `("qpos", "states")`.
    pub(crate) fn from_pairs<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Result<Self> {
        let mut keys = BTreeMap::new();
        for (part, key) in pairs {
            if key.is_empty() || keys.insert(part, key.to_owned()).is_some() {
                bail!("{} needs exactly one key; {USAGE}", quote(part));
            }
        }
        match Vec::from_iter(keys).as_slice() {
            [("qpos", key)] => Ok(Self::Qpos(key.clone())),
            [("dof_pos", dof_pos), ("root_pos", root_pos), ("root_rot", root_rot)] => {
                Ok(Self::Parts {
                    root_pos: root_pos.clone(),
                    root_rot: root_rot.clone(),
                    dof_pos: dof_pos.clone(),
                })
            }
            given => {
                let parts = Vec::from_iter(given.iter().map(|(part, _)| *part));
                bail!("it has keys for {}; {USAGE}", quote(&parts.join(", ")))
            }
        }
    }
}

impl FromStr for Keys {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let pairs = text.split(',').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        Self::from_pairs(pairs.map(|(part, key)| (part.trim(), key.trim())))
    }
}

/// As the option is written.
impl fmt::Display for Keys {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Qpos(key) => write!(formatter, "qpos={key}"),
            Self::Parts { root_pos, root_rot, dof_pos } => {
                write!(formatter, "root_pos={root_pos},root_rot={root_rot},dof_pos={dof_pos}")
            }
        }
    }
}
