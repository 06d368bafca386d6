use std::sync::Arc;

use arneb_broker::{Host, Right};
use arneb_core::ExchangeInfo;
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
    "vhost" => it.place.host.name(),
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

fn rows(caller: &Caller, host: &Arc<Host>) -> Vec<Exchange> {
    let place = Place::new(caller, host);
    let mut exchanges: Vec<_> = host.turn().exchanges().collect();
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
    let host = caller.own_host(&vhost)?;
    let info = host.turn().exchange_info(name.as_exchange()).map_err(|_| Error::NotFound)?;
    listing.one(&Exchange { place: Place::new(&caller, &host), info })
}

pub(super) async fn put(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    Json(form): Json<Declaration>,
) -> Result<StatusCode> {
    let (host, grants) = caller.enter(&vhost)?;
    let spec = form.exchange(name.without_line_breaks());
    let is_new = {
        let mut turn = host.turn();
        grants.check_declare_exchange(&spec, &turn)?;
        turn.declare_exchange(spec)?
    };
    caller.broker().committed().await;
    Ok(put_status(is_new))
}

pub(super) async fn delete(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    Query(conditions): Query<Conditions>,
) -> Result<StatusCode> {
    let (host, grants) = caller.enter(&vhost)?;
    grants.check_exchange(Right::Configure, &name)?;
    let existed = host.turn().delete_exchange(name.as_exchange(), conditions.if_unused)?;
    caller.broker().committed().await;
    delete_status(existed)
}
