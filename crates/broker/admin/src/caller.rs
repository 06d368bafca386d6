//! Who is asking, and what their tags and permissions let them see.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use arneb_auth::{Directory, Edit, LoginError, Principal, Ruling, User};
use arneb_cluster::Entrance;
use arneb_engine::{Engine, Failure, Reply, Request, VhostHandle, Visit};
use arneb_net::Endpoints;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, Method, header};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use tracing::warn;

use crate::app::App;
use crate::error::{Error, Result};
use crate::sessions::{find_user, is_from_console};

pub(crate) const NO_ACCESS: &str = "User not authorised to access virtual host";
pub(crate) const NO_LOGIN: &str = "Not_Authorized";
const NOT_LOCAL: &str = "User can only log in via localhost";

/// RabbitMQ's name for whoever runs `rabbitmqctl`
const LOCAL_ADMINISTRATOR: &str = "rmq-cli";

/// A user who has logged in and has one of the tags that open the API, or the local administrator
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) app: App,
    pub(crate) user: Arc<User>,
    /// The local administrator is the operator, and its `user` is no account
    pub(crate) who: Principal,
    /// The vhosts that an outsider may enter
    opened: Arc<BTreeSet<Arc<str>>>,
    via: Option<Arc<str>>,
    /// Whether the request is a PUT or a POST
    is_adding: bool,
}

impl FromRequestParts<App> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        if parts.extensions.get() == Some(&Entrance::Control) {
            return Ok(Self::new(app, parts, Principal::Operator));
        }
        // A password that the browser remembers must not outlast the console's logout.
        if is_from_console(&parts.headers) {
            let who = find_user(parts, app).ok_or(Error::LoginFailed(NO_LOGIN))?;
            return Self::admit(app, parts, who).await;
        }
        let (name, password) = credentials(&parts.headers).ok_or(Error::LoginFailed(NO_LOGIN))?;
        Self::log_in(app, parts, &name, &password).await
    }
}

/// A caller with the tag `administrator`
pub(crate) struct Administrator(pub(crate) Caller);

impl FromRequestParts<App> for Administrator {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let caller = Caller::from_request_parts(parts, app).await?;
        caller.require_administrator().map(|()| Self(caller))
    }
}

impl Caller {
    fn new(app: &App, parts: &Parts, who: Principal) -> Self {
        let user = match &who {
            Principal::User(user) => user.clone(),
            Principal::Outsider(pass) => pass.to_user(),
            Principal::Operator => {
                let tags = vec!["administrator".into()];
                User { name: LOCAL_ADMINISTRATOR.into(), tags, ..User::default() }.into()
            }
        };
        Self {
            app: app.clone(),
            user,
            who,
            opened: Arc::default(),
            via: endpoints(parts).via.clone(),
            is_adding: matches!(parts.method, Method::PUT | Method::POST),
        }
    }

    /// `guest`, if its well-known password would let this client in
    pub(crate) async fn guest(app: &App, parts: &Parts) -> Result<Self> {
        let who = identify(&app.engine, "guest", b"guest", endpoints(parts).origin).await;
        Self::admit(app, parts, who.map_err(|_| Error::LoginFailed(NO_LOGIN))?).await
    }

    pub(crate) async fn log_in(
        app: &App,
        parts: &Parts,
        name: &str,
        password: &[u8],
    ) -> Result<Self> {
        let from = endpoints(parts).peer;
        let who = identify(&app.engine, name, password, from.ip()).await.map_err(|error| {
            // A name that is no user's may be a password in the wrong field.
            let is_known = app.engine.directory().user(name).is_some();
            let user =
                if is_known || app.engine.config().logs_unknown_users { name } else { "(unknown)" };
            warn!(user, %from, "HTTP login refused: {error}");
            Error::LoginFailed(match error {
                LoginError::BadCredentials => NO_LOGIN,
                LoginError::NotLoopback => NOT_LOCAL,
            })
        })?;
        Self::admit(app, parts, who).await
    }

