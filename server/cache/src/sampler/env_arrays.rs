//! Callers' arrays of each environment's clip and duration, which resets update in place.

#![expect(unsafe_code, reason = "writes to callers' arrays")]

use motiondeck_shared::error::{Error, Result};

use super::Sampler;
use crate::array::{Dtype, Location, View};
use crate::cuda::{CallerStream, RowWriter};

/// An environment's clip and that clip's duration, if it has been reset.
pub type Playing = Option<(u32, f64)>;

/// What an array holds for each environment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EnvField {
    /// The clip's id as an `i64`, or -1 before the first reset.
    Clip,
    /// The clip's length in seconds as an `f32`, or 0 before the first reset.
    Duration,
}

/// An array that a sampler keeps updated. It is contiguous, with a row for every environment.
pub struct EnvArray {
    /// For an array on a GPU. Dropping the writer waits for its writes, so it comes before `view`.
    writer: Option<RowWriter>,
    view: View,
    field: EnvField,
}

impl Sampler {
    /// Fills an array with a value for each environment, and from then on writes the rows that each
    /// reset changes. The array is on the host, or on the deck's GPU, where it needs a `stream`.
    ///
    /// # Safety
    /// No other thread uses an array on the host while a call changes environments' clips.
    pub unsafe fn keep_updated(
        &self,
        field: EnvField,
        view: View,
        stream: Option<&CallerStream>,
    ) -> Result<()> {
        let mut state = self.locked()?;
        state.check_stream("the first use of `sampler.clips` or `sampler.durations`", stream)?;
        let on_gpu = |gpu| view.location == Location::Cuda(gpu);
        let writer =
            stream.filter(|it| on_gpu(it.gpu().ordinal())).map(|it| RowWriter::new(it.gpu()));
        let dtype = if field == EnvField::Clip { Dtype::Int(8) } else { Dtype::Float(4) };
        let num_envs = self.num_envs;
        let is_reachable = writer.is_some() || view.location == Location::Host;
        let is_plain = view.is_writable && view.is_contiguous() && view.is_aligned();
        if !(is_reachable && is_plain && view.dtype == dtype && view.shape[..] == [num_envs]) {
            return Err(Error::query(format!(
                "give a writable, contiguous array of {num_envs} {dtype} values, either on the \
                 host, or on the deck's GPU and with a stream"
            )));
        }
        let mut array = EnvArray { writer, view, field };
        array.write(&Vec::from_iter(0..num_envs as u32), &state.playing(), stream)?;
        state.env_arrays.push(array);
        Ok(())
    }
}

impl EnvArray {
    /// Writes the rows of some distinct environments. On a GPU, `None` is the default stream.
    pub fn write(
        &mut self,
        envs: &[u32],
        playing: &[Playing],
        stream: Option<&CallerStream>,
    ) -> Result<()> {
        let Self { writer, view, field } = self;
        let width = view.dtype.bytes();
        let clip = |it: &Playing| it.map_or(-1, |(clip, _)| i64::from(clip)).to_ne_bytes();
        let duration = |it: &Playing| it.map_or(0.0, |(_, seconds)| seconds as f32).to_ne_bytes();
        let values: Vec<u8> = match field {
            EnvField::Clip => playing.iter().flat_map(clip).collect(),
            EnvField::Duration => playing.iter().flat_map(duration).collect(),
        };
        assert!(envs.iter().all(|&env| (env as usize) < view.count()));
        if let Some(writer) = writer {
            // SAFETY: the rows are inside an aligned array on the writer's GPU, which outlives it.
            return unsafe { writer.write(stream, view.address as u64, width, envs, &values) };
        }
        for (&env, value) in envs.iter().zip(values.chunks(width)) {
            let row = std::ptr::with_exposed_provenance_mut(view.address + env as usize * width);
            // SAFETY: the row is inside a writable array, which its view keeps alive, and whoever
            // called `keep_updated` keeps other threads away from it.
            unsafe { value.as_ptr().copy_to_nonoverlapping(row, width) };
        }
        Ok(())
    }
}
