//! A sample as a response body. For safetensors, it is sampled straight into the bytes that are sent.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use memmap2::{Advice, MmapMut};
use motiondeck_cache::sync::lock;
use motiondeck_shared::plan::{Output, Plan};
use motiondeck_shared::query::Rows;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::{Serialize, Serializer};

use crate::http::failure::{Code, Failure};
use crate::http::limits::{
    ByteLimiter, BytePermit, MAX_BINARY_FLOATS, MAX_JSON_FLOATS, MAX_ROWS, SAMPLES_BYTES, Timeouts,
};

/// The most text that a float takes, with its comma and its share of the brackets.
const MOST_JSON_BYTES_A_FLOAT: usize = 18;
/// The arrays start on a cache line.
const ALIGNMENT: usize = 64;
const SPARE_KEPT_FOR: Duration = Duration::from_secs(2);

/// Where a response's arrays lie in its buffer: end to end, after the safetensors header if any.
pub struct ResponseLayout {
    is_json: bool,
    header: Vec<u8>,
    arrays: Vec<(String, TensorInfo)>,
    pub buffer_bytes: usize,
    /// The most that the JSON takes, beside the buffer.
    pub text_bytes: usize,
}

impl ResponseLayout {
    /// Chooses the encoding by the `Accept` header, and refuses a response that is too large.
    pub fn new(headers: &HeaderMap, plan: &Plan, rows: &Rows) -> Result<Self, Failure> {
        let mut accepted = headers.get_all(header::ACCEPT).iter().flat_map(|it| it.to_str());
        let is_json = accepted.any(|types| types.contains("application/json"));

        // JSON spells out even an empty list, so that counts as a float.
        let count = rows.count().max(rows.query().clips.len());
        let is_empty =
            |it: &Output| is_json && rows.batch().chain(it.shape()).any(|size| size == 0);
        let width = plan.row_floats() + plan.outputs().filter(is_empty).count();
        let most_floats = if is_json { MAX_JSON_FLOATS } else { MAX_BINARY_FLOATS };
        let most_rows = MAX_ROWS.min(most_floats / width.max(1));
        if count > most_rows {
            let or = if most_rows < MAX_ROWS { ", or for fewer fields" } else { "" };
            return Err(Code::TooLarge.because(format!(
                "an answer of {count} rows is too large; ask for at most {most_rows} at a time{or}"
            )));
        }

        let mut data_bytes = 0;
        let arrays = Vec::from_iter(plan.outputs().map(|output| {
            let shape = Vec::from_iter(rows.batch().chain(output.shape()));
            let start = data_bytes;
            data_bytes += shape.iter().product::<usize>() * size_of::<f32>();
            let info = TensorInfo { dtype: Dtype::F32, shape, data_offsets: (start, data_bytes) };
            (output.name.to_owned(), info)
        }));
        let header = if is_json { Vec::new() } else { safetensors_header(arrays.clone())? };
        let text_bytes = if is_json { count * width * MOST_JSON_BYTES_A_FLOAT } else { 0 };
        Ok(Self { is_json, buffer_bytes: header.len() + data_bytes, header, arrays, text_bytes })
    }

    /// Writes the header into a buffer, and splits the rest into the arrays.
    pub fn split<'a>(&self, buffer: &'a mut Buffer) -> impl Iterator<Item = &'a mut [f32]> {
        let bytes = &mut buffer.memory.as_deref_mut().unwrap_or_default()[..buffer.length];
        let (header, data) = bytes.split_at_mut(self.header.len());
        header.copy_from_slice(&self.header);
        let mut rest: &mut [f32] = bytemuck::cast_slice_mut(data);
        self.arrays.iter().map_while(move |(_, it)| rest.split_off_mut(..it.shape.iter().product()))
    }

    pub fn into_response(
        self,
        mut filled: Buffer,
        permit: BytePermit,
    ) -> Result<Response, Failure> {
        if !self.is_json {
            // The type of `Bytes` is application/octet-stream.
            return Ok(permit.attach(filled).into_response());
        }
        let arrays = self.arrays.iter().zip(self.split(&mut filled));
        let arrays = arrays.map(|((name, it), values)| (name, Nested { shape: &it.shape, values }));
        let mut text = Vec::with_capacity(self.text_bytes);
        serde_json::Serializer::new(&mut text).collect_map(arrays).map_err(Failure::internal)?;
        Ok(([(header::CONTENT_TYPE, "application/json")], permit.attach(text)).into_response())
    }
}

