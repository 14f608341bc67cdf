//! Whole-number weights that change and are drawn from in logarithmic time.

/// A Fenwick tree. Its sums are exact, so draws do not depend on the order of past changes.
pub struct WeightTree {
    pub weights: Vec<u64>,
    /// Node `n`, counted from one, sums the `lowest_bit(n)` weights that end at `n`.
    sums: Vec<u64>,
    pub total: u64,
}

impl WeightTree {
    /// The weights' sum must fit in a `u64`.
    pub fn new(weights: Vec<u64>) -> Self {
        let mut sums = [&[0], &weights[..]].concat();
        for node in 1..sums.len() {
            let sum = sums[node];
            if let Some(parent) = sums.get_mut(node + lowest_bit(node)) {
                *parent += sum;
            }
        }
        Self { total: weights.iter().sum(), weights, sums }
    }

    pub fn set(&mut self, index: usize, weight: u64) {
        let change = weight.wrapping_sub(std::mem::replace(&mut self.weights[index], weight));
        self.total = self.total.wrapping_add(change);
        let mut node = index + 1;
        while let Some(sum) = self.sums.get_mut(node) {
            *sum = sum.wrapping_add(change);
            node += lowest_bit(node);
        }
    }

    /// The index whose weight covers `point`, with all weights laid end to end.
    pub fn find(&self, mut point: u64) -> usize {
        let mut passed = 0;
        for step in (0..=self.sums.len().ilog2()).rev().map(|bit| 1 << bit) {
            if let Some(&sum) = self.sums.get(passed + step).filter(|&&sum| sum <= point) {
                point -= sum;
                passed += step;
            }
        }
        passed
    }
}

fn lowest_bit(node: usize) -> usize {
    1 << node.trailing_zeros()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn every_point_falls_where_a_plain_list_puts_it(
            mut weights in vec(0..4u64, 1..40),
            changes in vec((0..40usize, 0..4u64), 0..20),
        ) {
            let mut tree = WeightTree::new(weights.clone());
            for (index, weight) in changes {
                let index = index % weights.len();
                weights[index] = weight;
                tree.set(index, weight);
            }
            let covers = |(index, &weight): (usize, &u64)| vec![index; weight as usize];
            let expected: Vec<usize> = weights.iter().enumerate().flat_map(covers).collect();
            let found: Vec<usize> = (0..tree.total).map(|point| tree.find(point)).collect();
            prop_assert_eq!(found, expected);
        }
    }
}
