//! Figures and names as the screen shows them.

use crate::cli::printable;

const NO_BREAK_SPACE: &str = "\u{a0}";

pub fn age(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

pub fn hit_rate(hits: u64, misses: u64) -> String {
    let all = hits as f64 + misses as f64;
    percent((all > 0.0).then(|| hits as f64 / all))
}

pub fn percent(share: Option<f64>) -> String {
    share.map_or("-".into(), |share| format!("{:.0}%", 100.0 * share))
}

/// Text that [`wrapped`] keeps on one line.
pub fn unbroken(text: &str) -> String {
    text.replace(' ', NO_BREAK_SPACE)
}

/// Printable lines of at most `width` characters, unless one word is longer.
pub fn wrapped(text: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for word in printable(text).split(' ').filter(|word| !word.is_empty()) {
        let word = word.replace(NO_BREAK_SPACE, " ");
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < width => {
                *line += &format!(" {word}");
            }
            _ => lines.push(word),
        }
    }
    lines
}
