use std::sync::Arc;

use arneb_engine::{Connection, ConnectionState};
use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use super::Place;
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::forms::Name;
use crate::listing::{Listing, row};
use crate::request::{Path, Query, Scope};
use crate::table;

pub(super) struct ConnectionRow {
    pub(super) place: Arc<Place>,
    pub(super) name: String,
    pub(super) live: Arc<Connection>,
}

row!(ConnectionRow, |it| &it.name, {
    "name" => it.name,
    "node" => it.node(),
    "vhost" => it.live.vhost.name(),
    "user" => it.live.user,
    "type" => "network",
    "protocol" => &*it.live.profile.protocol,
    "state" => it.state(),
    "host" => it.live.profile.endpoints.local.ip(),
    "port" => it.live.profile.endpoints.local.port(),
    "peer_host" => it.live.profile.endpoints.peer.ip(),
    "peer_port" => it.live.profile.endpoints.peer.port(),
    "auth_mechanism" => &*it.live.profile.mechanism,
    "connected_at" => it.live.connected_at,
    "channels" => it.live.channel_count(),
    "channel_max" => it.live.profile.tuning.channel_count_max,
    "frame_max" => it.live.profile.tuning.frame_bytes_max,
    "timeout" => it.live.profile.tuning.heartbeat_seconds,
    "client_properties" => table::to_json(it.live.profile.client_properties.as_table()),
    "recv_oct" => it.live.received_bytes(),
    "send_oct" => it.live.sent_bytes(),
    "recv_oct_details" => it.byte_details(0, it.live.received_bytes()),
    "send_oct_details" => it.byte_details(1, it.live.sent_bytes()),
    "ssl" => it.live.profile.endpoints.tls.is_some(),
} optional {
    "user_provided_name" => it.live.profile.client_properties.as_table().get("connection_name").and_then(|it| it.as_str()),
    "ssl_protocol" => it.live.profile.endpoints.tls.as_ref().map(|tls| &tls.protocol),
    "ssl_cipher" => it.live.profile.endpoints.tls.as_ref().map(|tls| &tls.cipher_suite),
    "peer_cert_subject" => it.certificate().map(|it| &it.subject),
    "peer_cert_issuer" => it.certificate().map(|it| &it.issuer),
    "peer_cert_validity" => it.certificate().map(|it| &it.validity),
});

impl ConnectionRow {
    pub(super) fn new(caller: &Caller, live: Arc<Connection>) -> Self {
        Self { place: Place::new(caller, &live.vhost), name: live.name(), live }
    }

    /// The node that has its socket
    pub(super) fn node(&self) -> &str {
        self.live.profile.endpoints.via.as_deref().unwrap_or(self.place.node())
    }

    pub(super) fn state(&self) -> &'static str {
        match self.live.state() {
            ConnectionState::Running => "running",
            ConnectionState::Flow => "flow",
            ConnectionState::Blocked => "blocked",
        }
    }

    pub(super) fn details(&self) -> Value {
        let address = self.live.profile.endpoints.peer;
        json!({ "name": self.name, "peer_host": address.ip(), "peer_port": address.port() })
    }

    fn byte_details(&self, direction: usize, now: u64) -> Value {
        self.place.window.details(self.place.window.connection(&self.live)[direction], now)
    }

    fn certificate(&self) -> Option<&arneb_net::ClientIdentity> {
        self.live.profile.endpoints.tls.as_ref()?.client.as_ref()
    }
}

/// The connections in `scope` that are the caller's own, or all for a monitor
pub(super) fn visible(caller: &Caller, scope: Option<&str>) -> Result<Vec<ConnectionRow>> {
    scope.map(|vhost| caller.visible_vhost(vhost)).transpose()?;
    let open = caller.engine().connections().into_iter();
    let open = open.filter(|live| scope.is_none_or(|vhost| **live.vhost.name() == *vhost));
    let open = open.filter(|live| caller.sees_clients_of(&live.user));
    let mut connections: Vec<_> = open.map(|live| ConnectionRow::new(caller, live)).collect();
    connections.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(connections)
}

pub(super) fn find(caller: &Caller, name: &str) -> Result<ConnectionRow> {
    let address = name.split_once(" -> ").and_then(|(client, _)| client.parse().ok());
    let mut open = caller.engine().connections().into_iter();
    let live =
        open.find(|live| Some(live.profile.endpoints.peer) == address && live.name() == name);
    let live = live.ok_or(Error::NotFound)?;
    caller.require_sight_of(&live.user)?;
    Ok(ConnectionRow::new(caller, live))
}

pub(super) async fn list(caller: Caller, scope: Scope, listing: Query<Listing>) -> Result {
    listing.0.answer(caller, move |caller| visible(caller, scope.vhost.as_deref())).await
}

pub(super) async fn list_of_user(
    caller: Caller,
    Path(user): Path<Name>,
    listing: Query<Listing>,
) -> Result {
    caller.require_sight_of(&user)?;
    let rows = move |caller: &Caller| {
        Ok(visible(caller, None)?.into_iter().filter(|it| *it.live.user == *user).collect())
    };
    listing.0.answer(caller, rows).await
}

pub(super) async fn get(caller: Caller, Path(name): Path<Name>, listing: Query<Listing>) -> Result {
    listing.0.one(&find(&caller, &name)?)
}

pub(super) async fn close(
    caller: Caller,
    Path(name): Path<Name>,
    headers: HeaderMap,
) -> Result<StatusCode> {
    let live = find(&caller, &name)?.live;
    check_may_close(&caller, &live.user)?;
    live.close(&reason(&headers));
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn close_of_user(
    caller: Caller,
    Path(user): Path<Name>,
    headers: HeaderMap,
) -> Result<StatusCode> {
    check_may_close(&caller, &user)?;
    let (open, reason) = (caller.engine().connections(), reason(&headers));
    open.iter().filter(|live| *live.user == *user).for_each(|live| live.close(&reason));
    Ok(StatusCode::NO_CONTENT)
}

fn check_may_close(caller: &Caller, user: &str) -> Result<()> {
    if *caller.user.name == *user { Ok(()) } else { caller.require_administrator() }
}

fn reason(headers: &HeaderMap) -> String {
    let given = headers.get("x-reason").map(|it| String::from_utf8_lossy(it.as_bytes()).into());
    given.unwrap_or_else(|| "Closed via management plugin".into())
}
