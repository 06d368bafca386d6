use std::collections::BTreeMap;

/// A set of numbers that mostly arrive in order from zero. Only its gaps take memory.
#[derive(Clone, Default)]
pub(crate) struct Seen {
    /// One past the highest member
    end: u64,
    /// From start to end: disjoint, not empty, and below `end`
    gaps: BTreeMap<u64, u64>,
}

impl Seen {
    /// Returns whether `number` is new
    #[inline]
    pub(crate) fn insert(&mut self, number: u64) -> bool {
        if number < self.end {
            return self.fill_gap(number);
        }
        if number > self.end {
            self.gaps.insert(self.end, number);
        }
        self.end = number + 1;
        true
    }

    fn fill_gap(&mut self, number: u64) -> bool {
        let gap = self.gaps.range(..=number).next_back().filter(|&(_, &end)| number < end);
        let Some((&start, &end)) = gap else { return false };
        self.gaps.remove(&start);
        let halves = [(start, number), (number + 1, end)];
        self.gaps.extend(halves.into_iter().filter(|(start, end)| start < end));
        true
    }

    /// Inserts `number` and all below it, and returns how many of them are new
    pub(crate) fn insert_up_to(&mut self, number: u64) -> u64 {
        let mut added = u64::from(self.insert(number));
        while let Some(gap) = self.gaps.first_entry().filter(|gap| *gap.key() < number) {
            let (start, end) = gap.remove_entry();
            added += end - start;
        }
        added
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn it_agrees_with_a_plain_set(
            steps in prop::collection::vec((0..60u64, prop::bool::weighted(0.1)), 0..80)
        ) {
            let (mut seen, mut model) = (Seen::default(), BTreeSet::new());
            for (number, up_to) in steps {
                if up_to {
                    let added = (0..=number).filter(|&below| model.insert(below)).count();
                    prop_assert_eq!(seen.insert_up_to(number), added as u64);
                } else {
                    prop_assert_eq!(seen.insert(number), model.insert(number));
                }
            }
        }
    }
}
