//! The readers, through the crate's public interface. `fixtures/generate.py` makes the fixtures.

mod bvh;
mod csv;
mod damage;
mod deepmimic;
mod manifest;
mod model;
mod named_tables;
mod phc;
mod real;
mod support;
