//! The management API of either broker, for async code.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use crate::Error;

/// An export or an import of many quorum queues can take minutes
const TIMEOUT: Duration = Duration::from_mins(10);

#[derive(Clone)]
pub(crate) struct Api {
    client: Arc<arneb_ctl::Api>,
    /// The flag that names it, for errors
    flag: &'static str,
}

/// What a broker says of itself
#[derive(Deserialize, PartialEq)]
pub(crate) struct Overview {
    pub(crate) cluster_name: String,
    /// Only Arneb has this
    pub(crate) implementation: Option<String>,
    #[serde(default)]
    pub(crate) listeners: Vec<Listener>,
}

#[derive(Deserialize, PartialEq)]
pub(crate) struct Listener {
    node: String,
    pub(crate) protocol: String,
    pub(crate) port: u16,
}

impl Api {
    pub(crate) fn new(
        flag: &'static str,
        url: &str,
        ca_file: Option<&Path>,
    ) -> Result<Self, Error> {
        // One file serves both brokers, and only one of them may have TLS.
        let is_secure = url.get(..6).is_some_and(|it| it.eq_ignore_ascii_case("https:"));
        let client = arneb_ctl::Api::new(url, ca_file.filter(|_| is_secure), Some(TIMEOUT));
        Ok(Self { client: client.map_err(|cause| Error::Api { flag, cause })?.into(), flag })
    }

    /// The user and the password
    pub(crate) fn login(&self) -> (&str, &str) {
        self.client.login()
    }

    /// The URL without its login
    pub(crate) fn address(&self) -> &str {
        self.client.address()
    }

    /// Runs a request on a thread that may block
    pub(crate) async fn call<T: Send + 'static>(
        &self,
        request: impl FnOnce(&arneb_ctl::Api) -> Result<T, arneb_ctl::Error> + Send + 'static,
    ) -> Result<T, Error> {
        let client = self.client.clone();
        let answer = tokio::task::spawn_blocking(move || request(&client)).await;
        answer
            .expect("a request does not panic")
            .map_err(|cause| Error::Api { flag: self.flag, cause })
    }

    pub(crate) async fn overview(&self) -> Result<Overview, Error> {
        self.call(|api| api.at(&["overview"]).get()).await
    }
}
