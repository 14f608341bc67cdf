//! The native half of `motiondeck.Deck`. The core's deck survives a fork by itself, so this adds
//! only closing, pickling and the GIL.

use std::mem;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use motiondeck::{DeckAddress, Error, Message, Motion, Rollout, Variant};
use motiondeck_cache::sync::lock;
use motiondeck_import::export::Exported;
use motiondeck_shared::codec;
use numpy::PyReadonlyArray1;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyType, PyWeakrefReference};

use crate::arguments::{
    self, Body, Channels, ExportKeywords, Keywords, Poses, Profile, bodies, motion,
};
use crate::arrays::host;
use crate::dataset::{Dataset, to_json};
use crate::errors::{raise, refusal, released};
use crate::interrupt::interruptible;
use crate::pin::Pin;
use crate::process::{Detached, Owned};

/// Room for a variant with thousands of extra bodies.
const MAX_PICKLE_BYTES: usize = 1 << 20;

#[pyclass(frozen, module = "motiondeck._native")]
pub struct Deck {
    state: Detached<Mutex<State>>,
    /// The last dataset that Python was given. It stays readable once the deck is closed.
    dataset: Mutex<Option<Py<Dataset>>>,
    /// The samplers, servers and variants that close with the deck.
    dependents: Mutex<Vec<Py<PyWeakrefReference>>>,
    #[pyo3(get)]
    device: String,
}

#[derive(Clone)]
enum State {
    /// The deck connects at its first use.
    Unpickled(Arc<DeckAddress>),
    Open(motiondeck::Deck),
    Closed,
}

impl Deck {
    pub fn new(deck: motiondeck::Deck) -> Self {
        Self::with_state(deck.device().to_string(), State::Open(deck))
    }

    fn with_state(device: String, state: State) -> Self {
        Self {
            state: Detached::new(state.into()),
            dataset: Mutex::default(),
            dependents: Mutex::default(),
            device,
        }
    }

    /// The core's deck, unless it is closed.
    pub fn get(&self, py: Python) -> PyResult<motiondeck::Deck> {
        match self.state() {
            State::Open(deck) => Ok(deck),
            State::Closed => Err(released("this deck is closed; open it again")),
            State::Unpickled(address) => {
                let deck = interruptible(py, move || address.connect())?.map_err(raise)?;
                // Another thread may have connected or closed the deck meanwhile.
                if let state @ State::Unpickled(_) = &mut *lock(&self.state) {
                    *state = State::Open(deck.clone());
                }
                self.get(py)
            }
        }
    }

    fn state(&self) -> State {
        lock(&self.state).clone()
    }

    /// Runs work that may take long or wait for a server. The GIL is released, and Ctrl-C ends it.
    fn run<T: Send + 'static>(
        &self,
        py: Python,
        work: impl FnOnce(&motiondeck::Deck) -> Result<T, Error> + Send + 'static,
    ) -> PyResult<T> {
        let deck = self.get(py)?;
        interruptible(py, move || work(&deck))?.map_err(raise)
    }

    /// Runs short work on this thread, with the GIL released.
    fn run_here<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&motiondeck::Deck) -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        let deck = self.get(py)?;
        py.detach(move || work(&deck)).map_err(raise)
    }

    /// Wraps a new pin, unless the deck was closed while it loaded.
    fn wrap(&self, py: Python, pin: motiondeck::Pin) -> PyResult<Pin> {
        let pin = Pin(Detached::new(Arc::new(pin)));
        self.get(py).map(|_| pin)
    }
}

#[pymethods]
impl Deck {
    /// Unpickles a deck.
    #[new]
    fn unpickle(pickled: &[u8]) -> PyResult<Self> {
        let address = codec::decode::<DeckAddress, MAX_PICKLE_BYTES>(pickled).map_err(|_| {
            refusal("another version of motiondeck pickled this deck; connect again")
        })?;
        Ok(Self::with_state(address.device.clone(), State::Unpickled(Arc::new(address))))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyType>, (Vec<u8>,))> {
        let address = match self.state() {
            State::Unpickled(address) => Some(address),
            _ => self.get(py)?.address().map(Arc::new),
        };
        let address = address.ok_or_else(|| {
            PyTypeError::new_err(
                "a deck from motiondeck.open cannot be copied or pickled, since its cache is in \
                 this process; open it in each process, or share one with motiondeck.connect",
            )
        })?;
        Ok((py.get_type::<Self>(), (codec::encode(&*address),)))
    }

