//! This process's HTTP connections, their failures and retries, and how blocking code waits for them.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::iter::successors;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use motiondeck_cache::Cancel;
use motiondeck_cache::fork::PerProcess;
use motiondeck_shared::error::{Error, Result};
use reqwest::{Client, StatusCode};
use tokio::runtime::Handle;

use super::Address;

const TIMEOUT_VARIABLE: &str = "MOTIONDECK_REMOTE_TIMEOUT";
const RETRIES_VARIABLE: &str = "MOTIONDECK_REMOTE_RETRIES";
/// The first wait before a retry is this part of the timeout. Each later one is twice the last.
const FIRST_WAIT_DIVISOR: u32 = 40;
const MOST_RESERVED_BYTES: usize = 4 << 20;

/// A load asks for this much at a time, so that a round trip is a small part of its cost.
pub(crate) const LOAD_BYTES: usize = 8 << 20;

/// Runs a job on the process's runtime, from any thread, and waits for it or for cancellation.
pub fn wait<T: Send>(job: impl AsyncFnOnce() -> T + Send) -> Result<T, Fault> {
    let runtime = crate::runtime::handle().map_err(|why| Fault::Refused(why.to_string()))?;
    let job = async || {
        tokio::select! {
            done = job() => Ok(done),
            () = cancellation() => Err(Fault::Cancelled),
        }
    };
    let cancel = Cancel::current();
    let run = || cancel.watch(|| runtime.block_on(job()));
    match Handle::try_current() {
        Err(_) => run(),
        Ok(current) if current.id() == runtime.id() => tokio::task::block_in_place(run),
        // Another runtime's thread may not drive ours.
        Ok(_) => std::thread::scope(|scope| scope.spawn(run).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
    }
}

async fn cancellation() {
    while Cancel::check().is_ok() {
        tokio::time::sleep(Cancel::POLL).await;
    }
}

/// The pool of connections for a host. A forked child gets its own.
pub fn client(host: Option<&str>) -> Result<Client, Fault> {
    static DIRECT: PerProcess<OnceLock<Result<Client, Fault>>> = PerProcess::new();
    // This one obeys `HTTPS_PROXY` and similar variables.
    static PROXIED: PerProcess<OnceLock<Result<Client, Fault>>> = PerProcess::new();
    let is_direct = host.is_some_and(is_local);
    let client = if is_direct { &DIRECT } else { &PROXIED };
    client.get().get_or_init(|| build(is_direct)).clone()
}

/// Whether a host is this machine or its link, which a proxy would take for its own.
fn is_local(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse().map(|ip: IpAddr| ip.to_canonical()) {
        Ok(IpAddr::V4(ip)) => ip.is_loopback() || ip.is_unspecified() || ip.is_link_local(),
        Ok(IpAddr::V6(ip)) => ip.is_loopback() || ip.is_unspecified(),
        Err(_) => host.eq_ignore_ascii_case("localhost"),
    }
}

fn build(is_direct: bool) -> Result<Client, Fault> {
    // Installing fails only if the program has chosen a provider already.
    #[expect(deprecated, reason = "the provider with post-quantum keys takes minutes to compile")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = || {
        // A referrer would hand a signed URL to the host that it redirects to. Several
        // connections carry more than HTTP/2's one, and a stall then takes only its own.
        let builder = Client::builder().referer(false).http1_only();
        let builder = builder.user_agent(concat!("motiondeck/", env!("CARGO_PKG_VERSION")));
        if is_direct { builder.no_proxy() } else { builder }
    };
    // A container with no certificates can still speak plain HTTP.
    let built = builder().build().or_else(|_| builder().tls_certs_only([]).build());
    built.map_err(|why| Fault::Refused(format!("cannot make an HTTP client: {why}")))
}

/// How long to wait for a host, and how often to try again.
#[derive(Clone, Copy, Debug)]
pub(super) struct RetryPolicy {
    /// The longest silence. A whole answer has no limit, since it may be large and the link slow.
    timeout: Duration,
    retries: u32,
}

