//! `motiondeck top`: a server's stats, live or as one snapshot.

mod screen;

use std::io;
use std::mem::replace;
use std::time::{Duration, Instant};

use console::{Term, truncate_str};
use motiondeck_shared::error::Result;

use self::screen::Screen;
use super::api::Api;
use super::{print_json, print_text};
use crate::Stats;

const REFRESH: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);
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

pub fn run(arguments: Arguments) -> Result<()> {
    let server = Api::new(&arguments.url, arguments.token.as_deref(), TIMEOUT)?;
    let stats = server.stats()?;
    if arguments.json {
        print_json(&stats)?;
    } else if Term::stdout().is_term() && std::env::var_os("TERM").is_none_or(|it| it != "dumb") {
        // Only a terminal that has gone can fail, and then there is no one to tell.
        let _ = follow(&server, stats, Term::stdout());
    } else {
        console::set_colors_enabled(false);
        let screen = Screen { stats: &stats, earlier: None, columns: SNAPSHOT_COLUMNS };
        print_text(&screen.lines(&server.address.to_string(), usize::MAX).join("\n"))?;
    }
    Ok(())
}

/// Redraws until Ctrl-C. The terminal's modes stay as they are, so no way of ending leaves a mess.
fn follow(server: &Api, mut stats: Stats, terminal: Term) -> io::Result<()> {
    let mut measured = Instant::now();
    let mut earlier = Ok(None);
    // This moves what was on the screen into the scrollback.
    terminal.write_str(&"\n".repeat(terminal.size().0.into()))?;
    loop {
        let title = match &earlier {
            Ok(_) => format!("{}   (Ctrl-C ends this)", server.address),
            Err(why) => format!("As of {} s ago: {why}", measured.elapsed().as_secs()),
        };
        let (rows, columns) = terminal.size();
        let rows = usize::from(rows).saturating_sub(1);
        let columns = usize::from(columns);
        let screen = Screen { stats: &stats, earlier: earlier.unwrap_or_default(), columns };
        let line = |line: &String| format!("{CLEAR_LINE}{}\n", truncate_str(line, columns, ""));
        let frame: String = screen.lines(&title, rows).iter().take(rows).map(line).collect();
        terminal.write_str(&format!("{HOME}{frame}{CLEAR_BELOW}"))?;

        std::thread::sleep(REFRESH);
        earlier = server.stats().map(|latest| {
            let ago = replace(&mut measured, Instant::now()).elapsed();
            Some((replace(&mut stats, latest), ago))
        });
    }
}
