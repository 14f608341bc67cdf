//! `motiondeck top`: a server's stats, live or as one snapshot.

mod screen;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use console::{Term, truncate_str};
use motiondeck_deck::remote::{Address, Fault, network};
use motiondeck_deck::token::Token;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::report::Stats;
use reqwest::{StatusCode, Url};
use serde_json::Value;

use self::screen::Screen;
use super::{print_json, print_text};

const REFRESH: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);
/// Far above the stats of a server with every lease taken.
const MAX_RESPONSE_BYTES: usize = 32 << 20;
const SNAPSHOT_COLUMNS: usize = 100;

const HOME: &str = "\x1b[H";
const CLEAR_LINE: &str = "\x1b[2K";
const CLEAR_BELOW: &str = "\x1b[J";

#[derive(clap::Args)]
pub struct Arguments {
    /// The address that `serve` or `deck.serve()` gave
    #[arg(default_value = "http://127.0.0.1:8642")]
    url: String,
    /// The server's bearer token [default: $MOTIONDECK_TOKEN, which ps hides]
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    token: Option<String>,
    /// Print one snapshot as JSON, as /v1/stats has it
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let server = Server::new(&arguments.url, arguments.token.as_deref())?;
    let stats = server.stats()?;
    let terminal = Term::stdout();
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    if arguments.json {
        print_json(&stats)?;
    } else if !terminal.is_term() || is_dumb {
        console::set_colors_enabled(false);
        let title = server.address.to_string();
        let screen = Screen {
            title,
            stats: &stats,
            earlier: None,
            columns: SNAPSHOT_COLUMNS,
            rows: usize::MAX,
        };
        print_text(&screen.lines().join("\n"))?;
    } else {
        // Only a terminal that has gone can fail, and then there is no one to tell.
        let _ = follow(&server, stats, &terminal);
    }
    Ok(ExitCode::SUCCESS)
}

/// Redraws until Ctrl-C. The terminal's modes stay as they are, so no way of ending leaves a mess.
fn follow(server: &Server, mut stats: Stats, terminal: &Term) -> io::Result<()> {
    let mut measured = Instant::now();
    let mut earlier = None;
    let mut failure = None;
    // This moves what was on the screen into the scrollback.
    write!(io::stdout(), "{}", "\n".repeat(terminal.size().0.into()))?;
    loop {
        let title = match &failure {
            None => format!("{}   (Ctrl-C ends this)", server.address),
            Some(why) => format!("As of {} s ago: {why}", measured.elapsed().as_secs()),
        };
        let (rows, columns) = terminal.size();
        let rows = usize::from(rows).saturating_sub(1);
        let columns = usize::from(columns);
        let screen = Screen { title, stats: &stats, earlier: earlier.as_ref(), columns, rows };
        let line = |line: &String| format!("{CLEAR_LINE}{}\n", truncate_str(line, columns, ""));
        let frame: String = screen.lines().iter().take(rows).map(line).collect();
        write!(io::stdout(), "{HOME}{frame}{CLEAR_BELOW}")?;
        io::stdout().flush()?;

        std::thread::sleep(REFRESH);
        match server.stats() {
            Ok(latest) => {
                earlier = Some((std::mem::replace(&mut stats, latest), measured.elapsed()));
                measured = Instant::now();
                failure = None;
            }
            Err(why) => {
                earlier = None;
                failure = Some(why);
            }
        }
    }
}

struct Server {
    address: Address,
    stats_url: Url,
    token: Option<Token>,
}

impl Server {
    /// Takes a URL, or just `HOST:PORT`.
    fn new(given: &str, token: Option<&str>) -> Result<Self> {
        let text = if given.contains("://") { given.into() } else { format!("http://{given}") };
        let url = Url::parse(&text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let Some(mut stats_url) = url.filter(|_| !given.starts_with(['/', '.'])) else {
            let why = "give the URL that the server printed, as in http://127.0.0.1:8642";
            return Err(Error::query(why));
        };
        stats_url.set_path(&format!("{}/v1/stats", stats_url.path().trim_end_matches('/')));
        Ok(Self { address: Address::parse(&text)?, stats_url, token: Token::find(token)? })
    }

    fn stats(&self) -> Result<Stats> {
        let response = network::wait(async || self.fetch().await);
        let (status, body) = response.flatten().map_err(|fault| fault.at(&self.address))?;
        let why = match (status, serde_json::from_slice(&body)) {
            (StatusCode::OK, Ok(stats)) => return Ok(stats),
            (StatusCode::UNAUTHORIZED, _) if self.token.is_some() => {
                "refuses the token; use the one that it was started with".into()
            }
            (StatusCode::UNAUTHORIZED, _) => {
                "needs its token; set --token or MOTIONDECK_TOKEN".into()
            }
            _ => {
                match serde_json::from_slice::<Value>(&body).unwrap_or_default()["error"]["message"]
                    .as_str()
                {
                    Some(message) => format!("answers {status}: {message}"),
                    None => format!(
                        "answers {status} with no stats; is it a motiondeck of this version?"
                    ),
                }
            }
        };
        Err(Error::io(format!("{} {why}", self.address)))
    }

    async fn fetch(&self) -> Result<(StatusCode, Vec<u8>), Fault> {
        let client = network::client(self.stats_url.host_str())?;
        let mut request = client.get(self.stats_url.clone()).timeout(TIMEOUT);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.reveal());
        }
        let silent = |error: reqwest::Error| {
            if error.is_timeout() {
                Fault::Unavailable(format!("it has not answered in {TIMEOUT:?}"))
            } else {
                Fault::of(&error)
            }
        };
        let mut response = request.send().await.map_err(silent)?;
        let mut body = Vec::new();
        while body.len() < MAX_RESPONSE_BYTES
            && let Some(chunk) = response.chunk().await.map_err(silent)?
        {
            body.extend(chunk);
        }
        Ok((response.status(), body))
    }
}
