//! The native half of a `Deck`.

use std::sync::{Arc, Mutex};

use motiondeck_cache::Pins;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{host, view};
use crate::dataset::{Dataset, to_json};
use crate::errors::{raise, released, with_keywords};
use crate::interrupt::interruptible;
use crate::model::Profile;
use crate::motion::{self, Channels, Poses};
use crate::open::{self, Body};
use crate::options::Options;
use crate::pin::Pin;
use crate::process::{Owned, lock};
use crate::server::Server;

#[pyclass(frozen, module = "motiondeck._native")]
pub struct Deck {
    deck: Owned<motiondeck::Deck>,
    /// The last that Python was given, which it keeps its lists with.
    dataset: Mutex<Py<Dataset>>,
    #[pyo3(get)]
    pub device: String,
    /// As it was asked for.
    budget: Option<u64>,
}

impl Deck {
    pub fn new(py: Python, deck: motiondeck::Deck, budget: Option<u64>) -> PyResult<Self> {
        let dataset = Py::new(py, Dataset(deck.dataset()))?;
        let device = deck.pins().backend().device().to_string();
        let deck = Owned::new(deck, "deck", "open it again");
        Ok(Self { deck, dataset: dataset.into(), device, budget })
    }

    /// The library's deck, unless it is closed or inherited.
    pub fn get(&self) -> PyResult<motiondeck::Deck> {
        Ok(motiondeck::Deck::clone(&*self.deck.get()?))
    }

    /// Work that may take long, or wait for a server: the GIL is released, and Ctrl-C ends it.
    fn run<T: Send + 'static>(
        &self,
        py: Python,
        work: impl FnOnce(&motiondeck::Deck) -> Result<T, motiondeck::Error> + Send + 'static,
    ) -> PyResult<T> {
        let deck = self.get()?;
        interruptible(py, move || work(&deck))?.map_err(raise)
    }
}

#[pymethods]
impl Deck {
    /// The same object for as long as the clips do not change.
    fn dataset(&self, py: Python) -> PyResult<Py<Dataset>> {
        let current = self.deck.get()?.dataset();
        let known = lock(&self.dataset).clone_ref(py);
        if Arc::ptr_eq(&current, &known.get().0) {
            return Ok(known);
        }
        let current = Py::new(py, Dataset(current))?;
        *lock(&self.dataset) = current.clone_ref(py);
        Ok(current)
    }

    fn warnings(&self) -> PyResult<Vec<String>> {
        Ok(self.get()?.warnings().iter().map(|warning| with_keywords(warning)).collect())
    }

    fn skipped(&self) -> PyResult<Vec<(String, String)>> {
        let skipped = self.get()?.skipped();
        Ok(skipped.iter().map(|it| (it.path.clone(), with_keywords(&it.reason))).collect())
    }

    fn notes(&self) -> PyResult<Vec<(String, String)>> {
        let notes = self.get()?.notes();
        Ok(notes.iter().map(|it| (it.path.clone(), with_keywords(&it.text))).collect())
    }

    fn pin(
        &self,
        py: Python,
        dataset: &Dataset,
        ids: &Bound<PyAny>,
        as_slots: bool,
    ) -> PyResult<Pin> {
        let dataset = Arc::clone(&dataset.0);
        let ids: Vec<u32> = view(ids)?.integers(usize::MAX).iter().map(|&id| id as u32).collect();
        let make = if as_slots { Pins::slots } else { Pins::clips };
        let pin = Pin::new(Arc::new(self.run(py, move |deck| {
            deck.pins().check()?;
            make(deck.pins(), &dataset, &ids, &format!("process {}", std::process::id()))
        })?));
        // A deck that another thread has closed meanwhile would never release the pin.
        self.get().map(|_| pin)
    }

    /// Raises, once, if a launch of a released pin has met a bad row.
    fn check(&self) -> PyResult<()> {
        self.get()?.pins().check().map_err(raise)
    }

    fn variant(
        &self,
        layout: &Bound<PyAny>,
        profile: Option<Profile>,
        extra_bodies: Vec<Body>,
    ) -> PyResult<Self> {
        let py = layout.py();
        let variant = open::variant(layout, profile, extra_bodies)?;
        Self::new(py, self.run(py, move |deck| deck.variant(&variant))?, self.budget)
    }

    /// For a forked child: the same clips, with a cache of its own.
    fn in_child(&self, py: Python) -> PyResult<Self> {
        if self.device != "cpu" {
            return Err(released(format!(
                "this deck is on {} in the process that this one was forked from, and CUDA does \
                 not survive a fork; start processes with `spawn` and open a deck in each, or use \
                 device=\"cpu\"",
                self.device
            )));
        }
        let parents =
            self.deck.peek().ok_or_else(|| released("this deck is closed; open it again"))?;
        let dataset = Arc::clone(&lock(&self.dataset).get().0);
        Self::new(py, parents.in_child(dataset, self.budget).map_err(raise)?, self.budget)
    }

    fn read<'py>(
        &self,
        py: Python<'py>,
        clip: u32,
        options: &Options,
    ) -> PyResult<Bound<'py, PyDict>> {
        let options = options.0.clone();
        host::from_sample(py, &self.run(py, move |deck| deck.read_clip(clip, &options))?)
    }

    fn add(
        &self,
        py: Python,
        name: String,
        fps: f64,
        poses: Poses,
        channels: Channels,
    ) -> PyResult<u32> {
        let motion = motion::motion(fps, &poses, &channels)?;
        self.deck.with(py, |deck| deck.add(&name, &motion))?.map_err(raise)
    }

    fn remove(&self, py: Python, clip: u32) -> PyResult<()> {
        self.deck.with(py, |deck| deck.remove(clip))?.map_err(raise)
    }

    fn log_rollout(
        &self,
        py: Python,
        clip: u32,
        start: f64,
        dt: f64,
        poses: Poses,
    ) -> PyResult<()> {
        let rollout = motion::rollout(clip, start, dt, &poses)?;
        self.deck.with(py, |deck| deck.log_rollout(rollout))?.map_err(raise)
    }

    fn stats_json(&self, py: Python) -> PyResult<String> {
        self.run(py, |deck| Ok(to_json(&deck.stats()?)))
    }

    fn trim(&self, py: Python) -> PyResult<()> {
        host::trim();
        self.run(py, motiondeck::Deck::trim)
    }

    fn refresh(&self, py: Python) -> PyResult<()> {
        self.run(py, motiondeck::Deck::refresh)
    }

    fn serve(
        &self,
        py: Python,
        host: String,
        port: u16,
        token: Option<String>,
        no_auth: bool,
    ) -> PyResult<Server> {
        let serve = move |deck: &motiondeck::Deck| {
            motiondeck_serve::Server::start(deck, &host, port, token.as_deref(), no_auth)
        };
        self.run(py, serve).map(Server::new)
    }

    fn close(&self, py: Python) -> PyResult<()> {
        let closed = self.deck.close(py, |deck| deck.pins().close())?;
        host::trim();
        closed.transpose().map(drop).map_err(raise)
    }
}
