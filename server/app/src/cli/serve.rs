//! `motiondeck serve`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use motiondeck_deck::device::Readers;
use motiondeck_deck::{ServedDeck, device, runtime};
use motiondeck_serve::{Listener, Socket, raise_descriptor_limit};
use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Error, Result};
use tokio::time::{Instant, timeout_at};

use super::sources::Sources;
use super::{log, parse_size, print_text, signals};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    sources: Sources,
    /// Where the cache lives: auto, cpu or cuda:N; or a list such as cuda:0,cuda:1, for one on each
    #[arg(long, default_value = "auto", value_delimiter = ',')]
    device: Vec<Device>,
    /// Each cache's hard limit, such as 512MiB or 2GB [default: a quarter of the device's memory]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    budget: Option<u64>,
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 8642)]
    port: u16,
    /// A Unix socket through which this user's processes share the caches
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Serve those who send this bearer token, and not this user alone [default: $MOTIONDECK_TOKEN, which ps hides]
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    token: Option<String>,
    /// Serve anyone who can reach the host, other users of this machine included
    #[arg(long)]
    no_auth: bool,
    /// Pick up files that are added, changed or deleted while serving
    #[arg(long)]
    watch: bool,
    /// Seconds that a client may keep the server waiting, for tests of the time limits
    #[arg(long, hide = true)]
    client_timeout: Option<u16>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let failure = |error| Error::io(format!("cannot serve: {error}"));
    raise_descriptor_limit();
    // The port and socket are taken first, so that a busy one is reported before a long import.
    let token = arguments.token.as_deref();
    let mut listener = Listener::bind(&arguments.host, arguments.port, token, arguments.no_auth)?;
    listener.allows_rescans = true;
    if let Some(seconds) = arguments.client_timeout {
        listener.timeouts.client = Duration::from_secs(seconds.into());
    }
    let socket = arguments.socket.as_deref().map(Socket::listen).transpose()?.map(Arc::new);
    let to_close = socket.as_ref().map(Arc::downgrade).unwrap_or_default();
    let close = move || to_close.upgrade().iter().for_each(|socket| socket.close());
    let stop = signals::handle_stop(close).map_err(failure)?;
    let readers = if socket.is_some() { Readers::Attached } else { Readers::ThisProcess };
    let spec = arguments.sources.resolve()?;
    let (caches, warnings) = device::open_caches(readers, &arguments.device, arguments.budget)?;
    let deck = ServedDeck::open(spec, caches, warnings, arguments.watch)?;
    deck.warnings().iter().for_each(|warning| log("warning", warning));
    let budgets: Vec<String> = (deck.caches().iter().map(|cache| cache.accounts()))
        .map(|cache| format!("{} on {}", ByteSize(cache.budget_bytes), cache.device))
        .collect();
    log("ready", format_args!("{} clips, with a budget of {}", deck.len(), budgets.join(" and ")));

    let url = listener.url();
    socket.iter().try_for_each(|socket| socket.serve(&deck, &url))?;
    let mut stop = stop.subscribe();
    let grace = listener.timeouts.grace();
    listener.log_viewer_link(log::Level::Info);
    let server = listener.serve(deck)?;
    print_text(&format!("listening on {url}"))?;

    let runtime = runtime::handle().map_err(failure)?;
    let _ = runtime.block_on(stop.changed());
    // The socket's calls and HTTP's requests get their time to finish side by side.
    let deadline = Instant::now() + grace;
    drop(server);
    if let Some(socket) = socket {
        let _ = runtime.block_on(async { timeout_at(deadline, socket.answered()).await });
    }
    Ok(())
}
