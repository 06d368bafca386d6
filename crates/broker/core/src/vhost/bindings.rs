use std::sync::Arc;

use super::work::work_of_bytes;
use super::{Vhost, check_limit};
use crate::exchange::{ExchangeKey, Route};
use crate::routing::Target;
use crate::{Binding, ConnectionKey, Destination, Record, Refusal};

const BINDINGS_MAX: usize = 10_000_000;

impl Vhost {
    /// Adds a binding. Returns whether it is new
    ///
    /// Here and elsewhere, `caller` decides whether an exclusive queue may be used.
    pub fn bind(
        &mut self,
        caller: Option<ConnectionKey>,
        binding: Binding,
    ) -> Result<bool, Refusal> {
        check_ends(&binding)?;
        let source = self.named_exchange(&binding.source)?;
        let target = match &binding.destination {
            Destination::Queue(name) => Target::Queue(self.usable_queue(caller, name)?),
            Destination::Exchange(name) => Target::Exchange(self.named_exchange(name)?),
        };
        let binding = Arc::new(binding.normalized());
        if self.exchanges[source].outgoing.contains_key(&binding) {
            return Ok(false);
        }
        check_limit(self.binding_count, BINDINGS_MAX, "bindings in a vhost")?;
        self.exchanges[source].router.bind(&binding, target)?;
        let is_kept = self.is_kept_route(source, target);
        self.exchanges[source].outgoing.insert(binding.clone(), Route { target, is_kept });
        self.incoming(target).insert(binding.clone());
        self.binding_count += 1;
        self.note_if_federated(source);
        self.spend_work(work_of(&binding));
        self.announce_binding("binding.created", &binding);
        self.journal(is_kept, || Record::Bind(binding));
        Ok(true)
    }

    /// Removes a binding. Returns whether there was one. May leave a task
    pub fn unbind(
        &mut self,
        caller: Option<ConnectionKey>,
        binding: Binding,
    ) -> Result<bool, Refusal> {
        check_ends(&binding)?;
        let binding = binding.normalized();
        let Ok(source) = self.named_exchange(&binding.source) else { return Ok(false) };
        if !self.exchanges[source].outgoing.contains_key(&binding) {
            return Ok(false);
        }
        if let Destination::Queue(name) = &binding.destination {
            self.usable_queue(caller, name)?;
        }
        self.unbind_now(binding.into());
        self.auto_delete_exchanges(vec![source]);
        Ok(true)
    }

    /// Removes a binding and journals that. Returns its source
    pub(super) fn unbind_now(&mut self, binding: Arc<Binding>) -> Option<ExchangeKey> {
        let (source, is_kept) = self.remove_binding(&binding)?;
        self.journal(is_kept, || Record::Unbind(binding));
        Some(source)
    }

    /// Journals nothing, as deleting either end implies it. Returns its source, and if it was kept
    pub(super) fn remove_binding(&mut self, binding: &Binding) -> Option<(ExchangeKey, bool)> {
        let source = self.named_exchange(&binding.source).ok()?;
        let exchange = &mut self.exchanges[source];
        let Route { target, is_kept } = exchange.outgoing.remove(binding)?;
        exchange.router.unbind(binding, target);
        self.incoming(target).remove(binding);
        self.binding_count -= 1;
        self.note_if_federated(source);
        self.spend_work(work_of(binding));
        self.announce_binding("binding.deleted", binding);
        Some((source, is_kept))
    }

    fn is_kept_route(&self, source: ExchangeKey, target: Target) -> bool {
        self.exchanges[source].is_kept
            && match target {
                Target::Queue(key) => self.queues[key].is_kept,
                Target::Exchange(key) => self.exchanges[key].is_kept,
            }
    }

    fn incoming(&mut self, target: Target) -> &mut foldhash::HashSet<Arc<Binding>> {
        match target {
            Target::Queue(key) => &mut self.queues[key].incoming,
            Target::Exchange(key) => &mut self.exchanges[key].incoming,
        }
    }
}

fn work_of(binding: &Binding) -> usize {
    2 + work_of_bytes(binding.arguments.as_table().as_bytes().len())
}

fn check_ends(binding: &Binding) -> Result<(), Refusal> {
    let leads_to_default =
        matches!(&binding.destination, Destination::Exchange(name) if name.is_empty());
    if binding.source.is_empty() || leads_to_default {
        Err(Refusal::DefaultExchange)
    } else {
        Ok(())
    }
}
