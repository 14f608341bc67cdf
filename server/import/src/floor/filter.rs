//! Filters over one value a frame. Each takes a radius in frames, and reflects the clip at its ends.

use std::iter::Sum;
use std::ops::{Div, Range};

use glam::Vec2;

/// A wider window would only be slow, since no real clip has the frame rate for it.
const MAX_RADIUS: f64 = 1000.0;

/// A time in frames, and at least one.
pub fn frames_in(seconds: f64, fps: f64) -> usize {
    (seconds * fps).round().clamp(1.0, MAX_RADIUS) as usize
}

/// The values with `radius` more at each end, as if the clip played backwards from there.
pub fn reflected<T: Copy>(values: &[T], radius: usize) -> Vec<T> {
    let period = (2 * (values.len() - 1)).max(1);
    let value = |place: usize| {
        let phase = place.abs_diff(radius) % period;
        values[phase.min(period - phase)]
    };
    (0..values.len() + 2 * radius).map(value).collect()
}

/// What `reduce` makes of the window around each value.
pub fn around<T: Copy, U>(values: &[T], radius: usize, reduce: impl FnMut(&[T]) -> U) -> Vec<U> {
    reflected(values, radius).windows(2 * radius + 1).map(reduce).collect()
}

pub fn max(window: &[f32]) -> f32 {
    window.iter().copied().fold(f32::MIN, f32::max)
}

pub fn min(window: &[f32]) -> f32 {
    window.iter().copied().fold(f32::MAX, f32::min)
}

/// A mean with triangular weights, which end within `radius`.
pub fn smooth<T: Copy + Sum + Div<f32, Output = T>>(values: &[T], radius: usize) -> Vec<T> {
    let mean = |window: &[T]| window.iter().copied().sum::<T>() / window.len() as f32;
    around(&around(values, radius / 2, mean), radius / 2, mean)
}

/// The median of each component.
pub fn median_velocity(values: &[Vec2], radius: usize) -> Vec<Vec2> {
    around(values, radius, |window| {
        Vec2::from([0, 1].map(|axis| {
            let mut components = Vec::from_iter(window.iter().map(|it| it[axis]));
            *components.select_nth_unstable_by(radius, f32::total_cmp).1
        }))
    })
}

/// The stretches of `frames` in which something holds.
pub fn runs(frames: Range<usize>, holds: impl Fn(usize) -> bool) -> Vec<Range<usize>> {
    let mut runs = Vec::<Range<usize>>::new();
    for frame in frames.filter(|&frame| holds(frame)) {
        match runs.last_mut() {
            Some(run) if run.end == frame => run.end += 1,
            _ => runs.push(frame..frame + 1),
        }
    }
    runs
}
