use arneb_amqp::{ArrayBuf, Properties, Table, Value};
use arneb_testing::{Arguments, Client, Letter, Reply, table};

use crate::harness::{Broker, eventually};

/// A quorum queue whose messages expire as they come, and are dead-lettered at least once
const DEAD_AT_ONCE: Arguments<'_> = &[
    ("x-queue-type", Value::String(b"quorum")),
    ("x-overflow", Value::String(b"reject-publish")),
    ("x-dead-letter-strategy", Value::String(b"at-least-once")),
    ("x-message-ttl", Value::I32(0)),
];

/// Declares `queue`, with its dead letters going to the queue `next`
pub(crate) fn chain(client: &mut Client, queue: &str, next: &str, more: Arguments<'_>) {
    let arguments =
        [("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", next.into())];
    client.queue(queue, &[&arguments, more].concat());
}

fn deaths(letter: &Reply) -> Vec<Table<'_>> {
    let Some(Value::Array(deaths)) = letter.header("x-death") else { panic!("{letter:?}") };
    deaths
        .iter()
        .map(|death| if let Value::Table(death) = death { death } else { panic!("{death:?}") })
        .collect()
}

#[test]
fn a_dead_letter_tells_its_story_in_rabbitmqs_headers() {
    let broker = Broker::start();
    let mut client = broker.client();
    chain(&mut client, "q", "dead", &[]);
    client.queue("dead", &[]);
    client.bind("q", "amq.direct", "key");
    let properties = Properties { expiration: Some(b"60000"), ..Properties::default() };
    client.publish(Letter { properties, ..Letter::to("key", "m").via("amq.direct") });
    let tag = client.get("q").unwrap().tag();
    client.reject(tag, false);

    let letter = client.get("dead").unwrap();
    let (death, keys) = (deaths(&letter)[0], ArrayBuf::from_iter(["key".into()]));
    let Some(time @ Value::Timestamp(1_700_000_000..)) = death.get("time") else {
        panic!("{death:?}")
    };
    let expected = table(&[
        ("original-expiration", "60000".into()),
        ("count", Value::I64(1)),
        ("reason", "rejected".into()),
        ("queue", "q".into()),
        ("time", time),
        ("exchange", "amq.direct".into()),
        ("routing-keys", Value::Array(keys.as_array())),
    ]);
    assert_eq!(deaths(&letter), [expected.as_table()]);
    assert_eq!(letter.properties().expiration, None);
    for which in ["first", "last"] {
        let fields = ["queue", "reason", "exchange"]
            .map(|field| letter.header(&format!("x-{which}-death-{field}")));
        assert_eq!(fields, ["q", "rejected", "amq.direct"].map(|text| Some(text.into())));
    }
}

#[test]
fn a_cycle_goes_on_only_while_a_consumer_rejects() {
    let broker = Broker::start();
    let mut client = broker.client();
    chain(&mut client, "work", "wait", &[]);
    chain(&mut client, "wait", "work", &[("x-message-ttl", Value::I32(1))]);
    client.consume("work", "c", &[]);
    client.fill("work", &["m"]);
    for _ in 0..3 {
        let tag = client.delivery().tag();
        client.reject(tag, false);
    }
    let letter = client.delivery();
    let story: Vec<_> = deaths(&letter)
        .iter()
        .map(|death| ["queue", "count"].map(|key| death.get(key).unwrap()))
        .collect();
    assert_eq!(story, [["wait".into(), Value::I64(3)], ["work".into(), Value::I64(3)]]);

    chain(&mut client, "a", "b", &[("x-max-length", Value::I32(0))]);
    chain(&mut client, "b", "a", &[("x-max-length", Value::I32(0))]);
    client.fill("a", &["m"]);
    assert_eq!([client.count("a"), client.count("b")], [Some(0); 2]);
}

#[test]
fn a_time_to_live_runs_out_while_the_broker_is_down() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    chain(&mut client, "q", "dead", &[("x-message-ttl", Value::I32(500))]);
    client.queue("dead", &[]);
    client.fill("q", &["m"]);
    client.sync();
    let published = std::time::Instant::now();
    broker.kill();
    eventually("its time is up", || published.elapsed().as_millis() > 500);

    let mut client = broker.start_again();
    assert_eq!(client.count("q"), Some(0));
    assert_eq!(client.get("dead").unwrap().header("x-first-death-reason"), Some("expired".into()));
}

#[test]
fn at_least_once_keeps_a_dead_letter_until_it_has_somewhere_to_go() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    chain(&mut client, "q", "dead", DEAD_AT_ONCE);
    client.fill("q", &["m"]);
    client.sync();

    let mut client = broker.crash_and_restart();
    client.queue("dead", &[]);
    client.consume("dead", "c", &[]);
    assert_eq!(client.delivery().text(), "m");
}

#[test]
fn at_least_once_keeps_a_dead_letter_whose_only_route_is_a_cycle() {
    let broker = Broker::start();
    let mut client = broker.client();
    let more = [("x-dead-letter-exchange", "amq.fanout".into())];
    client.queue("q", &[DEAD_AT_ONCE, &more].concat());
    client.bind("q", "amq.fanout", "");
    client.fill("q", &["kept"]);
    client.queue("dead", &[]);
    client.bind("dead", "amq.fanout", "");
    client.consume("dead", "c", &[]);
    assert_eq!(client.delivery().text(), "kept");
}

#[test]
fn held_dead_letters_count_against_a_limit_in_bytes() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.select_confirms();
    let more =
        [("x-dead-letter-exchange", "nowhere".into()), ("x-max-length-bytes", Value::I32(2))];
    client.queue("q", &[DEAD_AT_ONCE, &more].concat());
    let answers = ["a", "b", "c", "d"].map(|body| client.publish_confirmed(Letter::to("q", body)));
    assert_eq!(answers, [true, true, true, false]);
}
