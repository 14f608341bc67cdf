//! The secret that a server asks of its clients.

use std::fmt;

use motiondeck_shared::error::{Error, Result};
use ring::hmac;

/// The variable that holds the token where none is given. Unlike a flag, it does not show in `ps`.
const VARIABLE: &str = "MOTIONDECK_TOKEN";

/// A bearer token. It has no `Display`, and its `Debug` hides it.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// The given token, or else the environment's.
    pub fn find(given: Option<&str>) -> Result<Option<Self>> {
        let variable = std::env::var_os(VARIABLE).filter(|text| !text.is_empty());
        let (text, place) = match (given, &variable) {
            (Some(given), _) => (given.into(), "the token"),
            (None, Some(variable)) => (variable.to_string_lossy(), VARIABLE),
            (None, None) => return Ok(None),
        };
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::query(format!(
                "{place} must be printable ASCII with no spaces; `openssl rand -hex 24` makes one"
            )));
        }
        Ok(Some(Self(text.into_owned())))
    }

    /// A new token that no one can guess.
    pub fn random() -> Result<Self> {
        let mut bytes = [0; 24];
        getrandom::fill(&mut bytes)
            .map_err(|why| Error::io(format!("cannot make a token: {why}")))?;
        Ok(Self::in_hex(&bytes))
    }

    fn in_hex(bytes: &[u8]) -> Self {
        Self(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
    }

    /// The token's text, which belongs in an `Authorization` header and nowhere else.
    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// A secret for one purpose, which does not lead back to the token.
    pub fn derive(&self, purpose: &str) -> Self {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.0.as_bytes());
        let tag = hmac::sign(&key, purpose.as_bytes());
        Self::in_hex(&tag.as_ref()[..16])
    }

    /// Whether a client has offered this token. Digests are compared in constant time, so that the
    /// time does not give away even the token's length.
    pub fn is(&self, offered: &[u8]) -> bool {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &[]);
        hmac::verify(&key, offered, hmac::sign(&key, self.0.as_bytes()).as_ref()).is_ok()
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Token(..)")
    }
}
