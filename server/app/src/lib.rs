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

mod attached;
mod check;
#[doc(hidden)]
pub mod cli;
mod connect;
mod deck;
mod demo;
mod device;
mod error;
mod export;
mod fork;
mod headcount;
mod heap;
mod host;
mod http;
mod import;
mod options;
mod remote;
mod runtime;
mod sampler;
mod token;

/// For the Python package, which is built with this crate. Any release may change it.
#[doc(hidden)]
pub mod internal {
    pub use {glam, motiondeck_cache as cache, motiondeck_shared as shared};

    pub use crate::deck::Server;
    pub use crate::demo::unpack as unpack_demo;
    pub use crate::http::SkeletonSummary;
}

pub use connect::ConnectOptions;
pub use deck::{Deck, Pin};
pub use device::Device;
pub use error::Error;
pub use import::ExtraBody;
#[doc(hidden)]
pub use import::{Profile, Variant};
pub use motiondeck_cache::sampler::{Draw, SamplerOptions, SamplerStats, Weights};
pub use motiondeck_shared::clip::Layout;
pub use motiondeck_shared::field::Field;
pub use motiondeck_shared::query::{Looping, QuatOrder, Query, SampleOptions, Times, VelAt};
pub use motiondeck_shared::report::{
    CacheStats, ClipInfo, GpuStats, HolderStats, HostStats, ProcessStats, Stats,
};
pub use motiondeck_shared::sample::Sample;
pub use options::{JointOrder, OpenOptions, UpAxis, Velocities};
pub use sampler::Sampler;
