use std::sync::Arc;

use arneb_amqp::Value;
use imbl::OrdMap;
use slotmap::new_key_type;

use crate::arguments::stricter;
use crate::queue::QueueKey;
use crate::routing::{Router, Target};
use crate::{AppliedPolicy, Binding, ExchangeSpec, Refusal};

new_key_type! { pub(crate) struct ExchangeKey; }

/// The type of an exchange that holds a message for its `x-delay` before it routes it
pub(crate) const DELAYED: &str = "x-delayed-message";

/// Where a binding leads
#[derive(Clone, Copy)]
pub(crate) struct Route {
    pub(crate) target: Target,
    /// Whether both ends are journalled, and so the binding is
    pub(crate) is_kept: bool,
}

pub(crate) struct Exchange {
    pub(crate) spec: Arc<ExchangeSpec>,
    /// Whether it is journalled, and so outlives the process
    pub(crate) is_kept: bool,
    pub(crate) router: Router,
    /// A persistent map, so that a snapshot or a listing copies it in one step
    pub(crate) outgoing: OrdMap<Arc<Binding>, Route>,
    pub(crate) incoming: foldhash::HashSet<Arc<Binding>>,
    pub(crate) policy: Option<Arc<AppliedPolicy>>,
    /// Where a message goes that matches no binding
    pub(crate) alternate: Option<Box<[u8]>>,
    /// Set on a delayed exchange
    pub(crate) holding_queue: Option<QueueKey>,
    pub(crate) published_count: u64,
    pub(crate) routed_count: u64,
    pub(crate) returned_count: u64,
    pub(crate) dropped_count: u64,
    /// The last routing that came through, so that a loop of bindings ends
    pub(crate) routing_mark: u64,
}

impl Exchange {
    pub(crate) fn new(spec: Arc<ExchangeSpec>) -> Result<Self, Refusal> {
        let arguments = spec.arguments.as_table();
        let router = if &*spec.kind == DELAYED {
            let kind = arguments.get("x-delayed-type").and_then(Value::as_str).unwrap_or_default();
            Router::new(kind, arguments).map_err(|refusal| match refusal {
                Refusal::UnknownExchangeType(_) => Refusal::BadDelayedType,
                other => other,
            })?
        } else {
            Router::new(&spec.kind, arguments)?
        };
        Ok(Self {
            spec,
            is_kept: false,
            router,
            outgoing: OrdMap::new(),
            incoming: Default::default(),
            policy: None,
            alternate: None,
            holding_queue: None,
            published_count: 0,
            routed_count: 0,
            returned_count: 0,
            dropped_count: 0,
            routing_mark: 0,
        })
    }

    pub(crate) fn set_policy(&mut self, policy: Option<Arc<AppliedPolicy>>) {
        const KEY: &str = "alternate-exchange";
        let from_policy = policy.as_ref().and_then(|policy| policy.definition.as_table().get(KEY));
        let name =
            stricter(self.spec.arguments.as_table().get(KEY), from_policy).and_then(Value::as_str);
        self.alternate = name.filter(|name| !name.is_empty()).map(|name| name.as_bytes().into());
        self.policy = policy;
    }
}
