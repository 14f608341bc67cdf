//! "Host memory grows with every worker process."

use bytesize::ByteSize;
use motiondeck_shared::error::{Error, Result};

use crate::cli::stress::clients::{Client, Role, Venue};
use crate::cli::stress::event::{figure, promise};
use crate::cli::stress::rig::Rig;

const WORKERS: usize = 4;

/// Each worker watches its own memory, and this watches the cache that they share.
pub fn run(venue: &Venue, rig: &Rig) -> Result<()> {
    if !rig.cache().is_shared() {
        return Err(Error::device(format!(
            "the driver cannot export the memory of {}, so each worker keeps a copy of its clips",
            rig.setting.device
        )));
    }
    let start = || Client::ready(Role::Worker, venue, rig.setting.seed);
    let mut workers = vec![start()?];
    let of_one = rig.audit();
    for _ in 1..WORKERS {
        workers.push(start()?);
    }
    let of_all = rig.audit();

    figure("workers", WORKERS as u64);
    figure("held_for_one_bytes", of_one.held_bytes);
    figure("held_for_all_bytes", of_all.held_bytes);
    let one = ByteSize(of_one.held_bytes);
    let all = ByteSize(of_all.held_bytes);
    promise(
        6,
        (of_all.misses, of_all.resident_clips) == (of_one.misses, of_one.resident_clips),
        format_args!("workers loaded the same clips again: one held {one}, and {WORKERS} {all}"),
    );
    workers.into_iter().try_for_each(Client::kill)
}
