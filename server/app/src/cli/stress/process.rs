//! Running this command again, to play one part.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use motiondeck_shared::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::clients::{Role, Venue};
use super::event::Event;
use super::rig::Setting;
use super::scenarios::Scenario;

/// Only there to end a run that hangs: nothing is timed.
pub const PATIENCE: Duration = Duration::from_secs(120);
const PART_VARIABLE: &str = "MOTIONDECK_STRESS_PART";

#[derive(Serialize, Deserialize)]
pub enum Part {
    Scenario { scenario: Scenario, setting: Setting, socket: PathBuf },
    Client { role: Role, venue: Venue, seed: u64 },
}

impl Part {
    /// `None` in the process that the user started. Any other now ends when its parent does.
    pub fn of_this_process() -> Result<Option<Self>> {
        let Ok(text) = env::var(PART_VARIABLE) else { return Ok(None) };
        let part = serde_json::from_str(&text)
            .map_err(|_| Error::query(format!("{PART_VARIABLE} is internal; unset it")))?;
        thread::spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            std::process::exit(1);
        });
        Ok(Some(part))
    }
}

/// Dropping it kills it with no warning, as the kernel's out-of-memory killer would.
pub struct Process(Child);

impl Process {
    /// `hear` gets its events on another thread, and is dropped after the last.
    pub fn start(part: &Part, mut hear: impl FnMut(Event) + Send + 'static) -> Result<Self> {
        let start = || {
            let mut command = same_command()?;
            command.env(PART_VARIABLE, serde_json::to_string(part)?);
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()
        };
        let mut child =
            start().map_err(|error| Error::io(format!("cannot start a process: {error}")))?;
        let lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        thread::spawn(move || {
            // An interpreter's start-up hooks may print lines of their own.
            let events = lines.map_while(Result::ok).flat_map(|line| serde_json::from_str(&line));
            events.for_each(&mut hear);
        });
        Ok(Self(child))
    }

    /// How it ended, if it has.
    pub fn ending(&mut self) -> Option<String> {
        self.0.try_wait().ok()?.map(|status| status.to_string())
    }

    /// The same, for one that is known to be ending.
    pub fn wait(&mut self) -> String {
        self.0.wait().map_or_else(|error| error.to_string(), |status| status.to_string())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The whole command line, which for the wheel's entry point starts with Python's own arguments.
/// Python finds its virtual environment by the first of them.
fn same_command() -> io::Result<Command> {
    let line = fs::read("/proc/self/cmdline")?;
    let words = line.strip_suffix(&[0]).unwrap_or(&line).split(|&byte| byte == 0);
    let mut words = words.map(OsStr::from_bytes);
    let mut command = Command::new(env::current_exe()?);
    command.arg0(words.next().unwrap_or_default()).args(words);
    Ok(command)
}

/// Whether a condition comes true, well before the run would be taken for hung.
pub fn eventually(mut is_true: impl FnMut() -> Result<bool>) -> Result<bool> {
    let deadline = Instant::now() + PATIENCE / 2;
    while !is_true()? {
        if Instant::now() > deadline {
            return Ok(false);
        }
        thread::sleep(Duration::from_millis(5));
    }
    Ok(true)
}
