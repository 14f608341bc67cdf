//! SONIC's deployment folders.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| motiondeck_fuzz::sonic(bytes));
