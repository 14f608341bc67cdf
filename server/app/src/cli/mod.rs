//! The command line. Results go to stdout, and warnings and errors to stderr.

mod api;
mod bench;
mod check;
mod doctor;
mod export;
mod info;
mod plan;
mod score;
mod select;
mod serve;
mod signals;
mod sources;
mod store;
mod stress;
mod thresholds;
mod top;
mod workload;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use bytesize::ByteSize;
use clap::{Parser, Subcommand};
use motiondeck_shared::error::{Error, Result};
use serde::Serialize;

/// The exit code for bad usage or input, which is also clap's. A check that ran and failed exits 1.
const BAD_INPUT: u8 = 2;

/// Motion clips in a pinned GPU cache, for trainers and a browser viewer.
#[derive(Parser)]
#[command(name = "motiondeck", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve clips over HTTP, with the viewer. With no source, serve the demo
    Serve(serve::Arguments),
    /// List the clips and skeletons in sources, and what was skipped and why
    Info(WithJson<info::Arguments>),
    /// Scan for bad clips: floating, penetration, skating, jumps and limits. Exits 1 if it finds any
    Check(WithJson<check::Arguments>),
    /// Filter, clean, balance and split clips, and write a manifest of them
    Select(WithJson<select::Arguments>),
    /// Score saved rollouts against their clips, as PHC, SONIC, HoloMotion or mjlab does
    Score(WithJson<score::Arguments>),
    /// Convert sources to a .deck file, or to the format of another library
    Export(WithJson<export::Arguments>),
    /// Say what fits on a GPU beside the simulator and the policy, and which settings to use
    Plan(WithJson<plan::Arguments>),
    /// Show the store of imported clips, or clear it
    Store(WithJson<store::Arguments>),
    /// Show a server's memory live: its caches and their holders, the GPUs and the host
    Top(top::Arguments),
    /// Check this machine's GPU against the CPU. Run it once on a new GPU
    Doctor(WithJson<doctor::Arguments>),
    /// Test the cache's promises under load, on this machine. Exits 1 if one is broken
    Stress(WithJson<stress::Arguments>),
    /// Time `sample`, and measure what a frame costs
    Bench(WithJson<bench::Arguments>),
}

// The arguments of a command that ends in a report.
#[derive(clap::Args)]
struct WithJson<A: clap::Args> {
    #[command(flatten)]
    arguments: A,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

/// Runs the command that `arguments` name. The first is the program's own name.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    signals::ignore_file_size_limit();
    motiondeck_import::progress::enable();
    if log::set_logger(&Stderr).is_ok() {
        log::set_max_level(log::LevelFilter::Info);
    }
    let has_passed = match Arguments::parse_from(arguments).command {
        Command::Serve(arguments) => serve::run(arguments).map(|()| true),
        Command::Info(it) => info::run(it.arguments, it.json).map(|()| true),
        Command::Check(it) => check::run(it.arguments, it.json),
        Command::Select(it) => select::run(it.arguments, it.json).map(|()| true),
        Command::Score(it) => score::run(it.arguments, it.json).map(|()| true),
        Command::Export(it) => export::run(it.arguments, it.json).map(|()| true),
        Command::Plan(it) => plan::run(it.arguments, it.json),
        Command::Store(it) => store::run(it.arguments, it.json).map(|()| true),
        Command::Top(arguments) => top::run(arguments).map(|()| true),
        Command::Doctor(it) => doctor::run(it.arguments, it.json),
        Command::Stress(it) => stress::run(it.arguments, it.json),
        Command::Bench(it) => bench::run(it.arguments, it.json).map(|()| true),
    };
    match has_passed {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => return ExitCode::FAILURE,
        Err(error) => log("error", error),
    }
    ExitCode::from(BAD_INPUT)
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    text.parse().map(|ByteSize(bytes)| bytes).map_err(|_| "give a size such as 512MiB or 2GB")
}

/// Writes the libraries' records to stderr.
struct Stderr;

impl log::Log for Stderr {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("motiondeck")
    }

    fn log(&self, record: &log::Record) {
        match record.level() {
            _ if !self.enabled(record.metadata()) => {}
            log::Level::Error => log("error", record.args()),
            log::Level::Warn => log("warning", record.args()),
            _ => drop(writeln!(io::stderr(), "{}", printable(&record.args().to_string()))),
        }
    }

    fn flush(&self) {}
}

/// Writes a line to stderr. Unlike `eprintln!`, this does not panic on a closed pipe.
fn log(level: &str, message: impl Display) {
    let _ = writeln!(io::stderr(), "{level}: {}", printable(&message.to_string()));
}

/// Names come from files and from other processes, and must not break a line or drive the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// A report's text keeps its line breaks, so it must put each name through [`printable`] itself.
fn print_report(report: &(impl Display + Serialize), as_json: bool) -> Result<()> {
    if as_json { print_json(report) } else { print_text(&report.to_string()) }
}

fn print_json(report: &impl Serialize) -> Result<()> {
    let mut json = String::new();
    for character in serde_json::to_string_pretty(report).expect("reports are plain data").chars() {
        match character {
            // JSON allows these control characters in strings, and one of them means `ESC [`.
            '\u{7f}'..='\u{9f}' => json += &format!("\\u{:04x}", u32::from(character)),
            _ => json.push(character),
        }
    }
    print_text(&json)
}

/// Writes lines to stdout. A reader that has left, as `head` does, is no error.
fn print_text(text: &str) -> Result<()> {
    let text = Vec::from_iter(text.trim_end().lines().map(printable)).join("\n");
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::io(format!("cannot write the report: {error}")))
        }
        _ => Ok(()),
    }
}
