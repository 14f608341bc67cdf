//! A `.deck` in a bucket or on a web server, read by range.
//!
//! The header holds the index's checksum and the index holds every part's, which ties each read to
//! the version that was opened, even on a host with no ETags. An ETag only explains a mismatch.

use std::io;
use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt, stream};
use motiondeck_cache::deck_file::{HEADER_BYTES, Part, ReadAt};
use object_store::ObjectMeta;
use xxhash_rust::xxh3::xxh3_64;

use super::Address;
use super::network::{Fault, LOAD_BYTES, RetryPolicy, wait};
use super::storage::{Location, REPLACED};

/// Reading through a gap this wide costs less than another request.
const WIDEST_GAP: u64 = 64 << 10;
/// Parts are merged up to this, so that a large read still spreads over connections.
const LONGEST_RUN: u64 = 2 << 20;
const CONNECTIONS: usize = 16;

pub struct Object {
    address: Address,
    location: Location,
    policy: RetryPolicy,
    opened: ObjectMeta,
    /// The file's header, from the same answer as `opened`.
    header: Vec<u8>,
}

impl Object {
    /// Reads the header. No `HEAD` request is sent, since a signed URL would not allow one.
    pub fn open(address: &Address, location: Location, policy: RetryPolicy) -> Result<Self, Fault> {
        let attempt = async || location.get(0..HEADER_BYTES as u64, policy).await;
        let (opened, header) = wait(async || policy.retry(attempt).await).flatten()?;
        Ok(Self { address: address.clone(), location, policy, opened, header })
    }

    /// Takes the parts that arrive intact out of the run.
    async fn attempt(&self, run: &mut Run<'_, '_>) -> Result<(), Fault> {
        let (found, bytes) = self.location.get(run.range.clone(), self.policy).await?;
        run.parts.retain_mut(|(_, part)| {
            let at = (part.offset - run.range.start) as usize;
            let is_intact = |bytes: &&[u8]| part.checksum == Some(xxh3_64(bytes));
            let intact = bytes.get(at..at + part.into.len()).filter(is_intact);
            intact.map(|bytes| part.into.copy_from_slice(bytes)).is_none()
        });
        match run.parts[..] {
            [] => Ok(()),
            _ if found != self.opened => Err(Fault::Refused(REPLACED.into())),
            _ => Err(Fault::Damaged("its checksum is wrong; upload the file again".into())),
        }
    }
}

impl ReadAt for Object {
    fn length(&self) -> io::Result<u64> {
        Ok(self.opened.size)
    }

    fn fill(&self, parts: &mut [Part]) -> Result<(), (usize, io::Error)> {
        if let [Part { offset: 0, checksum: None, into }] = parts {
            return io::Read::read_exact(&mut &self.header[..], into).map_err(|error| (0, error));
        }
        // A failure comes with the index of a part that is still missing.
        let fill = async |mut run: Run| {
            let filled = self.policy.retry(async || self.attempt(&mut run).await).await;
            filled.map_err(|fault| (run.parts[0].0, fault))
        };
        let runs = merge(parts);
        let fills = || stream::iter(runs).map(fill).buffer_unordered(CONNECTIONS);
        let filled = wait(async || fills().try_collect().await);
        filled.unwrap_or_else(|fault| Err((0, fault))).map_err(|(at, fault)| match fault {
            Fault::Unavailable(_) | Fault::Cancelled => (at, fault.at(&self.address).into()),
            _ => (at, io::Error::other(fault)),
        })
    }

    fn batch_bytes(&self) -> usize {
        LOAD_BYTES
    }
}

/// Neighbouring parts that one request reads.
struct Run<'a, 'into> {
    range: Range<u64>,
    /// The parts, each with its index in the whole read.
    parts: Vec<(usize, &'a mut Part<'into>)>,
}

fn merge<'a, 'into>(parts: &'a mut [Part<'into>]) -> Vec<Run<'a, 'into>> {
    let mut parts: Vec<_> =
        parts.iter_mut().enumerate().filter(|(_, part)| !part.into.is_empty()).collect();
    parts.sort_unstable_by_key(|(_, part)| part.offset);
    let mut runs: Vec<Run> = Vec::new();
    for (at, part) in parts {
        let start = part.offset;
        let end = part.offset + part.into.len() as u64;
        match runs.last_mut() {
            Some(Run { range, parts })
                if start <= range.end + WIDEST_GAP && end - range.start <= LONGEST_RUN =>
            {
                range.end = range.end.max(end);
                parts.push((at, part));
            }
            _ => runs.push(Run { range: start..end, parts: vec![(at, part)] }),
        }
    }
    runs
}
