//! One connection of a federated exchange to an upstream, where it sets up what RabbitMQ would.
//!
//! ```text
//!                  upstream                                      here
//! exchange --our bindings--> relay exchange --> queue ==link==> exchange
//! ```
//!
//! The queue collects messages while the link is down. AMQP cannot list the bindings that are left
//! from before, so each connection fills a new relay exchange and then deletes the old one. Their
//! names end in `A` and `B` by turns.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;

use arneb_amqp::{SHORT_STRING_BYTES_MAX, TableBuf, Value};
use arneb_auth::Principal;
use arneb_core::{Binding, Destination, ExchangeSpec, HopLimit, QueueSpec};
use arneb_engine::{Engine, Failure, Request, VhostHandle};
use tokio::time::{Instant, sleep};

use crate::definition::{Cleanup, Upstream, Uri};
use crate::end::{End, Outgoing, Parcel, consumer};
use crate::error::Error;
use crate::feed::Feed;
use crate::forwarder::{Rewriter, federated, forward, with_entry};
use crate::link::Link;

/// The argument that marks what a link has made, which is never federated itself
pub(crate) const PURPOSE: &str = "x-internal-purpose";
/// The argument in which a binding lists the links that it has crossed, the last one first
const BOUND_FROM: &str = "x-bound-from";
/// So many binds are sent before their answers are awaited
const PIPELINED_COUNT_MAX: usize = 256;

/// Returns once it is stopped
pub(crate) async fn run(link: &Link, upstream: &Upstream, try_count: usize) -> Result<(), Error> {
    let (key, uri, vhost) = (&link.key, upstream.uri.for_try(try_count), link.vhost()?);
    let own = vhost.exchange(&key.name).map_err(Failure::from)?.spec;
    let hops_max = upstream.max_hops.map_or(1, |it| it.get().into());
    let cluster_name = link.engine.cluster_name();
    if hops_max > 1 && cluster_name == Engine::UNNAMED_CLUSTER {
        return Err(Error::Nameless);
    }
    let limit = HopLimit {
        hops_max,
        cluster_name: Some(cluster_name.into()),
        vhost: Some((*key.vhost).into()),
    };
    let (mut source, queue) = (End::open(link, uri).await?, queue_name(link, uri)?);
    source
        .ensure_exchange(ExchangeSpec {
            name: key.upstream_name.clone(),
            ..ExchangeSpec::clone(&own)
        })
        .await?;
    source.ensure_queue(queue_spec(&queue, upstream)).await?;

    let (upstream_name, end) = (source.cluster_name(), source.sibling().await?);
    let relay = Relay {
        link,
        vhost,
        end,
        uri,
        upstream_name: &upstream_name,
        limit: &limit,
        name: queue.clone(),
        bound: BTreeSet::new(),
    };
    let mut relay = relay.replace_old(&queue).await?;

    let consumer = consumer(&queue, link.consumer_tag(upstream), TableBuf::default());
    let mut feed = Feed::new(link, source, consumer, upstream.prefetch_count).await?;
    let destination = End::local(&link.engine, Principal::Operator, &key.vhost).await?;
    let copying = Copying {
        link,
        upstream,
        uri,
        shown_uri: uri.to_string(),
        upstream_name: &upstream_name,
        limit: &limit,
    };
    tokio::select! {
        forwarded = forward(link, &mut feed, destination, copying) => forwarded?,
        Err(error) = relay.follow_bindings() => return Err(error),
    }
    feed.into_end().close().await
}

/// For a link that is no longer wanted. Its relay exchange goes with the queue
pub(crate) async fn clean_up(
    link: &Link,
    upstream: &Upstream,
    try_count: usize,
) -> Result<(), Error> {
    if upstream.resource_cleanup_mode == Cleanup::Never {
        return Ok(());
    }
    let uri = upstream.uri.for_try(try_count);
    let (mut end, name) = (End::open(link, uri).await?, queue_name(link, uri)?);
    end.ask(vec![Request::DeleteQueue { name, if_unused: false, if_empty: false }]).await?;
    end.close().await
}

