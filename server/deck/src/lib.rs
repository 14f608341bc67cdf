//! The core: a [`Deck`] joins a dataset to a cache, and hands out pins and samplers.

#![allow(missing_docs, reason = "the crate is internal")]

pub mod attached;
mod connect;
pub mod deck;
pub mod device;
pub mod heap;
pub mod host;
pub mod plan;
pub mod remote;
pub mod runtime;
mod sampler;
pub mod token;

pub use connect::ConnectOptions;
pub use deck::Deck;
pub use motiondeck_cache::Pin;
pub use sampler::Sampler;
