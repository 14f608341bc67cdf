//! Jitter: acceleration that turns round from one frame to the next, again and again.
//!
//! Acceleration alone would flag every kick, and a mean over time would flag one glitch. Noise
//! differs from both in that it reverses the acceleration in most frames.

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
    // At a low rate even smooth motion reverses, so a reversal counts by its acceleration.
    let scale = (flagger.fps / USUAL_FPS).min(1.0).powi(2) as f32 / UNIT_NOISE;
    let mut noise = vec![0.0f32; flagger.frames];
    for stride in [1, stride].into_iter().dedup() {
        for (noise, size) in noise.iter_mut().skip(stride).zip(reversals(steps, stride)) {
            *noise = noise.max(size * scale);
        }
    }

    // The estimate wavers, so a flag lasts for as long as it stays over half of the threshold.
    let threshold = flagger.thresholds[Fault::Jitter];
    let level = threshold / 2.0;
    let third = window.div_ceil(3);
    if noise.iter().filter(|&&it| it > threshold).count() < third {
        return;
    }
    let measure = |frame: usize| {
        let first = frame.saturating_sub(window / 2).min(noise.len() - window);
        let mut around = noise[first..first + window].to_vec();
        (*around.select_nth_unstable_by(window - third, f32::total_cmp).1, subject)
    };
    let measures = (0..flagger.frames).map(measure).collect_vec();
    flagger.add_over(level, Fault::Jitter, &measures, |_, worst| worst > threshold);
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
