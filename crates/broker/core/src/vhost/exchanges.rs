use std::sync::Arc;

use super::trace::TRACE_EXCHANGE;
use super::{Vhost, check_limit};
use crate::arguments::{check_exchange_name, compare_exchanges};
use crate::exchange::{DELAYED, Exchange, ExchangeKey};
use crate::queue::Queue;
use crate::record::QueueId;
use crate::{ExchangeSpec, QueueSpec, Record, Refusal, Resource};

const EXCHANGES_MAX: usize = 1_000_000;

/// Names that begin with this are the broker's own
pub(super) const RESERVED_PREFIX: &str = "amq.";

const BUILT_IN: [(&str, &str); 7] = [
    ("", "direct"),
    ("amq.direct", "direct"),
    ("amq.fanout", "fanout"),
    ("amq.headers", "headers"),
    ("amq.match", "headers"),
    (TRACE_EXCHANGE, "topic"),
    ("amq.topic", "topic"),
];

impl ExchangeSpec {
    /// Whether every vhost has it
    pub fn is_built_in(&self) -> bool {
        self.name.is_empty() || self.name.starts_with(RESERVED_PREFIX)
    }
}

impl Vhost {
    /// Declares an exchange, or checks that the one of that name is the same. Returns whether it is new
    pub fn declare_exchange(&mut self, spec: ExchangeSpec) -> Result<bool, Refusal> {
        let exchange = Exchange::new(Arc::new(spec))?;
        let spec = &exchange.spec;
        let resource = || Resource::exchange(&*spec.name, &self.name);
        match self.named_exchange(&spec.name) {
            Ok(key) => {
                let (current, is_relaxed) =
                    (&self.exchanges[key].spec, self.config.relaxes_redeclaration);
                return compare_exchanges(current, spec, is_relaxed, resource).map(|()| false);
            }
            Err(Refusal::NotFound(_)) => {}
            Err(refusal) => return Err(refusal),
        }
        if spec.is_built_in() {
            return Err(Refusal::ReservedName { kind: "exchange", name: spec.name.clone() });
        }
        check_exchange_name(spec.arguments.as_table(), "alternate-exchange", resource)?;
        check_limit(self.exchanges.len(), EXCHANGES_MAX, "exchanges in a vhost")?;
        let holding_queue = (&*spec.kind == DELAYED).then_some(QueueId(self.next_queue_id));
        self.journal(self.keeps(spec.durable, false), || Record::DeclareExchange {
            spec: spec.clone(),
            holding_queue,
        });
        self.announce_exchange("exchange.created", spec);
        self.add_exchange(exchange, holding_queue);
        Ok(true)
    }

    /// A passive declare
    pub fn check_exchange(&self, name: &str) -> Result<(), Refusal> {
        self.named_exchange(name).map(drop)
    }

    /// Finds any exchange but the default one, which can only be published to
    pub(super) fn named_exchange(&self, name: &str) -> Result<ExchangeKey, Refusal> {
        if name.is_empty() {
            return Err(Refusal::DefaultExchange);
        }
        self.exchange(name.as_bytes())
    }

    #[inline]
    pub(super) fn exchange(&self, name: &[u8]) -> Result<ExchangeKey, Refusal> {
        if name.is_empty() {
            return Ok(self.default_exchange);
        }
        let missing =
            || Refusal::NotFound(Resource::exchange(String::from_utf8_lossy(name), &self.name));
        self.exchange_names.get(name).copied().ok_or_else(missing)
    }

    pub(super) fn add_built_in_exchanges(&mut self) {
        for (name, kind) in BUILT_IN {
            let internal = name == TRACE_EXCHANGE;
            let spec = ExchangeSpec {
                name: name.into(),
                kind: kind.into(),
                durable: true,
                internal,
                ..Default::default()
            };
            self.add_exchange(Exchange::new(Arc::new(spec)).expect("the type is built in"), None);
        }
        self.default_exchange = self.exchange_names[&b""[..]];
    }

    pub(super) fn add_exchange(&mut self, mut exchange: Exchange, holding_queue: Option<QueueId>) {
        let spec = exchange.spec.clone();
        let is_kept = self.keeps(spec.durable, false);
        exchange.is_kept = is_kept;
        exchange.set_policy(self.policies.apply(&spec.name, None));
        self.spend_work(self.work_of_policies());
        let key = self.exchanges.insert(exchange);
        self.exchange_names.insert(spec.name.as_bytes().into(), key);
        self.note_if_federated(key);
        if let Some(id) = holding_queue {
            let spec =
                QueueSpec { name: spec.name.clone(), durable: spec.durable, ..Default::default() };
            self.exchanges[key].holding_queue = Some(self.insert_queue(Queue::new(
                id,
                Arc::new(spec),
                is_kept,
                Some(key),
                self.now,
            )));
        }
    }
}
