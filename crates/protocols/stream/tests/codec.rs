//! The wire format beside `rabbitmq-stream-protocol`, and its limits.

use arneb_amqp10::Sections;
use arneb_stream::wire::{Entry, Error, Frame, LIST_COUNT_MAX, Offset, Writer, key};
use proptest::collection::{hash_map, vec};
use proptest::prelude::*;
use rabbitmq_stream_protocol::codec::{Decoder, Encoder};
use rabbitmq_stream_protocol::commands::publish::PublishCommand;
use rabbitmq_stream_protocol::commands::subscribe::{OffsetSpecification, SubscribeCommand};
use rabbitmq_stream_protocol::message::Message;
use rabbitmq_stream_protocol::types::PublishedMessage;
use rabbitmq_stream_protocol::{Request, Response, ResponseKind};

const TEXT: &str = "[a-zé. ]{1,100}";

fn written(request: impl Into<Request>) -> Vec<u8> {
    let mut bytes = Vec::new();
    request.into().encode(&mut bytes).unwrap();
    bytes
}

/// No shorter part may pass for a frame
fn whole(bytes: &[u8]) -> Frame<'_> {
    assert!((0..bytes.len()).all(|len| Frame::decode(&bytes[..len], u32::MAX).unwrap().is_err()));
    Frame::decode(bytes, u32::MAX).unwrap().unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_subscribe_is_read(stream in TEXT, kind in 0..5usize, at: u64, credit: u16, properties in hash_map(TEXT, TEXT, 0..4)) {
        let (theirs, ours) = [
            (OffsetSpecification::First, Offset::First),
            (OffsetSpecification::Last, Offset::Last),
            (OffsetSpecification::Next, Offset::Next),
            (OffsetSpecification::Offset(at), Offset::At(at)),
            (OffsetSpecification::Timestamp(at.cast_signed()), Offset::Timestamp(at.cast_signed())),
        ][kind].clone();
        let bytes = written(SubscribeCommand::new(7, 8, stream.clone(), theirs, credit, properties.clone()));
        let mut frame = whole(&bytes);
        prop_assert_eq!((frame.key, frame.reader.take(5, "the ids")), (key::SUBSCRIBE, Ok(&[0, 0, 0, 7, 8][..])));
        prop_assert_eq!((frame.string(), frame.offset(), frame.reader.u16("credit")), (Ok(&stream[..]), Ok(Some(ours)), Ok(credit)));
        let pairs = frame.pairs().unwrap().into_iter().map(|(name, value)| (name.into(), value.into()));
        prop_assert_eq!(properties, pairs.collect());
    }

    #[test]
    fn a_publish_is_read(messages in vec((any::<u64>(), vec(any::<u8>(), 0..400)), 1..5)) {
        let theirs = messages.iter().map(|(id, body)| PublishedMessage::new(*id, Message::builder().body(body.clone()).build(), None));
        let bytes = written(PublishCommand::new(3, theirs.collect(), 1));
        let mut frame = whole(&bytes);
        prop_assert_eq!((frame.key, frame.reader.u8("the publisher")), (key::PUBLISH, Ok(3)));
        let ours = frame.list(|frame| match (frame.reader.u64("an id")?, frame.entry()?) {
            (id, Entry::Simple(bytes)) => Ok((id, Sections::decode(bytes).unwrap().data.to_vec())),
            other => panic!("{other:?}"),
        });
        prop_assert_eq!(ours, Ok(messages));
    }

    #[test]
    fn what_is_written_is_read_by_the_other(ids in vec(any::<u64>(), 0..20), properties in hash_map(TEXT, TEXT, 0..4)) {
        let mut bytes = Vec::new();
        Writer::new(&mut bytes, key::PUBLISH_CONFIRM, 1).raw(&[3]).list(&ids, |writer, id| writer.u64(*id));
        Writer::response(&mut bytes, key::PEER_PROPERTIES, 7, arneb_stream::wire::Code::Ok).pairs(properties.iter().map(|(name, value)| (&name[..], &value[..])));
        let (rest, first) = Response::decode(&bytes).unwrap();
        let (rest, second) = Response::decode(rest).unwrap();
        prop_assert!(rest.is_empty() && second.correlation_id() == Some(7));
        let (ResponseKind::PublishConfirm(confirm), ResponseKind::PeerProperties(peer)) = (first.kind(), second.kind()) else {
            panic!("they are of other kinds");
        };
        prop_assert_eq!((confirm.publishing_ids, peer.server_properties), (ids, properties));
    }
}

#[test]
fn a_frame_or_a_list_past_its_limit_is_refused_before_it_ends() {
    assert_eq!(
        Frame::decode(&[0, 0, 1, 1], 256).unwrap_err(),
        Error::FrameTooLarge { len: 257, max: 256 }
    );
    let mut bytes = Vec::new();
    Writer::new(&mut bytes, key::METADATA, 1).u32(LIST_COUNT_MAX as u32 + 1);
    assert_eq!(whole(&bytes).list(Frame::string), Err(Error::ListTooLong));
}
