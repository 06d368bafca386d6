mod phash2;

use std::sync::Arc;

use arneb_amqp::TableBuf;
use arneb_core::{Binding, Destination, Refusal};
use arneb_engine::{Reply, Request, VhostHandle};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;

use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::forms::Name;
use crate::listing::{Listing, row};
use crate::request::{Json, Path, Query, Scope, delete_status};
use crate::table::{self, Arguments};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

struct Route {
    vhost: Arc<str>,
    binding: Arc<Binding>,
}

row!(Route, |it| destination(&it.binding).1, {
    "vhost" => it.vhost,
    "source" => it.binding.source,
    "destination" => destination(&it.binding).1,
    "destination_type" => destination(&it.binding).0,
    "routing_key" => it.binding.routing_key,
    "arguments" => table::to_json(it.binding.arguments.as_table()),
    "properties_key" => properties_key(&it.binding),
} optional {});

pub(crate) fn destination(binding: &Binding) -> (&'static str, &str) {
    match &binding.destination {
        Destination::Queue(name) => ("queue", name),
        Destination::Exchange(name) => ("exchange", name),
    }
}

/// Tells apart the bindings between the same two ends. The routing key is encoded as in a form
fn properties_key(binding: &Binding) -> String {
    let key = utf8_percent_encode(&binding.routing_key, RESERVED).to_string().replace("%20", "+");
    match arguments_hash(binding) {
        hash if hash.is_empty() && !binding.routing_key.is_empty() => key,
        hash => format!("{key}~{hash}"),
    }
}

/// Terraform's state names a binding by this, so it has to be the very hash that RabbitMQ gives
fn arguments_hash(binding: &Binding) -> String {
    match binding.arguments.as_table() {
        table if table.as_bytes().is_empty() => String::new(),
        table => BASE64_URL_SAFE_NO_PAD.encode(phash2::of_table(table).to_be_bytes()),
    }
}

/// Clients that build the key themselves differ in what they escape
fn has_key(binding: &Binding, properties_key: &str) -> bool {
    let (key, hash) = properties_key.split_once('~').unwrap_or((properties_key, ""));
    let key = key.replace('+', " ");
    percent_decode_str(&key).eq(binding.routing_key.bytes()) && hash == arguments_hash(binding)
}

/// The binding that every queue has to the default exchange
fn implied(queue: &str) -> Arc<Binding> {
    Arc::new(Binding {
        source: "".into(),
        destination: Destination::Queue(queue.into()),
        routing_key: queue.into(),
        arguments: TableBuf::default(),
    })
}

fn all_implied(vhost: &Arc<VhostHandle>) -> impl Iterator<Item = Arc<Binding>> + use<> {
    vhost.queues().into_iter().map(|info| implied(&info.spec.name))
}

fn leading_to(
    vhost: &Arc<VhostHandle>,
    destination: &Destination,
) -> Result<Vec<Arc<Binding>>, Refusal> {
    let mut bindings = vhost.bindings_to(destination)?;
    if let Destination::Queue(name) = destination {
        bindings.push(implied(name));
    }
    Ok(bindings)
}

fn rows(vhost: &VhostHandle, mut bindings: Vec<Arc<Binding>>) -> Vec<Route> {
    bindings.sort_unstable();
    bindings.into_iter().map(|binding| Route { vhost: vhost.name().clone(), binding }).collect()
}

pub(super) async fn list(caller: Caller, scope: Scope, listing: Query<Listing>) -> Result {
    let rows = |_: &Caller, vhost: &Arc<VhostHandle>| {
        let mut bindings = vhost.bindings();
        bindings.extend(all_implied(vhost));
        rows(vhost, bindings)
    };
    listing.0.answer_by_vhost(caller, scope, rows).await
}

async fn list_some(
    caller: Caller,
    vhost: &str,
    Query(listing): Query<Listing>,
    find: impl FnOnce(&Arc<VhostHandle>) -> Result<Vec<Arc<Binding>>, Refusal> + Send + 'static,
) -> Result {
    let vhost = caller.own_vhost(vhost)?;
    listing.answer(caller, move |_| Ok(rows(&vhost, find(&vhost)?))).await
}

