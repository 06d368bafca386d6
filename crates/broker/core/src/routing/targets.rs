use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::Target;

/// Past this, the shifting of a sorted list costs more than a tree does
const FEW_MAX: usize = 1024;

/// Where one key or pattern leads. A target is added once for each binding to it, and bindings
/// can differ only in what routing ignores
#[derive(Debug)]
pub(crate) enum Targets {
    /// Sorted, with repeats
    Few(SmallVec<[Target; 1]>),
    /// With a count of each
    Many(BTreeMap<Target, usize>),
}

impl Default for Targets {
    fn default() -> Self {
        Self::Few(SmallVec::new())
    }
}

impl Targets {
    pub(super) fn is_empty(&self) -> bool {
        match self {
            Self::Few(list) => list.is_empty(),
            Self::Many(counts) => counts.is_empty(),
        }
    }

    pub(super) fn add(&mut self, target: Target) {
        match self {
            Self::Few(list) if list.len() < FEW_MAX => {
                list.insert(list.partition_point(|&other| other <= target), target)
            }
            Self::Few(list) => {
                let list = std::mem::take(list);
                *self = Self::Many(BTreeMap::new());
                list.into_iter().chain([target]).for_each(|target| self.add(target));
            }
            Self::Many(counts) => *counts.entry(target).or_default() += 1,
        }
    }

    pub(super) fn remove(&mut self, target: Target) {
        match self {
            Self::Few(list) => _ = list.binary_search(&target).map(|at| list.remove(at)),
            Self::Many(counts) => match counts.get_mut(&target) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = counts.remove(&target),
            },
        }
    }

    /// A target may come more than once
    #[inline]
    pub(super) fn for_each(&self, each: &mut impl FnMut(Target)) {
        match self {
            Self::Few(list) => list.iter().copied().for_each(each),
            Self::Many(counts) => counts.keys().copied().for_each(each),
        }
    }
}

#[cfg(test)]
mod tests {
    use slotmap::KeyData;

    use super::*;

    #[test]
    fn a_target_stays_until_its_last_binding_goes_however_many_there_are() {
        for count in [3, FEW_MAX as u64] {
            let all: Vec<_> =
                (0..count).map(|n| Target::Queue(KeyData::from_ffi(n).into())).collect();
            let mut targets = Targets::default();
            all.iter().chain(&all).for_each(|&target| targets.add(target));
            assert_eq!(matches!(targets, Targets::Many(_)), count > 3);

            all.iter().for_each(|&target| targets.remove(target));
            let mut left = Vec::new();
            targets.for_each(&mut |target| left.push(target));
            assert_eq!(left, all);
            all.iter().for_each(|&target| targets.remove(target));
            assert!(targets.is_empty());
        }
    }
}
