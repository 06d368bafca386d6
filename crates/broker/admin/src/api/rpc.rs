//! The observer's answers, about the vhosts that the caller may see.

use std::sync::Arc;

use arneb_observer::{Observer, Scope, find_id, find_msg_id, find_request_id};
use axum::Router;
use axum::routing::{get, post};
use serde::{Deserialize, Serialize};

use crate::app::App;
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::request::{Json, Path, Query, check_count, reply};

const COUNT_DEFAULT: usize = 50;
const COUNT_MAX: usize = 1000;

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/rpc", get(coverage))
        .route("/rpc/methods", get(methods))
        .route("/rpc/calls/{id}", get(why))
        .route("/rpc/find", post(find))
        .route("/rpc/failures", get(failures))
        .route("/rpc/requests", get(requests))
        .route("/rpc/requests/{id}", get(trace))
        .route("/rpc/map", get(map))
        .route("/rpc/doctor", get(doctor))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Options {
    vhost: Option<String>,
    count: Option<usize>,
    method: Option<String>,
}

impl Options {
    fn count(&self) -> Result<usize> {
        check_count(self.count.unwrap_or(COUNT_DEFAULT), COUNT_MAX)
    }
}

async fn ask<T: Serialize>(
    caller: Caller,
    options: Options,
    question: impl FnOnce(&Observer, Scope<'_>) -> T + Send + 'static,
) -> Result {
    let (observer, vhosts) = (observer(&caller)?, caller.visible_scope(options.vhost.as_deref())?);
    let answer = move || {
        let scope = vhosts.iter().filter_map(|vhost| Some((vhost.observed_as()?, &**vhost.name())));
        reply(&question(&observer, &Vec::from_iter(scope)))
    };
    Ok(caller.app.offload(answer).await)
}

fn observer(caller: &Caller) -> Result<Arc<Observer>> {
    let is_off = || Error::bad("the observer is turned off: see the setting observer_memory");
    caller.engine().observer().cloned().ok_or_else(is_off)
}

async fn coverage(caller: Caller) -> Result {
    ask(caller, Options::default(), |observer, _| observer.coverage()).await
}

async fn methods(caller: Caller, Query(options): Query<Options>) -> Result {
    let only = options.method.clone();
    ask(caller, options, move |observer, scope| observer.methods(scope, only.as_deref())).await
}

#[derive(Deserialize)]
struct Pasted {
    text: String,
}

/// A `POST`, since a traceback is too long for an address
async fn find(_: Caller, Json(pasted): Json<Pasted>) -> Result {
    let none = || Error::bad("there is no message ID and no request id in this text");
    Ok(reply(&find_id(&pasted.text).ok_or_else(none)?))
}

async fn why(caller: Caller, Path(text): Path<String>, Query(options): Query<Options>) -> Result {
    let id = find_msg_id(&text).ok_or_else(|| Error::bad("there is no message ID in this text"))?;
    let id = id.to_owned();
    ask(caller, options, move |observer, scope| observer.why(scope, &id)).await
}

async fn trace(caller: Caller, Path(text): Path<String>, Query(options): Query<Options>) -> Result {
    let id =
        find_request_id(&text).ok_or_else(|| Error::bad("there is no request id in this text"))?;
    let id = id.to_owned();
    ask(caller, options, move |observer, scope| observer.trace(scope, &id)).await
}

async fn failures(caller: Caller, Query(options): Query<Options>) -> Result {
    let count = options.count()?;
    ask(caller, options, move |observer, scope| observer.failures(scope, count)).await
}

async fn requests(caller: Caller, Query(options): Query<Options>) -> Result {
    let count = options.count()?;
    ask(caller, options, move |observer, scope| observer.requests(scope, count)).await
}

async fn map(caller: Caller, Query(options): Query<Options>) -> Result {
    ask(caller, options, Observer::map).await
}

async fn doctor(caller: Caller, Query(options): Query<Options>) -> Result {
    let (observer, vhosts) = (observer(&caller)?, caller.visible_scope(options.vhost.as_deref())?);
    let examine = move || {
        let findings = vhosts
            .iter()
            .filter_map(|vhost| Some(observer.doctor(vhost.observed_as()?, &vhost.survey())));
        reply(&Vec::from_iter(findings.flatten()))
    };
    Ok(caller.app.offload(examine).await)
}
