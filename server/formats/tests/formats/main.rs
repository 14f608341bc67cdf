//! The readers, through the crate's public interface. `fixtures/generate.py` makes the fixtures.

mod csv;
mod damage;
mod mjcf;
mod phc;
mod real;
mod support;
