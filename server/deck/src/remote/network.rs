//! This process's connections, and how code that blocks waits for them.

use std::net::IpAddr;
use std::sync::OnceLock;

use motiondeck_cache::fork::PerProcess;
use reqwest::Client;
use tokio::runtime::Handle;

use super::fault::Fault;

/// A load asks for this much at a time, so that a round trip is a small part of its cost.
pub const LOAD_BYTES: usize = 8 << 20;

/// Runs a job on the process's runtime, from any thread, and waits for it.
pub fn wait<T: Send>(job: impl AsyncFnOnce() -> T + Send) -> Result<T, Fault> {
    let runtime = crate::runtime::handle().map_err(|why| Fault::Refused(why.to_string()))?;
    let run = || runtime.block_on(job());
    Ok(match Handle::try_current() {
        Err(_) => run(),
        Ok(current) if current.id() == runtime.id() => tokio::task::block_in_place(run),
        // Another runtime's thread may not drive ours.
        Ok(_) => std::thread::scope(|scope| scope.spawn(run).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
    })
}

#[derive(Default)]
struct Clients {
    direct: OnceLock<Result<Client, Fault>>,
    /// Follows `HTTPS_PROXY` and its like.
    proxied: OnceLock<Result<Client, Fault>>,
}

/// The pool of connections for a host. A forked child gets its own.
pub fn client(host: Option<&str>) -> Result<Client, Fault> {
    static CLIENTS: PerProcess<Clients> = PerProcess::new();
    let clients = CLIENTS.get();
    let is_direct = host.is_some_and(is_local);
    let client = if is_direct { &clients.direct } else { &clients.proxied };
    client.get_or_init(|| build(is_direct)).clone()
}

/// Whether the name would mean another machine to a proxy.
fn is_local(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse().map(|ip: IpAddr| ip.to_canonical()) {
        Ok(IpAddr::V4(ip)) => ip.is_loopback() || ip.is_unspecified() || ip.is_link_local(),
        Ok(IpAddr::V6(ip)) => ip.is_loopback() || ip.is_unspecified(),
        Err(_) => host.eq_ignore_ascii_case("localhost"),
    }
}

fn build(is_direct: bool) -> Result<Client, Fault> {
    // It fails only if the program has chosen a provider already.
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
