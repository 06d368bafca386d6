//! Matches a message's headers against the arguments of bindings.
//!
//! Each header is looked up in an index, and only the bindings that are found there are tested.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use arneb_amqp::{Table, TableBuf, Value};
use foldhash::HashMap;
use slotmap::SlotMap;
use smallvec::SmallVec;

use super::{Target, Targets};
use crate::Refusal;
use crate::arguments::{same, show, type_name};

slotmap::new_key_type! {
    struct MatcherKey;
}

#[derive(Debug, Default)]
pub(crate) struct HeadersRouter {
    matchers: SlotMap<MatcherKey, Matcher>,
    by_arguments: HashMap<TableBuf, MatcherKey>,
    /// By the hash of a [`Clue`]. No set is empty
    index: HashMap<u64, BTreeSet<MatcherKey>>,
}

/// All bindings that have the same arguments
#[derive(Debug)]
struct Matcher {
    arguments: TableBuf,
    mode: Mode,
    targets: Targets,
    /// Where it is in the index. Every message that it matches has one of these clues
    clues: SmallVec<[u64; 1]>,
}

/// Something that is true of a message's headers, in a form that values which are [`same`] share
#[derive(Hash)]
enum Clue<'a> {
    Always,
    Present(&'a [u8]),
    Integer(&'a [u8], i64),
    Text(&'a [u8], &'a [u8]),
}

impl<'a> Clue<'a> {
    /// The most that can be said of a header that has `value`
    fn of((key, value): (&'a [u8], Value<'a>)) -> Self {
        match (value, value.as_integer()) {
            (Value::String(text) | Value::Bytes(text), _) => Self::Text(key, text),
            (_, Some(integer)) => Self::Integer(key, integer),
            _ => Self::Present(key),
        }
    }
}

/// The value of `x-match`
#[derive(Clone, Copy, Debug)]
struct Mode {
    needs_all: bool,
    counts_x_keys: bool,
}

impl Mode {
    fn parse(arguments: Table<'_>) -> Result<Self, Refusal> {
        let (needs_all, counts_x_keys) = match arguments.get("x-match") {
            None | Some(Value::String(b"all")) => (true, false),
            Some(Value::String(b"any")) => (false, false),
            Some(Value::String(b"all-with-x")) => (true, true),
            Some(Value::String(b"any-with-x")) => (false, true),
            Some(value @ Value::String(_)) => return Err(Refusal::BadMatchValue(show(value))),
            Some(value) => {
                return Err(Refusal::BadMatchType { kind: type_name(value), value: show(value) });
            }
        };
        Ok(Self { needs_all, counts_x_keys })
    }

    fn conditions(self, arguments: Table<'_>) -> impl Iterator<Item = (&[u8], Value<'_>)> {
        let counts =
            move |key: &[u8]| key != b"x-match" && (self.counts_x_keys || !key.starts_with(b"x-"));
        arguments.iter().filter(move |&(key, _)| counts(key))
    }
}

impl Matcher {
    /// `headers` are sorted by key, and have each key once
    fn matches(&self, headers: &[(&[u8], Value<'_>)]) -> bool {
        let holds = |(key, wanted): (&[u8], Value<'_>)| {
            let found = headers.binary_search_by_key(&key, |&(other, _)| other);
            found.is_ok_and(|at| wanted == Value::Void || same(wanted, headers[at].1))
        };
        let mut conditions = self.mode.conditions(self.arguments.as_table());
        if self.mode.needs_all { conditions.all(holds) } else { conditions.any(holds) }
    }
}

impl HeadersRouter {
    pub(super) fn bind(&mut self, arguments: &TableBuf, target: Target) -> Result<(), Refusal> {
        let key = match self.by_arguments.get(arguments) {
            Some(&key) => key,
            None => self.add_matcher(arguments)?,
        };
        self.matchers[key].targets.add(target);
        Ok(())
    }

    fn add_matcher(&mut self, arguments: &TableBuf) -> Result<MatcherKey, Refusal> {
        let mode = Mode::parse(arguments.as_table())?;
        let all_clues = mode.conditions(arguments.as_table()).map(|it| self.hash(Clue::of(it)));
        let clues = if mode.needs_all {
            // Any one condition would do. The rarest leaves the fewest matchers to test.
            let rarest = all_clues.min_by_key(|it| self.index.get(it).map_or(0, BTreeSet::len));
            [rarest.unwrap_or_else(|| self.hash(Clue::Always))].into()
        } else {
            all_clues.collect()
        };
        let (arguments, targets) = (arguments.clone(), Targets::default());
        let key = self.matchers.insert(Matcher { arguments, mode, targets, clues });
        let matcher = &self.matchers[key];
        matcher.clues.iter().for_each(|&clue| _ = self.index.entry(clue).or_default().insert(key));
        self.by_arguments.insert(matcher.arguments.clone(), key);
        Ok(key)
    }

    pub(super) fn unbind(&mut self, arguments: &TableBuf, target: Target) {
        let Some(&key) = self.by_arguments.get(arguments) else { return };
        self.matchers[key].targets.remove(target);
        if !self.matchers[key].targets.is_empty() {
            return;
        }
        self.by_arguments.remove(arguments);
        for clue in self.matchers.remove(key).into_iter().flat_map(|it| it.clues) {
            if self.index.get_mut(&clue).is_some_and(|keys| keys.remove(&key) && keys.is_empty()) {
                self.index.remove(&clue);
            }
        }
    }

    /// Returns how many headers and matchers it looked at
    pub(super) fn route(&self, headers: Table<'_>, each: &mut impl FnMut(Target)) -> usize {
        // Sorted once, or many headers against many conditions would take their product.
        let mut headers: SmallVec<[_; 8]> = headers.iter().collect();
        headers.sort_by_key(|&(key, _)| key);
        headers.dedup_by_key(|&mut (key, _)| key);
        let clues = headers.iter().flat_map(|&header| [Clue::Present(header.0), Clue::of(header)]);
        let found = clues.chain([Clue::Always]).filter_map(|it| self.index.get(&self.hash(it)));
        let mut keys: SmallVec<[_; 8]> = found.flatten().copied().collect();
        keys.sort_unstable();
        keys.dedup();
        let matching =
            keys.iter().map(|&key| &self.matchers[key]).filter(|it| it.matches(&headers));
        matching.for_each(|matcher| matcher.targets.for_each(each));
        headers.len() + keys.len()
    }

    fn hash(&self, clue: Clue<'_>) -> u64 {
        self.index.hasher().hash_one(clue)
    }
}

#[cfg(test)]
mod tests {
    use slotmap::KeyData;

    use super::*;

    fn queue(number: u64) -> Target {
        Target::Queue(KeyData::from_ffi(number).into())
    }

    /// The targets, and how much was looked at
    fn route(router: &HeadersRouter, headers: &[(&str, Value<'_>)]) -> (Vec<Target>, usize) {
        let (headers, mut found) = (TableBuf::from_iter(headers.iter().copied()), Vec::new());
        let look_count = router.route(headers.as_table(), &mut |target| found.push(target));
        (found, look_count)
    }

    #[test]
    fn a_message_is_tested_against_few_of_many_bindings_whichever_condition_they_share() {
        for mode in ["all", "any"] {
            let shared = (mode == "all").then_some(("kind", "a".into()));
            let arguments = |tenant: u64| -> TableBuf {
                let own = [("tenant", Value::I64(tenant as i64)), ("x-match", mode.into())];
                shared.into_iter().chain(own).collect()
            };
            let mut router = HeadersRouter::default();
            (0..1000).for_each(|it| router.bind(&arguments(it), queue(it)).unwrap());
            let (found, look_count) =
                route(&router, &[("tenant", Value::I16(500)), ("kind", "a".into())]);
            assert_eq!(found, [queue(500)]);
            assert!(look_count <= 4, "{look_count}");

            (0..1000).for_each(|it| router.unbind(&arguments(it), queue(it)));
            assert!(router.index.is_empty() && router.matchers.is_empty());
        }
    }

    #[test]
    fn the_index_finds_every_value_that_is_the_same_in_another_type() {
        let values = [
            Value::I8(1),
            Value::U32(1),
            Value::I64(-1),
            Value::F32(1.0),
            Value::F64(1.0),
            Value::Bool(true),
            Value::Timestamp(1),
            Value::String(b"1"),
            Value::Bytes(b"1"),
            Value::Void,
        ];
        for wanted in values {
            let mut router = HeadersRouter::default();
            router.bind(&TableBuf::from_iter([("k", wanted)]), queue(1)).unwrap();
            assert_eq!(route(&router, &[("other", wanted)]).0, []);
            for given in values {
                let is_match = wanted == Value::Void || same(wanted, given);
                let (found, _) = route(&router, &[("k", given)]);
                assert_eq!(found.len(), usize::from(is_match), "{wanted:?} and {given:?}");
            }
        }
    }
}
