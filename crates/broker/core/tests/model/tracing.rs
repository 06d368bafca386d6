use arneb_amqp::{Properties, TABLE_DEPTH_MAX, TableBuf, Value};
use arneb_core::{Identity, Message};

use crate::driver::{Driver, message, number};

fn traced() -> Driver {
    let mut driver = Driver::new();
    driver.queue("trace", &[]);
    driver.bind_queue("trace", "amq.rabbitmq.trace", "#", TableBuf::default());
    let identity = Identity { user: "nova".into(), connection_name: "a -> b".into() };
    driver.vhost.identify(driver.connection, identity);
    driver.vhost.set_tracing(Some("rabbit@mq".into()));
    driver
}

fn traces(driver: &mut Driver) -> Vec<Message> {
    std::iter::from_fn(|| driver.get("trace", true)).map(|it| it.message).collect()
}

fn header<'a>(trace: &'a Message, name: &str) -> Value<'a> {
    trace.properties().headers.unwrap().get(name).unwrap()
}

#[test]
fn a_publish_and_its_delivery_are_traced_until_tracing_ends() {
    let mut driver = traced();
    driver.queue("shipping", &[]);
    driver.bind_queue("shipping", "amq.topic", "#", TableBuf::default());
    driver.start_consumer("shipping", "c");
    let properties = Properties { correlation_id: Some(b"c1"), ..Properties::default() };
    driver.send(message("amq.topic", "order.paid", properties, 7));

    let [publish, delivery] = &traces(&mut driver)[..] else { panic!("expected two traces") };
    assert_eq!(publish.routing_key(), b"publish.amq.topic");
    assert_eq!(delivery.routing_key(), b"deliver.shipping");
    for trace in [publish, delivery] {
        assert_eq!(number(trace), 7);
        assert_eq!(
            ["exchange_name", "node", "vhost", "connection", "user"].map(|it| header(trace, it)),
            ["amq.topic", "rabbit@mq", "/", "a -> b", "nova"].map(Value::from)
        );
        let Value::Table(properties) = header(trace, "properties") else { panic!() };
        assert_eq!(Vec::from_iter(properties.iter()), [(&b"correlation_id"[..], "c1".into())]);
    }
    let lists = ["routing_keys", "routed_queues"].map(|name| match header(publish, name) {
        Value::Array(items) => Vec::from_iter(items.iter()),
        other => panic!("{other:?} is no array"),
    });
    assert_eq!(lists, [["order.paid".into()], ["shipping".into()]]);
    assert_eq!(header(delivery, "redelivered"), Value::I32(0));

    driver.vhost.set_tracing(None);
    driver.send(message("amq.topic", "order.paid", properties, 8));
    assert_eq!(traces(&mut driver), []);
    driver.assert_nothing_leaks();
}

#[test]
fn the_trace_of_a_queue_with_the_longest_name_has_its_key_cut() {
    let (mut driver, name) = (traced(), "q".repeat(255));
    driver.queue(&name, &[]);
    driver.send(message("", &name, Properties::default(), 1));
    driver.get(&name, true).unwrap();
    assert_eq!(traces(&mut driver)[1].routing_key(), &format!("deliver.{name}").as_bytes()[..255]);
}

#[test]
fn a_trace_leaves_out_headers_that_it_would_nest_too_deeply() {
    for depth in TABLE_DEPTH_MAX - 2..=TABLE_DEPTH_MAX {
        let wrap =
            |inner: TableBuf, _| TableBuf::from_iter([("n", Value::Table(inner.as_table()))]);
        let headers = (1..depth).fold(TableBuf::default(), wrap);
        let (headers, correlation_id) = (Some(headers.as_table()), Some(&b"c1"[..]));
        let mut driver = traced();
        driver.send(message(
            "",
            "q",
            Properties { headers, correlation_id, ..Properties::default() },
            1,
        ));

        let trace = traces(&mut driver).remove(0);
        let Value::Table(properties) = header(&trace, "properties") else { panic!() };
        assert_eq!(properties.get("correlation_id"), Some("c1".into()));
        assert_eq!(properties.get("headers").is_some(), depth + 2 <= TABLE_DEPTH_MAX, "{depth}");
    }
}
