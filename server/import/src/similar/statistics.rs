//! Means and deviations.

use glam::Vec3;
use itertools::Itertools;

/// The mean and the standard deviation of some vectors, axis by axis.
pub struct Spread {
    pub mean: Vec3,
    pub deviation: Vec3,
}

impl Spread {
    pub fn of(vectors: impl Iterator<Item = Vec3>) -> Self {
        let vectors = vectors.collect_vec();
        let count = vectors.len() as f32;
        let mean = vectors.iter().sum::<Vec3>() / count;
        let squares = vectors.iter().map(|vector| (vector - mean) * (vector - mean));
        Self { mean, deviation: (squares.sum::<Vec3>() / count).map(f32::sqrt) }
    }
}

/// The mean of rows that are `width` long and lie end to end.
pub fn column_means(rows: &[f32], width: usize) -> Vec<f32> {
    let mut means = vec![0.0; width];
    let share = width as f32 / rows.len() as f32;
    for row in rows.chunks_exact(width.max(1)) {
        means.iter_mut().zip(row).for_each(|(mean, value)| *mean += share * value);
    }
    means
}

/// Zero for no values.
pub fn rms(values: impl Iterator<Item = f32>) -> f32 {
    let (sum, count) = values.fold((0.0, 0_usize), |(sum, count), it| (sum + it * it, count + 1));
    (sum / count.max(1) as f32).sqrt()
}
