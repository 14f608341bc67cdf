//! Jitter: acceleration that turns round from one frame to the next, again and again.
//!
//! Acceleration alone would flag every kick, and a mean over time would flag one glitch. Noise
//! differs from both in that it reverses the acceleration in most frames.

use std::ops::Range;

use glam::Vec3;
use itertools::Itertools;
use motiondeck_shared::quality::Fault;

use super::Flagger;

/// Faster clips are also measured at about this rate, so that resampling hides no noise.
const USUAL_FPS: f64 = 30.0;
/// A frame's jitter is the size that a third of the reversals within this window reach.
const WINDOW_SECONDS: f64 = 1.0;
/// That size for white noise whose standard deviation is one.
const UNIT_NOISE: f32 = 1.47;

/// `steps` are the changes from each frame to the next.
pub fn check(subject: &str, steps: &[Vec3], flagger: &mut Flagger) {
    let stride = (flagger.fps / USUAL_FPS).round().max(1.0) as usize;
    let window = (WINDOW_SECONDS * flagger.fps).round().max(3.0) as usize;
    if steps.len() < window {
        return;
    }
    let threshold = flagger.thresholds[Fault::Jitter];
    // At a low rate even smooth motion reverses, so a reversal counts by its acceleration.
    let scale = (flagger.fps / USUAL_FPS).min(1.0).powi(2) as f32 / UNIT_NOISE;
    let mut measures = vec![(0.0f32, subject); flagger.frames];
    for stride in [1, stride].into_iter().dedup() {
        let mut sizes = vec![0.0; stride];
        sizes.extend(reversals(steps, stride).iter().map(|size| size * scale));
        sizes.resize(flagger.frames, 0.0);
        if sizes.iter().filter(|&&size| size > threshold).count() < window / stride / 3 {
            continue;
        }
        for (frames, start) in measures.chunks_mut(stride).zip((0usize..).step_by(stride)) {
            let first = start.saturating_sub(window / 2).min(sizes.len() - window);
            let noise = noise(&sizes[first..first + window], stride);
            frames.iter_mut().for_each(|frame| frame.0 = frame.0.max(noise));
        }
    }
    // The estimate wavers, so a flag lasts for as long as it stays over half of the threshold. A
    // run's footfalls can pass for noise in a few windows, but not in so many in a row.
    let counts = |run: Range<usize>, worst| worst > threshold && run.len() >= window / 2;
    flagger.add_over(threshold / 2.0, Fault::Jitter, &measures, counts);
}

/// The size that a third of the reversals reach. Resampling smooths the frames that it puts between
/// the original ones, so each series of frames that are `stride` apart is judged alone.
fn noise(sizes: &[f32], stride: usize) -> f32 {
    let of_series = |first: usize| {
        let mut series = sizes[first..].iter().copied().step_by(stride).collect_vec();
        let rank = series.len() * 2 / 3;
        *series.select_nth_unstable_by(rank, f32::total_cmp).1
    };
    (0..stride).map(of_series).fold(0.0, f32::max)
}

/// From frame `stride` on: the smaller of two successive second differences if they oppose each
/// other, and otherwise zero.
fn reversals(steps: &[Vec3], stride: usize) -> Vec<f32> {
    let moves = steps.windows(stride).map(|steps| steps.iter().sum::<Vec3>()).collect_vec();
    let changes = moves.iter().zip(moves.iter().skip(stride)).map(|(a, b)| *b - *a).collect_vec();
    let size =
        |(a, b): (&Vec3, &Vec3)| if a.dot(*b) < 0.0 { a.length().min(b.length()) } else { 0.0 };
    changes.iter().zip(changes.iter().skip(stride)).map(size).collect()
}
