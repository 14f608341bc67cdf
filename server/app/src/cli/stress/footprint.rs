//! What this process takes of the host, by the kernel's count.

use std::time::Duration;
use std::{fs, io, thread};

use motiondeck_shared::error::{Error, Result};

/// All of its memory that is in RAM.
pub fn resident_bytes() -> Result<u64> {
    Ok(status("VmRSS:")? << 10)
}

/// The part that it shares with no file and no other process.
pub fn private_bytes() -> Result<u64> {
    Ok(status("RssAnon:")? << 10)
}

pub fn threads() -> Result<u64> {
    status("Threads:")
}

pub fn descriptors() -> Result<u64> {
    Ok(fs::read_dir("/proc/self/fd").map_err(unreadable)?.count() as u64)
}

/// How far [`private_bytes`] rose at any point of some work. It looks every millisecond.
pub fn peak_growth(work: impl FnOnce() -> Result<()> + Send) -> Result<u64> {
    let before = private_bytes()?;
    thread::scope(|scope| {
        let worker = scope.spawn(work);
        let mut peak = before;
        while !worker.is_finished() {
            peak = peak.max(private_bytes()?);
            thread::sleep(Duration::from_millis(1));
        }
        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        Ok(peak.max(private_bytes()?) - before)
    })
}

fn status(key: &str) -> Result<u64> {
    let text = fs::read_to_string("/proc/self/status").map_err(unreadable)?;
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next());
    let number = value.and_then(|value| value.parse().ok());
    number.ok_or_else(|| unreadable(io::Error::other(format!("it has no `{key}`"))))
}

fn unreadable(error: io::Error) -> Error {
    Error::io(format!("cannot measure this process through /proc/self: {error}"))
}
