//! The native half of `motiondeck.Sampler`: arrays become views, and waits release the GIL.

use std::mem::take;
use std::sync::Arc;

use motiondeck_cache::array::View;
use motiondeck_cache::cuda::CallerStream;
use motiondeck_cache::sampler::{self, BinCounts, EnvField, SamplerOptions, SavedState, Weights};
use motiondeck_shared::error::Result;
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict};

use crate::arrays::{self, view};
use crate::dataset::to_json;
use crate::deck::Deck;
use crate::errors::{raise, refusal};
use crate::interrupt::interruptible;
use crate::pin::Pin;
use crate::process::{Detached, Owned};

type Array<'py> = Bound<'py, PyAny>;
/// A GPU's number, and the handle of a stream on it.
type Stream = Option<(u32, usize)>;

#[pyclass(frozen, module = "motiondeck._native")]
pub struct Sampler(Owned<sampler::Sampler>);

impl Sampler {
    fn with<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&sampler::Sampler) -> Result<T> + Send,
    ) -> PyResult<T> {
        let sampler = self.0.get()?;
        py.detach(move || work(&sampler)).map_err(raise)
    }

    /// Runs work that may wait for a load on another thread, so that Ctrl-C can end it.
    fn loading<T: Send + 'static>(
        &self,
        py: Python,
        stream: Option<CallerStream>,
        work: impl FnOnce(&sampler::Sampler, Option<&CallerStream>) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let sampler = self.0.get()?;
        let stream = stream.as_ref().map(CallerStream::for_any_thread);
        interruptible(py, move || work(&sampler, stream.as_ref()))?.map_err(raise)
    }
}

#[pymethods]
impl Sampler {
    #[new]
    fn new(
        deck: &Deck,
        num_envs: usize,
        weights: &Array,
        clips: Option<Vec<u32>>,
        base_weights: Option<&Array>,
        keywords: &Bound<PyDict>,
    ) -> PyResult<Self> {
        let mut options = to_options(keywords)?;
        options.weights = to_weights(weights).map_err(raise)?;
        options.clips = clips;
        let base_weights = base_weights.map(to_weights).transpose();
        options.base_weights = base_weights.map_err(|error| raise(error.at("`base_weights`")))?;
        let deck = deck.get(weights.py())?;
        let sampler =
            weights.py().detach(move || deck.sampler(num_envs, &options)).map_err(raise)?;
        Ok(Self(Owned::new(sampler, "sampler", "make a new sampler")))
    }

    fn check_open(&self) -> PyResult<()> {
        self.0.get().map(drop)
    }

    fn pin(&self) -> PyResult<Pin> {
        Ok(Pin(Detached::new(Arc::clone(self.0.get()?.pin()))))
    }

    fn clip_id(&self, py: Python, name: &str) -> PyResult<u32> {
        self.with(py, |sampler| sampler.clip_id(name))
    }

    #[expect(unsafe_code, reason = "lets the sampler write to a Python array")]
    fn keep_updated(&self, name: &str, array: &Array, stream: Stream) -> PyResult<()> {
        let field = if name == "clips" { EnvField::Clip } else { EnvField::Duration };
        let py = array.py();
        let array = view(array)?;
        let stream = open(stream)?;
        // SAFETY: as with NumPy, a Python caller answers for threads that share an array.
        self.with(py, |sampler| unsafe { sampler.keep_updated(field, array, stream.as_ref()) })
    }

