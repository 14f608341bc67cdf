//! Child processes, which run this same command, and the events that they send to their parent.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{env, fmt, fs, thread};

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
    /// A count or a measurement, by name.
    Figure(String, u64),
    /// A client has done its work once.
    Ready,
    /// The scenario has ended, and why if it has failed.
    End(Option<String>),
}

impl Event {
    pub fn send(&self) {
        let line = serde_json::to_string(self).expect("events are plain data") + "\n";
        // If the parent has gone, this process is about to end too.
        let _ = io::stdout().write_all(line.as_bytes());
    }
}

pub fn figure(name: &str, value: u64) {
    Event::Figure(name.into(), value).send();
}

/// Fails the run unless the promise with this number in docs/memory.md `is_kept`.
pub fn promise(number: u8, is_kept: bool, otherwise: impl fmt::Display) {
    if !is_kept {
        Event::End(Some(format!("promise {number}: {otherwise}"))).send();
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
pub struct Process {
    child: Child,
    /// Disconnects when the process has died.
    pub events: Receiver<Event>,
}

impl Process {
    pub fn start(task: &impl Serialize) -> Result<Self> {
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
        let mut read = lines.map_while(Result::ok).flat_map(|line| serde_json::from_str(&line));
        let (sender, events) = mpsc::channel();
        thread::spawn(move || read.try_for_each(|event| sender.send(event)));
        Ok(Self { child, events })
    }

    /// Kills the process unless it has died, and says how it ended.
    pub fn end(&mut self) -> String {
        let _ = self.child.kill();
        self.child.wait().map_or_else(|error| error.to_string(), |status| status.to_string())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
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
