use arneb_amqp::{ArrayBuf, Method, Table, Value};
use arneb_testing::{Client, Declare, Letter, table};

use crate::harness::Broker;

fn bind_exchange(client: &mut Client, destination: &str, source: &str) {
    client.must(Method::ExchangeBind {
        destination,
        source,
        routing_key: "",
        no_wait: false,
        arguments: Table::default(),
    });
}

#[test]
fn each_type_of_exchange_routes_by_its_rule() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.queue("q", &[]);
    client.bind("q", "amq.direct", "a.b");
    client.bind("q", "amq.fanout", "ignored");
    client.bind("q", "amq.topic", "*.c.#");
    let wanted = table(&[("x-match", "all".into()), ("n", Value::I8(5)), ("flag", Value::Void)]);
    client.must(Method::QueueBind {
        queue: "q",
        exchange: "amq.headers",
        routing_key: "",
        no_wait: false,
        arguments: wanted.as_table(),
    });

    for exchange in ["", "amq.direct", "amq.fanout", "amq.topic", "amq.headers"] {
        for key in ["q", "a.b", "a.c"] {
            client.publish(Letter::to(key, &format!("{exchange} {key}")).via(exchange));
        }
    }
    client.publish(Letter::to("", "half").via("amq.headers").with_headers(&[("n", Value::I64(5))]));
    client.publish(
        Letter::to("", "both")
            .via("amq.headers")
            .with_headers(&[("n", Value::I64(5)), ("flag", "".into())]),
    );
    let expected = [
        " q",
        "amq.direct a.b",
        "amq.fanout q",
        "amq.fanout a.b",
        "amq.fanout a.c",
        "amq.topic a.c",
        "both",
    ];
    assert_eq!(client.drain_texts("q"), expected);
}

#[test]
fn a_loop_of_exchanges_gives_a_queue_one_copy() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.queue("q", &[]);
    for exchange in ["a", "b"] {
        client.exchange(exchange, "fanout", &[]);
        client.bind("q", exchange, "");
    }
    bind_exchange(&mut client, "a", "b");
    bind_exchange(&mut client, "b", "a");
    client.publish(Letter::to("key", "m").via("a"));

    let [only] = &client.drain("q")[..] else { panic!("not one copy") };
    assert!(matches!(
        only.method(),
        Method::BasicGetOk { exchange: b"a", routing_key: b"key", .. }
    ));
}

#[test]
fn an_alternate_exchange_takes_what_matches_nothing() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.exchange("main", "direct", &[("alternate-exchange", "amq.fanout".into())]);
    for (queue, exchange) in [("known", "main"), ("rest", "amq.fanout")] {
        client.queue(queue, &[]);
        client.bind(queue, exchange, queue);
    }
    for key in ["known", "other"] {
        client.publish(Letter { mandatory: true, ..Letter::to(key, key).via("main") });
    }
    assert_eq!([client.drain_texts("known"), client.drain_texts("rest")], [["known"], ["other"]]);
    assert!(client.events_so_far().is_empty(), "nothing is returned");
}

#[test]
fn cc_and_bcc_add_keys_and_bcc_is_hidden() {
    let broker = Broker::start();
    let mut client = broker.client();
    let [cc, bcc] = ["b", "c"].map(|key| ArrayBuf::from_iter([key.into()]));
    ["a", "b", "c"].into_iter().for_each(|queue| client.queue(queue, &[]));
    client.publish(Letter::to("a", "m").with_headers(&[
        ("CC", Value::Array(cc.as_array())),
        ("BCC", Value::Array(bcc.as_array())),
    ]));

    for queue in ["a", "b", "c"] {
        let message = client.get(queue).unwrap();
        assert_eq!(
            [message.header("CC"), message.header("BCC")],
            [Some(Value::Array(cc.as_array())), None]
        );
    }
}

#[test]
fn a_mandatory_message_is_returned_ahead_of_its_confirm() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.select_confirms();
    client.publish(Letter { mandatory: true, ..Letter::to("nobody", "m") });

    let returned = client.event().unwrap();
    assert_eq!(
        returned.method(),
        Method::BasicReturn { code: 312, text: b"NO_ROUTE", exchange: b"", routing_key: b"nobody" }
    );
    assert_eq!(returned.text(), "m");
    assert_eq!(
        client.event().unwrap().method(),
        Method::BasicAck { delivery_tag: 1, multiple: false }
    );
}

#[test]
fn an_auto_delete_exchange_goes_with_its_last_binding() {
    let broker = Broker::start();
    let mut client = broker.client();
    let declare = |passive| {
        Declare { passive, auto_delete: true, ..Declare::default() }.exchange("x", "fanout")
    };
    client.must(declare(false));
    client.queue("q", &[]);
    client.bind("q", "x", "");
    client.must(declare(true));
    client.delete_queue("q");
    assert_eq!(client.refusal(declare(true)), "NOT_FOUND - no exchange 'x' in vhost '/'");
}
