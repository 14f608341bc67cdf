//! Serves a deck: the HTTP API and the viewer, and the Unix socket of attached mode.

#![allow(missing_docs, reason = "the crate is internal")]

pub mod headcount;
pub mod http;
pub mod server;
pub mod socket;
