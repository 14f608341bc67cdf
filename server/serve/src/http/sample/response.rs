//! A sample as a response body. For safetensors, it is sampled straight into the bytes that are sent.

use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use motiondeck_shared::plan::{Output, Plan};
use motiondeck_shared::query::Rows;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::{Serialize, Serializer};

use super::buffers::Buffer;
use crate::http::failure::{Code, Failure};
use crate::http::limits::{BytePermit, MAX_BINARY_FLOATS, MAX_JSON_FLOATS, MAX_ROWS};

/// The most text that a float takes, with its comma and its share of the brackets.
const MOST_JSON_BYTES_A_FLOAT: usize = 18;
/// The arrays start on a cache line.
const ALIGNMENT: usize = 64;

/// Where a response's arrays lie in its buffer: end to end, after the safetensors header if any.
pub struct ResponseLayout {
    is_json: bool,
    header: Vec<u8>,
    arrays: Vec<(String, TensorInfo)>,
    data_bytes: usize,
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
        Ok(Self { is_json, header, arrays, data_bytes, text_bytes })
    }

    pub fn buffer_bytes(&self) -> usize {
        self.header.len() + self.data_bytes
    }

    /// Writes the header into a buffer, and splits the rest into the arrays.
    pub fn split<'a>(&self, buffer: &'a mut Buffer) -> impl Iterator<Item = &'a mut [f32]> {
        let (header, data) = buffer.as_mut().split_at_mut(self.header.len());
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
