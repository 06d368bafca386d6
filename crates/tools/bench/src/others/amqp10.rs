//! A client of AMQP 1.0, which makes and removes its queue through RabbitMQ's management links.

use arneb_amqp10::descriptor::*;
use arneb_amqp10::{
    AMQP_HEADER, Descriptor, Fields, Frame, SASL_HEADER, Sections, Value, put_frame,
};

use super::{Client, Job, Role, Tally, unreadable};
use crate::error::printable;
use crate::{Error, Fault};

const WINDOW: u32 = i32::MAX.cast_unsigned();
/// The handles
const REQUESTS: u32 = 0;
const RESPONSES: u32 = 1;
const MESSAGES: u32 = 2;
/// Of a consumer that acknowledges nothing
const CREDIT: u32 = 10_000;
/// What a frame with a `transfer` takes before its payload, at most
const TRANSFER_BYTES: usize = 48;

pub(super) struct Amqp10<'a> {
    job: Job<'a>,
    is_ready: bool,
    frame_bytes_max: usize,
    /// The session's counts of transfers, and how many more the broker takes
    next_incoming_id: u32,
    next_outgoing_id: u32,
    window: u32,
    next_delivery_id: u32,
    /// Of the link `MESSAGES`
    delivery_count: u64,
    credit: u32,
    /// The message that has arrived in part
    partial: Vec<u8>,
}

impl<'a> Amqp10<'a> {
    pub(super) fn new(job: Job<'a>) -> Self {
        Self {
            job,
            is_ready: false,
            frame_bytes_max: 512,
            next_incoming_id: 0,
            next_outgoing_id: 0,
            window: 0,
            next_delivery_id: 0,
            delivery_count: 0,
            credit: 0,
            partial: Vec::new(),
        }
    }

    fn address(&self) -> String {
        format!("/queues/{}", self.job.name)
    }

    fn attach(&self, out: &mut Vec<u8>, handle: u32, is_receiver: bool, is_settled: bool) {
        let address = if handle == MESSAGES { self.address() } else { "/management".into() };
        put_frame(out, 0, ATTACH, 0, |fields| {
            fields.all([
                address.as_str().into(),
                Value::Uint(handle),
                Value::Bool(is_receiver),
                Value::Ubyte(is_settled.into()),
                Value::Ubyte(0),
            ]);
            [SOURCE, TARGET].into_iter().for_each(|code| {
                _ = Fields::described(fields.nested(), code).push(address.as_str().into())
            });
            fields.all([
                Value::Null,
                Value::Null,
                if is_receiver { Value::Null } else { Value::Uint(0) },
                Value::Null,
                Value::Null,
                Value::Null,
            ]);
            (handle != MESSAGES).then(|| {
                _ = Fields::map(fields.nested()).all([Value::symbol("paired"), Value::Bool(true)])
            });
        });
    }

    fn flow(&self, out: &mut Vec<u8>, handle: u32, delivery_count: u32, credit: u32) {
        let numbers = [
            self.next_incoming_id,
            WINDOW,
            self.next_outgoing_id,
            WINDOW,
            handle,
            delivery_count,
            credit,
        ];
        put_frame(out, 0, FLOW, 0, |fields| _ = fields.all(numbers.map(Value::Uint)));
    }

    /// Begins one frame of the next delivery
    fn transfer(
        &mut self,
        out: &mut Vec<u8>,
        handle: u32,
        is_settled: bool,
        len: usize,
        has_more: bool,
    ) {
        let id = self.next_delivery_id;
        put_frame(out, 0, TRANSFER, len, |fields| {
            fields.all([
                Value::Uint(handle),
                Value::Uint(id),
                Value::Binary(&id.to_be_bytes()),
                Value::Uint(0),
                Value::Bool(is_settled),
                Value::Bool(has_more),
            ]);
        });
        (self.next_outgoing_id, self.window) =
            (self.next_outgoing_id.wrapping_add(1), self.window.saturating_sub(1));
        self.next_delivery_id = id.wrapping_add((!has_more).into());
    }

    fn request(&mut self, out: &mut Vec<u8>) {
        let (is_janitor, mut message) = (self.job.role == Role::Janitor, Vec::new());
        let verb = if is_janitor { "DELETE" } else { "PUT" };
        Fields::described(&mut message, PROPERTIES).all([
            "1".into(),
            Value::Null,
            self.address().as_str().into(),
            verb.into(),
            "$me".into(),
        ]);
        Descriptor::Code(AMQP_VALUE).encode(&mut message);
        match is_janitor {
            true => Value::Null.encode(&mut message),
            false => {
                _ = Fields::map(&mut message)
                    .all(["durable".into(), Value::Bool(self.job.shape.persistent)])
            }
        }
        self.transfer(out, REQUESTS, true, message.len(), false);
        out.extend(message);
    }

