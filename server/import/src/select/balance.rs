//! Weights that give each value of a column an equal share of the draws.

use itertools::Itertools;
use motiondeck_shared::error::{Error, Result};

use super::Selected;
use crate::table::Table;

/// For each of a column's values, the positions of the clips that have it. Those with no value
/// count as having one more.
pub fn values(table: &Table, column: &str, clips: &[Selected]) -> Result<Vec<Vec<usize>>> {
    let parts = clips.iter().map(|clip| (clip.part.id, clip.range)).collect_vec();
    let values = table.groups(column, &parts)?;
    let total = clips.len();
    match values.get("").map(Vec::len) {
        None => {}
        Some(count) if count == total => {
            let why = format!("none of the {total} clips has a `{column}`");
            return Err(Error::query(format!("--balance: {why}; choose another column")));
        }
        Some(count) => log::warn!(
            "{count} of {total} clips have no `{column}`, and together get the share of one value; \
             `--where {column}!=` leaves them out"
        ),
    }
    Ok(values.into_values().collect())
}

/// Weighs the clips on one side of a split as if a value were drawn first, and then one of its
/// clips by their present weights. The new weights average 1.
pub fn weigh(clips: &mut [Selected], values: &[Vec<usize>], is_on_side: impl Fn(usize) -> bool) {
    let mut chances = vec![0.0; clips.len()];
    for members in values {
        let members = members.iter().copied().filter(|&at| is_on_side(at));
        let members = members.filter(|&at| clips[at].weight > 0.0);
        let total: f64 = members.clone().map(|at| clips[at].weight).sum();
        members.for_each(|at| chances[at] += clips[at].weight / total);
    }
    let side = (0..clips.len()).filter(|&at| is_on_side(at));
    let mean = chances.iter().sum::<f64>() / side.clone().count() as f64;
    if mean > 0.0 {
        side.for_each(|at| clips[at].weight = chances[at] / mean);
    }
}
