//! `motiondeck top`.

mod screen;
mod server;
mod shares;
mod words;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use console::{Term, truncate_str};
use motiondeck_shared::error::Result;
use motiondeck_shared::report::Stats;

use self::screen::Screen;
use self::server::Server;
use super::print_report;

const REFRESH: Duration = Duration::from_secs(1);
/// Of a snapshot's wrapped text.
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
    if arguments.json || !terminal.is_term() || is_dumb {
        // A snapshot is plain text, which `print_report` would strip of its escape codes.
        console::set_colors_enabled(false);
        let title = server.to_string();
        let columns = SNAPSHOT_COLUMNS;
        let rows = usize::MAX;
        print_report(
            &Screen { title, stats: &stats, earlier: None, columns, rows },
            arguments.json,
        )?;
    } else {
        // Only a terminal that has gone can fail, and then there is no one to tell.
        let _ = follow(&server, stats, &terminal);
    }
    Ok(ExitCode::SUCCESS)
}

/// Until Ctrl-C. It changes none of the terminal's modes, so no way of ending it leaves a mess.
fn follow(server: &Server, mut stats: Stats, terminal: &Term) -> io::Result<()> {
    let mut measured = Instant::now();
    let mut earlier = None;
    let mut trouble = None;
    // This moves what was on the screen into the scrollback.
    write!(io::stdout(), "{}", "\n".repeat(terminal.size().0.into()))?;
    loop {
        let title = match &trouble {
            None => format!("{server}   (Ctrl-C ends this)"),
            Some(why) => format!("As of {} s ago: {why}", measured.elapsed().as_secs()),
        };
        let (rows, columns) = terminal.size();
        let rows = usize::from(rows).saturating_sub(1);
        let columns = usize::from(columns);
        let screen = Screen { title, stats: &stats, earlier: earlier.as_ref(), columns, rows };
        let line = |line| format!("{CLEAR_LINE}{}\n", truncate_str(line, columns, ""));
        let frame: String = screen.to_string().lines().take(rows).map(line).collect();
        write!(io::stdout(), "{HOME}{frame}{CLEAR_BELOW}")?;
        io::stdout().flush()?;

        std::thread::sleep(REFRESH);
        match server.stats() {
            Ok(latest) => {
                earlier = Some((std::mem::replace(&mut stats, latest), measured.elapsed()));
                measured = Instant::now();
                trouble = None;
            }
            Err(why) => (earlier, trouble) = (None, Some(why)),
        }
    }
}