    fn handle_transfer(
        &mut self,
        frame: &Frame<'_>,
        out: &mut Vec<u8>,
        tally: &mut Tally,
    ) -> Result<(), Error> {
        let [_, _, _, _, _, more] = frame.fields.fields().map_err(unreadable)?;
        self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
        if more.is_true() || !self.partial.is_empty() {
            self.partial.extend_from_slice(frame.payload);
        }
        let whole = if more.is_true() { return Ok(()) } else { std::mem::take(&mut self.partial) };
        let sections = Sections::decode(if whole.is_empty() { frame.payload } else { &whole })
            .map_err(unreadable)?;
        if self.job.role == Role::Consumer {
            tally.handle_delivery(sections.data)?;
            // The session has no other deliveries, so their ids are the link's count.
            let id = self.delivery_count as u32;
            (self.delivery_count, self.credit) =
                (self.delivery_count + 1, self.credit.saturating_sub(1));
            self.job.shape.prefetch.inspect(|_| {
                put_frame(out, 0, DISPOSITION, 0, |fields| {
                    Fields::described(
                        fields
                            .all([
                                Value::Bool(true),
                                Value::Uint(id),
                                Value::Null,
                                Value::Bool(true),
                            ])
                            .nested(),
                        ACCEPTED,
                    );
                })
            });
            return Ok(());
        }
        let [_, _, _, status] = sections.properties.fields().map_err(unreadable)?;
        match status.as_str().and_then(|it| it.parse().ok()).unwrap_or(0) {
            200..300 if self.job.role == Role::Janitor => self.is_ready = true,
            200..300 => self.attach(out, MESSAGES, false, self.job.shape.confirms.is_none()),
            code => {
                return Err(Error::Refused {
                    code,
                    text: printable(
                        sections.body_values().find_map(Value::as_bytes).unwrap_or_default(),
                    ),
                });
            }
        }
        Ok(())
    }

    fn handle_flow(&mut self, frame: &Frame<'_>, out: &mut Vec<u8>) -> Result<(), Error> {
        let [next_incoming_id, window, _, _, handle, count, credit] =
            frame.fields.fields().map_err(unreadable)?.map(Value::as_u32);
        self.window = window
            .unwrap_or(0)
            .saturating_sub(self.next_outgoing_id.wrapping_sub(next_incoming_id.unwrap_or(0)));
        match handle {
            Some(REQUESTS) if self.next_delivery_id == 0 => self.request(out),
            Some(MESSAGES) if self.job.role == Role::Publisher => {
                let unseen_count = (self.delivery_count as u32).wrapping_sub(count.unwrap_or(0));
                (self.credit, self.is_ready) =
                    (credit.unwrap_or(0).saturating_sub(unseen_count), true);
            }
            _ => {}
        }
        Ok(())
    }

    fn handle_disposition(&self, frame: &Frame<'_>, tally: &mut Tally) -> Result<(), Error> {
        let [_, first, last, _, state] = frame.fields.fields().map_err(unreadable)?;
        let first = first
            .as_u32()
            .filter(|_| matches!(state.as_described(), Some((ACCEPTED, _))))
            .ok_or(Fault::Nacked)?;
        // The request to management has the id 0, so a message's id is its number, but for wrapping.
        let number = |id: u32| {
            self.delivery_count.saturating_sub((self.delivery_count as u32).wrapping_sub(id).into())
        };
        (number(first)..=number(last.as_u32().unwrap_or(first)))
            .try_for_each(|tag| tally.confirms.handle_ack(tag, false).map(drop))?;
        Ok(())
    }
}

