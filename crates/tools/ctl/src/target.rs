//! Which node a command is for: by Arneb's flags, or by RabbitMQ's.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use arneb_control::Endpoint;
use arneb_rabbitmq_files::Environment;

use crate::Error;
use crate::api::{Api, Control, Http, Route};

const DEFAULT_API: &str = "http://guest:guest@127.0.0.1:15672";
/// Of `arneb broker`, and of the package's unit
const USUAL_DATA_DIRS: [&str; 2] = ["arneb-data", "/var/lib/arneb"];

/// The flags of `arneb ctl`
#[derive(clap::Args)]
pub(crate) struct Target {
    /// The management API, with its login; each part percent-encoded [default: guest on
    /// 127.0.0.1:15672, or else the control socket of arneb-data or /var/lib/arneb]
    #[arg(long, global = true, value_name = "URL", env = "ARNEB_API", hide_env_values = true)]
    api: Option<String>,
    /// For https: the PEM certificates to trust, in place of the system's
    #[arg(long, global = true, value_name = "FILE", env = "ARNEB_CA_FILE")]
    ca_file: Option<PathBuf>,
    /// Use the control socket of the broker on this data folder, and no login. The flag wins
    /// over --api, which wins over the variable ARNEB_DATA_DIR
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl Target {
    pub(crate) fn open(&self, timeout: Option<Duration>) -> Result<Api, Error> {
        let http = |url| Http::new(url, self.ca_file.as_deref(), timeout);
        let sockets = |data_dirs: &[PathBuf]| {
            Control::new(data_dirs.iter().cloned().map(Endpoint::Socket).map(Ok).collect(), timeout)
        };
        let route = match (self.data_dir.clone(), &self.api, data_dir_variable()) {
            (Some(data_dir), ..) | (_, None, Some(data_dir)) => {
                Route::Control(sockets(&[data_dir]))
            }
            (_, Some(url), _) => Route::Http(http(url)?),
            _ => Route::Either(http(DEFAULT_API)?, sockets(&USUAL_DATA_DIRS.map(PathBuf::from))),
        };
        Ok(Api::by(route, timeout))
    }
}

/// The flags of RabbitMQ's commands
#[derive(clap::Args)]
pub(crate) struct NamedTarget {
    /// The node to act on [default: RABBITMQ_NODENAME, or rabbit@ and this machine's name]
    #[arg(short, long, global = true, value_name = "NAME@HOST")]
    node: Option<String>,
    /// Node names have full host names
    #[arg(short, long, global = true)]
    longnames: bool,
    /// The cluster's secret, for a node on another machine [default: $HOME/.erlang.cookie]
    #[arg(long, global = true, value_name = "SECRET")]
    erlang_cookie: Option<String>,
}

impl NamedTarget {
    /// Returns the node's environment too
    pub(crate) fn open(self, timeout: Option<Duration>) -> Result<(Api, Environment), Error> {
        let long = self.longnames.then(|| ("RABBITMQ_USE_LONGNAME".into(), "true".into()));
        let own = Environment::from_variables(env::vars_os().chain(long))?;
        let node = match &self.node {
            Some(name) => own.clone().with_node_name(name)?,
            None => own.clone(),
        };
        let secret = match self.erlang_cookie {
            Some(cookie) => Ok(cookie),
            None => node.cookie().map(|cookie| cookie.expose().to_owned()),
        };
        let address = format!("{}:{}", node.node_name().host(), node.dist_port());
        let remote = match secret {
            Ok(secret) => Ok(Endpoint::Remote { address, secret }),
            Err(error) => Err(format!("{address} needs the cookie: {error}")),
        };
        let endpoints = socket_of(&node, &own).map(Ok).into_iter().chain([remote]);
        let control =
            Control::new(endpoints.collect(), timeout).named(node.node_name().to_string());
        Ok((Api::by(Route::Control(control), timeout), node))
    }
}

/// Where `node` would have its socket on this machine, seen from the environment `own`
pub(crate) fn socket_of(node: &Environment, own: &Environment) -> Option<Endpoint> {
    if node.node_name() == own.node_name() {
        return Some(Endpoint::Socket(data_dir_variable().unwrap_or_else(|| own.data_dir())));
    }
    // RABBITMQ_MNESIA_DIR is the same for every name, and the node there is not the one that is meant.
    (node.data_dir() != own.data_dir()).then(|| Endpoint::Socket(node.data_dir()))
}

fn data_dir_variable() -> Option<PathBuf> {
    env::var_os("ARNEB_DATA_DIR").filter(|it| !it.is_empty()).map(PathBuf::from)
}
