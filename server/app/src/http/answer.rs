//! A sample as a response body.

use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde::{Serialize, Serializer};

use super::failure::{Code, Failure};
use crate::{Field, Sample};

#[derive(Clone, Copy)]
pub enum Encoding {
    Safetensors,
    Json,
}

impl Encoding {
    pub fn accepted(headers: &HeaderMap) -> Self {
        let mut accepted = headers.get_all(header::ACCEPT).iter().filter_map(|v| v.to_str().ok());
        match accepted.any(|types| types.contains("application/json")) {
            true => Self::Json,
            false => Self::Safetensors,
        }
    }

    /// Refuses an answer before it is computed, if it would pass about 256 MiB.
    pub fn check_size(self, rows: usize, floats_per_row: usize) -> Result<(), Failure> {
        let most_floats = match self {
            Self::Safetensors => 64 << 20,
            Self::Json => 20 << 20,
        };
        let most_rows = most_floats / floats_per_row.max(1);
        if rows > most_rows {
            return Err(Code::TooLarge.because(format!(
                "an answer of {rows} rows is too large; ask for at most {most_rows} at a time, or \
                 for fewer fields"
            )));
        }
        Ok(())
    }

    pub fn respond(self, sample: &Sample) -> Result<Response, Failure> {
        let field =
            |field: Field| Array::named(field.name(), sample.shape(field), sample.get(field));
        let channel = |name| Array::named(name, sample.channel_shape(name), sample.channel(name));
        let arrays = sample.fields().filter_map(field).chain(sample.channels().filter_map(channel));
        let (content_type, body) = match self {
            Self::Safetensors => ("application/octet-stream", safetensors(arrays)),
            Self::Json => ("application/json", json(arrays)),
        };
        let body =
            body.map_err(|why| Code::Internal.because(format!("cannot encode the answer: {why}")))?;
        Ok(([(header::CONTENT_TYPE, content_type)], body).into_response())
    }
}

type Encoded = Result<Vec<u8>, Box<dyn std::error::Error>>;

fn safetensors<'a>(arrays: impl Iterator<Item = (&'a str, Array<'a>)>) -> Encoded {
    let view = |(name, Array { shape, values })| {
        TensorView::new(Dtype::F32, shape.to_vec(), bytemuck::cast_slice(values))
            .map(|view| (name, view))
    };
    Ok(safetensors::serialize(arrays.map(view).collect::<Result<Vec<_>, _>>()?, None)?)
}

fn json<'a>(arrays: impl Iterator<Item = (&'a str, Array<'a>)>) -> Encoded {
    let mut body = Vec::new();
    serde_json::Serializer::new(&mut body).collect_map(arrays)?;
    Ok(body)
}

/// Serialises as nested lists.
struct Array<'a> {
    shape: &'a [usize],
    values: &'a [f32],
}

impl<'a> Array<'a> {
    fn named(
        name: &'a str,
        shape: Option<&'a [usize]>,
        values: Option<&'a [f32]>,
    ) -> Option<(&'a str, Self)> {
        Some((name, Self { shape: shape?, values: values? }))
    }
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
