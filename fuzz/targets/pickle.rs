//! Pickles, joblib's files in any compression, and torch's legacy format.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| motiondeck_fuzz::container(bytes));
