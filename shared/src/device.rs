//! The names of devices.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};

/// Where a cache lives. Parses from `auto`, `cpu` and `cuda:N`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Device {
    /// The GPU of the environment's `LOCAL_RANK`, or with none the first. If that is not usable,
    /// the CPU, with a warning that says why.
    #[default]
    Auto,
    /// Host memory.
    Cpu,
    /// The GPU of this ordinal, with no fallback to the CPU.
    Cuda(u32),
}

impl fmt::Display for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Auto => formatter.write_str("auto"),
            Self::Cpu => formatter.write_str("cpu"),
            Self::Cuda(ordinal) => write!(formatter, "cuda:{ordinal}"),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let ordinal = text.strip_prefix("cuda:").and_then(|ordinal| ordinal.parse().ok());
        match (text, ordinal) {
            ("auto", _) => Ok(Self::Auto),
            ("cpu", _) => Ok(Self::Cpu),
            ("cuda", _) => Ok(Self::Cuda(0)),
            (_, Some(ordinal)) => Ok(Self::Cuda(ordinal)),
            _ => Err(Error::device(format!("`{text}` is not a device; use auto, cpu or cuda:N"))),
        }
    }
}