    async fn admit(app: &App, parts: &Parts, who: Principal) -> Result<Self> {
        let mut caller = Self::new(app, parts, who);
        let user = &caller.user;
        let is_confined = app.engine.config().loopback_users.iter().any(|it| **it == *user.name);
        if app.engine.check_origin(&user.name, endpoints(parts).origin).is_err()
            || is_confined && is_forwarded(&parts.headers)
            || is_confined && !names_this_machine(&parts.headers, &app.engine)
        {
            return Err(Error::LoginFailed(NOT_LOCAL));
        }
        let has_tag = caller.is_monitor() || caller.has_any(&["management", "policymaker"]);
        require(has_tag, "Not management user")?;
        if let Principal::Outsider(pass) = &caller.who {
            let from = endpoints(parts).peer.ip();
            caller.opened = app.outsiders.vhosts_of(&app.engine, pass, from).await.into();
        }
        Ok(caller)
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.app.engine
    }

    /// Of the node that was asked, which in a cluster may have passed the request on to this one
    pub(crate) fn node_name(&self) -> &str {
        self.via.as_deref().unwrap_or(self.engine().node_name())
    }

    /// The name of its account, which the local administrator and an outsider lack
    pub(crate) fn account(&self) -> Option<&Arc<str>> {
        matches!(self.who, Principal::User(_)).then_some(&self.user.name)
    }

    /// As [`Engine::edit`], in this user's name
    pub(crate) async fn edit<T>(
        &self,
        plan: impl FnOnce(&Directory) -> Result<(Vec<Edit>, T)>,
    ) -> Result<T> {
        self.engine().edit_as(&self.user.name, plan).await
    }

    fn has_any(&self, tags: &[&str]) -> bool {
        tags.iter().any(|tag| self.user.has_tag(tag))
    }

    pub(crate) fn is_administrator(&self) -> bool {
        self.user.has_tag("administrator")
    }

    pub(crate) fn is_monitor(&self) -> bool {
        self.has_any(&["administrator", "monitoring"])
    }

    pub(crate) fn require_administrator(&self) -> Result<()> {
        require(self.is_administrator(), "Not administrator user")
    }

    pub(crate) fn require_monitor(&self) -> Result<()> {
        require(self.is_monitor(), "Not monitor user")
    }

    pub(crate) fn require_policymaker(&self) -> Result<()> {
        require(self.has_any(&["administrator", "policymaker"]), "Not policymaker user")
    }

    fn may_enter(&self, vhost: &str) -> bool {
        match self.who {
            Principal::Outsider(_) => self.opened.contains(vhost),
            _ => self.engine().directory().permission(&self.user.name, vhost).is_some(),
        }
    }

    /// One vhost, to look at its objects and settings. To be a monitor is not enough
    pub(crate) fn own_vhost(&self, vhost: &str) -> Result<Arc<VhostHandle>> {
        self.vhost(vhost, self.is_administrator())
    }

    /// Like [`Self::own_vhost`], or all such vhosts if none is named
    pub(crate) fn own_scope(&self, vhost: Option<&str>) -> Result<Vec<Arc<VhostHandle>>> {
        self.scope(vhost, self.is_administrator())
    }

    /// One vhost, for its totals, limits, clients and RPC, which a monitor sees everywhere
    pub(crate) fn visible_vhost(&self, vhost: &str) -> Result<Arc<VhostHandle>> {
        self.vhost(vhost, self.is_monitor())
    }

    /// Like [`Self::visible_vhost`], or all such vhosts if none is named
    pub(crate) fn visible_scope(&self, vhost: Option<&str>) -> Result<Vec<Arc<VhostHandle>>> {
        self.scope(vhost, self.is_monitor())
    }

    pub(crate) fn visible_vhosts(&self) -> Vec<Arc<VhostHandle>> {
        self.vhosts(self.is_monitor())
    }

    fn vhost(&self, name: &str, sees_all: bool) -> Result<Arc<VhostHandle>> {
        let vhost = self.engine().vhost(name).ok_or_else(|| self.no_vhost())?;
        require(sees_all || self.may_enter(name), NO_ACCESS).map(|()| vhost)
    }

    /// What RabbitMQ answers when the vhost in the path does not exist
    pub(crate) fn no_vhost(&self) -> Error {
        if self.is_adding { Error::Missing("vhost_not_found".into()) } else { Error::NotFound }
    }

    fn vhosts(&self, sees_all: bool) -> Vec<Arc<VhostHandle>> {
        let mut vhosts = self.engine().vhosts();
        vhosts.retain(|vhost| sees_all || self.may_enter(vhost.name()));
        vhosts
    }

