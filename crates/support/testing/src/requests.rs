//! Short-hands for what most tests do.

use std::io::{self, Read, Write};

use arneb_amqp::{Method, Properties, TableBuf, Value, encode_body_frames, encode_header_frame};

use crate::{Client, Declare, Failure, Reply};

/// The entries of a table
pub type Arguments<'a> = &'a [(&'a str, Value<'a>)];

/// A table of these entries
pub fn table(entries: Arguments<'_>) -> TableBuf {
    entries.iter().copied().collect()
}

/// A message to publish
#[derive(Clone, Copy, Debug, Default)]
#[expect(missing_docs, reason = "the fields are those of a publish")]
pub struct Letter<'a> {
    pub exchange: &'a str,
    pub key: &'a str,
    pub mandatory: bool,
    /// Its own `headers` are replaced by those below, if there are any
    pub properties: Properties<'a>,
    pub headers: Arguments<'a>,
    pub body: &'a [u8],
}

impl<'a> Letter<'a> {
    /// A persistent message, through the default exchange
    pub fn to(queue: &'a str, body: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        let properties =
            Properties { delivery_mode: Some(Properties::PERSISTENT), ..Properties::default() };
        Self { key: queue, properties, body: body.as_ref(), ..Self::default() }
    }

    /// The same, through `exchange`
    pub fn via(self, exchange: &'a str) -> Self {
        Self { exchange, ..self }
    }

    /// The same, not persistent
    pub fn transient(self) -> Self {
        Self { properties: Properties { delivery_mode: None, ..self.properties }, ..self }
    }

    /// The same, with a priority
    pub fn with_priority(self, priority: u8) -> Self {
        Self { properties: Properties { priority: Some(priority), ..self.properties }, ..self }
    }

    /// The same, with headers
    pub fn with_headers(self, headers: Arguments<'a>) -> Self {
        Self { headers, ..self }
    }
}

impl<S: Read + Write> Client<S> {
    /// Sends a method that must succeed
    #[track_caller]
    pub fn must(&mut self, method: Method<'_>) -> Reply {
        match self.call(method) {
            Ok(reply) => reply,
            Err(failure) => panic!("{}: {failure}", method.name()),
        }
    }

    /// Sends a method that must close its channel, opens that again, and returns the error's text
    #[track_caller]
    pub fn refusal(&mut self, method: Method<'_>) -> String {
        self.send(method).expect("the connection is open");
        self.channel_error()
    }

    /// Waits for the current channel to be closed, opens it again, and returns the error's text
    #[track_caller]
    pub fn channel_error(&mut self) -> String {
        let (channel, _, text) = self.closing();
        assert_eq!(channel, self.channel, "{text}");
        self.open_channel(channel).expect("the connection is still open");
        text
    }

    /// Declares a durable queue
    #[track_caller]
    pub fn queue(&mut self, queue: &str, arguments: Arguments<'_>) {
        self.must(Declare::durable(table(arguments).as_table()).queue(queue));
    }

    /// Deletes a queue, whatever it holds
    #[track_caller]
    pub fn delete_queue(&mut self, queue: &str) {
        self.must(Method::QueueDelete { queue, if_unused: false, if_empty: false, no_wait: false });
    }

    /// Declares a durable exchange
    #[track_caller]
    pub fn exchange(&mut self, exchange: &str, kind: &str, arguments: Arguments<'_>) {
        self.must(Declare::durable(table(arguments).as_table()).exchange(exchange, kind));
    }

    /// Binds a queue
    #[track_caller]
    pub fn bind(&mut self, queue: &str, exchange: &str, routing_key: &str) {
        self.must(Method::QueueBind {
            queue,
            exchange,
            routing_key,
            no_wait: false,
            arguments: Default::default(),
        });
    }

    /// A queue's count of ready messages, or `None` if there is no such queue
    #[track_caller]
    pub fn count(&mut self, queue: &str) -> Option<u32> {
        match self.call(Declare { passive: true, ..Declare::default() }.queue(queue)) {
            Ok(reply) => match reply.method() {
                Method::QueueDeclareOk { message_count, .. } => Some(message_count),
                other => panic!("{other:?} in place of queue.declare_ok"),
            },
            Err(Failure::Closed { code: 404, channel, .. }) => {
                self.open_channel(channel).map(|()| None).expect("it opens again")
            }
            Err(failure) => panic!("{failure}"),
        }
    }

