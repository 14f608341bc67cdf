//! Progress bars for long work.

use std::io::{self, IsTerminal};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// A job that ends sooner than this shows no bar.
const DELAY: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);

static IS_ENABLED: AtomicBool = AtomicBool::new(false);

/// Lets bars be drawn when stderr is a terminal. The command line and the Python package call this.
/// A Rust program that uses the library keeps its terminal to itself.
pub fn enable() {
    IS_ENABLED.store(true, Relaxed);
}

/// A bar such as "checking 12/40 clips", with any message after that. It appears once the job has
/// taken a while, and goes when it is dropped.
pub fn bar(verb: &str, length: usize, unit: &str) -> ProgressBar {
    let template =
        format!("{{spinner}} {verb} {{wide_bar}} {{pos}}/{{len}} {unit}{{msg}}, {{elapsed}}");
    let bar = ProgressBar::with_draw_target(Some(length as u64), ProgressDrawTarget::hidden())
        .with_style(ProgressStyle::with_template(&template).expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear);
    if IS_ENABLED.load(Relaxed) && io::stderr().is_terminal() {
        let weak = bar.downgrade();
        let _ = thread::Builder::new().spawn(move || {
            thread::sleep(DELAY);
            if let Some(bar) = weak.upgrade() {
                bar.set_draw_target(ProgressDrawTarget::stderr());
                bar.enable_steady_tick(TICK);
            }
        });
    }
    bar
}
