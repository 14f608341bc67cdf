//! CSV tables, BONES-SEED's among them.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| motiondeck_fuzz::motions(bytes));
