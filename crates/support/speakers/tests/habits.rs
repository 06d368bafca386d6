//! What no specification asks for, and clients count on because RabbitMQ does it.

use arneb_session::simulation::Broker;
use arneb_speakers::{Login, Speaker};

#[test]
fn the_receipt_for_a_subscribe_or_a_nack_comes_before_the_messages() {
    let mut pipe = Speaker::Stomp.connect(&Broker::new(0));
    let mut say = |text: &str| {
        pipe.write(text.as_bytes());
        pipe.settle();
        String::from_utf8(std::mem::take(&mut pipe.output)).unwrap()
    };
    say("CONNECT\naccept-version:1.2\n\n\0SEND\ndestination:/queue/q\n\nm\0");
    let said = say("SUBSCRIBE\nid:0\ndestination:/queue/q\nack:client\nreceipt:1\n\n\0");
    assert!(said.starts_with("RECEIPT\nreceipt-id:1\n\n\0\nMESSAGE\n"), "{said}");
    let id = said.lines().find_map(|line| line.strip_prefix("ack:")).unwrap();
    let said = say(&format!("NACK\nid:{id}\nreceipt:2\n\n\0"));
    assert!(said.starts_with("RECEIPT\nreceipt-id:2\n\n\0\nMESSAGE\n"), "{said}");
}

#[test]
fn the_handle_of_a_refused_link_can_be_taken_again_with_no_detach() {
    let broker = Broker::new(0);
    let mut maker = Speaker::Stomp.connect(&broker);
    maker.write(b"CONNECT\n\n\0SEND\ndestination:/queue/q\n\n\0");
    maker.settle();
    let (speaker, mut pipe) = (Speaker::Amqp10, Speaker::Amqp10.connect(&broker));
    let attach = speaker.opening(Login::GUEST, "q").split_off(speaker.greeting(Login::GUEST).len());
    for bytes in [speaker.opening(Login::GUEST, "missing"), attach, speaker.publish("q", 1, b"m")] {
        pipe.write(&bytes);
        pipe.settle();
    }
    assert_eq!(speaker.acknowledged(&pipe.output), [1]);
}

#[test]
fn a_named_publishers_repeats_are_confirmed_after_the_rest() {
    let broker = Broker::new(0);
    let mut maker = Speaker::Stomp.connect(&broker);
    maker.write(b"CONNECT\n\n\0SEND\ndestination:/queue/s\nx-queue-type:stream\n\n\0");
    maker.settle();
    let mut pipe = Speaker::Stream.connect(&broker);
    pipe.write(&Speaker::Stream.opening(Login::GUEST, "s"));
    pipe.settle();
    for numbers in [[1, 1, 2], [2, 3, 3]] {
        pipe.write(&numbers.map(|number| Speaker::Stream.publish("s", number, b"m")).concat());
        pipe.settle();
    }
    assert_eq!(Speaker::Stream.acknowledged(&pipe.output), [1, 2, 1, 3, 2, 3]);
}
