use arneb_mqtt::packet::{Ack, Packet, Publish, Version, kind, put_bytes, put_packet};

use crate::Login;

/// Of version 5, with the user's name as its client id, and a session that lasts an hour
pub(crate) fn greeting(Login { user, password }: Login<'_>) -> Vec<u8> {
    let (mut out, mut names) = (Vec::new(), Vec::new());
    [user, user, password].iter().for_each(|it| put_bytes(&mut names, it.as_bytes()));
    put_packet(
        &mut out,
        kind::CONNECT,
        &[b"\0\x04MQTT\x05\xc0\0\0", b"\x05\x11\0\0\x0e\x10", &names],
    );
    out
}

pub(crate) fn publish(topic: &str, qos: u8, id: u16, payload: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    Publish { qos, topic, id, payload, ..Publish::default() }.encode_head(Version::V5, &mut out);
    [&out, payload].concat()
}

pub(crate) fn acknowledged(mut output: &[u8]) -> Vec<u16> {
    let mut numbers = Vec::new();
    while let Some(Packet { first, body: Some(body), len }) =
        Packet::split(output).expect("it is MQTT")
    {
        if [kind::PUBACK, kind::PUBREC].contains(&first) {
            let Ack { id, code } = Ack::decode(body, Version::V5).expect("it is whole");
            numbers.extend((code == 0).then_some(id));
        }
        output = &output[len..];
    }
    numbers
}