impl Client for Amqp10<'_> {
    fn greet(&mut self, out: &mut Vec<u8>) {
        out.extend(SASL_HEADER);
    }

    fn receive(
        &mut self,
        input: &[u8],
        out: &mut Vec<u8>,
        tally: &mut Tally,
    ) -> Result<Option<usize>, Error> {
        match input.first_chunk() {
            Some(&SASL_HEADER | &AMQP_HEADER) => return Ok(Some(SASL_HEADER.len())),
            Some([b'A', b'M', b'Q', b'P', ..]) => return Err(Error::Unexpected("version of AMQP")),
            _ => {}
        }
        let Some(frame) = Frame::decode(input, u32::MAX).map_err(unreadable)? else {
            return Ok(None);
        };
        let (fields, Job { target, shape, role, .. }) =
            (|at| frame.fields.iter().nth(at).unwrap_or_default(), self.job);
        match frame.code {
            Some(TRANSFER) => self.handle_transfer(&frame, out, tally)?,
            Some(FLOW) => self.handle_flow(&frame, out)?,
            Some(DISPOSITION) => self.handle_disposition(&frame, tally)?,
            Some(SASL_MECHANISMS) => put_frame(out, 0, SASL_INIT, 0, |it| {
                _ = it.all([Value::symbol("PLAIN"), Value::Binary(&target.login())])
            }),
            Some(SASL_OUTCOME) if fields(0) == Value::Ubyte(0) => {
                out.extend(AMQP_HEADER);
                put_frame(out, 0, OPEN, 0, |it| {
                    _ = it.all([
                        self.job.name.into(),
                        format!("vhost:{}", target.vhost).as_str().into(),
                    ])
                });
            }
            Some(OPEN) => {
                let [product, version] = ["product", "version"].map(|key| {
                    printable(fields(9).items().get(key).as_bytes().unwrap_or_default())
                });
                (tally.server, self.frame_bytes_max) = (
                    format!("{product} {version}"),
                    fields(2).as_u32().unwrap_or(u32::MAX).max(512) as usize,
                );
                put_frame(out, 0, BEGIN, 0, |it| {
                    _ = it.all([
                        Value::Null,
                        Value::Uint(0),
                        Value::Uint(WINDOW),
                        Value::Uint(WINDOW),
                    ])
                });
            }
            Some(BEGIN) => {
                self.next_incoming_id = fields(1).as_u32().unwrap_or(0);
                if role == Role::Consumer {
                    self.attach(out, MESSAGES, true, shape.prefetch.is_none());
                } else {
                    self.attach(out, RESPONSES, true, true);
                    self.flow(out, RESPONSES, 0, 1);
                    self.attach(out, REQUESTS, false, true);
                }
            }
            Some(ATTACH) => self.is_ready |= role == Role::Consumer,
            None => {}
            Some(code) => {
                let error = fields(if code == DETACH { 2 } else { 0 }).undescribed().items();
                let text = error
                    .iter()
                    .nth(1)
                    .and_then(Value::as_bytes)
                    .unwrap_or(b"the login, or the connection");
                return Err(Error::Refused { code: 0, text: printable(text) });
            }
        }
        Ok(Some(frame.len))
    }

    fn is_ready(&self) -> bool {
        self.is_ready
    }

    fn room(&self) -> u64 {
        let frame_count =
            (self.job.shape.size + 32).div_ceil(self.frame_bytes_max - TRANSFER_BYTES) as u32;
        self.credit.min(self.window / frame_count).into()
    }

    fn publish(&mut self, count: u64, out: &mut Vec<u8>, body: &mut dyn FnMut(&mut Vec<u8>)) {
        let (shape, mut head) = (self.job.shape, Vec::new());
        Fields::described(&mut head, HEADER).push(Value::Bool(shape.persistent));
        Descriptor::Code(DATA).encode(&mut head);
        head.extend([0xb0].into_iter().chain((shape.size as u32).to_be_bytes()));
        let (len, len_max, is_settled) = (
            head.len() + shape.size,
            self.frame_bytes_max - TRANSFER_BYTES,
            shape.confirms.is_none(),
        );
        for _ in 0..count {
            if len <= len_max {
                self.transfer(out, MESSAGES, is_settled, len, false);
                out.extend_from_slice(&head);
                body(out);
                continue;
            }
            let mut message = head.clone();
            body(&mut message);
            for (at, piece) in message.chunks(len_max).enumerate() {
                self.transfer(out, MESSAGES, is_settled, piece.len(), (at + 1) * len_max < len);
                out.extend_from_slice(piece);
            }
        }
        (self.delivery_count, self.credit) =
            (self.delivery_count + count, self.credit - count as u32);
    }

    fn finish_read(&mut self, out: &mut Vec<u8>) {
        let credit = self.job.shape.prefetch.filter(|&it| it > 0).map_or(CREDIT, u32::from);
        if self.is_ready && self.job.role == Role::Consumer && self.credit <= credit / 2 {
            self.credit = credit;
            self.flow(out, MESSAGES, self.delivery_count as u32, credit);
        }
    }
}
