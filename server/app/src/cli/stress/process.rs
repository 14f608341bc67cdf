//! Child processes, which run this same command, and the events that they send to their parent.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, fmt, fs, thread};

use bytesize::ByteSize;
use motiondeck_cache::host::own_status;
use motiondeck_shared::error::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Ends a run that hangs. No promise is checked against the clock.
pub const HANG_TIMEOUT: Duration = Duration::from_secs(120);
const TASK_VARIABLE: &str = "MOTIONDECK_STRESS_TASK";

/// What a process tells its parent, as one line of JSON on its stdout.
#[derive(Serialize, Deserialize)]
pub enum Event {
    Counted(Counts),
    /// A measurement by name. The report keeps the largest of each name.
    Figure(String, u64),
    /// A client has done its work once.
    Ready,
    /// The run has failed, for this reason.
    Broken(String),
    /// The scenario has ended.
    Done,
}

impl Event {
    pub fn send(&self) {
        let line = serde_json::to_string(self).expect("events are plain data") + "\n";
        // If the parent has gone, this process is about to end too.
        let _ = io::stdout().write_all(line.as_bytes());
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Counts {
    pub reads: u64,
    pub wrong_poses: u64,
    pub evictions: u64,
    pub peak_bytes: u64,
    /// Pins and requests that were turned down, as the promises allow.
    pub refusals: u64,
    pub kills: u64,
}

impl Counts {
    pub fn send(self) {
        Event::Counted(self).send();
    }

    pub fn add(&mut self, more: Self) {
        self.reads += more.reads;
        self.wrong_poses += more.wrong_poses;
        self.evictions += more.evictions;
        self.peak_bytes = self.peak_bytes.max(more.peak_bytes);
        self.refusals += more.refusals;
        self.kills += more.kills;
    }
}

/// Writes the counts as the columns of the report's table.
impl fmt::Display for Counts {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { reads, wrong_poses, evictions, refusals, kills, .. } = self;
        let peak = ByteSize(self.peak_bytes).to_string();
        write!(out, "{reads:12}{wrong_poses:12}{evictions:12}{peak:>12}{refusals:12}{kills:12}")
    }
}

pub fn count_refusal() {
    Counts { refusals: 1, ..Counts::default() }.send();
}

pub fn figure(name: &str, value: u64) {
    Event::Figure(name.into(), value).send();
}

/// Fails the run unless the promise with this number in docs/memory.md `is_kept`.
pub fn promise(number: u8, is_kept: bool, otherwise: impl fmt::Display) {
    if !is_kept {
        Event::Broken(format!("promise {number}: {otherwise}")).send();
    }
}

/// This process's task, or `None` if the user started it. A child now ends when its parent does.
pub fn own_task<T: DeserializeOwned>() -> Result<Option<T>> {
    let Ok(text) = env::var(TASK_VARIABLE) else { return Ok(None) };
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(1);
    });
    let internal = |_| Error::query(format!("{TASK_VARIABLE} is internal; unset it"));
    serde_json::from_str(&text).map(Some).map_err(internal)
}

/// A child process. Dropping it kills it with no warning, as the out-of-memory killer would.
pub struct Process(Child);

impl Process {
    /// `on_event` runs on another thread, and is dropped after the last event.
    pub fn start(
        task: &impl Serialize,
        on_event: impl FnMut(Event) + Send + 'static,
    ) -> Result<Self> {
        let spawn = || {
            // For the wheel's entry point the command line starts with Python's own arguments, and
            // Python finds its virtual environment by the first of them.
            let line = fs::read("/proc/self/cmdline")?;
            let words = line.strip_suffix(&[0]).unwrap_or(&line).split(|&byte| byte == 0);
            let mut words = words.map(OsStr::from_bytes);
            let mut command = Command::new(env::current_exe()?);
            command.arg0(words.next().unwrap_or_default()).args(words);
            command.env(TASK_VARIABLE, serde_json::to_string(task)?);
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()
        };
        let mut child =
            spawn().map_err(|why| Error::io(format!("cannot start a process: {why}")))?;
        let lines = BufReader::new(child.stdout.take().expect("stdout is piped")).lines();
        // Lines that are no event are skipped, since an interpreter's start-up hooks may print some.
        let events = lines.map_while(Result::ok).flat_map(|line| serde_json::from_str(&line));
        thread::spawn(move || events.for_each(on_event));
        Ok(Self(child))
    }

    /// How the process ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().ok()?
    }

    /// Waits for the process to end, and says how it did.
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

/// Whether a condition comes true, well before the run would be taken for hung.
pub fn eventually(mut is_true: impl FnMut() -> Result<bool>) -> Result<bool> {
    let deadline = Instant::now() + HANG_TIMEOUT / 2;
    while !is_true()? {
        if Instant::now() > deadline {
            return Ok(false);
        }
        thread::sleep(Duration::from_millis(5));
    }
    Ok(true)
}

/// A number from this process's `/proc/self/status`, where sizes are in KiB.
pub fn status(name: &str) -> Result<u64> {
    own_status(name).ok_or_else(|| Error::io(format!("cannot read `{name}` in /proc/self/status")))
}

/// This process's memory that it shares with no file and no other process.
pub fn private_bytes() -> Result<u64> {
    Ok(status("RssAnon:")? << 10)
}