/// RabbitMQ's, so that Arneb finds what has been collected for the RabbitMQ that it replaces
fn queue_name(link: &Link, uri: &Uri) -> Result<Box<str>, Error> {
    let (key, mut cluster_name) = (&link.key, link.engine.cluster_name());
    // Two clusters that shared a queue would each get half of the messages.
    if let Some(id) = link.cluster_id.filter(|_| cluster_name == Engine::UNNAMED_CLUSTER) {
        cluster_name = format!("{cluster_name}-{id:016x}");
    }
    let here = match (*key.vhost == uri.vhost, key.name == key.upstream_name) {
        (true, true) => String::new(),
        (true, false) => format!(":{}", key.name),
        (false, _) => format!(":{}:{}", key.vhost, key.name),
    };
    let name = format!("federation: {} -> {cluster_name}{here}", key.upstream_name);
    (name.len() + " A".len() <= SHORT_STRING_BYTES_MAX).then(|| name.into()).ok_or(Error::LongName)
}

fn queue_spec(name: &str, upstream: &Upstream) -> QueueSpec {
    let arguments = [
        (PURPOSE, Some("federation".into())),
        ("x-expires", upstream.expires.map(|ms| Value::I64(ms.into()))),
        ("x-message-ttl", upstream.message_ttl.map(|ms| Value::I64(ms.into()))),
        ("x-queue-type", upstream.queue_type.map(|kind| kind.name().into())),
    ];
    let arguments = arguments.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
    QueueSpec { name: name.into(), durable: true, arguments, ..QueueSpec::default() }
}

/// The relay exchange, with the bindings that lead to it
struct Relay<'a> {
    link: &'a Link,
    vhost: Arc<VhostHandle>,
    end: End,
    uri: &'a Uri,
    /// The upstream's cluster name
    upstream_name: &'a str,
    limit: &'a HopLimit,
    name: Box<str>,
    bound: BTreeSet<Binding>,
}

