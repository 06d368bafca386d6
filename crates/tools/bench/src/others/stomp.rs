//! A client of STOMP 1.2, on a queue that goes with its consumer.

use arneb_stomp::frame::{Decoded, Decoder, Head, parse};

use super::{Client, Job, Role, Tally, unreadable};
use crate::Error;
use crate::error::printable;

pub(super) struct Stomp<'a> {
    job: Job<'a>,
    decoder: Decoder,
    is_ready: bool,
    sent: u64,
}

impl<'a> Stomp<'a> {
    pub(super) fn new(job: Job<'a>) -> Self {
        Self { job, decoder: Decoder::new(usize::MAX / 2), is_ready: false, sent: 0 }
    }

    /// Each connection's first frame for the queue declares it, and all must agree
    fn head<'b>(&self, out: &'b mut Vec<u8>, command: &str, declares: bool) -> Head<'b> {
        let mut head = Head::new(out, command, true);
        head.header("destination", "/queue/").more(self.job.name);
        if declares {
            head.header("durable", "true").header("auto-delete", "true");
        }
        head
    }

    fn subscribe(&self, out: &mut Vec<u8>) {
        let prefetch =
            if self.job.role == Role::Janitor { Some(1) } else { self.job.shape.prefetch };
        let mut head = self.head(out, "SUBSCRIBE", true);
        prefetch
            .map(|count| head.header("ack", "client-individual").number("prefetch-count", count));
        head.header("id", "0").header("receipt", "ready").end();
        out.push(0);
    }
}

impl Client for Stomp<'_> {
    fn greet(&mut self, out: &mut Vec<u8>) {
        let target = self.job.target;
        let mut head = Head::new(out, "CONNECT", false);
        head.header("accept-version", "1.2")
            .header("host", &target.vhost)
            .header("login", &target.user)
            .header("passcode", &target.password)
            .end();
        out.push(0);
    }

    fn receive(
        &mut self,
        input: &[u8],
        out: &mut Vec<u8>,
        tally: &mut Tally,
    ) -> Result<Option<usize>, Error> {
        let (frame, len) = match self.decoder.decode(input).map_err(unreadable)? {
            Decoded::Frame(frame, len) => (frame, len),
            Decoded::Blank(len) => return Ok(Some(len)),
            Decoded::Partial(_) => return Ok(None),
        };
        match (frame.command, self.job.role) {
            (b"MESSAGE", Role::Janitor) => {}
            (b"MESSAGE", _) => {
                tally.handle_delivery(frame.body)?;
                if let Some(id) = frame.header("ack") {
                    Head::new(out, "ACK", true).header("id", id).end();
                    out.push(0);
                }
            }
            (b"RECEIPT", Role::Publisher) => {
                let tag = frame
                    .header("receipt-id")
                    .and_then(parse)
                    .ok_or(Error::Unexpected("receipt"))?;
                tally.confirms.handle_ack(tag, false)?;
            }
            (b"RECEIPT", _) => self.is_ready = true,
            (b"CONNECTED", role) => {
                tally.server =
                    printable(frame.header("server").unwrap_or_default()).replace('/', " ");
                if role == Role::Publisher { self.is_ready = true } else { self.subscribe(out) }
            }
            // The queue has gone with its consumer between the declaration and the subscription.
            (b"ERROR", Role::Janitor) if frame.header("message") == Some(b"not_found") => {
                self.is_ready = true
            }
            _ => return Err(Error::Refused { code: 0, text: printable(frame.body) }),
        }
        Ok(Some(len))
    }

    fn is_ready(&self) -> bool {
        self.is_ready
    }

    fn publish(&mut self, count: u64, out: &mut Vec<u8>, body: &mut dyn FnMut(&mut Vec<u8>)) {
        let shape = self.job.shape;
        for _ in 0..count {
            self.sent += 1;
            let mut head = self.head(out, "SEND", self.sent == 1);
            shape.persistent.then(|| head.header("persistent", "true"));
            shape.confirms.map(|_| head.number("receipt", self.sent));
            head.number("content-length", shape.size).end();
            body(out);
            out.push(0);
        }
    }
}
