//! A roster's table in a server's cache, which outlives a restart of that server.

#![expect(unsafe_code, reason = "vouches for the table of its lease")]

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use motiondeck_cache::{
    Arena, Assigned, Dataset, Error, Fence, Result, RowTenure, Seat, Span, Tenure, Unassigned,
};

use super::Client;
use super::lease::Lease;
use crate::attached::lock;
use crate::attached::protocol::{Failure, Request};

/// What it takes to ask for a table of rows.
pub struct Charter {
    pub client: Arc<Client>,
    pub skeleton: u32,
    pub rows: u32,
    pub owner: String,
}

impl Charter {
    fn lease(&self, dataset: &Dataset) -> Result<Arc<Lease>, Failure> {
        let &Self { ref client, skeleton, rows, ref owner } = self;
        let edition = client.edition(dataset);
        let request =
            || Request::HoldRows { edition: edition.clone(), skeleton, rows, owner: owner.clone() };
        Lease::new(client.link()?, request).map(Arc::new)
    }

    fn assign(
        &self,
        lease: &Lease,
        dataset: &Dataset,
        seats: &[Seat],
    ) -> Result<Assigned, Failure> {
        let link = &lease.link;
        let tenure = lease.tenure;
        let edition = self.client.edition(dataset);
        let request =
            || Request::Assign { tenure, edition: edition.clone(), seats: seats.to_vec() };
        link.departures.make_way(|| link.call(request())).map(|stalled| Assigned { stalled })
    }
}

/// A roster's rows. They move to a restarted server with their next assignment.
pub struct Rows {
    charter: Charter,
    lease: Mutex<Arc<Lease>>,
    /// By row: its clip's id and checksum.
    clips: Mutex<Vec<Option<(u32, u64)>>>,
    is_anchored: AtomicBool,
}

impl Rows {
    pub fn new(charter: Charter, dataset: &Dataset) -> Result<Self> {
        let lease = charter.lease(dataset)?;
        let clips = vec![None; charter.rows as usize];
        Ok(Self { charter, lease: lease.into(), clips: clips.into(), is_anchored: false.into() })
    }

    fn lease(&self) -> Arc<Lease> {
        Arc::clone(&lock(&self.lease))
    }

    /// Makes the whole table anew, with `seats` in it. A failure leaves the old one in use.
    fn move_to_new_server(
        &self,
        dataset: &Dataset,
        mut staying: Vec<Option<(u32, u64)>>,
        seats: &[Seat],
    ) -> Result<Assigned> {
        let lease = self.charter.lease(dataset)?;
        if self.is_anchored.load(Relaxed) {
            let why = "the server was restarted, and a CUDA graph still reads the old one's \
                       memory; make a new sampler or library, and capture the graph again";
            return Err(Error::server_gone(why));
        }
        for &(row, _) in seats {
            staying.get_mut(row as usize).map(Option::take);
        }
        let mut all = seats.to_vec();
        for (row, (id, checksum)) in (0..).zip(staying).filter_map(|(row, it)| Some((row, it?))) {
            if !dataset.clip(id).is_ok_and(|clip| clip.checksum == checksum) {
                return Err(Error::server_gone(format!(
                    "the server is back without the clip that environment {row} is on; reset every \
                     environment in one call"
                )));
            }
            all.push((row, id));
        }
        let assigned = self.charter.assign(&lease, dataset, &all)?;
        *lock(&self.lease) = lease;
        Ok(assigned)
    }
}

// SAFETY: it has a lease at all times, and changes it only in `assign`.
unsafe impl Tenure for Rows {
    fn arena(&self) -> &dyn Arena {
        // SAFETY: `self` keeps this lease until an assignment, which no reader may overlap.
        unsafe { &*Arc::as_ptr(&lock(&self.lease)) }.arena()
    }

    fn table(&self) -> Span {
        lock(&self.lease).table
    }

    fn guard_with(&self, fence: Arc<dyn Fence>) {
        lock(&self.lease).guard_with(fence);
    }

    fn retire(&self) {
        lock(&self.lease).retire();
    }
}

impl RowTenure for Rows {
    fn assign(&self, dataset: &Arc<Dataset>, seats: &[Seat]) -> Result<Assigned, Unassigned> {
        let lease = self.lease();
        if lease.is_inherited() {
            let why = "a sampler does not survive a fork; make a new one in this process";
            return Err(Error::query(why).into());
        }
        let mut clips = lock(&self.clips);
        let assigned = if lease.link.is_up() {
            self.charter.assign(&lease, dataset, seats).map_err(Unassigned::from)
        } else {
            self.move_to_new_server(dataset, clips.clone(), seats).map_err(Unassigned::Kept)
        };
        if !matches!(assigned, Err(Unassigned::Kept(_))) {
            for &(row, id) in seats {
                if let Some(clip) = clips.get_mut(row as usize) {
                    *clip = assigned.is_ok().then(|| (id, dataset[id].checksum));
                }
            }
        }
        assigned
    }

    fn foresee(&self, dataset: &Arc<Dataset>, upcoming: &[u32]) -> Result<bool> {
        let lease = self.lease();
        let edition = self.charter.client.edition(dataset);
        let request = Request::Foresee { tenure: lease.tenure, edition, upcoming: upcoming.into() };
        match lease.link.call(request).map_err(Error::from) {
            // The next assignment says so, or finds the server back.
            Err(Error::ServerGone(_)) => Ok(false),
            more => more,
        }
    }

    fn anchor(&self) {
        self.is_anchored.store(true, Relaxed);
    }
}
