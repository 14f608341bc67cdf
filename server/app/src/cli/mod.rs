//! The command line. Results go to stdout, and warnings and errors to stderr.

mod bench;
mod doctor;
mod info;
mod serve;
mod sources;
mod workload;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use serde::Serialize;

/// Bad usage or input, as clap exits too. A check that ran and failed exits 1.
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
    Info(info::Arguments),
    /// Check this machine's GPU against the CPU. Run it once on a new GPU
    Doctor(doctor::Arguments),
    /// Time `sample`, and measure what a frame costs
    Bench(bench::Arguments),
}

/// Runs the command that `arguments` name. The first is the program's own name.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let outcome = match Arguments::parse_from(arguments).command {
        Command::Serve(arguments) => serve::run(arguments),
        Command::Info(arguments) => info::run(arguments),
        Command::Doctor(arguments) => doctor::run(arguments),
        Command::Bench(arguments) => bench::run(arguments),
    };
    outcome.unwrap_or_else(|error| {
        log("error", error);
        ExitCode::from(BAD_INPUT)
    })
}

// These two ignore a closed pipe, where `println!` would panic.

pub(crate) fn log(level: &str, message: impl Display) {
    let _ = writeln!(std::io::stderr(), "{level}: {message}");
}

fn print(result: impl Display) {
    let _ = writeln!(std::io::stdout(), "{}", result.to_string().trim_end());
}

fn print_report(report: &(impl Display + Serialize), as_json: bool) {
    if as_json {
        print(serde_json::to_string_pretty(report).expect("reports are plain data"));
    } else {
        print(report);
    }
}
