//! Timeouts, and trying again.

use std::str::FromStr;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use motiondeck_shared::error::{Error, Result};

use super::fault::Fault;

const TIMEOUT_VARIABLE: &str = "MOTIONDECK_REMOTE_TIMEOUT";
const RETRIES_VARIABLE: &str = "MOTIONDECK_REMOTE_RETRIES";
/// The first wait is this part of the timeout. Each is twice the last, up to the timeout.
const FIRST_WAIT_DIVISOR: u32 = 40;
const MOST_RESERVED_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// For silence, and not for a whole answer, which may be large and the link slow.
    pub timeout: Duration,
    retries: u32,
}

impl Patience {
    pub fn from_environment() -> Result<Self> {
        let is_sane = |seconds: &f64| (0.001..=86_400.0).contains(seconds);
        let seconds = setting(TIMEOUT_VARIABLE, is_sane, "seconds, from 0.001 to 86400")?;
        let retries = setting(RETRIES_VARIABLE, |_| true, "a whole number, such as 5")?;
        let timeout = Duration::from_secs_f64(seconds.unwrap_or(10.0));
        Ok(Self { timeout, retries: retries.unwrap_or(5) })
    }

    /// Waits for the start of an answer, or for its next piece.
    pub async fn hear<T>(self, word: impl Future<Output = T>) -> Result<T, Fault> {
        tokio::time::timeout(self.timeout, word).await.map_err(|_| {
            Fault::Away(format!(
                "it was silent for {:?} ({TIMEOUT_VARIABLE}), so it is stopped, still importing or \
                 cut off",
                self.timeout
            ))
        })
    }

    /// Gathers a body of at most `limit` bytes.
    pub async fn collect<E: std::error::Error + 'static>(
        self,
        mut body: impl Stream<Item = Result<Bytes, E>> + Unpin,
        limit: usize,
    ) -> Result<Vec<u8>, Fault> {
        let mut bytes = Vec::with_capacity(limit.min(MOST_RESERVED_BYTES));
        while let Some(piece) = self.hear(body.next()).await? {
            bytes.extend_from_slice(&piece.map_err(|error| Fault::of(&error))?);
            if bytes.len() > limit {
                return Err(Fault::Damaged("the answer is longer than was asked for".into()));
            }
        }
        Ok(bytes)
    }

    /// Repeats an attempt until it succeeds or is refused, or the retries are spent.
    pub async fn persist<T>(
        self,
        mut attempt: impl AsyncFnMut() -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let mut wait = self.timeout / FIRST_WAIT_DIVISOR;
        for _ in 0..self.retries {
            match attempt().await {
                Err(Fault::Away(_) | Fault::Damaged(_)) => {}
                settled => return settled,
            }
            tokio::time::sleep(wait.mul_f64(jitter())).await;
            wait = self.timeout.min(wait * 2);
        }
        let spent = |why| format!("{why} (after {} retries; {RETRIES_VARIABLE})", self.retries);
        attempt().await.map_err(|fault| match fault {
            Fault::Away(why) => Fault::Away(spent(why)),
            Fault::Damaged(why) => Fault::Damaged(spent(why)),
            Fault::Denied(_) | Fault::Refused(_) => fault,
        })
    }
}

/// From a half to one, so that ranks that failed together do not return together. It comes from the
/// system, since forked workers would share a generator's state.
fn jitter() -> f64 {
    0.5 + f64::from(getrandom::u32().unwrap_or_default()) / f64::from(u32::MAX) / 2.0
}

fn setting<T: FromStr>(name: &str, is_sane: fn(&T) -> bool, wanted: &str) -> Result<Option<T>> {
    let Some(text) = std::env::var_os(name).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let value = text.to_str().and_then(|text| text.parse().ok()).filter(is_sane);
    value.map(Some).ok_or_else(|| Error::query(format!("{name} is {text:?}; give {wanted}")))
}