    /// Publishes, in one write, and waits for nothing
    pub fn try_publish<'a>(
        &mut self,
        letters: impl IntoIterator<Item = Letter<'a>>,
    ) -> io::Result<()> {
        let mut out = Vec::new();
        for Letter { exchange, key, mandatory, properties, headers, body } in letters {
            let (exchange, routing_key) = (exchange.as_bytes(), key.as_bytes());
            Method::BasicPublish { exchange, routing_key, mandatory, immediate: false }
                .encode_frame(self.channel, &mut out);
            let headers = (!headers.is_empty()).then(|| table(headers));
            let headers = headers.as_ref().map(TableBuf::as_table).or(properties.headers);
            encode_header_frame(
                self.channel,
                &Properties { headers, ..properties }.to_vec(),
                body.len(),
                &mut out,
            );
            encode_body_frames(self.channel, body, self.frame_max, &mut out);
        }
        self.stream.write_all(&out)
    }

    /// Publishes, and waits for nothing
    #[track_caller]
    pub fn publish(&mut self, letter: Letter<'_>) {
        self.try_publish([letter]).expect("the connection is open");
    }

    /// Publishes persistent messages to a queue, and waits for nothing
    #[track_caller]
    pub fn fill(&mut self, queue: &str, bodies: &[&str]) {
        self.try_publish(bodies.iter().map(|body| Letter::to(queue, body)))
            .expect("the connection is open");
    }

    /// Turns confirms on
    #[track_caller]
    pub fn select_confirms(&mut self) {
        self.must(Method::ConfirmSelect { no_wait: false });
    }

    /// The next confirm: its tag, and whether it is an ack. What comes before it stays an event
    pub fn try_confirm(&mut self) -> Result<(u64, bool), Failure> {
        let mut others = Vec::new();
        let confirm = loop {
            let event = self.event()?;
            match event.method() {
                Method::BasicAck { delivery_tag, .. } => break (delivery_tag, true),
                Method::BasicNack { delivery_tag, .. } => break (delivery_tag, false),
                _ => others.push(event),
            }
        };
        others.into_iter().rev().for_each(|event| self.events.push_front(event));
        Ok(confirm)
    }

    /// Publishes on a channel with confirms, and returns whether the answer was an ack
    #[track_caller]
    pub fn publish_confirmed(&mut self, letter: Letter<'_>) -> bool {
        self.publish(letter);
        self.try_confirm().expect("a confirm comes").1
    }

    /// Returns once all that was done so far is on disk
    #[track_caller]
    pub fn sync(&mut self) {
        self.exchange("sync", "fanout", &[]);
        self.must(Method::ExchangeDelete { exchange: "sync", if_unused: false, no_wait: false });
    }

    /// Fetches a message that has to be settled
    #[track_caller]
    pub fn get(&mut self, queue: &str) -> Option<Reply> {
        Some(self.must(Method::BasicGet { queue, no_ack: false }))
            .filter(|reply| reply.method() != Method::BasicGetEmpty)
    }

    /// Takes all of a queue's messages for good
    #[track_caller]
    pub fn drain(&mut self, queue: &str) -> Vec<Reply> {
        let mut replies = Vec::new();
        loop {
            match self.must(Method::BasicGet { queue, no_ack: true }) {
                reply if reply.method() == Method::BasicGetEmpty => return replies,
                reply => replies.push(reply),
            }
        }
    }

    /// The same, as text
    #[track_caller]
    pub fn drain_texts(&mut self, queue: &str) -> Vec<String> {
        self.drain(queue).iter().map(|reply| reply.text().into()).collect()
    }

    /// Sets the prefetch of the consumers to come
    #[track_caller]
    pub fn prefetch(&mut self, prefetch_count: u16) {
        self.must(Method::BasicQos { prefetch_size: 0, prefetch_count, global: false });
    }

    /// Starts a consumer that acknowledges
    #[track_caller]
    pub fn consume(&mut self, queue: &str, consumer_tag: &str, arguments: Arguments<'_>) {
        let arguments = table(arguments);
        let (no_local, no_ack, exclusive, no_wait) = Default::default();
        self.must(Method::BasicConsume {
            queue,
            consumer_tag,
            no_local,
            no_ack,
            exclusive,
            no_wait,
            arguments: arguments.as_table(),
        });
    }

    /// Waits for the next event, which must be a delivery
    #[track_caller]
    pub fn delivery(&mut self) -> Reply {
        let event = self.event().expect("a delivery comes");
        assert!(matches!(event.method(), Method::BasicDeliver { .. }), "{:?}", event.method());
        event
    }

    /// All events that the requests so far have caused at once
    #[track_caller]
    pub fn events_so_far(&mut self) -> Vec<Reply> {
        // The broker sends what it has for a connection ahead of any reply from its vhost.
        self.must(Method::BasicCancel { consumer_tag: "no such consumer", no_wait: false });
        self.events.drain(..).collect()
    }

    /// Acknowledges one delivery
    #[track_caller]
    pub fn ack(&mut self, delivery_tag: u64) {
        self.send(Method::BasicAck { delivery_tag, multiple: false })
            .expect("the connection is open");
    }

    /// Rejects one delivery
    #[track_caller]
    pub fn reject(&mut self, delivery_tag: u64, requeue: bool) {
        self.send(Method::BasicReject { delivery_tag, requeue }).expect("the connection is open");
    }

    /// Closes the connection in order
    #[track_caller]
    pub fn close(mut self) {
        self.channel = 0;
        self.must(Method::ConnectionClose { code: 200, text: b"", class: 0, method: 0 });
    }
}
