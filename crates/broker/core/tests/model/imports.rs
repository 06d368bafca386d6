use arneb_amqp::{ArrayBuf, Properties, TableBuf, Value};
use arneb_core::{ChangeNumber, ConsumerSpec, Import, Imported, Message, Outcome, Output, Stamp};

use crate::driver::{Driver, message, number};

fn foreign(number: u32, headers: &[(&str, Value<'_>)], redelivered: bool) -> Message {
    let headers: TableBuf = headers.iter().copied().collect();
    let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() };
    let (encoded, sample) = (properties.to_vec(), message("", "", properties, number));
    Message::imported(b"orders", b"paid", &properties, &encoded, sample.body(), redelivered)
        .unwrap()
}

impl Driver {
    fn import(&mut self, messages: Vec<Message>, reserve_below: Option<u64>) -> Imported {
        let (import, mut count) =
            (Import { queue: "q".into(), messages, reserve_below, overfills: false }, 0);
        self.finish(|vhost| vhost.import(&import, &mut count)).unwrap()
    }

    /// Each message's number is the offset that it had
    fn import_offsets(&mut self, offsets: impl IntoIterator<Item = u32>, reserved: Option<u64>) {
        let at = |it: u32| foreign(it, &[("x-stream-offset", Value::I64(it.into()))], false);
        self.import(offsets.into_iter().map(at).collect(), reserved);
    }

    /// The offset and the number of each message from `offset` on
    pub(crate) fn read_stream(&mut self, offset: i64) -> Vec<(u64, u32)> {
        self.vhost.handle_journalled(ChangeNumber(1));
        self.vhost.handle_commit(ChangeNumber(1));
        let arguments = TableBuf::from_iter([("x-stream-offset", Value::I64(offset))]);
        let (queue, tag) = ("q".into(), "reader".into());
        let spec = ConsumerSpec { queue, tag, no_ack: false, exclusive: false, arguments };
        self.vhost.set_prefetch(self.channel, 100, false);
        self.vhost.consume(self.channel, spec).unwrap();
        self.settle_down();
        self.vhost.cancel(self.channel, "reader");
        let mut outputs = Vec::new();
        self.vhost.poll_outputs(self.connection, true, &mut outputs);
        let describe = |output| match output {
            Output::Deliver(_, it) if let Some(Stamp::StreamOffset(offset, _)) = it.stamp => {
                (offset, number(&it.message))
            }
            other => panic!("{other:?} is not from a stream"),
        };
        outputs.into_iter().map(describe).collect()
    }
}

#[test]
fn a_stream_keeps_imported_offsets_and_its_reserve_whenever_it_crashes() {
    let upsets: [fn(&mut Driver); 3] = [
        |_| {},
        Driver::crash,
        |driver| {
            driver.spill();
            driver.checkpoint();
            driver.crash();
        },
    ];
    for upset in upsets {
        let mut driver = Driver::with_turns_of(2);
        driver.queue("q", &[("x-queue-type", "stream".into())]);
        driver.import_offsets(100..105, Some(1000));
        upset(&mut driver);
        driver.import_offsets([103, 104, 106], None);
        upset(&mut driver);
        driver.send(message("", "q", Properties::default(), 1));
        upset(&mut driver);
        driver.import_offsets([106, 107], Some(108));
        upset(&mut driver);
        assert_eq!(driver.read_stream(104), [(104, 104), (106, 106), (1000, 1), (1001, 107)]);
        assert_eq!(driver.read_stream(500), [(1000, 1), (1001, 107)]);
        assert_eq!(driver.read_stream(0).len(), 8);
        driver.assert_nothing_leaks();
    }
}

#[test]
fn a_reserve_that_nothing_has_used_can_be_lowered() {
    let mut driver = Driver::new();
    driver.queue("q", &[("x-queue-type", "stream".into())]);
    driver.import_offsets([0], Some(u64::MAX));
    driver.import_offsets([1], Some(2));
    driver.send(message("", "q", Properties::default(), 9));
    assert_eq!(driver.read_stream(1), [(1, 1), (2, 9)]);
}

#[test]
fn an_import_stops_at_a_length_limit_and_drops_nothing() {
    for (kind, overflow, fit_count) in [
        ("classic", "drop-head", 3),
        ("classic", "reject-publish", 3),
        ("quorum", "reject-publish", 4),
    ] {
        let mut driver = Driver::new();
        let limit = ("x-max-length", Value::I32(3));
        driver.queue("q", &[("x-queue-type", kind.into()), ("x-overflow", overflow.into()), limit]);
        assert_eq!(driver.import(Vec::new(), None).room, Some(fit_count));
        let imported = driver.import((0..9).map(|it| foreign(it, &[], false)).collect(), None);
        assert_eq!((imported.count, imported.room), (fit_count, Some(0)));
        assert_eq!(driver.drain("q"), Vec::from_iter(0..fit_count as u32));
    }
}

#[test]
fn an_imported_message_keeps_its_route_its_returns_and_its_deaths() {
    let mut driver = Driver::new();
    driver.queue("dead", &[]);
    let outlet =
        [("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", "dead".into())];
    driver.queue("q", &[&outlet[..], &[("x-queue-type", "quorum".into())]].concat());
    let death = [("queue", "q".into()), ("reason", "rejected".into()), ("count", Value::I64(4))];
    let death = TableBuf::from_iter(death);
    let deaths = ArrayBuf::from_iter([Value::Table(death.as_table())]);
    let headers =
        [("x-death", Value::Array(deaths.as_array())), ("x-delivery-count", Value::I64(2))];
    driver.import(vec![foreign(1, &headers, true)], None);
    driver.crash();

    let delivery = driver.get("q", false).unwrap();
    assert_eq!((delivery.redelivered, delivery.stamp), (true, Some(Stamp::DeliveryCount(2))));
    assert_eq!(
        [delivery.message.exchange(), delivery.message.routing_key()],
        [&b"orders"[..], b"paid"]
    );
    driver.settle(delivery.tag, false, Outcome::Reject);
    let letter = driver.get("dead", true).unwrap().message;
    let Some(Value::Array(deaths)) = letter.properties().headers.unwrap().get("x-death") else {
        panic!("it has no history")
    };
    let [Value::Table(death)] = Vec::from_iter(deaths.iter())[..] else { panic!("{deaths:?}") };
    assert_eq!(death.get("count"), Some(Value::I64(5)));
}
