//! The core: a [`Deck`] joins a dataset to a cache, and hands out pins and samplers.
//!
//! A deck imports its dataset from files, or gets it from a server by the dataset [`protocol`]. That
//! has one `client`, two transports (the [`attached`] socket and [`remote`] HTTP), and one server
//! side, [`ServedDeck`]. An attached deck also reads its server's cache in place.
//!
//! Internal to motiondeck: only the `motiondeck` crate keeps its interface between releases.

pub mod attached;
mod client;
mod deck;
pub mod device;
pub mod heap;
pub mod host;
pub mod plan;
pub mod protocol;
pub mod remote;
pub mod runtime;
mod served;
pub mod token;

pub use client::ConnectOptions;
pub use deck::{Deck, DeckAddress};
pub use motiondeck_cache::Pin;
pub use motiondeck_cache::sampler::Sampler;
pub use served::{DatasetRef, OpenVariant, ServedDeck, rescan_failure};
