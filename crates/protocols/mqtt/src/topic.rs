//! Topics and filters, and the routing keys that stand for them.

use smallvec::SmallVec;

/// The most levels in a filter
pub(crate) const LEVEL_COUNT_MAX: usize = 200;
pub(crate) const SHARE: &str = "$share/";

pub(crate) type Bytes = SmallVec<[u8; 128]>;

/// A dot stays, and so splits its level as a slash would
#[inline]
pub(crate) fn to_key(topic: &str) -> Bytes {
    let mut key = Bytes::from_slice(topic.as_bytes());
    key.iter_mut().for_each(|byte| *byte = if *byte == b'/' { b'.' } else { *byte });
    key
}

#[inline]
pub(crate) fn from_key(key: &[u8]) -> Bytes {
    let mut topic = Bytes::from_slice(key);
    topic.iter_mut().for_each(|byte| *byte = if *byte == b'.' { b'/' } else { *byte });
    topic
}

pub(crate) fn to_pattern(filter: &str) -> Box<str> {
    filter.replace('/', ".").replace('+', "*").into()
}

pub(crate) fn from_pattern(pattern: &str) -> Box<str> {
    pattern.replace('.', "/").replace('*', "+").into()
}

#[inline]
pub(crate) fn is_valid_name(topic: &str) -> bool {
    !topic.is_empty() && !topic.bytes().any(|byte| byte == b'+' || byte == b'#')
}

pub(crate) fn is_valid_filter(filter: &str) -> bool {
    let levels = filter.strip_suffix("/#").unwrap_or(filter);
    let is_valid = |level: &str| level == "+" || !level.contains(['+', '#']);
    filter == "#"
        || !filter.is_empty()
            && levels.split('/').all(is_valid)
            && filter.split('/').count() <= LEVEL_COUNT_MAX
}

/// The filter in `$share/GROUP/FILTER`, if that is well-formed
pub(crate) fn shared_filter(share: &str) -> Option<&str> {
    let (group, filter) = share.strip_prefix(SHARE)?.split_once('/')?;
    (is_valid_name(group) && is_valid_filter(filter)).then_some(filter)
}

/// Calls `each` for the items whose filters match `topic`. They must be sorted by their filters
///
/// The sorted list is walked as a trie, so the time does not grow with the filters that cannot match.
pub(crate) fn for_each_match<'a, T: AsRef<str>>(
    items: &'a [T],
    topic: &str,
    each: &mut impl FnMut(&'a T),
) {
    walk(items, 0, topic, each);
}

/// All of `items` have matched up to their byte `at`, where a level begins
fn walk<'a, T: AsRef<str>>(items: &'a [T], at: usize, topic: &str, each: &mut impl FnMut(&'a T)) {
    let (level, rest) =
        topic.split_once('/').map_or((topic, None), |(level, rest)| (level, Some(rest)));
    let exactly = |items: &'a [T], len: usize| items.first().filter(|it| it.as_ref().len() == len);
    // A wildcard does not stand for the first level of a topic such as `$SYS/load`.
    let takes_wildcards = at > 0 || !level.starts_with('$');
    if takes_wildcards {
        exactly(narrow(items, at, "#"), at + 1).into_iter().for_each(&mut *each);
    }
    for word in
        [Some(level), (takes_wildcards && level != "+").then_some("+")].into_iter().flatten()
    {
        let (with_word, end) = (narrow(items, at, word), at + word.len());
        let deeper = narrow(with_word, end, "/");
        match rest {
            Some(rest) if !deeper.is_empty() => walk(deeper, end + 1, rest, each),
            Some(_) => {}
            None => {
                let parent = exactly(narrow(deeper, end + 1, "#"), end + 2);
                exactly(with_word, end).into_iter().chain(parent).for_each(&mut *each);
            }
        }
    }
}

/// Those that have `text` from their byte `at` on
fn narrow<'a, T: AsRef<str>>(items: &'a [T], at: usize, text: &str) -> &'a [T] {
    let items =
        &items[items.partition_point(|it| it.as_ref().as_bytes()[at..] < *text.as_bytes())..];
    &items[..items.partition_point(|it| it.as_ref().as_bytes()[at..].starts_with(text.as_bytes()))]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn filters_match_as_they_do_in_another_library(
            filters in prop::collection::btree_set("((a|ab|a!|\\+|)/){0,3}(a|ab|\\+|#)", 0..20),
            topic in "((a|ab|a!|)/){0,3}(a|ab)",
        ) {
            let (filters, mut found) = (Vec::from_iter(filters), Vec::new());
            for_each_match(&filters, &topic, &mut |filter| found.push(filter));
            found.sort();
            prop_assert!(filters.iter().all(|filter| is_valid_filter(filter)));
            prop_assert_eq!(found, Vec::from_iter(filters.iter().filter(|it| mqttbytes::matches(&topic, it))));
        }
    }

    #[test]
    fn a_leading_wildcard_does_not_match_a_dollar() {
        let mut found = Vec::new();
        for_each_match(&["#", "$SYS/#", "+/a"], "$SYS/a", &mut |filter| found.push(*filter));
        assert_eq!(found, ["$SYS/#"]);
        assert!(["", "a#", "#/a", "a/+b", "#/#"].map(is_valid_filter) == [false; 5]);
    }
}
