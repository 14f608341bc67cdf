//! Settings from the environment, for tests that run the product in a process of its own.

use std::path::PathBuf;
use std::str::FromStr;

use crate::control::Features;
use crate::driver::Failure;
use crate::error::Error;

pub const DEFAULT_MEMORY: u64 = 1 << 30;
/// A device's identity is its machine's number, and then its index in this many bits.
const INDEX_BITS: u32 = 16;

pub fn uuid_of(identity: u64) -> u128 {
    u128::from(u64::from_be_bytes(*b"stand-in")) << 64 | u128::from(identity)
}

pub struct Config {
    /// The identities of the devices that this process sees, by ordinal.
    pub visible: Vec<u64>,
    /// The identity after the machine's last.
    pub next_identity: u64,
    pub features: Features,
    pub memory: u64,
    pub driver_version: i32,
    pub failure: Option<Failure>,
    pub corrupt: bool,
    pub slab_log: Option<PathBuf>,
}

impl Config {
    /// Panics on a malformed value, which would otherwise leave a test checking nothing.
    pub fn from_environment() -> Self {
        let first = u64::from(setting::<u32>("MACHINE", "a number").unwrap_or(0)) << INDEX_BITS;
        let machine = first..first + setting("DEVICES", "a count").unwrap_or(2);
        let switch = |name| setting::<u8>(name, "0 or 1").map(|value| value != 0);
        Self {
            next_identity: machine.end,
            visible: visible(machine.collect()),
            features: Features {
                available: true,
                exports: switch("EXPORTS").unwrap_or(true),
                pools: switch("POOLS").unwrap_or(true),
            },
            memory: setting("MEMORY", "a number of bytes").unwrap_or(DEFAULT_MEMORY),
            driver_version: setting("DRIVER_VERSION", "a version like 12040").unwrap_or(12_000),
            failure: setting("FAIL", "FUNCTION:NTH:CODE, counting calls from 1"),
            corrupt: switch("CORRUPT").unwrap_or(false),
            slab_log: setting("SLAB_LOG", "a path"),
        }
    }
}

/// Applies `CUDA_VISIBLE_DEVICES`: indices or UUIDs, up to the first that names no device.
fn visible(machine: Vec<u64>) -> Vec<u64> {
    let Ok(list) = std::env::var("CUDA_VISIBLE_DEVICES") else { return machine };
    let find = |name: &str| match name.trim().strip_prefix("GPU-") {
        Some(uuid) => {
            let uuid = u128::from_str_radix(&uuid.replace('-', ""), 16).ok()?;
            machine.iter().copied().find(|&identity| uuid_of(identity) == uuid)
        }
        None => machine.get(name.trim().parse::<usize>().ok()?).copied(),
    };
    list.split(',').map_while(find).collect()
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
