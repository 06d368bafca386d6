//! One connection of a federated queue to an upstream.
//!
//! It consumes there only while the queue here is starved, and with a lower priority than the
//! upstream's own consumers. So a message moves only towards a consumer that would take it.

use arneb_amqp::{Table, TableBuf, Value};
use arneb_auth::Principal;
use arneb_core::{HopLimit, QueueSpec};
use arneb_engine::Failure;

use crate::definition::Upstream;
use crate::end::{End, Outgoing, Parcel, consumer};
use crate::error::Error;
use crate::feed::Feed;
use crate::forwarder::{Rewriter, federated, forward, with_entry};
use crate::link::Link;

/// Returns once it is stopped
pub(crate) async fn run(link: &Link, upstream: &Upstream, try_count: usize) -> Result<(), Error> {
    let (key, uri, vhost) = (&link.key, upstream.uri.for_try(try_count), link.vhost()?);
    let own = vhost.queue(&key.name).map_err(Failure::from)?.spec;
    let mut source = End::open(link, uri).await?;
    source
        .ensure_queue(QueueSpec { name: key.upstream_name.clone(), ..QueueSpec::clone(&own) })
        .await?;
    let pulling =
        Pulling { link, upstream, uri: uri.to_string(), cluster_name: source.cluster_name() };
    let arguments = TableBuf::from_iter([("x-priority", Value::I32(-1))]);
    let consumer = consumer(&key.upstream_name, link.consumer_tag(upstream), arguments);
    let mut feed = Feed::new(link, source, consumer, upstream.prefetch_count).await?;
    feed.gate = Some((vhost, key.name.clone()));
    let destination = End::local(&link.engine, Principal::Operator, &key.vhost).await?;
    forward(link, &mut feed, destination, pulling).await?;
    feed.into_end().close().await
}

struct Pulling<'a> {
    link: &'a Link,
    upstream: &'a Upstream,
    uri: String,
    /// The upstream's
    cluster_name: String,
}

impl Rewriter for Pulling<'_> {
    fn is_for_queue(&self) -> bool {
        true
    }

    fn rewrite<'a>(&'a self, parcel: &'a Parcel) -> Result<Option<Outgoing<'a>>, Error> {
        let (key, message, own) = (&self.link.key, parcel.outgoing(), parcel.properties()?);
        let place = [("uri", Value::from(&*self.uri)), ("queue", (*key.upstream_name).into())];
        let rest = [
            ("redelivered", Value::Bool(parcel.is_redelivered())),
            ("cluster-name", (*self.cluster_name).into()),
        ];
        let hop = TableBuf::from_iter(place.into_iter().chain(rest));
        // A message may go back and forth any number of times, so each place is listed once.
        let is_here =
            |hop: Table<'_>| place.iter().all(|&(key, value)| hop.get(key) == Some(value));
        let mut headers =
            with_entry(own.headers.unwrap_or_default(), HopLimit::HEADER, &hop, is_here);
        if headers.as_table().get("x-original-exchange").is_none() {
            headers.push("x-original-exchange", Value::String(message.exchange));
            headers.push("x-original-routing-key", Value::String(message.routing_key));
        }
        let properties = federated(own, &headers, self.upstream.trust_user_id).into();
        Ok(Some(Outgoing {
            exchange: b"",
            routing_key: key.name.as_bytes(),
            properties,
            ..message
        }))
    }
}
