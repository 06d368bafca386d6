//! The connections of the stream protocol, with their publishers and their consumers.

use std::sync::Arc;

use arneb_core::{ChannelInfo, Membership};
use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::get;
use serde::Deserialize;
use serde_json::{Value, json};

use super::connections::{self, ConnectionRow};
use crate::app::App;
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::forms::Name;
use crate::listing::{Listing, row};
use crate::request::{Path, Query};
use crate::table;

/// The fields of a membership's details that tell the two kinds apart
const PUBLISHER_ID: &str = "publisher_id";
const SUBSCRIPTION_ID: &str = "subscription_id";

pub(super) fn routes() -> Router<App> {
    let publishers =
        || get(|caller, filter, listing| list_members(caller, filter, listing, PUBLISHER_ID));
    let consumers =
        || get(|caller, filter, listing| list_members(caller, filter, listing, SUBSCRIPTION_ID));
    Router::new()
        .route("/connections", get(list_connections))
        .route("/connections/{vhost}", get(list_connections))
        .route("/connections/{vhost}/{connection}", get(get_connection).delete(close))
        .route("/connections/{vhost}/{connection}/publishers", publishers())
        .route("/connections/{vhost}/{connection}/consumers", consumers())
        .route("/publishers", publishers())
        .route("/publishers/{vhost}", publishers())
        .route("/publishers/{vhost}/{queue}", publishers())
        .route("/consumers", consumers())
        .route("/consumers/{vhost}", consumers())
}

/// What a path narrows a list to
#[derive(Deserialize)]
struct Filter {
    vhost: Option<String>,
    connection: Option<String>,
    queue: Option<String>,
}

/// A publisher or a consumer
struct Member {
    connection: Arc<ConnectionRow>,
    channel: ChannelInfo,
    membership: Arc<Membership>,
    details: Value,
}

row!(Member, |it| &it.membership.queue, {
    "queue" => json!({ "name": it.membership.queue, "vhost": it.connection.live.vhost.name() }),
    "connection_details" => it.connection_details(),
} optional {
    "publisher_id" => it.details.get(PUBLISHER_ID),
    "reference" => it.details.get("reference"),
    "published" => it.details.get(PUBLISHER_ID).map(|_| it.channel.counters[arneb_core::Counter::Published]),
    "confirmed" => it.details.get(PUBLISHER_ID).map(|_| it.connection.live.confirmed_count(it.channel.number)),
    "subscription_id" => it.details.get(SUBSCRIPTION_ID),
    "properties" => it.details.get("properties"),
    "consumed" => it.details.get(SUBSCRIPTION_ID).map(|_| it.channel.counters.handed_out()),
    "active" => it.details.get(SUBSCRIPTION_ID).map(|_| it.channel.consumer_count > 0),
    "activity_status" => it.details.get(SUBSCRIPTION_ID).map(|_| it.activity_status()),
});

impl Member {
    fn connection_details(&self) -> Value {
        let mut details = self.connection.details();
        details["node"] = self.connection.node().into();
        details["user"] = (*self.connection.live.user).into();
        details
    }

    fn activity_status(&self) -> &'static str {
        match (self.membership.group.is_empty(), self.channel.consumer_count) {
            (true, _) => "up",
            (false, 0) => "waiting",
            (false, _) => "single_active",
        }
    }
}

impl Filter {
    /// One that is named must exist
    fn connections(&self, caller: &Caller) -> Result<Vec<ConnectionRow>> {
        let mut rows = connections::visible(caller, self.vhost.as_deref())?;
        rows.retain(|it| {
            it.live.profile.protocol == "stream"
                && self.connection.as_ref().is_none_or(|name| *name == it.name)
        });
        if self.connection.is_some() && rows.is_empty() { Err(Error::NotFound) } else { Ok(rows) }
    }
}

fn members_of(connection: ConnectionRow) -> impl Iterator<Item = Member> {
    let connection = Arc::new(connection);
    connection.live.vhost.channels_of(connection.live.key).into_iter().filter_map(move |channel| {
        let membership = channel.membership.clone()?;
        let details = table::to_json(membership.details.as_table());
        Some(Member { connection: connection.clone(), channel, membership, details })
    })
}

async fn list_members(
    caller: Caller,
    Path(filter): Path<Filter>,
    listing: Query<Listing>,
    kind: &'static str,
) -> Result {
    let rows = move |caller: &Caller| {
        let members = filter.connections(caller)?.into_iter().flat_map(members_of);
        let is_wanted = |it: &Member| {
            filter.queue.as_deref().is_none_or(|queue| *queue == *it.membership.queue)
        };
        Ok(members.filter(|it| it.details.get(kind).is_some() && is_wanted(it)).collect())
    };
    listing.0.answer(caller, rows).await
}

async fn list_connections(
    caller: Caller,
    Path(filter): Path<Filter>,
    listing: Query<Listing>,
) -> Result {
    listing.0.answer(caller, move |caller| filter.connections(caller)).await
}

async fn get_connection(
    caller: Caller,
    Path(filter): Path<Filter>,
    listing: Query<Listing>,
) -> Result {
    listing.0.one(filter.connections(&caller)?.first().ok_or(Error::NotFound)?)
}

async fn close(
    caller: Caller,
    Path((_, name)): Path<(Name, Name)>,
    headers: HeaderMap,
) -> Result<StatusCode> {
    connections::close(caller, Path(name), headers).await
}
