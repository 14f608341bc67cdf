//! `--keys`: where a file of no known format keeps its arrays.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::error::{Error, Result, bail, quote};

const USAGE: &str = "give `root_pos=KEY,root_rot=KEY,dof_pos=KEY` or `qpos=KEY`";

/// The keys of a clip's arrays in its file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Keys {
    /// An array each for the root's position, its quaternion and the joint values.
    Parts([String; 3]),
    /// One array whose rows are root position, root quaternion and joint values.
    Qpos(String),
}

impl FromStr for Keys {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut keys = BTreeMap::new();
        for pair in text.split(',') {
            let (part, key) = pair.split_once('=').unwrap_or((pair, ""));
            let [part, key] = [part, key].map(str::trim);
            if key.is_empty() || keys.insert(part, key.to_owned()).is_some() {
                bail!("{} needs exactly one key; {USAGE}", quote(part));
            }
        }
        match Vec::from_iter(keys).as_slice() {
            [("qpos", key)] => Ok(Self::Qpos(key.clone())),
            [("dof_pos", dof_pos), ("root_pos", root_pos), ("root_rot", root_rot)] => {
                Ok(Self::Parts([root_pos, root_rot, dof_pos].map(String::clone)))
            }
            given => {
                let parts = Vec::from_iter(given.iter().map(|(part, _)| *part));
                bail!("it has keys for {}; {USAGE}", quote(&parts.join(", ")))
            }
        }
    }
}
