//! Settings from the environment, for tests that run the product in a process of its own.

use std::str::FromStr;

use crate::driver::Failure;
use crate::error::Error;

pub const DEFAULT_MEMORY: u64 = 1 << 30;

pub struct Config {
    pub devices: usize,
    pub memory: u64,
    pub driver_version: i32,
    pub failure: Option<Failure>,
    pub corrupt: bool,
}

impl Config {
    /// Panics on a malformed value, which would otherwise leave a test checking nothing.
    pub fn from_environment() -> Self {
        Self {
            devices: setting("DEVICES", "a count").unwrap_or(2),
            memory: setting("MEMORY", "a number of bytes").unwrap_or(DEFAULT_MEMORY),
            driver_version: setting("DRIVER_VERSION", "a version like 12040").unwrap_or(12_000),
            failure: setting("FAIL", "FUNCTION:NTH:CODE, counting calls from 1"),
            corrupt: setting::<u8>("CORRUPT", "0 or 1").is_some_and(|value| value != 0),
        }
    }
}

fn setting<T: FromStr>(suffix: &str, form: &str) -> Option<T> {
    let name = format!("MOTIONDECK_STANDIN_{suffix}");
    let text = std::env::var(&name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} is {text:?}, but must be {form}")))
}

impl FromStr for Failure {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let [function, nth, code] = text.split(':').collect::<Vec<_>>()[..] else { return Err(()) };
        Ok(Self {
            function: function.trim_end_matches("_v2").to_owned(),
            after: nth.parse::<u32>().map_err(drop)?.checked_sub(1).ok_or(())?,
            error: Error(code.parse().map_err(drop)?),
            scope: None,
        })
    }
}
