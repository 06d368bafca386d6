//! The console's logins. They are in the directory, so they outlive a restart and a failover.
//! An outsider's is only in memory.

use std::time::Duration;

use arneb_auth::{Directory, Edit, Principal, Session, SessionKey, User};
use arneb_engine::Engine;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::app::{App, now};
use crate::caller::{Caller, NO_LOGIN, endpoints};
use crate::error::{Error, Result};
use crate::forms::{Name, Secret};
use crate::request::Json;

const LIFETIME: Duration = Duration::from_hours(8);
/// Another login ends the user's oldest
const SESSIONS_PER_USER_MAX: usize = 100;
/// An operator must be able to log in while a full disk lets nothing be committed
const COMMIT_TIMEOUT: Duration = Duration::from_secs(1);

fn is_current(session: &Session) -> bool {
    u128::from(now().abs_diff(session.began_at)) < LIFETIME.as_millis()
}

/// The user of a request's session, as it is now
pub(crate) fn find_user(parts: &Parts, app: &App) -> Option<Principal> {
    let (key, directory) = (key(parts)?, app.engine.directory());
    match directory.session(&key).filter(|session| is_current(session)) {
        Some(session) => directory.user(&session.user).map(Principal::from),
        None => app.outsiders.session(&key).map(Principal::Outsider),
    }
}

/// Adds a session, unless the password has changed since `user` logged in, and ends those that are due
fn plan_login(directory: &Directory, user: &User, key: SessionKey) -> Result<Vec<Edit>> {
    let known = directory.user(&user.name).filter(|known| known.password == user.password);
    known.ok_or(Error::LoginFailed(NO_LOGIN))?;
    let own = directory.sessions().filter(|session| session.user == user.name);
    let is_full = own.clone().count() >= SESSIONS_PER_USER_MAX;
    let oldest = own.min_by_key(|session| session.began_at).filter(|_| is_full);
    let ended = directory.sessions().filter(|session| !is_current(session)).chain(oldest);
    let session = Session { key, user: user.name.clone(), began_at: now() };
    Ok(ended.map(|it| Edit::DeleteSession(it.key)).chain([Edit::PutSession(session)]).collect())
}

async fn edit(engine: &Engine, plan: impl FnOnce(&Directory) -> Result<Vec<Edit>>) -> Result<()> {
    engine.edit_now(|directory| plan(directory).map(|edits| (edits, ())))?;
    _ = tokio::time::timeout(COMMIT_TIMEOUT, engine.committed()).await;
    Ok(())
}

/// A page of another origin cannot add this header, so the cookie is of no use to it
pub(crate) fn is_from_console(headers: &HeaderMap) -> bool {
    headers.get("x-requested-with").is_some_and(|value| value == "arneb-console")
}

/// Browsers share cookies between ports, and one machine may run several brokers
fn cookie_name(parts: &Parts) -> String {
    format!("arneb-{}", endpoints(parts).local.port())
}

fn key(parts: &Parts) -> Option<SessionKey> {
    let name = cookie_name(parts);
    let lines = parts.headers.get_all(header::COOKIE).iter();
    let mut cookies = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    let token =
        cookies.find_map(|it| it.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="));
    Some(Sha256::digest(token?).into())
}

fn set_cookie(parts: &Parts, token: &str, lifetime: Duration) -> impl IntoResponse + use<> {
    let (name, seconds) = (cookie_name(parts), lifetime.as_secs());
    let secure = if endpoints(parts).tls.is_some() { "; Secure" } else { "" };
    let cookie = format!("{name}={token}; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}");
    (StatusCode::NO_CONTENT, [(header::SET_COOKIE, cookie)])
}

#[derive(Deserialize)]
pub(crate) struct Login {
    username: Name,
    password: Secret,
}

pub(crate) async fn log_in(
    State(app): State<App>,
    parts: Parts,
    Json(login): Json<Login>,
) -> Result {
    let caller = Caller::log_in(&app, &parts, &login.username, login.password.0.as_bytes()).await?;
    begin(&caller, &parts).await
}

/// Answers with the cookie of a new session
pub(crate) async fn begin(caller: &Caller, parts: &Parts) -> Result {
    let mut random = [0; 32];
    getrandom::fill(&mut random).expect("the system has a source of randomness");
    let token = BASE64_URL_SAFE_NO_PAD.encode(random);
    let key = Sha256::digest(&token).into();
    match &caller.who {
        Principal::Outsider(pass) => {
            let ends_at = now() + LIFETIME.as_millis() as u64;
            caller.app.outsiders.begin_session(key, pass.clone(), ends_at)
        }
        _ => edit(caller.engine(), |directory| plan_login(directory, &caller.user, key)).await?,
    }
    Ok(set_cookie(parts, &token, LIFETIME).into_response())
}

pub(crate) async fn log_out(State(app): State<App>, parts: Parts) -> Result {
    let key = key(&parts).inspect(|key| app.outsiders.end_session(key));
    if let Some(key) = key.filter(|key| app.engine.directory().session(key).is_some()) {
        edit(&app.engine, |_| Ok(vec![Edit::DeleteSession(key)])).await?;
    }
    Ok(set_cookie(&parts, "", Duration::ZERO).into_response())
}
