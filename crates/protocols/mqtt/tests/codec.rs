//! The wire format beside `mqttbytes`, and its limits.

use arneb_mqtt::packet::{
    Connect, Options, Packet, Properties, Property, PropertyValue, Publish, Reason, Subscribe,
    Version, kind, put_packet, put_varint,
};
use bytes::BytesMut;
use mqttbytes::{qos, v4, v5};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

const TEXT: &str = "[a-zé/ ]{1,200}";

fn written(write: impl FnOnce(&mut BytesMut) -> Result<usize, mqttbytes::Error>) -> BytesMut {
    let mut bytes = BytesMut::new();
    write(&mut bytes).unwrap();
    bytes
}

/// The first byte and the body, of which no shorter part may pass for a packet
fn split(bytes: &[u8]) -> (u8, &[u8]) {
    assert!(
        (0..bytes.len())
            .all(|len| Packet::split(&bytes[..len]).unwrap().is_none_or(|it| it.body.is_none()))
    );
    let packet = Packet::split(bytes).unwrap().unwrap();
    assert_eq!(packet.len, bytes.len());
    (packet.first, packet.body.unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_publish_is_read_and_written_again_byte_for_byte(
        (topic, level, id, [dup, retain, is_5]) in (TEXT, 0..3u8, 1..=u16::MAX, any::<[bool; 3]>()),
        (expiry, content_type, pairs) in (option::of(any::<u32>()), option::of(TEXT), vec((TEXT, TEXT), 0..3)),
        payload in vec(any::<u8>(), 0..300),
    ) {
        let properties = v5::PublishProperties {
            payload_format_indicator: None,
            message_expiry_interval: expiry,
            topic_alias: None,
            response_topic: None,
            correlation_data: None,
            user_properties: pairs.clone(),
            subscription_identifiers: Vec::new(),
            content_type,
        };
        let (at, version) = (qos(level).unwrap(), if is_5 { Version::V5 } else { Version::V311 });
        let bytes = written(|out| match is_5 {
            true => v5::Publish { dup, retain, pkid: id, properties: Some(properties), ..v5::Publish::new(&topic, at, payload.clone()) }.write(out),
            false => v4::Publish { dup, retain, pkid: id, ..v4::Publish::new(&topic, at, payload.clone()) }.write(out),
        });
        let (first, body) = split(&bytes);
        let ours = Publish::decode(first, body, version).unwrap();
        let id = if level == 0 { 0 } else { id };
        prop_assert_eq!(ours, Publish { dup, qos: level, retain, topic: &topic, id, payload: &payload, properties: ours.properties });
        if is_5 {
            prop_assert_eq!(ours.properties.number(Property::MessageExpiry), expiry);
            let ours = ours.properties.iter().filter(|it| it.0 == Property::User).map(|it| it.1);
            prop_assert!(ours.eq(pairs.iter().map(|(name, value)| PropertyValue::Pair(name, value))));
        }
        let mut again = Vec::new();
        ours.encode_head(version, &mut again);
        prop_assert_eq!([&again, &payload[..]].concat(), &bytes[..]);
        prop_assert_eq!(ours.wire_len(version), Some(bytes.len()));
    }

    #[test]
    fn a_connect_is_read(
        (client_id, keep_alive, clean_session) in (TEXT, any::<u16>(), any::<bool>()),
        login in option::of((TEXT, TEXT)),
        will in option::of((TEXT, vec(any::<u8>(), 0..50), 0..3u8, any::<bool>())),
    ) {
        let theirs = v5::Connect {
            keep_alive,
            clean_session,
            login: login.clone().map(|(user, password)| v5::Login::new(user, password)),
            last_will: will.clone().map(|(topic, payload, level, retain)| v5::LastWill::new(topic, payload, qos(level).unwrap(), retain)),
            ..v5::Connect::new(&client_id)
        };
        let bytes = written(|out| theirs.write(out));
        let ours = Connect::decode(split(&bytes).1).unwrap();
        prop_assert_eq!((ours.client_id, ours.keep_alive_seconds, ours.clean_start), (&client_id[..], keep_alive, clean_session));
        prop_assert_eq!(ours.user.zip(ours.password), login.as_ref().map(|(user, password)| (&user[..], password.as_bytes())));
        prop_assert_eq!(ours.will.map(|it| (it.topic.into(), it.payload.into(), it.qos, it.retain)), will);
    }

    #[test]
    fn a_subscribe_is_read(id in 1..=u16::MAX, filters in vec((TEXT, 0..3u8, any::<[bool; 2]>()), 1..5)) {
        let theirs = filters.iter().map(|&(ref path, level, [nolocal, preserve_retain])| {
            v5::SubscribeFilter { nolocal, preserve_retain, ..v5::SubscribeFilter::new(path.clone(), qos(level).unwrap()) }
        });
        let bytes = written(|out| v5::Subscribe { pkid: id, filters: theirs.collect(), properties: None }.write(out));
        let filters = filters.iter().map(|&(ref path, qos, [no_local, retain_as_published])| {
            (&path[..], Options { qos, no_local, retain_as_published, ..Options::default() })
        });
        let (first, body) = split(&bytes);
        prop_assert_eq!(Subscribe::decode(first, body, Version::V5), Ok(Subscribe { id, filters: filters.collect() }));
    }
}

#[test]
fn a_packet_past_a_limit_is_refused() {
    assert_eq!(Packet::split(b"\x30\xff\xff\xff\xff").unwrap_err().reason, Reason::MalformedPacket);

    let subscribe = |count| [&b"\0\x01"[..], &b"\0\x01t\0".repeat(count)].concat();
    let is_read =
        |count| Subscribe::decode(kind::SUBSCRIBE, &subscribe(count), Version::V311).is_ok();
    assert!(is_read(Subscribe::FILTER_COUNT_MAX) && !is_read(Subscribe::FILTER_COUNT_MAX + 1));

    let (mut packet, mut len, pairs) =
        (Vec::new(), Vec::new(), b"\x26\0\0\0\0".repeat(Properties::BYTES_MAX / 5 + 1));
    put_varint(&mut len, pairs.len());
    put_packet(&mut packet, kind::PUBLISH, &[b"\0\x01t", &len, &pairs]);
    let body = Packet::split(&packet).unwrap().unwrap().body.unwrap();
    assert_eq!(
        Publish::decode(kind::PUBLISH, body, Version::V5).unwrap_err().reason,
        Reason::PacketTooLarge
    );
}
