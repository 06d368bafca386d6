//! Requests to a node: to its management API, and for the node itself.

mod call;
mod control;
mod http;
mod resource;

use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

pub(crate) use call::DOCUMENT_BYTES_MAX;
pub(crate) use control::Control;
pub(crate) use http::Http;
pub use resource::Resource;

use crate::Error;

/// The ways that a command may take
#[derive(Clone)]
pub(crate) enum Route {
    Http(Http),
    Control(Control),
    /// HTTP, unless that fails to let an administrator in while the control socket answers
    Either(Http, Control),
}

/// The way that requests to the API take
pub(crate) enum Way<'a> {
    Http(&'a Http),
    Control(&'a Control),
}

/// A broker's management API
#[derive(Clone)]
pub struct Api {
    route: Route,
    /// For [`Route::Either`]. It stays open until the socket answers, since the node may be starting
    avoids_http: OnceLock<bool>,
    pub(crate) timeout: Option<Duration>,
}

impl Api {
    /// The one at `url`, which holds the login. `timeout` is for each answer
    pub fn new(
        url: &str,
        ca_file: Option<&Path>,
        timeout: Option<Duration>,
    ) -> Result<Self, Error> {
        Ok(Self::by(Route::Http(Http::new(url, ca_file, timeout)?), timeout))
    }

    /// The user and the password of its URL, which are empty for a control socket
    pub fn login(&self) -> (&str, &str) {
        self.http().map(|http| (&*http.user, &*http.password)).unwrap_or_default()
    }

    /// Its URL without the login and without `/api`, which is empty for a control socket
    pub fn address(&self) -> &str {
        self.http().map_or("", |http| &http.address)
    }

    fn http(&self) -> Option<&Http> {
        match &self.route {
            Route::Http(http) | Route::Either(http, _) => Some(http),
            Route::Control(_) => None,
        }
    }

    pub(crate) fn by(route: Route, timeout: Option<Duration>) -> Self {
        Self { route, avoids_http: OnceLock::new(), timeout }
    }

    /// The resource with these path segments, under `/api`
    pub fn at<'a>(&'a self, path: &'a [&'a str]) -> Resource<'a> {
        Resource::new(self, path)
    }

    /// It is chosen by requests that change nothing, so no change is ever sent twice
    pub(crate) fn way(&self) -> Way<'_> {
        match &self.route {
            Route::Http(http) => Way::Http(http),
            Route::Control(control) => Way::Control(control),
            Route::Either(http, control) => {
                let is_answering = self.avoids_http.get().is_some() || control.status().is_ok();
                match is_answering && *self.avoids_http.get_or_init(|| shuts_out(http)) {
                    true => Way::Control(control),
                    false => Way::Http(http),
                }
            }
        }
    }

    /// For what the management API cannot do, such as to stop the node
    pub(crate) fn control(&self) -> Result<&Control, Error> {
        match &self.route {
            Route::Control(control) | Route::Either(_, control) => Ok(control),
            Route::Http(_) => Err(Error::Usage(
                "this verb needs the control socket: run it on the node's machine, with \
                 --data-dir in place of --api"
                    .to_owned(),
            )),
        }
    }
}

fn shuts_out(http: &Http) -> bool {
    match http.whoami() {
        Ok(user) => !user["tags"].as_array().is_some_and(|it| it.contains(&"administrator".into())),
        Err(error) => matches!(error, Error::Unauthorized { .. } | Error::Unreachable(_)),
    }
}
