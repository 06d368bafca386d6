//! `Deliver`: a chunk of a subscription's messages for each credit.

use std::collections::VecDeque;

use arneb_amqp10::convert::{self, Rest};
use arneb_core::{Credit, Delivery, Stamp};
use arneb_engine::Request;
use arneb_session::Context;

use super::subscribing::FLOWING;
use super::{Member, Open, Role};
use crate::wire::{CHUNK_HEADER_BYTES, Writer, key};

/// The first byte of a chunk: its magic number and its version
const MAGIC: u8 = 0x50;
const EPOCH: u64 = 1;
/// What a `Deliver` has before its chunk, at most
const DELIVER_BYTES: usize = 17;

/// The offset, and when the stream got the message
#[inline]
fn place_of(delivery: &Delivery) -> (u64, u64) {
    if let Some(Stamp::StreamOffset(offset, arrival)) = delivery.stamp {
        (offset, arrival.get())
    } else {
        (0, 0)
    }
}

impl Open {
    #[inline]
    pub(crate) fn handle_delivery(&mut self, delivery: &Delivery) {
        if let Some(Member { role: Role::Subscription(subscription), .. }) =
            self.channels.get(delivery.channel)
            && subscription.is_active()
        {
            self.stale.extend(subscription.waiting.is_empty().then_some(delivery.channel));
            self.waiting_bytes += delivery.message.size();
            subscription.waiting.push_back(delivery.clone());
        }
    }

    #[inline]
    pub(crate) fn finish_poll(&mut self, cx: &mut Context) {
        while let Some(channel) = self.stale.pop() {
            self.send_chunks(cx, channel);
        }
    }

    /// The engine is stopped only once messages wait for credit, so a client that keeps up costs it no request
    pub(super) fn send_chunks(&mut self, cx: &mut Context, channel: u16) {
        let Some(Member { id, role: Role::Subscription(subscription), .. }) =
            self.channels.get(channel)
        else {
            return;
        };
        while let Some((offset, _)) =
            subscription.waiting.front().map(place_of).filter(|_| subscription.credit > 0)
        {
            subscription.credit -= 1;
            subscription.committed_offset = subscription.committed_offset.max(offset);
            let mut writer = Writer::new(cx.outbox.bytes(), key::DELIVER, self.deliver_version);
            writer.raw(&[*id]);
            if self.deliver_version == 2 {
                writer.u64(subscription.committed_offset);
            }
            let len_max = self.frame_bytes_max - DELIVER_BYTES - CHUNK_HEADER_BYTES;
            self.waiting_bytes -= put_chunk(writer.bytes(), &mut subscription.waiting, len_max);
        }
        let is_flowing = subscription.waiting.is_empty();
        if is_flowing {
            subscription.waiting.shrink_to(64);
        }
        if std::mem::replace(&mut subscription.is_flowing, is_flowing) != is_flowing {
            cx.tell(channel, Request::SetCredit(if is_flowing { FLOWING } else { Credit::NONE }));
        }
    }
}

/// Takes one delivery, and those with the next offsets while they fit. Returns the size of their messages
fn put_chunk(out: &mut Vec<u8>, waiting: &mut VecDeque<Delivery>, len_max: usize) -> usize {
    let (first_offset, arrival) = waiting.front().map(place_of).unwrap_or_default();
    out.extend([0; CHUNK_HEADER_BYTES]);
    let (start, mut count, mut taken_bytes) = (out.len(), 0u16, 0);
    while let Some(delivery) = waiting
        .front()
        .filter(|it| place_of(it).0 == first_offset + u64::from(count) && count < u16::MAX)
    {
        let entry_start = out.len();
        put_entry(out, delivery);
        if count > 0 && out.len() - start > len_max {
            out.truncate(entry_start);
            break;
        }
        (count, taken_bytes) = (count + 1, taken_bytes + delivery.message.size());
        waiting.pop_front();
    }
    let (header, entries) = out[start - CHUNK_HEADER_BYTES..].split_at_mut(CHUNK_HEADER_BYTES);
    let fields: [&[u8]; 8] = [
        &[MAGIC, 0],
        &count.to_be_bytes(),
        &u32::from(count).to_be_bytes(),
        &arrival.to_be_bytes(),
        &EPOCH.to_be_bytes(),
        &first_offset.to_be_bytes(),
        &crc32fast::hash(entries).to_be_bytes(),
        &(entries.len() as u32).to_be_bytes(),
    ];
    header.iter_mut().zip(fields.into_iter().flatten()).for_each(|(byte, field)| *byte = *field);
    taken_bytes
}

#[inline]
fn put_entry(out: &mut Vec<u8>, delivery: &Delivery) {
    out.extend([0; 4]);
    let start = out.len();
    if let Some(pieces) = convert::as_it_came(&delivery.message) {
        pieces.into_iter().for_each(|piece| out.extend_from_slice(piece));
    } else {
        // The chunk tells the offset.
        let delivery = Delivery { stamp: None, ..delivery.clone() };
        let Rest { body, after } = convert::encode_head(&delivery, out);
        [body, after].into_iter().for_each(|piece| out.extend_from_slice(piece));
    }
    let len = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&len.to_be_bytes());
}
