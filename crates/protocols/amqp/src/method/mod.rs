mod field;

use std::fmt;

use crate::wire::Reader;
use crate::{DecodeError, FrameKind, Table};
use field::{Decoder, Encoder, Field, Fields, Flag, Long, Short, Text, U8, U16, U32, U64};

/// The two numbers that name a method
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MethodId {
    /// Connection, channel, exchange, queue, basic and so on
    pub class: u16,
    /// The method within its class
    pub method: u16,
}

impl MethodId {
    /// The numbers at the start of a method frame's payload, whatever follows them
    pub fn of(payload: &[u8]) -> Option<Self> {
        let mut reader = Reader::new(payload);
        Some(Self { class: reader.u16("").ok()?, method: reader.u16("").ok()? })
    }
}

impl fmt::Display for MethodId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.class, self.method)
    }
}

#[rustfmt::skip]
macro_rules! rust_type {
    (Flag) => { bool };
    (U8) => { u8 };
    (U16) => { u16 };
    (U32) => { u32 };
    (U64) => { u64 };
    (Text) => { &'a str };
    (Short) => { &'a [u8] };
    (Long) => { &'a [u8] };
    (Fields) => { Table<'a> };
}

/// One line a method: its ids, its name, and its fields between the reserved ones in brackets
macro_rules! methods {
    ($(
        $class:literal $method:literal $name:literal $variant:ident
        $([$before:ident])? $({ $($field:ident: $wire:ident),* })? $(and [$($after:ident),*])?;
    )*) => {
        /// The payload of a method frame, without its reserved fields
        ///
        /// As in RabbitMQ, short strings must be UTF-8, except in the methods that carry a message.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[expect(missing_docs, reason = "the fields are those of the specification")]
        pub enum Method<'a> {
            $(
                #[doc = concat!("`", $name, "`")]
                $variant $({ $($field: rust_type!($wire)),* })?,
            )*
        }

        impl<'a> Method<'a> {
            /// Decodes the payload of a method frame
            #[inline]
            pub fn decode(payload: &'a [u8]) -> Result<Self, DecodeError> {
                let mut reader = Reader::new(payload);
                let (class, method) = (reader.u16("class")?, reader.u16("method")?);
                let mut from = Decoder::new(reader);
                let decoded = match (class, method) {
                    $(($class, $method) => {
                        $($before::decode(&mut from, "reserved field")?;)?
                        let decoded = Self::$variant $({
                            $($field: $wire::decode(&mut from, stringify!($field))?),*
                        })?;
                        $($($after::decode(&mut from, "reserved field")?;)*)?
                        decoded
                    })*
                    _ => return Err(DecodeError::UnknownMethod(MethodId { class, method })),
                };
                from.reader.finish().map(|()| decoded)
            }

            #[inline(always)]
            fn encode_fields(&self, to: &mut Encoder<'_>) {
                match *self {
                    $(Self::$variant $({ $($field),* })? => {
                        $($before::encode(Default::default(), to);)?
                        $($($wire::encode($field, to);)*)?
                        $($($after::encode(Default::default(), to);)*)?
                    })*
                }
            }

            /// The numbers that stand for this method on the wire
            #[inline]
            pub fn id(&self) -> MethodId {
                match self {
                    $(Self::$variant { .. } => MethodId { class: $class, method: $method },)*
                }
            }

            /// The specification's name, such as `queue.declare`
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$variant { .. } => $name,)*
                }
            }
        }
    };
}

impl Method<'_> {
    /// Appends the method as a whole frame
    ///
    /// # Panics
    /// If a short string is longer than 255 bytes.
    // Callers name the variant, so inlining leaves only that variant's few stores.
    #[inline(always)]
    pub fn encode_frame(&self, channel: u16, out: &mut Vec<u8>) {
        let start = FrameKind::Method.begin(channel, out);
        let MethodId { class, method } = self.id();
        out.extend((u32::from(class) << 16 | u32::from(method)).to_be_bytes());
        self.encode_fields(&mut Encoder::new(out));
        FrameKind::end(start, out);
    }
}

