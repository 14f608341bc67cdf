//! A bar on the terminal, for an import that takes long enough to need one.

use std::io::{self, IsTerminal};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const PATIENCE: Duration = Duration::from_millis(500);
/// Within one huge file, the spinner, the clock and the count of clips still move.
const TEMPLATE: &str = "{spinner} importing {wide_bar} {pos}/{len} files, {msg} clips, {elapsed}";

/// Counted by the threads that read.
#[derive(Default)]
pub struct Progress {
    files: AtomicU64,
    clips: AtomicU64,
}

impl Progress {
    pub fn count_file(&self) {
        self.files.fetch_add(1, Relaxed);
    }

    pub fn count_clip(&self) {
        self.clips.fetch_add(1, Relaxed);
    }

    /// A function that draws the bar, which goes when that is dropped.
    pub fn display(&self, files: usize, is_wanted: bool) -> impl FnMut() {
        let start = Instant::now();
        let mut bar = None;
        let is_wanted = is_wanted && io::stderr().is_terminal();
        move || {
            if is_wanted && start.elapsed() >= PATIENCE {
                let bar = bar.get_or_insert_with(|| new_bar(files, start));
                bar.set_position(self.files.load(Relaxed));
                bar.set_message(self.clips.load(Relaxed).to_string());
            }
        }
    }
}

fn new_bar(files: usize, start: Instant) -> ProgressBar {
    ProgressBar::new(files as u64)
        .with_style(ProgressStyle::with_template(TEMPLATE).expect("the template is sound"))
        .with_message("0")
        .with_elapsed(start.elapsed())
        .with_finish(ProgressFinish::AndClear)
}
