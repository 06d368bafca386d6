//! Signing in to the console at an OAuth 2 issuer.

use std::sync::Arc;

use arneb_logins::SignIn;
use axum::Router;
use axum::extract::{RawQuery, State};
use axum::http::request::Parts;
use axum::response::Redirect;
use axum::routing::{get, post};
use serde::Deserialize;

use crate::app::App;
use crate::caller::{Caller, NO_LOGIN};
use crate::error::{Error, Result};
use crate::request::{Json, reply};
use crate::sessions;

pub(crate) fn routes() -> Router<App> {
    let back = async |RawQuery(query): RawQuery| {
        Redirect::to(&format!("../../?{}", query.unwrap_or_default()))
    };
    Router::new()
        .route("/api/oauth2-ticket", post(begin))
        // The cookie names no path, so it is for the folder of the request that sets it.
        .route("/api/oauth2-code", post(finish))
        // RabbitMQ's, so that what the issuer knows of its console holds for this one.
        .route("/js/oidc-oauth/login-callback.html", get(back))
}

fn client(app: &App) -> Result<Arc<SignIn>> {
    app.deployment().sign_in.ok_or(Error::NotFound)
}

fn unavailable(outage: arneb_logins::Outage) -> Error {
    Error::Unavailable(format!("the issuer cannot be asked: {outage}"))
}

#[derive(Deserialize)]
struct Beginning {
    redirect_uri: String,
}

async fn begin(State(app): State<App>, Json(form): Json<Beginning>) -> Result {
    Ok(reply(&client(&app)?.begin(&form.redirect_uri).await.map_err(unavailable)?))
}

#[derive(Deserialize)]
struct Return {
    code: String,
    verifier: String,
    redirect_uri: String,
}

async fn finish(State(app): State<App>, parts: Parts, Json(form): Json<Return>) -> Result {
    let token = client(&app)?.finish(&form.code, &form.verifier, &form.redirect_uri).await;
    let token = token.map_err(unavailable)?.ok_or(Error::LoginFailed(NO_LOGIN))?;
    sessions::begin(&Caller::log_in(&app, &parts, "", token.as_bytes()).await?, &parts).await
}