pub(super) async fn list_to_queue(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    listing: Query<Listing>,
) -> Result {
    let destination = Destination::Queue(name.0);
    list_some(caller, &vhost, listing, move |vhost| leading_to(vhost, &destination)).await
}

pub(super) async fn list_to_exchange(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    listing: Query<Listing>,
) -> Result {
    let destination = Destination::Exchange(name.as_exchange().into());
    list_some(caller, &vhost, listing, move |vhost| leading_to(vhost, &destination)).await
}

pub(super) async fn list_from_exchange(
    caller: Caller,
    Path((vhost, name)): Path<(Name, Name)>,
    listing: Query<Listing>,
) -> Result {
    list_some(caller, &vhost, listing, move |vhost| match name.as_exchange() {
        "" => Ok(all_implied(vhost).collect()),
        name => vhost.bindings_from(name),
    })
    .await
}

/// The two ends, and perhaps the key of one binding between them
#[derive(Deserialize)]
pub(super) struct Ends {
    vhost: Name,
    source: Name,
    kind: Kind,
    destination: Name,
    #[serde(default)]
    key: String,
}

#[derive(Deserialize)]
enum Kind {
    #[serde(rename = "q")]
    Queue,
    #[serde(rename = "e")]
    Exchange,
}

impl Ends {
    fn destination(&self) -> Destination {
        match self.kind {
            Kind::Queue => Destination::Queue(self.destination.0.clone()),
            Kind::Exchange => Destination::Exchange(self.destination.as_exchange().into()),
        }
    }

    /// As in RabbitMQ, a missing end is no error here
    fn bindings(&self, vhost: &Arc<VhostHandle>) -> Vec<Arc<Binding>> {
        let mut bindings = leading_to(vhost, &self.destination()).unwrap_or_default();
        bindings.retain(|binding| *binding.source == *self.source.as_exchange());
        bindings
    }

    fn binding(&self, vhost: &Arc<VhostHandle>) -> Result<Arc<Binding>> {
        self.bindings(vhost).into_iter().find(|it| has_key(it, &self.key)).ok_or(Error::NotFound)
    }
}

pub(super) async fn list_between(
    caller: Caller,
    Path(ends): Path<Ends>,
    listing: Query<Listing>,
) -> Result {
    list_some(caller, &ends.vhost.clone(), listing, move |vhost| Ok(ends.bindings(vhost))).await
}

pub(super) async fn get(caller: Caller, Path(ends): Path<Ends>, listing: Query<Listing>) -> Result {
    let vhost = caller.own_vhost(&ends.vhost)?;
    listing.0.one(&Route { vhost: vhost.name().clone(), binding: ends.binding(&vhost)? })
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct BindingForm {
    routing_key: Option<Name>,
    arguments: Arguments,
}

pub(super) async fn bind(
    caller: Caller,
    Path(ends): Path<Ends>,
    Json(form): Json<BindingForm>,
) -> Result {
    // The vhost sorts the arguments, and the key must be the one that listings will show.
    let mut arguments: Vec<_> = form.arguments.0.as_table().iter().collect();
    arguments.sort_by_key(|&(key, _)| key);
    let binding = Binding {
        source: ends.source.as_exchange().into(),
        destination: ends.destination(),
        routing_key: form.routing_key.unwrap_or_default().0,
        arguments: arguments.into_iter().collect(),
    };
    const IN_PATH: &AsciiSet = &RESERVED.remove(b'~');
    let location = [&*ends.destination, &properties_key(&binding)]
        .map(|segment| utf8_percent_encode(segment, IN_PATH).to_string())
        .join("/");
    caller.change(&ends.vhost, Request::Bind(binding)).await?;
    Ok((StatusCode::CREATED, [(header::LOCATION, location)]).into_response())
}

pub(super) async fn unbind(caller: Caller, Path(ends): Path<Ends>) -> Result<StatusCode> {
    let mut visit = caller.visit(&ends.vhost).await?;
    let binding = Arc::unwrap_or_clone(ends.binding(visit.vhost())?);
    delete_status(visit.change(Request::Unbind(binding)).await? == Reply::Changed(true))
}
