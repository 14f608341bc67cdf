//! A sample as a response body. In safetensors it is sampled straight into the bytes that are sent.

use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use motiondeck_shared::plan::{Output, Plan};
use motiondeck_shared::query::Rows;
use motiondeck_shared::sample::Outputs;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::buffers::Buffer;
use super::failure::{Code, Failure};
use super::limits::{BytePermit, MAX_BINARY_FLOATS, MAX_JSON_FLOATS, MAX_ROWS};

/// With its comma and its share of the brackets.
const MOST_JSON_BYTES_A_FLOAT: usize = 18;
/// The arrays start on a cache line.
const ALIGNMENT: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Safetensors,
    Json,
}

impl Encoding {
    pub fn accepted(headers: &HeaderMap) -> Self {
        let mut accepted = headers.get_all(header::ACCEPT).iter().filter_map(|v| v.to_str().ok());
        if accepted.any(|types| types.contains("application/json")) {
            Self::Json
        } else {
            Self::Safetensors
        }
    }

    fn check_size(self, rows: usize, floats_per_row: usize) -> Result<(), Failure> {
        let most_floats = if self == Self::Json { MAX_JSON_FLOATS } else { MAX_BINARY_FLOATS };
        let most_rows = MAX_ROWS.min(most_floats / floats_per_row.max(1));
        if rows > most_rows {
            let or = if most_rows < MAX_ROWS { ", or for fewer fields" } else { "" };
            return Err(Code::TooLarge.because(format!(
                "an answer of {rows} rows is too large; ask for at most {most_rows} at a time{or}"
            )));
        }
        Ok(())
    }
}

/// An answer that is yet to be sampled. Its buffer holds the header, and then the arrays end to end.
pub struct Blank {
    encoding: Encoding,
    /// Empty in JSON.
    header: Vec<u8>,
    /// The fields and then the channels, each with its shape.
    arrays: Vec<(String, Vec<usize>)>,
    floats: usize,
    /// The most that its JSON takes, beside the buffer.
    pub text_bytes: usize,
}

impl Blank {
    /// Refuses an answer that would pass about 256 MiB.
    pub fn new(encoding: Encoding, plan: &Plan, rows: &Rows) -> Result<Self, Failure> {
        let describe = |it: Output| (it.name.into(), rows.batch().chain(it.shape()).collect());
        let arrays: Vec<(String, Vec<usize>)> = plan.outputs().map(describe).collect();
        // JSON spells out even an empty list.
        let as_json = usize::from(encoding == Encoding::Json);
        let empty = arrays.iter().filter(|(_, shape)| shape.contains(&0)).count();
        let count = rows.count().max(rows.query().clips.len());
        let width = plan.row_floats() + as_json * empty;
        encoding.check_size(count, width)?;
        Ok(Self {
            encoding,
            header: if encoding == Encoding::Json {
                Vec::new()
            } else {
                safetensors_header(&arrays)
            },
            arrays,
            floats: rows.count() * plan.row_floats(),
            text_bytes: as_json * count * width * MOST_JSON_BYTES_A_FLOAT,
        })
    }

    pub fn buffer_bytes(&self) -> usize {
        self.header.len() + self.floats * size_of::<f32>()
    }

    /// Writes the header, and gives the rest for a sample to fill.
    pub fn outputs<'a>(&self, buffer: &'a mut Buffer, plan: &Plan, rows: &Rows) -> Outputs<'a> {
        let (header, floats) = buffer.as_mut().split_at_mut(self.header.len());
        header.copy_from_slice(&self.header);
        let mut rest: &mut [f32] = bytemuck::cast_slice_mut(floats);
        let take = |(_, shape): &(String, Vec<usize>)| {
            rest.split_off_mut(..shape.iter().product()).expect("it was summed")
        };
        Outputs::over(plan, rows, self.arrays.iter().map(take))
    }

    pub fn respond(&self, filled: Buffer, permit: BytePermit) -> Result<Response, Failure> {
        let (content_type, body) = match self.encoding {
            Encoding::Safetensors => ("application/octet-stream", permit.attach(filled)),
            Encoding::Json => ("application/json", permit.attach(self.json(&filled)?)),
        };
        Ok(([(header::CONTENT_TYPE, content_type)], body).into_response())
    }

    fn json(&self, filled: &Buffer) -> Result<Vec<u8>, Failure> {
        let mut rest: &[f32] = bytemuck::cast_slice(filled.as_ref());
        let arrays = self.arrays.iter().map(|(name, shape)| {
            let values = rest.split_off(..shape.iter().product()).expect("it was summed");
            (name, Array { shape, values })
        });
        let mut text = Vec::with_capacity(self.text_bytes);
        let written = serde_json::Serializer::new(&mut text).collect_map(arrays);
        written
            .map_err(|why| Code::Internal.because(format!("cannot encode the answer: {why}")))?;
        Ok(text)
    }
}

/// The length of some JSON, and that JSON, which may end in spaces.
fn safetensors_header(arrays: &[(String, Vec<usize>)]) -> Vec<u8> {
    let mut end = 0;
    let describe = |(name, shape): &(String, Vec<usize>)| {
        let start = end;
        end += shape.iter().product::<usize>() * size_of::<f32>();
        (name.clone(), json!({"dtype": "F32", "shape": shape, "data_offsets": [start, end]}))
    };
    let mut text =
        Value::from(Map::from_iter(arrays.iter().map(describe))).to_string().into_bytes();
    let padded = (size_of::<u64>() + text.len()).next_multiple_of(ALIGNMENT) - size_of::<u64>();
    text.resize(padded, b' ');
    [&(padded as u64).to_le_bytes()[..], &text].concat()
}

/// Serialises as nested lists.
struct Array<'a> {
    shape: &'a [usize],
    values: &'a [f32],
}

impl Serialize for Array<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let [count, shape @ ..] = self.shape else { return self.values[0].serialize(serializer) };
        let size = self.values.len().checked_div(*count).unwrap_or(0);
        serializer.collect_seq(
            (0..*count).map(|at| Array { shape, values: &self.values[at * size..][..size] }),
        )
    }
}
