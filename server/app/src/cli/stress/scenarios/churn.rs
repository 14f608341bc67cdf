//! Every kind of client at once, in a budget too small for them, and killed at random.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::Duration;

use motiondeck_shared::error::Result;

use crate::cli::stress::clients::{Client, Role, Venue, unless_full};
use crate::cli::stress::rig::Rig;

const ROLES: [Role; 6] =
    [Role::Pinner, Role::Pinner, Role::Sampler, Role::Leaser, Role::Trimmer, Role::Viewer(None)];
const READS_TO_AN_EVICTION: u64 = 100;
/// Kills are paced by work and not by the clock, so a slow machine still gets something done.
const MOST_READS_TO_A_KILL: u64 = 20_000;
const PAUSE: Duration = Duration::from_millis(5);

pub fn run(venue: &Venue, rig: &mut Rig, wanted_reads: u64) -> Result<()> {
    let reads = Arc::new(AtomicU64::new(0));
    let mut random = rig.examiner.random.fork();
    let mut seeds = random.fork();
    let mut start = |role| Client::start(role, venue, seeds.u64(..), &reads);
    let lasting = rig.deck.pin(&rig.examiner.pick(0.1))?;
    let mut clients = ROLES.into_iter().map(&mut start).collect::<Result<Vec<_>>>()?;

    let mut spared = Vec::from(ROLES);
    let wanted_evictions = wanted_reads / READS_TO_AN_EVICTION;
    let reads_between_kills = MOST_READS_TO_A_KILL.min(wanted_reads / 16);
    loop {
        let is_long_enough =
            rig.audit().evictions >= wanted_evictions && reads.load(Relaxed) >= wanted_reads;
        if is_long_enough && spared.is_empty() {
            return clients.into_iter().try_for_each(Client::kill);
        }
        let due = reads.load(Relaxed) + random.u64(..=reads_between_kills);
        while reads.load(Relaxed) <= due {
            clients.iter_mut().try_for_each(|client| client.is_ready().map(drop))?;
            sleep(PAUSE);
        }
        // Some die as they connect, but every role has to die at its work too.
        let overdue = clients.iter().position(|it| is_long_enough && spared.contains(&it.role));
        let at = overdue.unwrap_or_else(|| random.usize(..clients.len()));
        let role = clients[at].role;
        let is_at_work = clients[at].is_ready()?;
        if is_at_work || overdue.is_none() && random.u8(..8) == 0 {
            clients.swap_remove(at).kill()?;
            clients.push(start(role)?);
            spared.retain(|&other| other != role || !is_at_work);
        }
        read_in_the_server(rig)?;
        rig.examiner.read(&lasting)?;
    }
}

/// As a trainer does that serves its own cache.
fn read_in_the_server(rig: &mut Rig) -> Result<()> {
    let clips = rig.examiner.pick_any();
    let next = rig.examiner.pick_any();
    let Some(pin) = unless_full(rig.deck.pin(&clips))? else { return Ok(()) };
    rig.examiner.read_and_release(pin, || unless_full(rig.deck.pin(&next)).map(drop))
}
