//! What a proxy knows of one channel.

use std::mem;
use std::sync::Arc;

use arneb_amqp::Value;
use arneb_core::ConsumerSpec;
use arneb_engine::Request;
use foldhash::HashMap;

#[derive(Default)]
pub(super) struct Channel {
    /// As the commands that were sent have made it
    pub(super) mode: Mode,
    /// As the commands that were submitted have made it
    pub(super) is_transactional: bool,
    /// The last delivery that the client was given
    pub(super) last_tag: u64,
    /// The deliveries up to this one came from earlier leaders, and cannot be settled any more
    pub(super) void_tag: u64,
    /// The last publish that was sent, and the last that was answered, as the client counts them
    published_tag: u64,
    pub(super) confirmed_tag: u64,
    /// What the client's count is ahead of the present leader's
    pub(super) confirm_offset: u64,
    /// The last command of an open transaction
    pub(super) uncommitted_number: Option<u64>,
    /// Where each consumer of a stream would go on
    stream_offsets: HashMap<Arc<str>, u64>,
    setup: Setup,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Mode {
    #[default]
    Plain,
    Confirms,
    Transactions,
}

/// What the requests that have left the transcript have set up
#[derive(Default)]
struct Setup {
    is_open: bool,
    mode: Mode,
    prefetch: Prefetch,
    /// The last request of each other kind that sets something for the channel
    options: Vec<Request>,
    consumers: HashMap<Arc<str>, Consumer>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Prefetch {
    each: u16,
    shared: u16,
}

struct Consumer {
    /// Of its request, which gives the order among the channel's
    number: u64,
    /// What held when it started
    prefetch: Prefetch,
    request: Box<Request>,
}

impl Mode {
    fn selected_by(request: &Request) -> Option<Self> {
        match request {
            Request::SelectConfirms => Some(Self::Confirms),
            Request::SelectTransactions => Some(Self::Transactions),
            _ => None,
        }
    }
}

impl Channel {
    /// Whether a settlement is dropped. In a transaction it is left to fail, or the rest would be committed without it
    #[inline]
    pub(super) fn passes_over(&self, tag: u64) -> bool {
        (1..=self.void_tag).contains(&tag) && !self.is_transactional
    }

    /// Notes a request as it is sent
    pub(super) fn handle_request(&mut self, request: &Request) {
        self.mode = Mode::selected_by(request).unwrap_or(self.mode);
    }

    /// Counts a publish as it is sent. Zero if it gets no confirm
    #[inline]
    pub(super) fn next_confirm_tag(&mut self) -> u64 {
        if self.mode != Mode::Confirms {
            return 0;
        }
        self.published_tag += 1;
        self.published_tag
    }

    pub(super) fn set_stream_offset(&mut self, tag: &Arc<str>, offset: u64) {
        match self.stream_offsets.get_mut(tag) {
            Some(known) => *known = offset,
            None => _ = self.stream_offsets.insert(tag.clone(), offset),
        }
    }

    pub(super) fn forget_stream_offset(&mut self, tag: &str) {
        self.stream_offsets.remove(tag);
    }

    /// Keeps what a request has set up, as that leaves the transcript
    pub(super) fn apply(&mut self, number: u64, request: Box<Request>) {
        let setup = &mut self.setup;
        setup.mode = Mode::selected_by(&request).unwrap_or(setup.mode);
        match &*request {
            Request::OpenChannel | Request::ReopenChannel { .. } => setup.is_open = true,
            &Request::SetPrefetch { count, shared: true } => setup.prefetch.shared = count,
            &Request::SetPrefetch { count, .. } => {
                setup.prefetch = Prefetch { each: count, shared: 0 }
            }
            Request::Consume(spec)
            | Request::ConsumeAgain(spec)
            | Request::ConsumeReplies { spec, .. } => {
                let (tag, prefetch) = (spec.tag.clone(), setup.prefetch);
                setup.consumers.insert(tag, Consumer { number, prefetch, request });
            }
            Request::Cancel { tag } => _ = self.cancel(tag),
            Request::SetCredit(_)
            | Request::SelectSequences
            | Request::SetWill(_)
            | Request::Join { .. } => {
                setup.options.retain(|it| mem::discriminant(it) != mem::discriminant(&*request));
                setup.options.reserve_exact(1);
                setup.options.push(*request);
            }
            _ => {}
        }
    }

    /// Says whether the setup had that consumer
    pub(super) fn cancel(&mut self, tag: &str) -> bool {
        self.setup.consumers.remove(tag).is_some()
    }

    /// Starts afresh for another leader, and returns the requests that bring the setup about there
    ///
    /// Every publish that is not sent again must have been answered.
    pub(super) fn restart(&mut self) -> Vec<Request> {
        (self.mode, self.published_tag, self.confirm_offset) =
            (Mode::Plain, self.confirmed_tag, self.confirmed_tag);
        let Setup { is_open, mode, prefetch, options, consumers } = mem::take(&mut self.setup);
        let mut requests = Vec::from_iter(is_open.then_some(Request::OpenChannel));
        requests.extend(match mode {
            Mode::Plain => None,
            Mode::Confirms => Some(Request::SelectConfirms),
            Mode::Transactions => Some(Request::SelectTransactions),
        });
        requests.extend(options);
        let (mut consumers, mut set) =
            (Vec::from_iter(consumers.into_values()), Prefetch::default());
        consumers.sort_unstable_by_key(|consumer| consumer.number);
        for consumer in consumers {
            set.change_to(consumer.prefetch, &mut requests);
            requests.push(*consumer.request);
        }
        set.change_to(prefetch, &mut requests);
        requests
    }

    /// Makes a request that was for an earlier leader fit the next. `is_known` if the client takes it for done
    pub(super) fn adapt(&self, request: &mut Request, is_known: bool) {
        match request {
            Request::OpenChannel | Request::ReopenChannel { .. } if is_known => {
                *request = Request::ReopenChannel { last_tag: self.last_tag }
            }
            Request::Consume(spec) | Request::ConsumeAgain(spec) if is_known => {
                *request = Request::ConsumeAgain(self.continued(mem::take(spec)))
            }
            _ => {}
        }
    }

    /// A stream's consumer goes on after the last message that it was given
    fn continued(&self, spec: ConsumerSpec) -> ConsumerSpec {
        const OFFSET: &[u8] = b"x-stream-offset";
        let Some(offset) = self.stream_offsets.get(&spec.tag) else { return spec };
        let others = spec.arguments.as_table().iter().filter(|&(key, _)| key != OFFSET);
        let arguments = others.chain([(OFFSET, Value::I64(offset.cast_signed()))]).collect();
        ConsumerSpec { arguments, ..spec }
    }
}

impl Prefetch {
    fn change_to(&mut self, wanted: Self, requests: &mut Vec<Request>) {
        if self.each != wanted.each {
            requests.push(Request::SetPrefetch { count: wanted.each, shared: false });
            self.shared = 0;
        }
        if self.shared != wanted.shared {
            requests.push(Request::SetPrefetch { count: wanted.shared, shared: true });
        }
        *self = wanted;
    }
}