    fn scope(&self, vhost: Option<&str>, sees_all: bool) -> Result<Vec<Arc<VhostHandle>>> {
        vhost.map_or_else(|| Ok(self.vhosts(sees_all)), |it| Ok(vec![self.vhost(it, sees_all)?]))
    }

    /// Whether the user may see the connections, channels and consumers of `user`
    pub(crate) fn sees_clients_of(&self, user: &str) -> bool {
        self.is_monitor() || *self.user.name == *user
    }

    pub(crate) fn require_sight_of(&self, user: &str) -> Result<()> {
        require(self.sees_clients_of(user), "User not authorised to access object")
    }

    /// One vhost, to act in as a client would. No tag stands in for a permission
    pub(crate) async fn visit(&self, vhost: &str) -> Result<Visit> {
        if let Principal::Outsider(_) = self.who {
            self.vhost(vhost, false)?;
        }
        self.visit_as(&self.who, vhost).await
    }

    pub(crate) async fn visit_as(&self, who: &Principal, vhost: &str) -> Result<Visit> {
        let mut visit = self.engine().visit(who, vhost).await.map_err(|failure| match failure {
            Failure::NoVhost(_) => self.no_vhost(),
            _ => failure.into(),
        })?;
        visit.act_for(&self.user.name);
        Ok(visit)
    }

    /// Makes one request in a vhost, and waits until it is committed
    pub(crate) async fn change(&self, vhost: &str, request: Request) -> Result<Reply> {
        Ok(self.visit(vhost).await?.change(request).await?)
    }
}

fn require(holds: bool, reason: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::NotAuthorised(reason.into())) }
}

pub(crate) fn endpoints(parts: &Parts) -> &Endpoints {
    parts.extensions.get().expect("the server gives every request its endpoints")
}

/// Takes a name and a password through the chain of backends
async fn identify(
    engine: &Engine,
    name: &str,
    password: &[u8],
    from: IpAddr,
) -> Result<Principal, LoginError> {
    let ruling = match engine.config().authority.clone() {
        Some(authority) => authority.log_in(engine.claim(name, Some(password))).await,
        None => Ruling::Internal,
    };
    match ruling {
        Ruling::Internal => engine.log_in(name, password, from).map(Principal::User),
        Ruling::Vouched(name) => {
            engine.directory().user(&name).map(Principal::from).ok_or(LoginError::BadCredentials)
        }
        Ruling::Admitted(pass) => Ok(Principal::Outsider(pass)),
        Ruling::Refused => Err(LoginError::BadCredentials),
    }
}

/// A bearer's token is a password with no name
fn credentials(headers: &HeaderMap) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some((String::new(), encoded.trim().into()));
    }
    let mut name = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    let colon = name.iter().position(|&byte| byte == b':')?;
    let password = name.split_off(colon + 1);
    name.pop();
    scheme.eq_ignore_ascii_case("basic").then_some((String::from_utf8(name).ok()?, password))
}

/// A proxy on this machine connects from loopback, wherever its client is
///
/// The address that such a header names counts for nothing, since the client may have written it.
fn is_forwarded(headers: &HeaderMap) -> bool {
    headers.keys().map(HeaderName::as_str).any(|name| {
        matches!(name, "forwarded" | "via" | "x-real-ip") || name.starts_with("x-forwarded-")
    })
}

/// A web site can point its own name at 127.0.0.1, and so have a browser log in as `guest`
fn names_this_machine(headers: &HeaderMap, engine: &Engine) -> bool {
    let Some(host) = headers.get(header::HOST) else { return true };
    let Ok(authority) = Authority::try_from(host.as_bytes()) else { return false };
    let name = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
    name.parse::<IpAddr>().is_ok()
        || !name.contains('.')
        || name.ends_with(".localhost")
        || engine.node_name().split_once('@').is_some_and(|it| it.1.eq_ignore_ascii_case(&name))
}

/// Refuses a write that a browser sends for a page of another origin
///
/// Browsers say where a request comes from, and pages cannot forge that. Other clients say nothing.
pub(crate) fn check_same_site(method: &Method, headers: &HeaderMap) -> Result<()> {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_same_site = match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => site == "same-origin" || site == "none",
        (None, Some(origin)) => {
            origin.split_once("://").is_some_and(|it| Some(it.1) == text("host"))
        }
        (None, None) => true,
    };
    if method.is_safe() || is_same_site { Ok(()) } else { Err(Error::CrossSite) }
}
