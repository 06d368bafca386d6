use std::sync::Arc;

use arneb_core::ExchangeInfo;
use arneb_engine::{Reply, Request, VhostHandle};
use axum::http::StatusCode;
use serde_json::{Value, json};

use super::Place;
use super::queues::Conditions;
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::forms::{Declaration, Name};
use crate::listing::{Listing, row};
use crate::request::{Json, Path, Query, Scope, delete_status, put_status};
use crate::table;

struct Exchange {
    place: Arc<Place>,
    info: ExchangeInfo,
}

row!(Exchange, |it| &it.info.spec.name, {
    "name" => it.info.spec.name,
    "vhost" => it.place.vhost.name(),
    "type" => it.info.spec.kind,
    "durable" => it.info.spec.durable,
    "auto_delete" => it.info.spec.auto_delete,
    "internal" => it.info.spec.internal,
    "arguments" => table::to_json(it.info.spec.arguments.as_table()),
} optional {
    "policy" => it.info.policy.as_ref().and_then(|it| it.policy.as_deref()),
    "message_stats" => (it.info.published_count > 0).then(|| it.message_stats()),
    "messages_delayed" => it.info.delayed_count,
});

impl Exchange {
    fn message_stats(&self) -> Value {
        let (window, info) = (&self.place.window, &self.info);
        let [published, routed] = window.exchange(info);
        json!({
            "publish_in": info.published_count,
            "publish_in_details": window.details(published, info.published_count),
            "publish_out": info.routed_count,
            "publish_out_details": window.details(routed, info.routed_count),
        })
    }
}

fn rows(caller: &Caller, vhost: &Arc<VhostHandle>) -> Vec<Exchange> {
    let place = Place::new(caller, vhost);
    let mut exchanges = vhost.exchanges();
    exchanges.sort_unstable_by(|a, b| a.spec.name.cmp(&b.spec.name));
    exchanges.into_iter().map(|info| Exchange { place: place.clone(), info }).collect()
}

pub(super) async fn list(caller: Caller, scope: Scope, listing: Query<Listing>) -> Result {
    listing.0.answer_by_vhost(caller, scope, rows).await
}

pub(super) async fn get(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    Query(listing): Query<Listing>,
) -> Result {
    let vhost = caller.own_vhost(&vhost)?;
    let info = vhost.exchange(name.as_exchange()).map_err(|_| Error::NotFound)?;
    listing.one(&Exchange { place: Place::new(&caller, &vhost), info })
}

pub(super) async fn put(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    Json(form): Json<Declaration>,
) -> Result<StatusCode> {
    let request = Request::DeclareExchange(form.exchange(name.without_line_breaks()));
    Ok(put_status(caller.change(&vhost, request).await? == Reply::Changed(true)))
}

pub(super) async fn delete(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    Query(conditions): Query<Conditions>,
) -> Result<StatusCode> {
    let (name, if_unused) = (name.as_exchange().into(), conditions.if_unused);
    let reply = caller.change(&vhost, Request::DeleteExchange { name, if_unused }).await?;
    delete_status(reply == Reply::Changed(true))
}
