//! The binary encoding of control messages and store indexes.
//!
//! bincode is unmaintained, so this is the only module that names it.

use bincode::de::read::{Reader, SliceReader};
use bincode::de::{Decode, Decoder, DecoderImpl};
use bincode::serde::Compat;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most memory that one encoded byte can stand for: a small `u128` encodes to a single byte.
const MOST_CLAIMED_PER_BYTE: usize = size_of::<u128>();

/// Encodes a value.
///
/// # Panics
/// If the type uses a serde feature that bincode lacks, such as `flatten`.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, bincode::config::standard())
        .expect("our types use no serde feature that bincode lacks")
}

/// Decodes exactly one value, allocating at most `LIMIT` bytes. A length prefix that claims more
/// than `bytes` could hold is refused before any allocation.
pub fn decode<T: DeserializeOwned, const LIMIT: usize>(bytes: &[u8]) -> Result<T, String> {
    let config = bincode::config::standard().with_limit::<LIMIT>();
    let mut decoder = DecoderImpl::new(SliceReader::new(bytes), config, ());
    // bincode's limit is a constant, so the part that these bytes cannot need is spent first.
    let needless = LIMIT.saturating_sub(bytes.len().saturating_mul(MOST_CLAIMED_PER_BYTE));
    let decoded = decoder.claim_bytes_read(needless).and_then(|()| Compat::decode(&mut decoder));
    let Compat(value) = decoded.map_err(|error| error.to_string())?;
    match decoder.reader().peek_read(1) {
        None => Ok(value),
        Some(_) => Err("bytes follow the value".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_claimed_length_is_an_error_not_an_allocation() {
        let claim = encode(&(1u64 << 60));
        assert!(decode::<String, 1024>(&claim).is_err());
    }

    #[test]
    fn a_length_within_the_limit_is_not_believed_beyond_the_bytes() {
        let refusal = decode::<String, { 1 << 30 }>(&encode(&(1u64 << 29))).unwrap_err();
        assert!(refusal.contains("LimitExceeded"), "{refusal}");
    }

    #[test]
    fn the_densest_values_are_not_taken_for_false_claims() {
        let zeros = vec![0u128; 1000];
        assert_eq!(decode::<Vec<u128>, { 1 << 30 }>(&encode(&zeros)).unwrap(), zeros);
    }

    #[test]
    fn trailing_bytes_are_refused() {
        let mut bytes = encode(&"walk");
        assert_eq!(decode::<String, 1024>(&bytes).unwrap(), "walk");
        bytes.push(0);
        assert!(decode::<String, 1024>(&bytes).is_err());
    }
}
