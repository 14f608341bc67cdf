//! npz files and torch's zips.
#![no_main]

const DIRECTORY_RECORD: &[u8] = b"PK\x01\x02";
const CHECKSUM: std::ops::Range<usize> = 16..20;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // A checksum of zero is not verified, so changed members reach their parsers.
    let mut bytes = bytes.to_vec();
    for start in 0..bytes.len().saturating_sub(CHECKSUM.end) {
        if bytes[start..].starts_with(DIRECTORY_RECORD) {
            bytes[start..][CHECKSUM].fill(0);
        }
    }
    motiondeck_fuzz::container(&bytes);
});
