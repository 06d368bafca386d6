//! The requests to Arneb.

use std::time::Duration;

use arneb_amqp::{Method, encode_body_frames, encode_header_frame};
use arneb_amqp_client::Delivery;
use serde::Deserialize;

use crate::Error;
use crate::api::Api;
use crate::definitions::Definitions;
use crate::source::Queue;

/// How often a request is sent while the target has no leader, or has an alarm
const TRIES_MAX: u32 = 30;
/// The same for messages that can't go back unharmed. RabbitMQ waits 30 minutes for an acknowledgement
const INSISTENT_TRIES_MAX: u32 = 20 * 60;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const UNAVAILABLE: u16 = 503;

/// What Arneb makes of definitions
#[derive(Default, Deserialize)]
pub(crate) struct Verdict {
    /// What it can't honour, and passes over
    pub(crate) warnings: Vec<String>,
    /// Why it would import nothing
    pub(crate) faults: Vec<String>,
}

/// A queue of the target, after an import of messages
#[derive(Deserialize)]
pub(crate) struct Imported {
    /// How many of the messages it has taken, from the first on
    pub(crate) imported: usize,
    /// How many of those have their properties in a header, since they are not valid at the target
    pub(crate) wrapped: u64,
    /// How many more its length limit allows
    pub(crate) room: Option<u64>,
    /// How many more bytes it takes before it would drop a message
    pub(crate) room_bytes: Option<u64>,
    /// The offset below which it has the source's stream
    pub(crate) imported_below: u64,
    /// One more than the offset of a stream's last message
    pub(crate) next_offset: u64,
    #[serde(rename = "type")]
    kind: String,
    durable: bool,
    auto_delete: bool,
}

impl Imported {
    /// Why it might lose a message that `source`, which is no stream, would keep
    pub(crate) fn weakness(&self, source: &Queue) -> Option<&'static str> {
        match &*self.kind {
            _ if source.durable && !self.durable => Some("is not durable"),
            _ if self.auto_delete && !source.auto_delete => Some("is auto-delete"),
            // A quorum queue also keeps the messages that are not persistent.
            "classic" if source.is_quorum() => Some("is classic, and no quorum queue"),
            "stream" => Some("is a stream"),
            _ => None,
        }
    }
}

pub(crate) struct Target(pub(crate) Api);

impl Target {
    /// Changes nothing
    pub(crate) async fn check(&self, definitions: &Definitions) -> Result<Verdict, Error> {
        let document = definitions.0.clone();
        let checking =
            self.0.call(move |api| api.at(&["migration", "check"]).post_and_read(&document));
        match checking.await {
            Err(error) if matches!(error.status(), Some(404 | 405)) => Err(Error::NotArneb),
            verdict => verdict,
        }
    }

    pub(crate) async fn define(&self, Definitions(document): Definitions) -> Result<(), Error> {
        self.0
            .call(move |api| api.at(&["definitions"]).post_for_warnings(&document).map(drop))
            .await
    }

    /// Returns once the messages are committed. A stream gives no publish an offset below `reserve_below`
    pub(crate) async fn import(
        &self,
        queue: &Queue,
        messages: &[Delivery],
        reserve_below: Option<u64>,
    ) -> Result<Imported, Error> {
        // A quorum queue counts each return of a message, and drops it at the delivery limit.
        let insists = queue.is_quorum() && !messages.is_empty();
        let tries_max = if insists { INSISTENT_TRIES_MAX } else { TRIES_MAX };
        let mut try_count = 0;
        loop {
            // A stream knows what it has. Another queue may have got them before the answer was lost.
            let frames = encode(messages, try_count > 0 && !queue.is_stream());
            let (vhost, name) = queue.full_name();
            let importing = self.0.call(move |api| {
                let path = ["migration", "messages", &vhost];
                let resource = api.at(&path).query("queue", name).query("insist", insists);
                match reserve_below {
                    Some(offset) => resource.query("reserve_below", offset).post_bytes(frames),
                    None => resource.post_bytes(frames),
                }
            });
            try_count += 1;
            match importing.await {
                Err(error) if error.status() == Some(UNAVAILABLE) && try_count < tries_max => {
                    if try_count == 1 {
                        eprintln!("waiting for {error}");
                    }
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                imported => return imported,
            }
        }
    }
}

fn encode(messages: &[Delivery], may_be_repeats: bool) -> Vec<u8> {
    const CHANNEL: u16 = 1;
    const FRAMING_BYTES: usize = 64;
    let mut frames = Vec::with_capacity(messages.iter().map(|it| it.size() + FRAMING_BYTES).sum());
    for message in messages {
        let deliver = Method::BasicDeliver {
            consumer_tag: b"",
            delivery_tag: 0,
            redelivered: message.redelivered || may_be_repeats,
            exchange: message.exchange(),
            routing_key: message.routing_key(),
        };
        deliver.encode_frame(CHANNEL, &mut frames);
        encode_header_frame(
            CHANNEL,
            message.encoded_properties(),
            message.body().len(),
            &mut frames,
        );
        encode_body_frames(CHANNEL, message.body(), u32::MAX, &mut frames);
    }
    frames
}
