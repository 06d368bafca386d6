use std::sync::Arc;

use arneb_broker::{Peer, PeerState};
use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use super::Place;
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::forms::Name;
use crate::listing::{Listing, row};
use crate::request::{Path, Query, Scope};
use crate::table;

pub(super) struct Connection {
    pub(super) place: Arc<Place>,
    pub(super) name: String,
    pub(super) peer: Arc<Peer>,
}

row!(Connection, |it| &it.name, {
    "name" => it.name,
    "node" => it.node(),
    "vhost" => it.peer.host.name(),
    "user" => it.peer.user,
    "type" => "network",
    "protocol" => "AMQP 0-9-1",
    "state" => it.state(),
    "host" => it.peer.endpoints.local.ip(),
    "port" => it.peer.endpoints.local.port(),
    "peer_host" => it.peer.endpoints.peer.ip(),
    "peer_port" => it.peer.endpoints.peer.port(),
    "auth_mechanism" => it.peer.mechanism,
    "connected_at" => it.peer.connected_at,
    "channels" => it.peer.channel_count(),
    "channel_max" => it.peer.tuning.channel_count_max,
    "frame_max" => it.peer.tuning.frame_bytes_max,
    "timeout" => it.peer.tuning.heartbeat_seconds,
    "client_properties" => table::to_json(it.peer.client_properties.as_table()),
    "recv_oct" => it.peer.received_bytes(),
    "send_oct" => it.peer.sent_bytes(),
    "recv_oct_details" => it.byte_details(0, it.peer.received_bytes()),
    "send_oct_details" => it.byte_details(1, it.peer.sent_bytes()),
    "ssl" => it.peer.endpoints.tls.is_some(),
} optional {
    "user_provided_name" => it.peer.client_properties.as_table().get("connection_name").and_then(|it| it.as_str()),
    "ssl_protocol" => it.peer.endpoints.tls.as_ref().map(|tls| &tls.protocol),
    "ssl_cipher" => it.peer.endpoints.tls.as_ref().map(|tls| &tls.cipher_suite),
    "peer_cert_subject" => it.certificate().map(|it| &it.subject),
    "peer_cert_issuer" => it.certificate().map(|it| &it.issuer),
    "peer_cert_validity" => it.certificate().map(|it| &it.validity),
});

impl Connection {
    pub(super) fn new(caller: &Caller, peer: Arc<Peer>) -> Self {
        Self { place: Place::new(caller, &peer.host), name: peer.name(), peer }
    }

    /// The node that has its socket
    pub(super) fn node(&self) -> &str {
        self.peer.endpoints.via.as_deref().unwrap_or(self.place.node())
    }

    pub(super) fn state(&self) -> &'static str {
        match self.peer.state() {
            PeerState::Running => "running",
            PeerState::Flow => "flow",
            PeerState::Blocked => "blocked",
        }
    }

    pub(super) fn details(&self) -> Value {
        let address = self.peer.endpoints.peer;
        json!({ "name": self.name, "peer_host": address.ip(), "peer_port": address.port() })
    }

    fn byte_details(&self, direction: usize, now: u64) -> Value {
        self.place.window.details(self.place.window.connection(&self.peer)[direction], now)
    }

    fn certificate(&self) -> Option<&arneb_net::ClientIdentity> {
        self.peer.endpoints.tls.as_ref()?.client.as_ref()
    }
}

/// The connections in `scope` that are the caller's own, or all for a monitor
pub(super) fn visible(caller: &Caller, scope: Option<&str>) -> Result<Vec<Connection>> {
    scope.map(|vhost| caller.visible_host(vhost)).transpose()?;
    let peers = caller.broker().connections().into_iter();
    let peers = peers.filter(|peer| scope.is_none_or(|vhost| **peer.host.name() == *vhost));
    let peers = peers.filter(|peer| caller.sees_clients_of(&peer.user));
    let mut connections: Vec<_> = peers.map(|peer| Connection::new(caller, peer)).collect();
    connections.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(connections)
}

pub(super) fn find(caller: &Caller, name: &str) -> Result<Connection> {
    let address = name.split_once(" -> ").and_then(|(client, _)| client.parse().ok());
    let mut peers = caller.broker().connections().into_iter();
    let peer = peers.find(|peer| Some(peer.endpoints.peer) == address && peer.name() == name);
    let peer = peer.ok_or(Error::NotFound)?;
    caller.require_sight_of(&peer.user)?;
    Ok(Connection::new(caller, peer))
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
        Ok(visible(caller, None)?.into_iter().filter(|it| *it.peer.user == *user).collect())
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
    let peer = find(&caller, &name)?.peer;
    check_may_close(&caller, &peer.user)?;
    peer.close(&reason(&headers));
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn close_of_user(
    caller: Caller,
    Path(user): Path<Name>,
    headers: HeaderMap,
) -> Result<StatusCode> {
    check_may_close(&caller, &user)?;
    let (peers, reason) = (caller.broker().connections(), reason(&headers));
    peers.iter().filter(|peer| *peer.user == *user).for_each(|peer| peer.close(&reason));
    Ok(StatusCode::NO_CONTENT)
}

fn check_may_close(caller: &Caller, user: &str) -> Result<()> {
    if *caller.user.name == *user { Ok(()) } else { caller.require_administrator() }
}

fn reason(headers: &HeaderMap) -> String {
    let given = headers.get("x-reason").map(|it| String::from_utf8_lossy(it.as_bytes()).into());
    given.unwrap_or_else(|| "Closed via management plugin".into())
}