    fn __repr__(&self) -> String {
        let state = self.state();
        let (size, server) = match &state {
            State::Unpickled(address) => ("idle".into(), Some(address.server.as_str())),
            State::Open(deck) => (format!("of {} clips", deck.len()), deck.server()),
            State::Closed => ("closed".into(), None),
        };
        let source = server.map_or(String::new(), |server| format!(" from {server}"));
        format!("<motiondeck.Deck {size} on {}{source}>", self.device)
    }

    /// The deck's clips. It is the same object for as long as they do not change.
    fn dataset(&self, py: Python) -> PyResult<Py<Dataset>> {
        let known = lock(&self.dataset).as_ref().map(|known| known.clone_ref(py));
        let current = match (self.get(py).map(|deck| deck.dataset()), known) {
            (Ok(current), Some(known)) if Arc::ptr_eq(&current, &known.get().0) => {
                return Ok(known);
            }
            (Ok(current), _) => Py::new(py, Dataset(current))?,
            (Err(closed), known) => return known.ok_or(closed),
        };
        let replaced = lock(&self.dataset).replace(current.clone_ref(py));
        drop(replaced);
        Ok(current)
    }

    fn warnings(&self, py: Python) -> PyResult<Vec<String>> {
        Ok(self.get(py)?.warning_messages().iter().map(Message::with_keywords).collect())
    }

    fn skipped(&self, py: Python) -> PyResult<Vec<(String, String)>> {
        let skipped = self.get(py)?.skipped();
        Ok(skipped.into_iter().map(|it| (it.path, it.reason.with_keywords())).collect())
    }

    fn notes(&self, py: Python) -> PyResult<Vec<(String, String)>> {
        let notes = self.get(py)?.notes();
        Ok(notes.into_iter().map(|it| (it.path, it.text.with_keywords())).collect())
    }

    fn pin(&self, py: Python, dataset: &Dataset, ids: PyReadonlyArray1<i64>) -> PyResult<Pin> {
        let dataset = Arc::clone(&dataset.0);
        let ids = checked_ids(&ids);
        self.wrap(py, self.run(py, move |deck| deck.pin_in(&dataset, &ids))?)
    }

    fn slots(&self, py: Python, ids: PyReadonlyArray1<i64>, name: Option<String>) -> PyResult<Pin> {
        let ids = checked_ids(&ids);
        self.wrap(py, self.run(py, move |deck| deck.named_slots(&ids, name.as_deref()))?)
    }

    fn variant(
        &self,
        py: Python,
        layout: Option<&Bound<PyAny>>,
        profile: Option<Profile>,
        extra_bodies: Vec<Body>,
    ) -> PyResult<Self> {
        let layout = layout.map(|layout| arguments::variant("layout", layout)).transpose()?;
        let (profile, pairs) = Profile::parts(profile);
        let extra_bodies = bodies(extra_bodies);
        self.run(py, move |deck| {
            let layout = layout.unwrap_or(deck.dataset().layout());
            deck.variant(&Variant { layout, profile, extra_bodies, pairs }).map(Self::new)
        })
    }

    /// `model` is a skeleton's JSON.
    fn blank(&self, py: Python, model: &str) -> PyResult<Self> {
        let skeleton = serde_json::from_str(model).map_err(|why| refusal(why.to_string()))?;
        self.run_here(py, |deck| deck.blank(&skeleton).map(Self::new))
    }