methods! {
    10 10 "connection.start" ConnectionStart {
        version_major: U8, version_minor: U8, server_properties: Fields, mechanisms: Long, locales: Long
    };
    10 11 "connection.start_ok" ConnectionStartOk {
        client_properties: Fields, mechanism: Text, response: Long, locale: Text
    };
    10 20 "connection.secure" ConnectionSecure { challenge: Long };
    10 21 "connection.secure_ok" ConnectionSecureOk { response: Long };
    10 30 "connection.tune" ConnectionTune { channel_max: U16, frame_max: U32, heartbeat: U16 };
    10 31 "connection.tune_ok" ConnectionTuneOk { channel_max: U16, frame_max: U32, heartbeat: U16 };
    10 40 "connection.open" ConnectionOpen { vhost: Text } and [Short, Flag];
    10 41 "connection.open_ok" ConnectionOpenOk [Short];
    10 50 "connection.close" ConnectionClose { code: U16, text: Short, class: U16, method: U16 };
    10 51 "connection.close_ok" ConnectionCloseOk;
    10 60 "connection.blocked" ConnectionBlocked { reason: Text };
    10 61 "connection.unblocked" ConnectionUnblocked;
    10 70 "connection.update_secret" ConnectionUpdateSecret { secret: Long, reason: Text };
    10 71 "connection.update_secret_ok" ConnectionUpdateSecretOk;

    20 10 "channel.open" ChannelOpen [Short];
    20 11 "channel.open_ok" ChannelOpenOk [Long];
    20 20 "channel.flow" ChannelFlow { active: Flag };
    20 21 "channel.flow_ok" ChannelFlowOk { active: Flag };
    20 40 "channel.close" ChannelClose { code: U16, text: Short, class: U16, method: U16 };
    20 41 "channel.close_ok" ChannelCloseOk;

    30 10 "access.request" AccessRequest { realm: Text } and [U8];
    30 11 "access.request_ok" AccessRequestOk { ticket: U16 };

    40 10 "exchange.declare" ExchangeDeclare [U16] {
        exchange: Text, kind: Text, passive: Flag, durable: Flag, auto_delete: Flag, internal: Flag,
        no_wait: Flag, arguments: Fields
    };
    40 11 "exchange.declare_ok" ExchangeDeclareOk;
    40 20 "exchange.delete" ExchangeDelete [U16] { exchange: Text, if_unused: Flag, no_wait: Flag };
    40 21 "exchange.delete_ok" ExchangeDeleteOk;
    40 30 "exchange.bind" ExchangeBind [U16] {
        destination: Text, source: Text, routing_key: Text, no_wait: Flag, arguments: Fields
    };
    40 31 "exchange.bind_ok" ExchangeBindOk;
    40 40 "exchange.unbind" ExchangeUnbind [U16] {
        destination: Text, source: Text, routing_key: Text, no_wait: Flag, arguments: Fields
    };
    40 51 "exchange.unbind_ok" ExchangeUnbindOk;

    50 10 "queue.declare" QueueDeclare [U16] {
        queue: Text, passive: Flag, durable: Flag, exclusive: Flag, auto_delete: Flag, no_wait: Flag,
        arguments: Fields
    };
    50 11 "queue.declare_ok" QueueDeclareOk { queue: Text, message_count: U32, consumer_count: U32 };
    50 20 "queue.bind" QueueBind [U16] {
        queue: Text, exchange: Text, routing_key: Text, no_wait: Flag, arguments: Fields
    };
    50 21 "queue.bind_ok" QueueBindOk;
    50 30 "queue.purge" QueuePurge [U16] { queue: Text, no_wait: Flag };
    50 31 "queue.purge_ok" QueuePurgeOk { message_count: U32 };
    50 40 "queue.delete" QueueDelete [U16] { queue: Text, if_unused: Flag, if_empty: Flag, no_wait: Flag };
    50 41 "queue.delete_ok" QueueDeleteOk { message_count: U32 };
    50 50 "queue.unbind" QueueUnbind [U16] {
        queue: Text, exchange: Text, routing_key: Text, arguments: Fields
    };
    50 51 "queue.unbind_ok" QueueUnbindOk;

    60 10 "basic.qos" BasicQos { prefetch_size: U32, prefetch_count: U16, global: Flag };
    60 11 "basic.qos_ok" BasicQosOk;
    60 20 "basic.consume" BasicConsume [U16] {
        queue: Text, consumer_tag: Text, no_local: Flag, no_ack: Flag, exclusive: Flag, no_wait: Flag,
        arguments: Fields
    };
    60 21 "basic.consume_ok" BasicConsumeOk { consumer_tag: Text };
    60 30 "basic.cancel" BasicCancel { consumer_tag: Text, no_wait: Flag };
    60 31 "basic.cancel_ok" BasicCancelOk { consumer_tag: Text };
    60 40 "basic.publish" BasicPublish [U16] {
        exchange: Short, routing_key: Short, mandatory: Flag, immediate: Flag
    };
    60 50 "basic.return" BasicReturn { code: U16, text: Short, exchange: Short, routing_key: Short };
    60 60 "basic.deliver" BasicDeliver {
        consumer_tag: Short, delivery_tag: U64, redelivered: Flag, exchange: Short, routing_key: Short
    };
    60 70 "basic.get" BasicGet [U16] { queue: Text, no_ack: Flag };
    60 71 "basic.get_ok" BasicGetOk {
        delivery_tag: U64, redelivered: Flag, exchange: Short, routing_key: Short, message_count: U32
    };
    60 72 "basic.get_empty" BasicGetEmpty [Short];
    60 80 "basic.ack" BasicAck { delivery_tag: U64, multiple: Flag };
    60 90 "basic.reject" BasicReject { delivery_tag: U64, requeue: Flag };
    60 100 "basic.recover_async" BasicRecoverAsync { requeue: Flag };
    60 110 "basic.recover" BasicRecover { requeue: Flag };
    60 111 "basic.recover_ok" BasicRecoverOk;
    60 120 "basic.nack" BasicNack { delivery_tag: U64, multiple: Flag, requeue: Flag };

    85 10 "confirm.select" ConfirmSelect { no_wait: Flag };
    85 11 "confirm.select_ok" ConfirmSelectOk;

    90 10 "tx.select" TxSelect;
    90 11 "tx.select_ok" TxSelectOk;
    90 20 "tx.commit" TxCommit;
    90 21 "tx.commit_ok" TxCommitOk;
    90 30 "tx.rollback" TxRollback;
    90 31 "tx.rollback_ok" TxRollbackOk;
}
