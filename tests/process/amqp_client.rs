//! Arneb's own client library against the broker, used as a shovel would use it.

use std::sync::Arc;

use arneb_amqp::{Method, Properties, Table, Value};
use arneb_amqp_client::{Answer, Confirm, Connection, Fault, Login, Publish, connect};
use arneb_testing::{Declare, Letter};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use crate::harness::Broker;

async fn log_in(broker: &Broker, password: &str) -> Result<Connection, Fault> {
    let stream = TcpStream::connect(broker.amqp).await?;
    let (connection, driver) = connect(stream, &Login::new("guest", password, "/")).await?;
    tokio::spawn(driver.run());
    Ok(connection)
}

#[tokio::test]
async fn messages_move_between_brokers_in_order_with_their_keys_and_properties() {
    let [source, destination] = [(); 2].map(|()| Broker::start());
    let (mut producer, mut consumer) = (source.client(), destination.client());
    consumer.queue("moved", &[]);
    consumer.bind("moved", "amq.topic", "#");

    let from = log_in(&source, "guest").await.unwrap().open_channel().await.unwrap();
    let declared = from.request(Declare::default().queue("")).await.unwrap();
    let Answer::Queue { name: queue, message_count: 0, .. } = &declared else { panic!() };
    producer.bind(queue, "amq.fanout", "");
    for key in ["a", "b", "c"] {
        producer
            .publish(Letter::to(key, key).via("amq.fanout").with_headers(&[("n", Value::I64(7))]));
    }
    let (sink, mut deliveries) = mpsc::unbounded_channel();
    from.deliver_to(Arc::new(move |delivery| _ = sink.send(delivery)));
    let consume = Method::BasicConsume {
        queue,
        consumer_tag: "",
        no_local: false,
        no_ack: false,
        exclusive: false,
        no_wait: false,
        arguments: Table::default(),
    };
    from.request(consume).await.unwrap();

    let to = log_in(&destination, "guest").await.unwrap().open_confirming_channel().await.unwrap();
    let mut under_way = Vec::new();
    for _ in 0..3 {
        let mut delivery = deliveries.recv().await.unwrap();
        assert_eq!(delivery.exchange(), b"amq.fanout");
        let body = &Arc::new(delivery.take_body());
        let (routing_key, properties) = (delivery.routing_key(), delivery.encoded_properties());
        let it = Publish { exchange: b"amq.topic", routing_key, mandatory: true, properties, body };
        under_way.push((to.publish(to.connection().reserve().await, it), delivery));
    }
    // The order is that of the calls, and not that of the waits.
    for (confirm, mut delivery) in under_way.into_iter().rev() {
        assert_eq!(confirm.await.unwrap(), Confirm::Accepted);
        delivery.ack();
    }
    from.connection().close().await;

    assert_eq!(producer.count(queue), Some(0));
    let moved = consumer.drain("moved");
    assert_eq!(Vec::from_iter(moved.iter().map(|it| it.text())), ["a", "b", "c"]);
    assert!(matches!(moved[1].method(), Method::BasicGetOk { routing_key: b"b", .. }));
    assert_eq!(moved[2].header("n"), Some(Value::I64(7)));
}

#[tokio::test]
async fn a_return_is_told_to_its_own_publish_among_those_with_the_same_body() {
    let broker = Broker::start();
    broker.client().queue("q", &[]);
    let connection = log_in(&broker, "guest").await.unwrap();
    let channel = connection.open_confirming_channel().await.unwrap();
    // Persistent, so that the first still waits for its confirm when the others come back.
    let persistent = Properties { delivery_mode: Some(2), ..Properties::default() };
    let (properties, body) = (&persistent.to_vec(), &Arc::new(b"same".to_vec()));
    let mut confirms = Vec::new();
    for (routing_key, mandatory) in [(b"q", true), (b"-", false), (b"-", true)] {
        let publish = Publish { exchange: b"", routing_key, mandatory, properties, body };
        confirms.push(channel.publish(connection.reserve().await, publish));
    }
    let expected = [Confirm::Accepted, Confirm::Accepted, Confirm::Returned];
    for (confirm, expected) in confirms.into_iter().zip(expected) {
        assert_eq!(confirm.await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_wrong_password_is_final_and_a_missing_queue_ends_only_its_channel() {
    let broker = Broker::start();
    assert!(log_in(&broker, "wrong").await.is_err_and(|fault| fault.is_final()));

    let connection = log_in(&broker, "guest").await.unwrap();
    let channel = connection.open_channel().await.unwrap();
    let refusal = channel.request(Method::BasicGet { queue: "missing", no_ack: false }).await;
    assert!(matches!(refusal, Err(Fault::Refused { code: 404, .. })));
    assert!(!channel.is_open() && connection.open_channel().await.is_ok());
}
