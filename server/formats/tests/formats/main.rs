//! The readers, through the crate's public interface. `fixtures/generate.py` makes the fixtures.

mod bvh;
mod csv;
mod damage;
mod deepmimic;
mod model;
mod phc;
mod real;
mod support;
