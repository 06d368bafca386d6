//! A client of the stream protocol. As the usual clients do, it puts each body in a message of AMQP 1.0.

use arneb_amqp10::Sections;
use arneb_stream::wire::{CHUNK_HEADER_BYTES, Code, Entry, Error as WireError, Frame, Writer, key};

use super::{Client, Job, Role, Tally, unreadable};
use crate::error::printable;
use crate::{Error, Fault};

/// As in RabbitMQ's own load generator
pub(super) const UNCONFIRMED_MAX: u64 = 10_000;
const CREDIT: u16 = 10;
/// The section `data`, up to its length
const DATA: [u8; 4] = [0, 0x53, 0x75, 0xb0];

pub(super) struct Stream<'a> {
    job: Job<'a>,
    is_ready: bool,
    sent: u64,
}

fn request(out: &mut Vec<u8>, key: u16) -> Writer<'_> {
    let mut writer = Writer::new(out, key, 1);
    writer.u32(key.into());
    writer
}

impl<'a> Stream<'a> {
    pub(super) fn new(job: Job<'a>) -> Self {
        Self { job, is_ready: false, sent: 0 }
    }

    /// Makes the request that follows the one which has been answered
    fn go_on(&mut self, answered: u16, out: &mut Vec<u8>) {
        let Job { target, name, role, .. } = self.job;
        match (answered, role) {
            (key::PEER_PROPERTIES, _) => _ = request(out, key::SASL_HANDSHAKE),
            (key::SASL_HANDSHAKE, _) => {
                _ = request(out, key::SASL_AUTHENTICATE)
                    .string("PLAIN")
                    .u32(target.login().len() as u32)
                    .raw(&target.login())
            }
            (key::SASL_AUTHENTICATE, _) => {}
            (key::OPEN, Role::Publisher) => _ = request(out, key::CREATE).string(name).pairs([]),
            (key::CREATE, _) => {
                _ = request(out, key::DECLARE_PUBLISHER).raw(&[0]).string("").string(name)
            }
            (key::OPEN, Role::Consumer) => {
                _ = request(out, key::SUBSCRIBE).raw(&[0]).string(name).u16(1).u16(CREDIT).pairs([])
            }
            (key::OPEN, Role::Janitor) => _ = request(out, key::DELETE).string(name),
            _ => self.is_ready = true,
        }
    }

    fn handle_frame(
        &mut self,
        frame: &mut Frame<'_>,
        out: &mut Vec<u8>,
        tally: &mut Tally,
    ) -> Result<Result<(), Error>, WireError> {
        match frame.key {
            key::DELIVER => {
                Writer::new(out, key::CREDIT, 1).raw(&[0]).u16(1);
                let header = frame.reader.take(1 + CHUNK_HEADER_BYTES, "a chunk")?;
                for _ in 0..u16::from_be_bytes([header[3], header[4]]) {
                    let message = if let Entry::Simple(bytes) = frame.entry()? {
                        Sections::decode(bytes).ok()
                    } else {
                        None
                    };
                    if let Err(fault) =
                        message.ok_or(Fault::Altered).and_then(|it| tally.handle_delivery(it.data))
                    {
                        return Ok(Err(fault.into()));
                    }
                }
            }
            key::PUBLISH_CONFIRM => {
                frame.reader.take(5, "a count")?;
                while !frame.reader.is_empty() {
                    if let Err(fault) = tally.confirms.handle_ack(frame.reader.u64("an id")?, false)
                    {
                        return Ok(Err(fault.into()));
                    }
                }
            }
            key::PUBLISH_ERROR => return Ok(Err(Fault::Nacked.into())),
            key::HEARTBEAT => {}
            key::TUNE => {
                Writer::new(out, key::TUNE, 1).u32(frame.reader.u32("a size")?).u32(0);
                request(out, key::OPEN).string(&self.job.target.vhost);
            }
            key => {
                let (_, code) =
                    (frame.reader.u32("a correlation id")?, frame.reader.u16("a code")?);
                if key & key::RESPONSE == 0 || code != Code::Ok as u16 {
                    return Ok(Err(Error::Refused {
                        code,
                        text: format!("is the code of the command {key:#x}"),
                    }));
                } else if key == key::PEER_PROPERTIES | key::RESPONSE {
                    let pairs = frame.pairs()?;
                    let texts = ["product", "version"]
                        .map(|key| pairs.iter().find(|it| it.0 == key).map_or("", |it| it.1));
                    tally.server = printable(texts.join(" ").as_bytes());
                }
                self.go_on(key & !key::RESPONSE, out);
            }
        }
        Ok(Ok(()))
    }
}

impl Client for Stream<'_> {
    fn greet(&mut self, out: &mut Vec<u8>) {
        request(out, key::PEER_PROPERTIES).pairs([("product", "arneb bench")]);
    }

    fn receive(
        &mut self,
        input: &[u8],
        out: &mut Vec<u8>,
        tally: &mut Tally,
    ) -> Result<Option<usize>, Error> {
        let Ok(mut frame) = Frame::decode(input, u32::MAX).map_err(unreadable)? else {
            return Ok(None);
        };
        self.handle_frame(&mut frame, out, tally).map_err(unreadable)?.map(|()| Some(frame.len))
    }

    fn is_ready(&self) -> bool {
        self.is_ready
    }

    fn publish(&mut self, count: u64, out: &mut Vec<u8>, body: &mut dyn FnMut(&mut Vec<u8>)) {
        let size = self.job.shape.size as u32;
        Writer::new(out, key::PUBLISH, 1).raw(&[0]).list(
            self.sent + 1..=self.sent + count,
            |writer, id| {
                body(writer.u64(id).u32(8 + size).raw(&DATA).u32(size).bytes());
                writer
            },
        );
        self.sent += count;
    }
}
