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

#[doc(hidden)]
pub mod cli;

pub use motiondeck_cache::sampler::{Draw, SamplerOptions, SamplerStats, Weights};
pub use motiondeck_cache::{Call, Inputs, array};
pub use motiondeck_deck::{ConnectOptions, Deck, Pin, Sampler};
pub use motiondeck_import::{ExtraBody, OpenOptions};
pub use motiondeck_shared::clip::Layout;
pub use motiondeck_shared::device::Device;
pub use motiondeck_shared::error::Error;
pub use motiondeck_shared::field::Field;
pub use motiondeck_shared::options::{JointOrder, UpAxis, Velocities};
pub use motiondeck_shared::query::{
    Blending, Looping, QuatOrder, Query, SampleOptions, Times, VelAt,
};
pub use motiondeck_shared::report::{
    CacheStats, ClipInfo, GpuStats, HolderStats, HostStats, ProcessStats, Stats,
};
pub use motiondeck_shared::sample::Sample;
