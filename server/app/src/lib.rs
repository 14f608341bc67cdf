//! Motion clips in a GPU-resident cache with a hard budget, and pins that keep held frames in place.
//!
//! ```no_run
//! use motiondeck::{Deck, Field, OpenOptions, Query, SampleOptions, Times};
//!
//! let mut options = OpenOptions::default();
//! options.robots.push("g1.xml".into());
//! options.fps = Some(30.0);
//! let deck = Deck::open(&["clips/"], &options)?;
//!
//! let walk = deck.id("walk")?;
//! let pin = deck.pin(&[walk])?;
//! let clips = [walk, walk];
//! let query = Query::new(&clips, Times::Seconds(&[0.0, 1.25]));
//! let state = pin.sample(&query, &SampleOptions::default())?;
//! println!("{:?}", state.get(Field::BodyPos));
//! # Ok::<(), motiondeck::Error>(())
//! ```
//!
//! Everything starts from a [`Deck`], which is opened from files or [connected](Deck::connect) to a
//! server. A [`Pin`] holds chosen clips, a [`Sampler`] draws from the whole dataset, and a
//! [`Server`] shows a deck in the browser. Background events are logged through the `log` crate.
//!
//! ```no_run
//! # use motiondeck::{Deck, Query, SampleOptions, SamplerOptions, Times, Weights};
//! # let deck = Deck::open(&["clips.deck"], &Default::default())?;
//! let mut options = SamplerOptions::default();
//! options.weights = Weights::Adaptive;
//! let sampler = deck.sampler(2, &options)?;
//!
//! let envs = [0, 1];
//! let times: Vec<f64> = sampler.reset(&envs)?.iter().map(|draw| draw.start).collect();
//! let query = Query::new(&envs, Times::Seconds(&times));
//! let state = sampler.sample(&query, &SampleOptions::default())?;
//! sampler.report(&envs, &times, &[false, true])?;
//! # Ok::<(), motiondeck::Error>(())
//! ```

#[doc(hidden)]
pub mod cli;

pub use motiondeck_cache::cuda::{CallerStream, DeviceBuffer, Gpu};
pub use motiondeck_cache::sampler::{
    BinCounts, Draw, EnvField, Reset, SamplerOptions, SamplerStats, Weights, Windows,
};
pub use motiondeck_cache::{
    Call, ClipRecord, Dataset, Evaluator, EvaluatorInputs, InPlaceTracker, Inputs, Tracker,
    TrackerInputs, array,
};
pub use motiondeck_deck::device::max_budget;
pub use motiondeck_deck::{ConnectOptions, Deck, DeckAddress, Pin, Sampler};
pub use motiondeck_import::{
    ExtraBody, Human, ImportSpec, Mirror, Note, OpenOptions, Pairs, Profile, Skipped, Source,
    Variant,
};
pub use motiondeck_serve::Server;
pub use motiondeck_shared::channel::{Blend, Channel};
pub use motiondeck_shared::clip::Layout;
pub use motiondeck_shared::device::Device;
pub use motiondeck_shared::error::{Error, Message};
pub use motiondeck_shared::evaluation::{ClipScore, EvaluatorOptions, Protocol, Summary};
pub use motiondeck_shared::field::Field;
pub use motiondeck_shared::motion::Motion;
pub use motiondeck_shared::options::{JointOrder, Repair, UpAxis, Velocities};
pub use motiondeck_shared::query::{
    Blending, Looping, QuatOrder, Query, SampleOptions, Times, VelAt,
};
pub use motiondeck_shared::report::{
    CacheStats, ClipInfo, GpuStats, HolderStats, HostStats, ProcessStats, Stats,
};
pub use motiondeck_shared::sample::Sample;
pub use motiondeck_shared::skeleton::Skeleton;
pub use motiondeck_shared::tracking::{
    ErrorField, Heading, PerError, PerRobotField, PerTarget, RobotField, TargetField,
    TrackerOptions, TrackerPlan,
};
pub use motiondeck_shared::training::Rollout;
