use arneb_stream::wire::{Frame, Writer, key};

use crate::Login;

pub(crate) fn greeting(login: Login<'_>) -> Vec<u8> {
    let (mut out, plain) = (Vec::new(), login.plain());
    Writer::new(&mut out, key::PEER_PROPERTIES, 1).u32(1).pairs([]);
    Writer::new(&mut out, key::SASL_HANDSHAKE, 1).u32(2);
    Writer::new(&mut out, key::SASL_AUTHENTICATE, 1)
        .u32(3)
        .string("PLAIN")
        .u32(plain.len() as u32)
        .raw(&plain);
    Writer::new(&mut out, key::TUNE, 1).u32(1 << 20).u32(0);
    Writer::new(&mut out, key::OPEN, 1).u32(4).string("/");
    out
}

/// With a name, so that its numbers deduplicate
pub(crate) fn declare_publisher(stream: &str) -> Vec<u8> {
    let mut out = Vec::new();
    Writer::new(&mut out, key::DECLARE_PUBLISHER, 1)
        .u32(5)
        .raw(&[0])
        .string("speaker")
        .string(stream);
    out
}

pub(crate) fn publish(number: u16, body: &[u8]) -> Vec<u8> {
    let (mut out, len) = (Vec::new(), body.len() as u32);
    Writer::new(&mut out, key::PUBLISH, 1)
        .raw(&[0])
        .u32(1)
        .u64(number.into())
        .u32(8 + len)
        .raw(b"\0\x53\x75\xb0")
        .u32(len)
        .raw(body);
    out
}

pub(crate) fn acknowledged(mut output: &[u8]) -> Vec<u16> {
    let mut numbers = Vec::new();
    while let Ok(Frame { key, reader, len, .. }) =
        Frame::decode(output, u32::MAX).expect("it is the stream protocol")
    {
        if key == key::PUBLISH_CONFIRM {
            // After the publisher's id and the count.
            numbers.extend(
                reader.rest()[5..].as_chunks().0.iter().map(|&id| u64::from_be_bytes(id) as u16),
            );
        }
        output = &output[len..];
    }
    numbers
}
