//! Setting clips aside for testing.

use itertools::Itertools;
use motiondeck_shared::error::{Error, Result};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Selected;

/// A seeded split.
pub struct Split {
    /// The share of the clips that are for testing, between 0 and 1.
    pub share: f64,
    /// The same seed and clips give the same split, in whatever order the clips come.
    pub seed: u64,
}

/// A group of related clips, and its place in the queue for testing.
struct Candidate<'a> {
    group: &'a [usize],
    /// How far through its stratum's shuffled groups it comes, from 0 to 1.
    progress: f64,
    is_last_of_stratum: bool,
}

impl Split {
    /// Says of each clip whether it is for testing. `groups` and `strata` hold positions in `clips`.
    /// A group stays together, and each stratum gives up about the same share.
    pub(super) fn choose(
        &self,
        clips: &[Selected],
        groups: &[Vec<usize>],
        strata: &[Vec<usize>],
    ) -> Result<Vec<bool>> {
        if groups.len() < 2 {
            let why = "a clip stays with its mirror, copies and parts, and there is no other";
            return Err(Error::query(format!("--split has nothing to set aside: {why}")));
        }
        let wanted = self.share * clips.len() as f64;
        let mut queue = self.queue(clips, groups, strata);
        // Each stratum keeps a group for training, unless too few clips would be left for testing.
        let spare = queue.iter().take_while(|it| !it.is_last_of_stratum).collect_vec();
        let is_enough = spare.iter().map(|it| it.group.len()).sum::<usize>() as f64 >= wanted;
        queue.truncate(if is_enough { spare.len() } else { queue.len() - 1 });

        let mut chosen = Vec::new();
        for Candidate { group, .. } in &queue {
            let comes_closer = chosen.len() as f64 + group.len() as f64 / 2.0 <= wanted;
            if comes_closer {
                chosen.extend(*group);
            }
        }
        if chosen.is_empty() {
            chosen.extend(queue.iter().map(|it| it.group).min_by_key(|it| it.len()).unwrap_or(&[]));
        }
        let mut is_test = vec![false; clips.len()];
        chosen.into_iter().for_each(|at: usize| is_test[at] = true);
        Ok(is_test)
    }

    /// Shuffles the groups, and spreads each stratum's evenly through the result.
    fn queue<'a>(
        &self,
        clips: &[Selected],
        groups: &'a [Vec<usize>],
        strata: &[Vec<usize>],
    ) -> Vec<Candidate<'a>> {
        // A group that is in several strata belongs to the smallest, which needs it most.
        let mut stratum_of = vec![(usize::MAX, 0); clips.len()];
        for (stratum, members) in strata.iter().enumerate() {
            for &at in members {
                stratum_of[at] = stratum_of[at].min((members.len(), stratum));
            }
        }
        let stratum = |group: &[usize]| group.iter().map(|&at| stratum_of[at]).min();
        let hash = |&at: &usize| xxh3_64_with_seed(clips[at].name.as_bytes(), self.seed);
        // One name stands for a group, since the least of several hashes would favour large groups.
        let lot = |group: &&Vec<usize>| group.iter().min_by_key(|&&at| &clips[at].name).map(hash);

        let sizes = groups.iter().counts_by(|group| stratum(group));
        let mut left = sizes.clone();
        let shuffled = groups.iter().sorted_by_cached_key(lot).map(|group| {
            let size = sizes[&stratum(group)];
            let left = left.entry(stratum(group)).or_default();
            *left -= 1;
            let progress = ((size - *left) as f64 - 0.5) / size as f64;
            Candidate { group, progress, is_last_of_stratum: *left == 0 }
        });
        let place = |it: &Candidate| it.progress + f64::from(it.is_last_of_stratum);
        shuffled.sorted_by(|a, b| place(a).total_cmp(&place(b))).collect()
    }
}