impl Relay<'_> {
    async fn replace_old(mut self, queue: &str) -> Result<Self, Error> {
        let [a, b] = ["A", "B"].map(|suffix| Box::<str>::from(format!("{queue} {suffix}")));
        let has_a = self.end.find(Request::CheckExchange { name: a.clone() }).await?.is_some();
        let has_b = self.end.find(Request::CheckExchange { name: b.clone() }).await?.is_some();
        // After a switch that was cut short, either may be the whole one, so neither goes first.
        let old;
        (self.name, old) = if has_a && !has_b { (b, a) } else { (a, b) };
        self.declare().await?;
        let binding = Binding {
            source: self.name.clone(),
            destination: Destination::Queue(queue.into()),
            routing_key: "".into(),
            arguments: TableBuf::default(),
        };
        self.end.ask(vec![Request::Bind(binding)]).await?;
        self.update().await?;
        self.end.ask(vec![Request::DeleteExchange { name: old, if_unused: false }]).await?;
        Ok(self)
    }

    /// A RabbitMQ without the plugin lacks the type that applies the limit, which is applied here too
    async fn declare(&mut self) -> Result<(), Error> {
        let HopLimit { hops_max, cluster_name, vhost } = self.limit;
        let arguments = TableBuf::from_iter([
            (PURPOSE, "federation".into()),
            ("x-max-hops", Value::I64(*hops_max)),
            ("x-downstream-name", cluster_name.as_deref().unwrap_or_default().into()),
            ("x-downstream-vhost", vhost.as_deref().unwrap_or_default().into()),
        ]);
        let spec = |kind: &str| ExchangeSpec {
            name: self.name.clone(),
            kind: kind.into(),
            durable: true,
            auto_delete: true,
            internal: true,
            arguments: arguments.clone(),
        };
        let (limiting, plain) = (spec(HopLimit::EXCHANGE_TYPE), spec("fanout"));
        match self.end.sibling().await?.ensure_exchange(limiting).await {
            Ok(()) => Ok(()),
            Err(_) => self.end.ensure_exchange(plain).await,
        }
    }

    async fn follow_bindings(&mut self) -> Result<Infallible, Error> {
        loop {
            self.link.news.notified().await;
            let began = Instant::now();
            self.update().await?;
            // Each update looks at every binding, so under churn one serves for many changes.
            sleep(began.elapsed()).await;
        }
    }

    /// Binds before it unbinds, so that no message falls between two patterns
    async fn update(&mut self) -> Result<(), Error> {
        let own = self.vhost.bindings_from(&self.link.key.name).map_err(Failure::from)?;
        let wanted = BTreeSet::from_iter(own.iter().filter_map(|it| self.upstream_form(it)));
        let binds = wanted.difference(&self.bound).cloned().map(Request::Bind);
        let unbinds = self.bound.difference(&wanted).cloned().map(Request::Unbind);
        for requests in Vec::from_iter(binds.chain(unbinds)).chunks(PIPELINED_COUNT_MAX) {
            self.end.ask(requests.into()).await?;
        }
        self.bound = wanted;
        Ok(())
    }

    /// `None` if the binding has travelled as far as it may, or has come from that upstream
    fn upstream_form(&self, own: &Binding) -> Option<Binding> {
        let (key, arguments) = (&self.link.key, own.arguments.as_table());
        let mut hops = self.limit.hops_max;
        if let Some(Value::Array(earlier)) = arguments.get(BOUND_FROM) {
            let Some(Value::Table(last)) = earlier.iter().next() else { return None };
            hops = hops.min(last.get("hops")?.as_integer()?.saturating_sub(1));
            if hops <= 0
                || earlier.iter().any(|it| HopLimit::is_at(it, self.upstream_name, &self.uri.vhost))
            {
                return None;
            }
        }
        let exchange =
            format!("{}:{}{}", key.vhost, key.name, &self.name[self.name.len() - " A".len()..]);
        let hop = TableBuf::from_iter([
            ("cluster-name", self.limit.cluster_name.as_deref().unwrap_or_default().into()),
            ("vhost", (*key.vhost).into()),
            ("exchange", exchange.as_str().into()),
            ("hops", Value::I16(hops.try_into().unwrap_or(i16::MAX))),
        ]);
        // A subscription of MQTT may have a longer key than the upstream can be told.
        (own.routing_key.len() <= arneb_amqp::SHORT_STRING_BYTES_MAX).then(|| Binding {
            source: key.upstream_name.clone(),
            destination: Destination::Exchange(self.name.clone()),
            routing_key: own.routing_key.clone(),
            arguments: with_entry(arguments, BOUND_FROM, &hop, |_| false),
        })
    }
}

struct Copying<'a> {
    link: &'a Link,
    upstream: &'a Upstream,
    uri: &'a Uri,
    shown_uri: String,
    /// The upstream's cluster name
    upstream_name: &'a str,
    limit: &'a HopLimit,
}

impl Rewriter for Copying<'_> {
    fn is_for_queue(&self) -> bool {
        false
    }

    fn rewrite<'a>(&'a self, parcel: &'a Parcel) -> Result<Option<Outgoing<'a>>, Error> {
        let (key, own) = (&self.link.key, parcel.properties()?);
        let headers = own.headers.unwrap_or_default();
        if !self.limit.admits(headers) {
            return Ok(None);
        }
        let hop = TableBuf::from_iter([
            ("uri", (*self.shown_uri).into()),
            ("exchange", (*key.upstream_name).into()),
            ("redelivered", Value::Bool(parcel.is_redelivered())),
            ("cluster-name", self.upstream_name.into()),
            ("vhost", (*self.uri.vhost).into()),
        ]);
        let headers = with_entry(headers, HopLimit::HEADER, &hop, |_| false);
        let properties = federated(own, &headers, self.upstream.trust_user_id).into();
        Ok(Some(Outgoing { exchange: key.name.as_bytes(), properties, ..parcel.outgoing() }))
    }
}
