//! The native half of a `Sampler`. Python has checked dtypes and shapes, and the library checks values.

use std::sync::{Arc, Mutex, Weak};

use motiondeck::{Error, Pin as Roster, SamplerOptions, Weights};
use motiondeck_cache::sampler::{Evidence, Windows};
use numpy::PyArray1;
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{host, view};
use crate::dataset::{self, to_json};
use crate::deck::Deck;
use crate::errors::{raise, refusal};
use crate::pin::Pin as Reader;
use crate::process::{Owned, lock};

type Array<'py> = Bound<'py, PyAny>;

#[pyclass(frozen, module = "motiondeck._native")]
pub struct Sampler {
    /// Locked with the GIL released, which is safe across a fork since a child never gets this far.
    sampler: Owned<Mutex<motiondeck::Sampler>>,
    /// The last roster that Python was given a reader of.
    shown: Mutex<Weak<Roster>>,
}

impl Sampler {
    fn with<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut motiondeck::Sampler) -> T + Send,
    ) -> PyResult<T> {
        self.sampler.with(py, |sampler| work(&mut lock(sampler)))
    }

    fn try_with<T: Send, E: Into<Error> + Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut motiondeck::Sampler) -> Result<T, E> + Send,
    ) -> PyResult<T> {
        self.with(py, work)?.map_err(raise)
    }

    fn reader_of(&self, roster: Arc<Roster>) -> Reader {
        Reader::new(roster)
    }
}

#[pymethods]
impl Sampler {
    #[new]
    fn new(deck: &Deck, envs: usize, weights: &Array, numbers: &Bound<PyDict>) -> PyResult<Self> {
        let mut options = SamplerOptions::default();
        options.weights = to_weights(weights)?;
        for (name, value) in numbers {
            match name.extract::<String>()?.as_str() {
                "seed" => options.seed = value.extract()?,
                "rank" => options.rank = value.extract()?,
                "lookahead" => options.lookahead = value.extract()?,
                "start_prob" => options.start_prob = value.extract()?,
                "end_margin" => options.end_margin = value.extract()?,
                "bin_seconds" => options.bin_seconds = value.extract()?,
                "lead_in" => options.lead_in = value.extract()?,
                "floor" => options.floor = value.extract()?,
                "pool_size" => options.pool_size = value.extract()?,
                "pool_turnover" => options.pool_turnover = value.extract()?,
                _ => return Err(refusal(format!("a sampler has no option `{name}`"))),
            }
        }
        let deck = deck.get(weights.py())?;
        let sampler = weights.py().detach(move || deck.sampler(envs, &options)).map_err(raise)?;
        let sampler = Owned::new(sampler.into(), "sampler", "make a new sampler");
        Ok(Self { sampler, shown: Mutex::default() })
    }

    fn check_open(&self) -> PyResult<()> {
        self.sampler.get().map(drop)
    }

    /// A reader of the environments' rows, unless the last that this gave still serves.
    fn new_reader(&self, py: Python) -> PyResult<Option<Reader>> {
        let roster = self.with(py, |sampler| Arc::clone(sampler.core().roster()))?;
        let shown = std::mem::replace(&mut *lock(&self.shown), Arc::downgrade(&roster));
        Ok((shown.as_ptr() != Arc::as_ptr(&roster)).then(|| self.reader_of(roster)))
    }