    /// The arrays are read on `arrays_stream`, and the rows change on `stream`. Gives the clips,
    /// the starts and any warning.
    fn reset<'py>(
        &self,
        py: Python<'py>,
        arrays: [Option<Array>; 3],
        arrays_stream: Stream,
        stream: Stream,
        is_evaluation: bool,
    ) -> PyResult<(Array<'py>, Array<'py>, Option<String>)> {
        let [env_ids, clips, starts] = views(arrays)?;
        let arrays_stream = open(arrays_stream)?;
        let stream = open(stream)?;
        // Most resets wait for no load, and are not worth a trip to another thread.
        let (reset, done) = self.with(py, |sampler| {
            let mut reset = sampler.read_reset(env_ids, clips, starts, arrays_stream.as_ref())?;
            reset.is_evaluation = is_evaluation;
            let draws = sampler.try_reset(&reset, stream.as_ref())?;
            Ok((reset, draws.map(|draws| (draws, sampler.take_warning()))))
        })?;
        let (draws, warning) = match done {
            Some(done) => done,
            None => self.loading(py, stream, move |it, on| {
                it.reset_with(&reset, on).map(|draws| (draws, it.take_warning()))
            })?,
        };
        let clips = PyArray1::from_iter(py, draws.iter().map(|draw| i64::from(draw.clip)));
        let starts = PyArray1::from_iter(py, draws.iter().map(|draw| draw.start as f32));
        Ok((clips.into_any(), starts.into_any(), warning))
    }

    fn report(&self, py: Python, arrays: [Option<Array>; 3], stream: Stream) -> PyResult<()> {
        let [env_ids, Some(times), Some(failed)] = views(arrays)? else {
            return Err(refusal("`times` or `failed` is None; give a value for each environment"));
        };
        let stream = open(stream)?;
        self.with(py, |sampler| sampler.report_arrays(env_ids, times, failed, stream.as_ref()))
    }

    /// Gives `sample` the pin, rows and times of some windows, and returns what it returns, with
    /// any warning.
    fn draw<'py>(
        &self,
        count: usize,
        offsets: &Array,
        stream: Stream,
        sample: &Bound<'py, PyAny>,
    ) -> PyResult<(Bound<'py, PyAny>, Option<String>)> {
        let py = sample.py();
        let offsets = sampler::read_seconds("offsets", &view(offsets)?).map_err(raise)?;
        loop {
            let offsets = offsets.clone();
            let mut windows = self.loading(py, open(stream)?, move |it, on| {
                it.propose_windows(count, &offsets, on)
            })?;
            // NumPy takes the vectors over, since there may be no room for copies.
            let rows = PyArray1::<i32>::from_vec(py, bytemuck::cast_vec(take(&mut windows.rows)));
            let times = PyArray1::from_vec(py, take(&mut windows.times));
            let state = sample.call1((Pin(Detached::new(Arc::clone(&windows.pin))), rows, times));
            // Loading a state on another thread releases the pin, and voids these windows.
            if windows.pin.is_open() {
                let state = state?;
                if self.with(py, |sampler| sampler.commit_windows(windows))? {
                    return Ok((state, self.0.get()?.take_warning()));
                }
            }
        }
    }

    fn probabilities<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray1<f64>>> {
        Ok(PyArray1::from_vec(py, self.with(py, sampler::Sampler::probabilities)?))
    }

    fn set_weights(&self, py: Python, weights: &Array) -> PyResult<()> {
        let weights = to_weights(weights).map_err(raise)?;
        self.with(py, |sampler| sampler.set_weights(weights))
    }

    fn refresh(&self, py: Python, stream: Stream) -> PyResult<Vec<String>> {
        let stream = open(stream)?;
        self.with(py, |sampler| sampler.refresh_on(stream.as_ref()))
    }

    fn save(&self, py: Python) -> PyResult<Vec<u8>> {
        self.with(py, sampler::Sampler::save)
    }

    fn load(&self, py: Python, saved: &[u8], stream: Stream) -> PyResult<Vec<String>> {
        // Decoding is quicker here than on a worker, whose heap has yet to be faulted in.
        let saved = py.detach(|| SavedState::decode(saved)).map_err(raise)?;
        self.loading(py, open(stream)?, move |it, on| it.resume(&saved, on))
    }

    fn fingerprint(&self, py: Python) -> PyResult<u64> {
        self.with(py, sampler::Sampler::fingerprint)
    }

    /// The counts are int32, which every collective can sum.
    fn bin_counts<'py>(&self, py: Python<'py>, leads: bool) -> PyResult<Bound<'py, PyArray1<i32>>> {
        let counts = self.with(py, |sampler| sampler.bin_counts(leads))?;
        Ok(PyArray1::from_vec(py, bytemuck::cast_vec(counts)))
    }

    fn merge(&self, py: Python, sum: &[u8]) -> PyResult<()> {
        let sum: Vec<BinCounts> = bytemuck::pod_collect_to_vec(sum);
        self.with(py, |sampler| sampler.merge(&sum))
    }

    fn stats_json(&self, py: Python) -> PyResult<String> {
        Ok(to_json(&self.with(py, sampler::Sampler::stats)?))
    }

    fn close(&self, py: Python) -> PyResult<()> {
        self.0.close(py)
    }
}

fn open(stream: Stream) -> PyResult<Option<CallerStream>> {
    stream.map(|(gpu, handle)| arrays::Stream::new(gpu, handle).map(|it| it.0)).transpose()
}

fn views(arrays: [Option<Array>; 3]) -> PyResult<[Option<View>; 3]> {
    let [first, second, third] = arrays.map(|array| array.as_ref().map(view).transpose());
    Ok([first?, second?, third?])
}

/// Lays keywords over the serialized defaults, which give each option's name and type.
fn to_options(keywords: &Bound<PyDict>) -> PyResult<SamplerOptions> {
    let mut fields =
        serde_json::to_value(SamplerOptions::default()).expect("options are plain data");
    let mut options = SamplerOptions::default();
    for (name, value) in keywords {
        let name: String = name.extract()?;
        let Some(field) = fields.get_mut(&name) else {
            return Err(PyTypeError::new_err(format!("a sampler has no option `{name}`")));
        };
        // NumPy would take a seed of `None` for a random one.
        if value.is_none() && name != "seed" {
            continue;
        }
        let (number, wanted) = if field.is_f64() {
            (value.extract().ok().and_then(serde_json::Number::from_f64), "a finite number")
        } else {
            let integer = value.extract::<u64>().ok().filter(|_| !value.is_instance_of::<PyBool>());
            (integer.map(Into::into), "an integer that is not negative")
        };
        *field =
            number.ok_or_else(|| refusal(format!("`{name}` is {value:?}; give {wanted}")))?.into();
        options = serde_json::from_value(fields.clone())
            .map_err(|_| refusal(format!("`{name}` is {value:?}; give a smaller number")))?;
    }
    Ok(options)
}

/// `weights` is an array or a name.
fn to_weights(weights: &Array) -> Result<Weights> {
    match weights.extract::<PyReadonlyArray1<f64>>() {
        Ok(given) => Ok(Weights::Given(given.as_array().to_vec())),
        Err(_) => weights.to_string().parse(),
    }
}
