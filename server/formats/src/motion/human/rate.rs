//! Frame rates from files that store a frame's duration, in too few digits.

/// A single pose has no rate, and plays alike at any.
pub const POSE_FPS: f64 = 30.0;

/// The whole rate that `seconds` a frame stands for, or else its inverse. Video's 29.97 is a part
/// in a thousand from 30, and stays.
pub fn rate_of(seconds: f64) -> f64 {
    let whole = seconds.recip().round();
    let is_cut_to = |unit: f64| {
        let written = seconds / unit;
        let exact = whole.recip() / unit;
        [exact.round(), exact.floor()].iter().any(|digits| (written - digits).abs() < 1e-6)
    };
    let is_whole = (seconds * whole - 1.0).abs() < 1e-4 || is_cut_to(1e-4) || is_cut_to(1e-5);
    if is_whole { whole } else { seconds.recip() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_is_undone_and_odd_rates_stay() {
        for (seconds, rate) in [
            (0.0083333, 120.0),
            (0.00833, 120.0),
            (0.0083, 120.0),
            (0.016666, 60.0),
            (0.0167, 60.0),
            (0.033332, 30.0),
            (0.0333, 30.0),
            (0.008, 125.0),
        ] {
            assert_eq!(rate_of(seconds), rate, "{seconds}");
        }
        for seconds in [0.0333667, 0.03337, 0.016683, 0.041708, 0.03, 0.016, 4.0] {
            assert_eq!(rate_of(seconds), 1.0 / seconds);
        }
    }
}