    /// Each environment's clip and duration.
    fn playing<'py>(&self, py: Python<'py>) -> PyResult<(Array<'py>, Array<'py>)> {
        let entry = |playing: Option<(u32, f64)>| {
            playing.map_or((-1, 0.0), |(clip, time)| (clip.into(), time as f32))
        };
        let (clips, durations): (Vec<i64>, Vec<f32>) =
            self.with(py, |sampler| sampler.core().playing().map(entry).unzip())?;
        Ok((host::vector(py, &clips, "int64")?, host::vector(py, &durations, "float32")?))
    }

    fn reset<'py>(
        &self,
        envs: &Array<'py>,
        clips: Option<&Bound<PyAny>>,
        starts: Option<&Array>,
    ) -> PyResult<(Array<'py>, Array<'py>)> {
        let py = envs.py();
        let envs = to_envs(envs)?;
        let starts = starts.map(to_floats).transpose()?;
        let known = || self.with(py, |sampler| Arc::clone(sampler.core().dataset()));
        let clips = clips.map(|clips| dataset::ids(&*known()?, clips)).transpose()?;
        let draws =
            self.try_with(py, |it| it.reset_to(&envs, clips.as_deref(), starts.as_deref()))?;
        let (clips, starts): (Vec<i64>, Vec<f32>) =
            draws.iter().map(|draw| (i64::from(draw.clip), draw.start as f32)).unzip();
        Ok((host::vector(py, &clips, "int64")?, host::vector(py, &starts, "float32")?))
    }

    /// A reader of the pool, and the rows and times to ask it for.
    fn windows<'py>(
        &self,
        py: Python<'py>,
        count: usize,
        offsets: Vec<f64>,
    ) -> PyResult<(Reader, Array<'py>, Array<'py>)> {
        let windows = Windows::reserve(count, offsets).map_err(|error| match error {
            motiondeck_cache::Error::Budget(why, motiondeck_shared::error::Limit::Device) => {
                PyMemoryError::new_err(why.to_string())
            }
            other => raise(other),
        })?;
        let (pool, windows) = self.try_with(py, |sampler| sampler.core().windows(windows))?;
        // NumPy takes the vectors over, since there may be no room for copies.
        let rows = PyArray1::<i32>::from_vec(py, bytemuck::cast_vec(windows.rows));
        let times = PyArray1::from_vec(py, windows.times);
        Ok((self.reader_of(pool), rows.into_any(), times.into_any()))
    }

    fn report(&self, envs: &Array, times: &Array, failed: &[u8]) -> PyResult<()> {
        let py = envs.py();
        let envs = to_envs(envs)?;
        let times = to_floats(times)?;
        let failed: Vec<bool> = failed.iter().map(|&flag| flag != 0).collect();
        self.try_with(py, |sampler| sampler.report(&envs, &times, &failed))
    }

    fn probabilities<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        host::vector(py, &self.with(py, |sampler| sampler.probabilities())?, "float64")
    }

    fn set_weights(&self, weights: &Array) -> PyResult<()> {
        let py = weights.py();
        let weights = to_weights(weights)?;
        self.try_with(py, |sampler| sampler.set_weights(weights))
    }

    fn refresh(&self, py: Python) -> PyResult<Vec<String>> {
        self.try_with(py, motiondeck::Sampler::refresh)
    }

    fn save(&self, py: Python) -> PyResult<Vec<u8>> {
        self.with(py, |sampler| sampler.save())
    }

    fn load(&self, py: Python, saved: &[u8]) -> PyResult<Vec<String>> {
        self.try_with(py, |sampler| sampler.load(saved))
    }

    fn fingerprint(&self, py: Python) -> PyResult<u64> {
        self.with(py, |sampler| sampler.core().fingerprint())
    }

    /// As int32, which every collective can sum.
    fn evidence<'py>(&self, py: Python<'py>, leads: bool) -> PyResult<Array<'py>> {
        host::vector(py, &self.with(py, |sampler| sampler.core().evidence(leads))?, "int32")
    }

    fn merge(&self, py: Python, sum: &[u8]) -> PyResult<()> {
        let sum: Vec<Evidence> = bytemuck::pod_collect_to_vec(sum);
        self.try_with(py, |sampler| sampler.core().merge(&sum))
    }

    fn stats_json(&self, py: Python) -> PyResult<String> {
        self.with(py, |sampler| to_json(&sampler.stats()))
    }

    fn close(&self, py: Python) -> PyResult<()> {
        self.sampler.close(py, drop).map(drop)
    }
}

fn to_weights(weights: &Array) -> PyResult<Weights> {
    let Ok(name) = weights.extract::<String>() else {
        return to_floats(weights).map(Weights::Given);
    };
    match name.as_str() {
        "uniform" => Ok(Weights::Uniform),
        "duration" => Ok(Weights::Duration),
        "manifest" => Ok(Weights::Manifest),
        "adaptive" => Ok(Weights::Adaptive),
        _ => Err(refusal(format!(
            "`weights` is {name:?}; give \"uniform\", \"duration\", \"manifest\", \"adaptive\", or \
             an array by clip id"
        ))),
    }
}

fn to_envs(ids: &Array) -> PyResult<Vec<u32>> {
    let no_id = |id| refusal(format!("there is no environment {id}; `env_ids` count from 0"));
    let ids = view(ids)?.integers(usize::MAX).into_iter();
    ids.map(|id| id.try_into().map_err(|_| no_id(id))).collect()
}

fn to_floats(values: &Array) -> PyResult<Vec<f64>> {
    Ok(view(values)?.floats(|value| value))
}