    fn read<'py>(
        &self,
        py: Python<'py>,
        clip: u32,
        keywords: Keywords,
    ) -> PyResult<Bound<'py, PyDict>> {
        let options = arguments::sample_options(keywords)?;
        host::from_sample(py, &self.run(py, move |deck| deck.read_clip(clip, &options))?)
    }

    /// The name and flags of each of these clips that has any.
    fn flags_json(
        &self,
        py: Python,
        ids: PyReadonlyArray1<i64>,
        thresholds: &Bound<PyDict>,
    ) -> PyResult<String> {
        let ids = checked_ids(&ids);
        let thresholds = arguments::thresholds(thresholds)?;
        self.run(py, move |deck| {
            let flags = deck.check(&ids, &thresholds)?;
            let dataset = deck.dataset();
            let named = ids.iter().map(|&id| &dataset[id].name).zip(flags);
            Ok(to_json(&Vec::from_iter(named.filter(|(_, flags)| !flags.is_empty()))))
        })
    }

    fn add(
        &self,
        py: Python,
        name: String,
        fps: f64,
        poses: Poses,
        channels: Channels,
        profile: Option<Profile>,
    ) -> PyResult<u32> {
        let (profile, pairs) = Profile::parts(profile);
        if !pairs.is_empty() {
            return Err(refusal("`add` reads no paired motion; give it among the `channels`"));
        }
        let motion = motion(fps, poses, channels)?;
        self.run_here(py, |deck| deck.add_as(&name, &motion, profile))
    }

    /// Gives the paths that it wrote, and its warnings.
    fn export(
        &self,
        py: Python,
        path: PathBuf,
        ids: Option<PyReadonlyArray1<i64>>,
        keywords: ExportKeywords,
    ) -> PyResult<(Vec<PathBuf>, Vec<String>)> {
        let options = arguments::export_options(&path, keywords)?;
        let ids = ids.as_ref().map(checked_ids);
        let Exported { targets, warnings } =
            self.run(py, move |deck| deck.export(&path, ids.as_deref(), &options))?;
        let paths = targets.into_iter().map(|target| target.path).collect();
        Ok((paths, warnings.iter().map(Message::with_keywords).collect()))
    }

    fn similar(&self, py: Python, clip: u32, count: usize) -> PyResult<Vec<u32>> {
        self.run(py, move |deck| deck.similar(clip, count))
    }

    fn copy(&self, py: Python) -> PyResult<Self> {
        self.run_here(py, |deck| deck.copy().map(Self::new))
    }

    fn remove(&self, py: Python, clip: u32) -> PyResult<()> {
        self.run_here(py, |deck| deck.remove(clip))
    }

    fn log_rollout(
        &self,
        py: Python,
        clip: u32,
        start: f64,
        dt: f64,
        poses: Poses,
    ) -> PyResult<()> {
        let Motion { root_pos, root_rot, dof_pos, .. } = motion(1.0 / dt, poses, Vec::new())?;
        let rollout = Rollout { clip, start, dt, root_pos, root_rot, dof_pos };
        self.run_here(py, |deck| deck.log_rollout(rollout))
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

    /// Gives the server, its URL and its link to the viewer.
    fn serve(
        &self,
        py: Python,
        host: String,
        port: i64,
        token: Option<String>,
        no_auth: bool,
    ) -> PyResult<(Server, String, String)> {
        let port = port.try_into().map_err(|_| {
            refusal(format!("`port` is {port}; give one below 65536, or 0 for any free one"))
        })?;
        let server = self.run(py, move |deck| {
            motiondeck::Server::start(deck, &host, port, token.as_deref(), no_auth)
        })?;
        let url = server.url().into();
        let viewer_link = server.viewer_link().into();
        Ok((Server(Owned::new(server, "server", "serve again")), url, viewer_link))
    }

    /// Raises, once, if a launch of a released pin has met a bad row.
    fn check(&self, py: Python) -> PyResult<()> {
        let State::Open(deck) = self.state() else { return Ok(()) };
        py.detach(move || deck.check_launches()).map_err(raise)
    }

    /// Has [`Self::close`] close an object too, if it is still in use by then.
    fn adopt(&self, dependent: &Bound<PyAny>) -> PyResult<()> {
        let py = dependent.py();
        let weak = PyWeakrefReference::new(dependent)?.unbind();
        let mut dependents = mem::take(&mut *lock(&self.dependents));
        dependents.retain(|known| known.bind(py).upgrade().is_some());
        dependents.push(weak);
        lock(&self.dependents).append(&mut dependents);
        // Another thread may have closed the deck while the object was being made.
        self.get(py).map(drop).or_else(|closed| dependent.call_method0("close").and(Err(closed)))
    }

    /// Closes everything, and then raises the first error that this met.
    fn close(&self, py: Python) -> PyResult<()> {
        if matches!(self.state(), State::Open(_)) {
            self.dataset(py)?;
        }
        let state = mem::replace(&mut *lock(&self.state), State::Closed);
        let dependents = mem::take(&mut *lock(&self.dependents));
        let mut closed = Ok(());
        for dependent in dependents.iter().filter_map(|weak| weak.bind(py).upgrade()) {
            closed = closed.and(dependent.call_method0("close").map(drop));
        }
        if let State::Open(deck) = state {
            closed = closed.and(py.detach(move || deck.release_all()).map_err(raise));
        }
        host::trim();
        closed
    }
}

#[pyclass(frozen, module = "motiondeck._native")]
pub struct Server(Owned<motiondeck::Server>);

#[pymethods]
impl Server {
    fn close(&self, py: Python) -> PyResult<()> {
        self.0.close(py)
    }
}

/// The ids in an array that `Dataset.ids` made, and so has checked.
fn checked_ids(ids: &PyReadonlyArray1<i64>) -> Vec<u32> {
    ids.as_array().iter().map(|&id| id as u32).collect()
}
