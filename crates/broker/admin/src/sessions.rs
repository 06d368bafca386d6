//! The console's logins, which spare the browser from keeping a password.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arneb_auth::User;
use arneb_engine::Engine;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::app::{App, lock};
use crate::caller::{Caller, NO_LOGIN, endpoints};
use crate::error::{Error, Result};
use crate::forms::{Name, Secret};
use crate::request::Json;

const LIFETIME: Duration = Duration::from_hours(8);
/// Another login ends the user's oldest
const SESSIONS_PER_USER_MAX: usize = 100;

/// By the hash of their tokens, so that the time of a lookup tells nothing of any token
#[derive(Default)]
pub(crate) struct Sessions(Mutex<BTreeMap<[u8; 32], Session>>);

#[derive(Clone)]
struct Session {
    /// As it was at the login
    user: Arc<User>,
    /// Ends the session for good when the password changes, even if the old hash comes back
    password_serial: u64,
    began: Instant,
}

impl Sessions {
    /// The user of a request's session as it is now, unless its password has changed
    pub(crate) fn find(&self, parts: &Parts, engine: &Engine) -> Option<Arc<User>> {
        let key = key(parts)?;
        let session = lock(&self.0).get(&key).filter(|it| it.began.elapsed() < LIFETIME)?.clone();
        let directory = engine.directory();
        let is_valid = directory.password_serial(&session.user) == Some(session.password_serial);
        directory.user(&session.user.name).filter(|_| is_valid).cloned()
    }

    /// Returns the token
    fn begin(&self, user: Arc<User>, password_serial: u64) -> String {
        let mut random = [0; 32];
        getrandom::fill(&mut random).expect("the system has a source of randomness");
        let token = BASE64_URL_SAFE_NO_PAD.encode(random);
        let mut sessions = lock(&self.0);
        sessions.retain(|_, session| session.began.elapsed() < LIFETIME);
        let own = sessions.iter().filter(|(_, session)| session.user.name == user.name);
        if own.clone().count() >= SESSIONS_PER_USER_MAX
            && let Some((&oldest, _)) = own.min_by_key(|(_, session)| session.began)
        {
            sessions.remove(&oldest);
        }
        let session = Session { user, password_serial, began: Instant::now() };
        sessions.insert(Sha256::digest(&token).into(), session);
        token
    }
}

/// A page of another origin cannot add this header, so the cookie is of no use to it
pub(crate) fn is_from_console(headers: &HeaderMap) -> bool {
    headers.get("x-requested-with").is_some_and(|value| value == "arneb-console")
}

/// Browsers share cookies between ports, and one machine may run several brokers
fn cookie_name(parts: &Parts) -> String {
    format!("arneb-{}", endpoints(parts).local.port())
}

fn key(parts: &Parts) -> Option<[u8; 32]> {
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
    let caller = Caller::log_in(&app, &parts, &login.username, login.password.0.as_bytes())?;
    let password_serial = app.engine.directory().password_serial(&caller.user);
    let token =
        app.sessions.begin(caller.user, password_serial.ok_or(Error::LoginFailed(NO_LOGIN))?);
    Ok(set_cookie(&parts, &token, LIFETIME).into_response())
}

pub(crate) async fn log_out(State(app): State<App>, parts: Parts) -> impl IntoResponse {
    key(&parts).and_then(|key| lock(&app.sessions.0).remove(&key));
    set_cookie(&parts, "", Duration::ZERO)
}
