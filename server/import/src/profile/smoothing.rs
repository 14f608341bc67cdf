//! The Gaussian filter that PHC runs over its velocities.

use std::sync::LazyLock;

use glam::Vec3;

/// In frames, at any frame rate.
const SIGMA: f64 = 2.0;
/// Four sigmas, where SciPy cuts its filter off.
const RADIUS: usize = 8;

static WEIGHTS: LazyLock<[f32; 2 * RADIUS + 1]> = LazyLock::new(|| {
    let bell = |tap: usize| (-0.5 * ((tap as f64 - RADIUS as f64) / SIGMA).powi(2)).exp();
    let total: f64 = (0..=2 * RADIUS).map(bell).sum();
    std::array::from_fn(|tap| (bell(tap) / total) as f32)
});

/// Filters one value a frame, with the end frames repeated.
pub fn smoothed(frames: usize, value: impl Fn(usize) -> Vec3) -> Vec<Vec3> {
    let frame_at = |place: usize| place.saturating_sub(RADIUS).min(frames - 1);
    let padded: Vec<Vec3> = (0..frames + 2 * RADIUS).map(frame_at).map(value).collect();
    let weights = &*WEIGHTS;
    let weighted = |window: &[Vec3]| window.iter().zip(weights).map(|(v, w)| v * w).sum();
    padded.windows(weights.len()).map(weighted).collect()
}
