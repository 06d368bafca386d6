//! A client of MQTT 3.1.1, at QoS 1 if the shape has acks or confirms. A persistent shape has a lasting session.

use arneb_mqtt::packet::{Ack, Packet, Publish, Version, kind, put_bytes, put_packet};

use super::{Client, Job, Role, Tally, unreadable};
use crate::Error;

/// Mosquitto drops what a client has waiting past this
pub(super) const WINDOW_MAX: u64 = 1000;
const VERSION: Version = Version::V311;

pub(super) struct Mqtt<'a> {
    job: Job<'a>,
    is_ready: bool,
    sent: u64,
    /// For the id of a publish, and so of its `PUBACK`: its number
    numbers: Vec<u64>,
}

impl<'a> Mqtt<'a> {
    pub(super) fn new(job: Job<'a>) -> Self {
        Self { job, is_ready: false, sent: 0, numbers: vec![0; 1 << 16] }
    }

    fn qos(&self) -> u8 {
        self.job.shape.confirms.is_some().into()
    }
}

impl Client for Mqtt<'_> {
    fn greet(&mut self, out: &mut Vec<u8>) {
        let Job { target, shape, name, role } = self.job;
        let is_clean = !(shape.persistent && role == Role::Consumer);
        let mut body = [&b"\0\x04MQTT\x04"[..], &[0xc0 | u8::from(is_clean) << 1, 0, 0]].concat();
        // The janitor takes the consumer's session over, and so ends it.
        let id = format!("{name}-{}", if role == Role::Publisher { "p" } else { "c" });
        let user = if target.vhost == "/" {
            target.user.clone()
        } else {
            format!("{}:{}", target.vhost, target.user)
        };
        [&id, &user, &target.password].into_iter().for_each(|text| {
            put_bytes(&mut body, &text.as_bytes()[..text.len().min(u16::MAX.into())])
        });
        put_packet(out, kind::CONNECT, &[&body]);
    }

    fn receive(
        &mut self,
        input: &[u8],
        out: &mut Vec<u8>,
        tally: &mut Tally,
    ) -> Result<Option<usize>, Error> {
        let Some(Packet { first, body: Some(body), len }) =
            Packet::split(input).map_err(unreadable)?
        else {
            return Ok(None);
        };
        match (first & 0xf0, body) {
            (kind::PUBLISH, _) => {
                let Publish { id, qos, payload, .. } =
                    Publish::decode(first, body, VERSION).map_err(unreadable)?;
                tally.handle_delivery(payload)?;
                (qos > 0).then(|| Ack { id, code: 0 }.encode(kind::PUBACK, VERSION, out));
            }
            (kind::PUBACK, _) => {
                let Ack { id, .. } = Ack::decode(body, VERSION).map_err(unreadable)?;
                tally.confirms.handle_ack(self.numbers[usize::from(id)], false)?;
            }
            (kind::CONNACK, [_, 0]) if self.job.role == Role::Consumer => {
                let mut filter = Vec::new();
                put_bytes(&mut filter, self.job.name.as_bytes());
                put_packet(out, kind::SUBSCRIBE, &[&[0, 1], &filter, &[self.qos()]]);
            }
            (kind::CONNACK, [_, 0]) | (kind::SUBACK, [_, _, 0 | 1]) => {
                (self.is_ready, tally.server) = (true, "a broker of MQTT".into())
            }
            (kind::CONNACK | kind::SUBACK, [.., code]) => {
                return Err(Error::Refused {
                    code: (*code).into(),
                    text: "is MQTT's return code".into(),
                });
            }
            _ => return Err(Error::Unexpected("packet")),
        }
        Ok(Some(len))
    }

    fn is_ready(&self) -> bool {
        self.is_ready
    }

    fn publish(&mut self, count: u64, out: &mut Vec<u8>, body: &mut dyn FnMut(&mut Vec<u8>)) {
        // Only its length is written.
        let payload = vec![0; self.job.shape.size];
        for _ in 0..count {
            let id = (self.sent % u64::from(u16::MAX)) as u16 + 1;
            self.sent += 1;
            self.numbers[usize::from(id)] = self.sent;
            Publish {
                qos: self.qos(),
                topic: self.job.name,
                id,
                payload: &payload,
                ..Publish::default()
            }
            .encode_head(VERSION, out);
            body(out);
        }
    }
}
