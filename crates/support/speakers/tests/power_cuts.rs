//! Each protocol on a broker whose disk loses, or tears, what was not synced.

use std::collections::BTreeSet;

use arneb_session::simulation::{Broker, Pipe};
use arneb_speakers::{Login, Speaker};

const MQTT: Speaker = Speaker::Mqtt { qos: 2 };

/// Says all of it on a new connection, and waits for the answers
fn say(broker: &Broker, speaker: Speaker, bytes: &[u8]) -> Pipe {
    let mut pipe = speaker.connect(broker);
    pipe.write(&[&speaker.greeting(Login::GUEST), bytes].concat());
    pipe.settle();
    assert!(!pipe.is_closed, "{}", pipe.output.escape_ascii());
    pipe
}

fn body(number: u16) -> Vec<u8> {
    format!("<{number:05}>").repeat(1 + usize::from(number % 5) * 9).into()
}

/// The numbers of the bodies in `output`, each of which must be whole
fn numbers_in(output: &[u8]) -> Vec<u16> {
    let (mut numbers, mut rest) = (Vec::new(), output);
    while let Some(at) = rest.windows(7).position(|it| it.starts_with(b"<0") && it[6] == b'>') {
        let number = str::from_utf8(&rest[at + 1..at + 6]).unwrap().parse().unwrap();
        rest = rest[at..].strip_prefix(&body(number)[..]).expect("it is whole");
        numbers.push(number);
    }
    numbers
}

/// Makes the durable queue `q` for the topic `q` if it is missing, and reads it without taking anything
fn read_queue(broker: &Broker, speaker: Speaker) -> Vec<u16> {
    let kind = if speaker == Speaker::Stream {
        "x-queue-type:stream\nx-stream-offset:first\n"
    } else {
        ""
    };
    let headers =
        "x-queue-name:q\ndurable:true\nauto-delete:false\nack:client\nprefetch-count:9999";
    let subscribe = format!("SUBSCRIBE\nid:0\ndestination:/topic/q\n{kind}{headers}\n\n\0");
    numbers_in(&say(broker, Speaker::Stomp, subscribe.as_bytes()).output)
}

/// Publishes, with the disk's steps in between at random, and cuts the power before all is done
fn publish_until_cut(
    broker: &mut Broker,
    speaker: Speaker,
    numbers: impl Iterator<Item = u16>,
    rng: &mut fastrand::Rng,
) -> Vec<u16> {
    let mut pipe = speaker.connect(broker);
    pipe.write(&speaker.opening(Login::GUEST, "q"));
    pipe.settle();
    for number in numbers {
        pipe.write(&speaker.publish("q", number, &body(number)));
        for _ in 0..rng.usize(..3) {
            broker.step();
            pipe.write(&[]);
        }
    }
    *broker = broker.cut_power_and_restart();
    speaker.acknowledged(&pipe.output)
}

#[test]
fn what_was_acknowledged_is_there_once_and_in_order() {
    for speaker in Speaker::ALL {
        let (mut acknowledged_count, mut lost_count) = (0, 0);
        for seed in 0..30 {
            let (mut broker, mut rng) = (Broker::new(seed), fastrand::Rng::with_seed(seed));
            let (mut acknowledged, mut next) = (Vec::<u16>::new(), 1);
            assert!(read_queue(&broker, speaker).is_empty());
            for _ in 0..3 {
                let numbers = next..next + rng.u16(1..40);
                next = numbers.end;
                acknowledged.extend(publish_until_cut(&mut broker, speaker, numbers, &mut rng));
            }
            let kept = read_queue(&broker, speaker);
            assert!(kept.is_sorted_by(|a, b| a < b), "{speaker:?}, seed {seed}: {kept:?}");
            assert!(
                acknowledged.iter().all(|it| kept.contains(it)),
                "{speaker:?}, seed {seed}: {acknowledged:?} {kept:?}"
            );
            acknowledged_count += acknowledged.len();
            lost_count += usize::from(next) - 1 - kept.len();
        }
        assert!(
            acknowledged_count > 500 && lost_count > 0,
            "{speaker:?}: {acknowledged_count}, {lost_count}"
        );
    }
}

#[test]
fn qos_2_and_a_named_publisher_may_send_everything_again() {
    for (speaker, seed) in
        [MQTT, Speaker::Stream].into_iter().flat_map(|it| (0..40).map(move |seed| (it, seed)))
    {
        let (mut broker, mut rng) = (Broker::new(seed), fastrand::Rng::with_seed(seed));
        read_queue(&broker, speaker);
        let mut acknowledged = BTreeSet::new();
        while acknowledged.len() < 30 {
            let count = rng.u16(1..50);
            acknowledged.extend(publish_until_cut(&mut broker, speaker, 1..=count, &mut rng));
        }
        let kept = read_queue(&broker, speaker);
        assert!(
            kept.len() >= 30 && kept.iter().copied().eq(1..=kept.len() as u16),
            "{speaker:?}, seed {seed}: {kept:?}"
        );
    }
}

#[test]
fn the_last_retained_message_that_was_acknowledged_is_kept_or_a_later_one() {
    for seed in 0..30 {
        let (broker, mut rng) = (Broker::new(seed), fastrand::Rng::with_seed(seed));
        read_queue(&broker, MQTT);
        let mut pipe = say(&broker, MQTT, &[]);
        for number in 1..rng.u16(20..80) {
            let mut packet = Speaker::Mqtt { qos: 1 }.publish("q", number, &body(number));
            packet[0] |= 1;
            pipe.write(&packet);
            (0..rng.usize(..4)).for_each(|_| _ = broker.step());
        }
        let last = *MQTT.acknowledged(&pipe.output).last().unwrap();
        let subscribe_to_all = b"\x82\x07\0\x01\0\0\x01#\x01";
        let retained =
            numbers_in(&say(&broker.cut_power_and_restart(), MQTT, subscribe_to_all).output);
        assert!(
            matches!(retained[..], [number] if number >= last),
            "seed {seed}: {last}, {retained:?}"
        );
    }
}

#[test]
fn damaged_talk_never_breaks_the_broker() {
    for (speaker, seed) in
        Speaker::ALL.into_iter().flat_map(|it| (0..100).map(move |seed| (it, seed)))
    {
        let mut rng = fastrand::Rng::with_seed(seed);
        let publishes = (1..5).flat_map(|number| speaker.publish("q", number, &body(number)));
        let mut talk =
            Vec::from_iter(speaker.opening(Login::GUEST, "q").into_iter().chain(publishes));
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..talk.len());
            talk[at] = rng.u8(..);
        }
        let pieces = talk
            .chunks(rng.usize(1..200))
            .flat_map(|piece| [&[0, piece.len() as u8], piece].concat());
        speaker.play(&Vec::from_iter(pieces));
    }
}
