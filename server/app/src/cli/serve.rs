//! `motiondeck serve`.

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::process::ExitCode;

use bytesize::ByteSize;
use tokio::signal::unix::{SignalKind, signal};

use super::sources::Sources;
use super::{log, print};
use crate::error::{Error, Result};
use crate::{Deck, Device, OpenOptions, http};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    sources: Sources,
    /// Where the cache lives: auto, cpu or cuda:N
    #[arg(long, default_value = "auto")]
    device: Device,
    /// The cache's hard limit, such as 512MiB or 2GB [default: a quarter of the device's memory]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    budget: Option<u64>,
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 8642)]
    port: u16,
    /// Allow a host other than loopback, open to anyone who can reach it
    #[arg(long)]
    no_auth: bool,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    // The port is taken first, so that a busy one is reported before a long import.
    let listener = listen(&arguments)?;
    let (sources, options) = arguments.sources.resolve()?;
    let options = OpenOptions { device: arguments.device, budget: arguments.budget, ..options };
    let deck = Deck::open(&sources, &options)?;
    deck.warnings().iter().for_each(|warning| log("warning", warning));
    let cache = deck.cache().accounts();
    let (clips, budget) = (deck.len(), ByteSize(cache.budget_bytes));
    log("ready", format_args!("{clips} clips, with a budget of {budget} on {}", cache.device));

    serve_until_signal(deck, listener)
        .map_err(|error| Error::Io(format!("cannot serve: {error}")))?;
    Ok(ExitCode::SUCCESS)
}

fn listen(Arguments { host, port, no_auth, .. }: &Arguments) -> Result<TcpListener> {
    let unknown =
        |error| Error::Io(format!("cannot find the host `{host}`: {error}; check --host"));
    let addresses: Vec<SocketAddr> =
        (host.trim_matches(['[', ']']), *port).to_socket_addrs().map_err(unknown)?.collect();
    if !no_auth && !addresses.iter().all(|address| address.ip().is_loopback()) {
        return Err(Error::Io(format!(
            "--host {host} would let anyone who can reach it read clips and take memory; add \
             --no-auth to allow that, or keep to 127.0.0.1 and use an SSH tunnel"
        )));
    }
    TcpListener::bind(addresses.as_slice()).map_err(|error| {
        let fix = match error.kind() {
            io::ErrorKind::AddrInUse => "stop what uses it, or choose another with --port",
            _ => "check --host and --port",
        };
        Error::Io(format!("cannot listen on {host} port {port}: {error}; {fix}"))
    })
}

fn serve_until_signal(deck: Deck, listener: TcpListener) -> io::Result<()> {
    tokio::runtime::Runtime::new()?.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        print(format_args!("listening on http://{}", listener.local_addr()?))?;
        tokio::select! {
            served = http::serve(deck, listener) => served,
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        }
    })
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let size = text.parse().map(|ByteSize(bytes)| bytes);
    size.map_err(|_| "give a size such as 512MiB or 2GB")
}
