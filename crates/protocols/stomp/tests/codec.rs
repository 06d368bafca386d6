//! The wire format beside `stomp-parser`, and its limits.

use arneb_stomp::frame::{Decoded, Decoder, FrameError, HEAD_BYTES_MAX, HEADER_COUNT_MAX, Head};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use stomp_parser::client::{ClientFrame, SendFrameBuilder};

fn refusal(input: &[u8]) -> Option<FrameError> {
    Decoder::new(100).decode(input).err()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn what_another_codec_writes_is_read_however_it_is_cut(
        destination in "[a-zé/. ]{1,30}",
        headers in btree_map("x-[a-z]{1,8}", "[a-zé ]{0,20}", 0..5),
        body in vec(1..=u8::MAX, 0..300),
    ) {
        let builder = SendFrameBuilder::new(destination.clone()).body(body.clone());
        let builder = headers.iter().fold(builder, |it, (name, value)| it.add_custom_header(name.clone(), value.clone()));
        let (bytes, mut decoder) = (Into::<Vec<u8>>::into(builder.build()), Decoder::new(300));
        for len in 1..bytes.len() {
            prop_assert!(matches!(decoder.decode(&bytes[..len]), Ok(Decoded::Partial(least)) if least <= bytes.len()));
        }
        let Ok(Decoded::Frame(frame, len)) = decoder.decode(&bytes) else { panic!("it is whole") };
        prop_assert_eq!((frame.command, frame.body, len), (&b"SEND"[..], &body[..], bytes.len()));
        prop_assert_eq!(frame.header("destination"), Some(destination.as_bytes()));
        prop_assert!(headers.iter().all(|(name, value)| frame.header(name) == Some(value.as_bytes())));
    }

    #[test]
    fn what_is_written_is_read_by_both(value in "[a-zé:\\\\\r\n ]{1,30}", body in vec(any::<u8>(), 1..300)) {
        let mut bytes = Vec::new();
        Head::new(&mut bytes, "SEND", true).header("destination", &value).number("content-length", body.len()).end();
        bytes.extend(body.iter().chain(&[0]));
        let Ok(ClientFrame::Send(theirs)) = ClientFrame::try_from(bytes.clone()) else { panic!("it is a SEND") };
        // That codec leaves the escapes in.
        let escaped = value.replace('\\', "\\\\").replace(':', "\\c").replace('\r', "\\r").replace('\n', "\\n");
        prop_assert_eq!((theirs.destination().value(), theirs.body()), (&escaped[..], Some(&body[..])));
        let Ok(Decoded::Frame(ours, _)) = Decoder::new(300).decode(&bytes) else { panic!("it is whole") };
        prop_assert_eq!((ours.header("destination"), ours.body), (Some(value.as_bytes()), &body[..]));
    }
}

#[test]
fn a_frame_past_a_limit_is_refused_before_it_ends() {
    let headers = |count| format!("SEND\n{}\n\0", "a:b\n".repeat(count));
    assert_eq!(refusal(headers(HEADER_COUNT_MAX).as_bytes()), None);
    assert_eq!(refusal(headers(HEADER_COUNT_MAX + 1).as_bytes()), Some(FrameError::TooManyHeaders));
    assert_eq!(refusal(&[b'a'; HEAD_BYTES_MAX]), Some(FrameError::HeadTooLarge));
    assert_eq!(refusal(b"SEND\ncontent-length:101\n\n"), Some(FrameError::BodyTooLarge(100)));
    assert_eq!(
        refusal(&[&b"SEND\n\n"[..], &[b'a'; 101]].concat()),
        Some(FrameError::BodyTooLarge(100))
    );
}
