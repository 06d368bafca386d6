//! Channels and consumers.

use std::sync::Arc;

use arneb_core::{ChannelInfo, ConsumerInfo};
use arneb_engine::VhostHandle;
use foldhash::{HashMap, HashSet};
use serde_json::{Value, json};

use super::connections::{self, ConnectionRow};
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::forms::Name;
use crate::listing::{Listing, Row, row};
use crate::rates::{MESSAGE_STATS, Traffic};
use crate::request::{Path, Query, Scope};
use crate::table;

/// What RabbitMQ's strict clients get for a consumer that has no timeout
const NO_TIMEOUT_MS: u64 = 0;

struct Channel {
    connection: Arc<ConnectionRow>,
    name: String,
    info: ChannelInfo,
}

row!(Channel, |it| &it.name, {
    "name" => it.name,
    "number" => it.info.number,
    "node" => it.connection.node(),
    "vhost" => it.connection.live.vhost.name(),
    "user" => it.connection.live.user,
    "state" => it.connection.state(),
    "connection_details" => it.connection.details(),
    "confirm" => it.info.confirms,
    "transactional" => it.info.uncommitted.is_some(),
    "consumer_count" => it.info.consumer_count,
    "prefetch_count" => it.info.prefetch,
    "global_prefetch_count" => it.info.shared_prefetch,
    "messages_unacknowledged" => it.info.unacked_count,
    "messages_uncommitted" => it.info.uncommitted.unwrap_or_default().0,
    "acks_uncommitted" => it.info.uncommitted.unwrap_or_default().1,
    "messages_unconfirmed" => it.connection.live.unconfirmed_count(it.info.number),
    "message_stats" => it.message_stats(),
} optional {});

impl Channel {
    fn message_stats(&self) -> Value {
        let place = &self.connection.place;
        let before = place.window.channel(&place.vhost, &self.info);
        place.window.report(
            &MESSAGE_STATS,
            &before,
            &Traffic::of_channel(&self.connection.live, &self.info),
        )
    }
}

fn channel_name(connection: &ConnectionRow, number: u16) -> String {
    format!("{} ({number})", connection.name)
}

fn channels_of(connection: ConnectionRow) -> Vec<Channel> {
    let connection = Arc::new(connection);
    let mut channels = connection.live.vhost.channels_of(connection.live.key);
    channels.sort_unstable_by_key(|info| info.number);
    let row = |info: ChannelInfo| Channel {
        name: channel_name(&connection, info.number),
        connection: connection.clone(),
        info,
    };
    channels.into_iter().map(row).collect()
}

pub(super) async fn list(caller: Caller, scope: Scope, listing: Query<Listing>) -> Result {
    let rows = move |caller: &Caller| {
        let connections = connections::visible(caller, scope.vhost.as_deref())?;
        Ok(connections.into_iter().flat_map(channels_of).collect())
    };
    listing.0.answer(caller, rows).await
}

pub(super) async fn list_of_connection(
    caller: Caller,
    Path(name): Path<Name>,
    listing: Query<Listing>,
) -> Result {
    listing.0.answer(caller, move |caller| connections::find(caller, &name).map(channels_of)).await
}

pub(super) async fn get(caller: Caller, Path(name): Path<Name>, listing: Query<Listing>) -> Result {
    let app = caller.app.clone();
    app.offload(move || {
        let (connection, _) = name.rsplit_once(" (").ok_or(Error::NotFound)?;
        let channels = channels_of(connections::find(&caller, connection)?);
        let channel = channels.iter().find(|it| it.name == *name).ok_or(Error::NotFound)?;
        let ChannelInfo { connection, number, .. } = channel.info;
        let is_own = |it: &ConsumerInfo| (it.connection, it.channel) == (connection, number);
        let mut object = channel.object();
        object["consumer_details"] =
            consumer_details(&caller, &channel.connection.live.vhost, is_own);
        listing.0.one(&object)
    })
    .await
}

struct Consumer {
    connection: Arc<ConnectionRow>,
    info: ConsumerInfo,
}

row!(Consumer, |it| &it.info.spec.queue, {
    "consumer_tag" => it.info.spec.tag,
    "queue" => json!({ "name": it.info.spec.queue, "vhost": it.connection.live.vhost.name() }),
    "channel_details" => it.channel_details(),
    "ack_required" => !it.info.spec.no_ack,
    "exclusive" => it.info.spec.exclusive,
    "arguments" => table::to_json(it.info.spec.arguments.as_table()),
    "prefetch_count" => it.info.prefetch,
    "messages_unacknowledged" => it.info.unacked_count,
    "consumer_timeout" => it.info.timeout_ms.unwrap_or(NO_TIMEOUT_MS),
    "active" => it.info.single_active != Some(false),
    "activity_status" => match it.info.single_active {
        None => "up",
        Some(true) => "single_active",
        Some(false) => "waiting",
    },
} optional {});

impl Consumer {
    fn channel_details(&self) -> Value {
        let mut details = self.connection.details();
        details["name"] = channel_name(&self.connection, self.info.channel).into();
        details["number"] = self.info.channel.into();
        details["connection_name"] = self.connection.name.as_str().into();
        details["node"] = self.connection.node().into();
        details["user"] = (*self.connection.live.user).into();
        details
    }
}

fn consumers(
    caller: &Caller,
    vhost: &Arc<VhostHandle>,
    keep: impl Fn(&ConsumerInfo) -> bool,
) -> Vec<Consumer> {
    let mut consumers: Vec<_> = vhost.consumers(None).into_iter().filter(keep).collect();
    if consumers.is_empty() {
        return Vec::new();
    }
    consumers.sort_by(|a, b| (&a.spec.queue, &a.spec.tag).cmp(&(&b.spec.queue, &b.spec.tag)));
    let keys: HashSet<_> = consumers.iter().map(|it| it.connection).collect();
    let open = caller.engine().connections().into_iter();
    let open = open.filter(|it| Arc::ptr_eq(&it.vhost, vhost) && keys.contains(&it.key));
    let connections: HashMap<_, _> =
        open.map(|live| (live.key, Arc::new(ConnectionRow::new(caller, live)))).collect();
    let row = |info: ConsumerInfo| {
        Some(Consumer { connection: connections.get(&info.connection)?.clone(), info })
    };
    consumers.into_iter().filter_map(row).collect()
}

pub(super) fn consumer_details(
    caller: &Caller,
    vhost: &Arc<VhostHandle>,
    keep: impl Fn(&ConsumerInfo) -> bool,
) -> Value {
    consumers(caller, vhost, keep).iter().map(Row::object).collect()
}

pub(super) async fn list_consumers(
    caller: Caller,
    scope: Scope,
    listing: Query<Listing>,
) -> Result {
    let rows = move |caller: &Caller| {
        let vhosts = caller.visible_scope(scope.vhost.as_deref())?;
        let all = vhosts.iter().flat_map(|vhost| consumers(caller, vhost, |_| true));
        Ok(all.filter(|it| caller.sees_clients_of(&it.connection.live.user)).collect())
    };
    listing.0.answer(caller, rows).await
}
