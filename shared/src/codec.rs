//! The binary encoding of control messages and store indexes.
//!
//! bincode is unmaintained, so this is the only module that names it.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Bytes that are not a value of the expected type.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(String);

/// Encodes a value.
///
/// # Panics
/// If the type uses a serde feature that bincode lacks, such as `flatten`.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, bincode::config::standard())
        .expect("our types use no serde feature that bincode lacks")
}

/// Decodes exactly one value, which may claim at most `LIMIT` bytes of memory.
pub fn decode<T: DeserializeOwned, const LIMIT: usize>(bytes: &[u8]) -> Result<T, DecodeError> {
    let config = bincode::config::standard().with_limit::<LIMIT>();
    let (value, used) = bincode::serde::decode_from_slice(bytes, config)
        .map_err(|error| DecodeError(error.to_string()))?;
    match bytes.len() - used {
        0 => Ok(value),
        extra => Err(DecodeError(format!("{extra} bytes follow the value"))),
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
    fn trailing_bytes_are_refused() {
        let mut bytes = encode(&"walk");
        assert_eq!(decode::<String, 1024>(&bytes).unwrap(), "walk");
        bytes.push(0);
        assert!(decode::<String, 1024>(&bytes).is_err());
    }
}