/// The metadata's length, and the metadata as JSON with spaces up to the alignment.
fn safetensors_header(arrays: Vec<(String, TensorInfo)>) -> Result<Vec<u8>, Failure> {
    let metadata = Metadata::new(None, arrays).map_err(Failure::internal)?;
    let mut json = serde_json::to_vec(&metadata).map_err(Failure::internal)?;
    let padded = (size_of::<u64>() + json.len()).next_multiple_of(ALIGNMENT) - size_of::<u64>();
    json.resize(padded, b' ');
    Ok([&(json.len() as u64).to_le_bytes()[..], &json].concat())
}

/// An array that serialises as nested lists.
struct Nested<'a> {
    shape: &'a [usize],
    values: &'a [f32],
}

impl Serialize for Nested<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let [count, shape @ ..] = self.shape else { return self.values[0].serialize(serializer) };
        let size = self.values.len().checked_div(*count).unwrap_or(0);
        let row = |at: usize| Nested { shape, values: &self.values[at * size..][..size] };
        serializer.collect_seq((0..*count).map(row))
    }
}

/// The memory that samples are written to and sent from, all within the limit on samples.
///
/// The page faults of a fresh buffer cost more than sampling into it, so buffers are reused. They
/// are mapped, and not taken from the heap, so that the system gets them back soon after their use.
pub struct BufferPool {
    limiter: ByteLimiter,
    /// Each spare buffer with the time of its return, the latest last.
    spare: Mutex<Vec<(MmapMut, Instant)>>,
}

/// Page-aligned bytes, which still hold what an earlier response wrote.
pub struct Buffer {
    /// `None` only during the drop.
    memory: Option<MmapMut>,
    length: usize,
    pool: Arc<BufferPool>,
}

impl BufferPool {
    pub fn new(timeouts: Timeouts) -> Arc<Self> {
        let limiter = ByteLimiter::new(SAMPLES_BYTES, "samples being made or sent", timeouts);
        Arc::new(Self { limiter, spare: Mutex::default() })
    }

    /// Waits for a buffer of `length` bytes. The permit covers it and `heap_bytes` more.
    pub async fn take(
        self: &Arc<Self>,
        length: usize,
        heap_bytes: usize,
    ) -> Result<(Buffer, BytePermit), Failure> {
        // Rounding up by at most an eighth lets responses of nearly one size share their buffers.
        let size = length.max(1).next_multiple_of((length.next_power_of_two() / 16).max(4096));
        let permit = self.limiter.acquire(size + heap_bytes).await?;
        let memory = self.reuse(size).map_or_else(|| map(size), Ok)?;
        Ok((Buffer { memory: Some(memory), length, pool: Arc::clone(self) }, permit))
    }

    /// Unmaps the buffers that have gone unused, and returns their total size.
    pub fn expire(&self, now: Instant) -> usize {
        let is_stale = |(_, since): &mut (_, Instant)| now - *since >= SPARE_KEPT_FOR;
        // Unmapping is slow, so it happens outside the lock.
        let stale: Vec<_> = lock(&self.spare).extract_if(.., is_stale).collect();
        stale.into_iter().map(|(memory, _)| memory.len()).sum()
    }

    /// Takes the latest buffer of this size, which the processor's cache is likeliest to hold. Unmaps
    /// the oldest of the others until the rest fit in the limit.
    fn reuse(&self, size: usize) -> Option<MmapMut> {
        let mut spare = lock(&self.spare);
        let found = spare.iter().rposition(|(memory, _)| memory.len() == size);
        let found = found.map(|at| spare.remove(at).0);
        let free = self.limiter.free.available_permits();
        let mut kept = 0;
        let last_too_many = spare.iter().rposition(|(memory, _)| {
            kept += memory.len();
            kept > free
        });
        let excess: Vec<_> = spare.drain(..last_too_many.map_or(0, |at| at + 1)).collect();
        drop((spare, excess));
        found
    }
}

fn map(size: usize) -> Result<MmapMut, Failure> {
    let memory = MmapMut::map_anon(size).map_err(|error| {
        Code::Busy.because(format!("there is no memory for the answer: {error}; ask for less"))
    })?;
    let _ = memory.advise(Advice::HugePage);
    Ok(memory)
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.memory.as_deref().unwrap_or_default()[..self.length]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        lock(&self.pool.spare).extend(self.memory.take().map(|memory| (memory, Instant::now())));
    }
}
