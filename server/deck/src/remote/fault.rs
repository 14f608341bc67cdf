//! Why a request failed, and whether another might not.
//!
//! The libraries' own messages quote URLs, signatures and all, so none of them is passed on.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::iter::successors;

use super::address::Address;

/// Why a request over the network failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    /// There was no whole answer, or one that says to come back later.
    #[error("{0}")]
    Unavailable(String),
    /// The answer's bytes are wrong.
    #[error("{0}")]
    Damaged(String),
    /// The keys were not accepted, and newer ones might be.
    #[error("{0}")]
    Denied(String),
    /// Asking again would not help.
    #[error("{0}")]
    Refused(String),
    /// The caller stopped waiting.
    #[error("the request was cancelled")]
    Cancelled,
}

impl Fault {
    /// Explains an error of reqwest's or object_store's by its causes.
    pub fn of(error: &(dyn Error + 'static)) -> Self {
        let causes = || successors(Some(error), |&error| error.source());
        if let Some(known) = causes().find_map(<dyn Error>::downcast_ref::<Self>) {
            return known.clone();
        }
        let Some(transport) = causes().find_map(<dyn Error>::downcast_ref::<reqwest::Error>) else {
            return Self::Damaged("the answer's headers do not fit the request".into());
        };
        let root = causes().last().filter(|root| !root.is::<reqwest::Error>());
        let kind = root.and_then(<dyn Error>::downcast_ref).map(io::Error::kind);
        let root = root.map_or("no cause is known".into(), ToString::to_string);
        match kind {
            _ if transport.is_redirect() => Self::Refused("it redirects without end".into()),
            Some(ErrorKind::ConnectionRefused) => Self::Unavailable(
                "nothing listens there, so the server has stopped or the port is wrong".into(),
            ),
            // A failed TLS handshake gives one of these kinds.
            Some(ErrorKind::InvalidData | ErrorKind::Other) if transport.is_connect() => {
                Self::Refused(format!(
                    "no secure connection could be made ({root}); check that the host speaks \
                     HTTPS, and name a private authority's certificate in SSL_CERT_FILE"
                ))
            }
            _ if transport.is_connect() => Self::Unavailable(format!(
                "it cannot be reached ({root}); check the host and the network"
            )),
            _ => Self::Unavailable(
                "the connection broke, so the server was killed or the network failed".into(),
            ),
        }
    }

    /// The error to show the user, who asked for `address`.
    pub fn at(self, address: &Address) -> motiondeck_cache::Error {
        let message = format!("cannot read from {address}: {self}");
        match self {
            Self::Unavailable(_) => motiondeck_cache::Error::server_gone(message),
            Self::Cancelled => motiondeck_cache::Error::Cancelled,
            _ => motiondeck_cache::Error::io(message),
        }
    }

    /// The fault for a [transient](Self::is_transient) status.
    pub(super) fn overloaded(status: impl std::fmt::Display) -> Self {
        Self::Unavailable(format!("it answers {status}, so it is overloaded or down"))
    }

    /// Whether a status says that the same request may work later.
    pub(super) fn is_transient(status: reqwest::StatusCode) -> bool {
        status.is_server_error() || matches!(status.as_u16(), 408 | 429)
    }
}
