//! `motiondeck serve`.

use std::io;
use std::net::TcpListener;
use std::process::ExitCode;

use bytesize::ByteSize;
use tokio::signal::unix::{SignalKind, signal};

use super::sources::Sources;
use super::{log, print};
use crate::deck::listen;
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
    /// Serve only those who send this bearer token [default: $MOTIONDECK_TOKEN, which ps hides]
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    token: Option<String>,
    /// Allow a host other than loopback, open to anyone who can reach it
    #[arg(long)]
    no_auth: bool,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let access = http::Access::new(arguments.token.as_deref(), arguments.no_auth)?;
    // The port is taken first, so that a busy one is reported before a long import.
    let listener = listen(&arguments.host, arguments.port, &access)?;
    let (sources, options) = arguments.sources.resolve()?;
    let options = OpenOptions { device: arguments.device, budget: arguments.budget, ..options };
    let deck = Deck::open(&sources, &options)?;
    deck.warnings().iter().for_each(|warning| log("warning", warning));
    let cache = deck.caches()[0].accounts();
    let (clips, budget) = (deck.len(), ByteSize(cache.budget_bytes));
    log("ready", format_args!("{clips} clips, with a budget of {budget} on {}", cache.device));

    serve_until_signal(deck, listener, access)
        .map_err(|error| Error::Io(format!("cannot serve: {error}")))?;
    Ok(ExitCode::SUCCESS)
}

fn serve_until_signal(deck: Deck, listener: TcpListener, access: http::Access) -> io::Result<()> {
    crate::runtime::handle()?.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let url = format!("http://{}", listener.local_addr()?);
        access.viewer_link(&url).inspect(|link| log("viewer", link));
        print(format_args!("listening on {url}"))?;
        tokio::select! {
            served = http::serve(deck, listener, access) => served,
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        }
    })
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let size = text.parse().map(|ByteSize(bytes)| bytes);
    size.map_err(|_| "give a size such as 512MiB or 2GB")
}