impl RetryPolicy {
    pub fn from_environment() -> Result<Self> {
        let is_sane = |seconds: &f64| (0.001..=86_400.0).contains(seconds);
        let seconds = setting(TIMEOUT_VARIABLE, is_sane, "seconds, from 0.001 to 86400")?;
        let retries = setting(RETRIES_VARIABLE, |_| true, "a whole number, such as 5")?;
        let timeout = Duration::from_secs_f64(seconds.unwrap_or(10.0));
        Ok(Self { timeout, retries: retries.unwrap_or(5) })
    }

    /// Waits for the start of an answer, or for its next piece.
    pub async fn in_time<T>(self, next: impl Future<Output = T>) -> Result<T, Fault> {
        tokio::time::timeout(self.timeout, next).await.map_err(|_| {
            Fault::Unavailable(format!(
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
        while let Some(piece) = self.in_time(body.next()).await? {
            bytes.extend_from_slice(&piece.map_err(|error| Fault::of(&error))?);
            if bytes.len() > limit {
                return Err(Fault::Damaged("the answer is longer than was asked for".into()));
            }
        }
        Ok(bytes)
    }

    /// Repeats an attempt until it succeeds or is refused, or the retries are spent.
    pub async fn retry<T>(
        self,
        mut attempt: impl AsyncFnMut() -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let mut wait = self.timeout / FIRST_WAIT_DIVISOR;
        for _ in 0..self.retries {
            match attempt().await {
                Err(Fault::Unavailable(_) | Fault::Damaged(_)) => {}
                settled => return settled,
            }
            tokio::time::sleep(wait.mul_f64(jitter())).await;
            wait = self.timeout.min(wait * 2);
        }
        let spent = |why| format!("{why} (after {} retries; {RETRIES_VARIABLE})", self.retries);
        attempt().await.map_err(|fault| match fault {
            Fault::Unavailable(why) => Fault::Unavailable(spent(why)),
            Fault::Damaged(why) => Fault::Damaged(spent(why)),
            other => other,
        })
    }
}

/// A factor from a half to one, so that ranks that failed together do not retry together. It comes
/// from the system, since forked workers would share a generator's state.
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

/// Why a request over the network failed, and whether another might not.
///
/// The libraries' own messages quote URLs, signatures and all, so none of them is passed on.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub enum Fault {
    /// There was no whole answer, or one that says to come back later.
    Unavailable(String),
    /// The answer's bytes are wrong.
    Damaged(String),
    /// The keys were not accepted, and newer ones might be.
    Denied(String),
    /// Asking again would not help.
    Refused(String),
    /// The caller stopped waiting.
    #[error("the request was cancelled")]
    Cancelled,
}

impl Fault {
    /// Explains an error of reqwest's or object_store's by its causes.
    pub fn of(error: &(dyn std::error::Error + 'static)) -> Self {
        let causes = || successors(Some(error), |&error| error.source());
        if let Some(known) = causes().find_map(|it| it.downcast_ref::<Self>()) {
            return known.clone();
        }
        let Some(transport) = causes().find_map(|it| it.downcast_ref::<reqwest::Error>()) else {
            return Self::Damaged("the answer's headers do not fit the request".into());
        };
        let root = causes().last().filter(|root| !root.is::<reqwest::Error>());
        let kind = root.and_then(|root| root.downcast_ref()).map(io::Error::kind);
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
    pub fn at(self, address: &Address) -> Error {
        let message = format!("cannot read from {address}: {self}");
        match self {
            Self::Unavailable(_) => Error::server_gone(message),
            Self::Cancelled => Error::Cancelled,
            _ => Error::io(message),
        }
    }

    /// The fault for a status that says that the same request may work later. `said` words it.
    pub(super) fn transient(status: StatusCode, said: impl Display) -> Option<Self> {
        let is_transient = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
        is_transient
            .then(|| Self::Unavailable(format!("it answers {said}, so it is overloaded or down")))
    }
}
