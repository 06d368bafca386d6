use std::collections::BTreeSet;

use arneb_amqp::{ArrayBuf, Properties, TableBuf, Value};
use arneb_core::{Binding, Destination, ExchangeSpec};
use proptest::prelude::*;
use proptest::{collection, option, sample};

use crate::driver::{Driver, message};
use crate::must_end;

const KINDS: [&str; 4] = ["direct", "fanout", "topic", "headers"];
const COUNT: usize = 4;

fn words(key: &str) -> Vec<&str> {
    if key.is_empty() { Vec::new() } else { key.split('.').collect() }
}

fn topic_matches(pattern: &[&str], key: &[&str]) -> bool {
    match (pattern, key) {
        ([], _) => key.is_empty(),
        (["#", rest @ ..], _) => {
            (0..=key.len()).any(|skipped| topic_matches(rest, &key[skipped..]))
        }
        ([first, rest @ ..], [word, others @ ..]) => {
            (*first == "*" || first == word) && topic_matches(rest, others)
        }
        (_, []) => false,
    }
}

/// The values of the headers `a` and `b`
type Headers = [Option<i8>; 2];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Route {
    source: usize,
    to_queue: bool,
    destination: usize,
    key: String,
    wanted: Headers,
    needs_all: bool,
}

fn header_entries<'a>(headers: Headers) -> impl Iterator<Item = (&'a str, Value<'a>)> {
    ["a", "b"].into_iter().zip(headers).filter_map(|(key, value)| Some((key, Value::I8(value?))))
}

impl Route {
    fn binding(&self) -> Binding {
        let mode = ("x-match", if self.needs_all { "all" } else { "any" }.into());
        let name = self.destination.to_string().into();
        Binding {
            source: self.source.to_string().into(),
            destination: if self.to_queue {
                Destination::Queue(name)
            } else {
                Destination::Exchange(name)
            },
            routing_key: self.key.as_str().into(),
            arguments: header_entries(self.wanted).chain([mode]).collect(),
        }
    }

    fn matches(&self, kind: &str, keys: &[String], headers: Headers) -> bool {
        let mut holds = self
            .wanted
            .iter()
            .zip(headers)
            .filter(|(wanted, _)| wanted.is_some())
            .map(|(a, b)| *a == b);
        match kind {
            "direct" => keys.contains(&self.key),
            "fanout" => true,
            "topic" => keys.iter().any(|key| topic_matches(&words(&self.key), &words(key))),
            _ if self.needs_all => holds.all(|holds| holds),
            _ => holds.any(|holds| holds),
        }
    }
}

fn key() -> impl Strategy<Value = String> {
    collection::vec(sample::select(&["a", "a", "b", "", "*", "#", "#", "a*"]), 0..5)
        .prop_map(|words| words.join("."))
}

fn headers() -> impl Strategy<Value = Headers> {
    [option::of(0..2_i8), option::of(0..2_i8)]
}

fn route() -> impl Strategy<Value = Route> {
    (0..COUNT, prop::bool::weighted(0.8), 0..COUNT, key(), headers(), any::<bool>()).prop_map(
        |(source, to_queue, destination, key, wanted, needs_all)| Route {
            source,
            to_queue,
            destination,
            key,
            wanted,
            needs_all,
        },
    )
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_message_reaches_the_queues_that_a_plain_search_finds(
        exchanges in collection::vec((sample::select(&KINDS), option::weighted(0.3, 0..COUNT)), COUNT),
        routes in collection::vec((route(), prop::bool::weighted(0.3)), 0..24),
        publishes in collection::vec((0..COUNT, collection::vec(key(), 1..3), headers()), 24),
        crashes in any::<bool>(),
    ) {
        let mut driver = Driver::new();
        for (name, &(kind, alternate)) in exchanges.iter().enumerate() {
            let alternate = alternate.map(|other| other.to_string());
            let arguments = alternate.iter().map(|other| ("alternate-exchange", other.as_str().into())).collect();
            let spec = ExchangeSpec { name: name.to_string().into(), kind: kind.into(), durable: true, arguments, ..Default::default() };
            driver.vhost.declare_exchange(spec).unwrap();
            driver.queue(&name.to_string(), &[]);
        }
        let mut bound = BTreeSet::new();
        for (route, _) in &routes {
            prop_assert_eq!(driver.vhost.bind(None, route.binding()), Ok(bound.insert(route)));
        }
        for (route, _) in routes.iter().filter(|(_, is_unbound)| *is_unbound) {
            prop_assert_eq!(driver.vhost.unbind(None, route.binding()), Ok(bound.remove(route)));
        }
        if crashes {
            driver.crash();
        }

        for (first, keys, headers) in publishes {
            let (mut reached, mut queues) = (vec![first], BTreeSet::new());
            for at in 0.. {
                let Some(&source) = reached.get(at) else { break };
                let (kind, alternate) = exchanges[source];
                let matched: Vec<_> = bound.iter().filter(|it| it.source == source && it.matches(kind, &keys, headers)).collect();
                queues.extend(matched.iter().filter(|it| it.to_queue).map(|it| it.destination));
                let onward = matched.iter().filter(|it| !it.to_queue).map(|it| it.destination);
                let new: BTreeSet<_> = onward.chain(alternate.filter(|_| matched.is_empty())).filter(|it| !reached.contains(it)).collect();
                reached.extend(new);
            }

            let copies: ArrayBuf = keys[1..].iter().map(|key| key.as_str().into()).collect();
            let table: TableBuf = header_entries(headers).chain([("BCC", Value::Array(copies.as_array()))]).collect();
            let properties = Properties { headers: Some(table.as_table()), ..Properties::default() };
            let published = driver.send(message(&first.to_string(), &keys[0], properties, 0));
            prop_assert_eq!(published.is_routed, !queues.is_empty());
            for queue in 0..COUNT {
                prop_assert_eq!(driver.drain(&queue.to_string()).len(), usize::from(queues.contains(&queue)));
            }
        }
    }
}

#[test]
fn a_pattern_of_many_hashes_does_not_take_forever() {
    must_end(|| {
        let mut driver = Driver::new();
        driver.queue("q", &[]);
        let pattern = format!("{}b", "#.a.".repeat(60));
        driver.bind_queue("q", "amq.topic", &pattern, TableBuf::default());
        for (last, is_routed) in [("a", false), ("b", true)] {
            let key = format!("{}{last}", "a.".repeat(120));
            let message = message("amq.topic", &key, Properties::default(), 0);
            assert_eq!(driver.send(message).is_routed, is_routed);
        }
    });
}
