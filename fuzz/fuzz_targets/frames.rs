//! Whatever the codec accepts, it can write again and read back; and the client stays sound.
#![no_main]

use arneb_amqp::{ContentHeader, Frame, Method, Properties, Publish, Table, TableBuf};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    arneb_amqp_client::fuzzing::receive(input);
    // As a payload too, so that the fuzzer need not get a frame's length right first.
    check_payload(input);
    let mut rest = input;
    while let Ok(Some(frame)) = Frame::decode(rest, 8192) {
        check_payload(frame.payload);
        if let Some((publish, _)) = Publish::decode(rest, 8192) {
            let Publish { exchange, routing_key, mandatory, .. } = publish;
            let method =
                Method::BasicPublish { exchange, routing_key, mandatory, immediate: false };
            assert_eq!(Method::decode(frame.payload), Ok(method));
        }
        rest = &rest[frame.wire_len()..];
    }
});

fn check_payload(payload: &[u8]) {
    if let Ok(method) = Method::decode(payload) {
        let mut wire = Vec::new();
        method.encode_frame(1, &mut wire);
        let frame = Frame::decode(&wire, u32::MAX).unwrap().unwrap();
        assert_eq!(Method::decode(frame.payload), Ok(method));
    }
    let properties = ContentHeader::decode(payload).map_or(payload, |header| header.properties);
    if let Ok(properties) = Properties::decode(properties) {
        assert_eq!(Properties::decode(&properties.to_vec()), Ok(properties));
    }
    if let Ok(table) = Table::decode(payload) {
        let copy: TableBuf = table.iter().collect();
        let copy = Table::decode(copy.as_table().as_bytes()).unwrap();
        // As text, since a NaN is not equal to itself.
        assert_eq!(format!("{copy:?}"), format!("{table:?}"));
        assert_eq!(copy.as_bytes().len(), payload.len());
    }
}
