//! The `RABBITMQ_*` variables and `rabbitmq-env.conf`: what a node is called, and where its files are.

mod cookie;
mod node_name;
mod shell;

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use arneb_settings::Origin;

pub use cookie::Cookie;
pub use node_name::NodeName;

use crate::Error;
use crate::conf::Entry;
use crate::flags::Flag;

pub(crate) type Variables = BTreeMap<OsString, OsString>;

const AMQP_PORT: u16 = 5672;
/// From a node's AMQP port to the one for other nodes
const DIST_PORT_DISTANCE: u16 = 20000;

/// The variables that hold flags for Erlang, in the order in which `erl` gets them
const ERLANG_FLAGS: [&str; 3] =
    ["SERVER_ERL_ARGS", "SERVER_ADDITIONAL_ERL_ARGS", "SERVER_START_ARGS"];

/// The variables of a process, as `rabbitmq-env.conf` leaves them, with RabbitMQ's defaults
///
/// Each may lack its prefix `RABBITMQ_`, and an empty one counts as unset. `SYS_PREFIX` moves
/// `/etc` and `/var`.
#[derive(Clone)]
pub struct Environment {
    variables: Variables,
    /// As they were before the file
    inherited: Variables,
    file: PathBuf,
    node_name: NodeName,
    dist_port: u16,
}

impl Environment {
    /// That of this process
    pub fn load() -> Result<Self, Error> {
        Self::from_variables(env::vars_os())
    }

    /// That of a process with these variables
    pub fn from_variables(
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Self, Error> {
        let variables = Variables::from_iter(variables);
        let mut this = Self {
            inherited: variables.clone(),
            variables,
            file: PathBuf::new(),
            node_name: NodeName::new("rabbit@localhost", false).expect("it is a name"),
            dist_port: 0,
        };
        this.file = this.path("CONF_ENV_FILE", || this.etc("rabbitmq-env.conf"));
        if this.file.is_file() {
            this.variables = shell::source(&this.file, &this.variables)?;
            // An init script that has named the pid file waits for that one.
            let pid_file = this.inherited.get_key_value(OsStr::new("RABBITMQ_PID_FILE"));
            this.variables.extend(pid_file.map(|(name, value)| (name.clone(), value.clone())));
        }
        let name = this.text("NODENAME")?.unwrap_or("rabbit");
        this.node_name = this.parse_node_name(name).map_err(|it| this.error("NODENAME", it))?;
        this.dist_port = match this.port("DIST_PORT")? {
            Some(port) => port,
            None => this.amqp_port()?.checked_add(DIST_PORT_DISTANCE).ok_or_else(|| {
                this.error("NODE_PORT", "so high a port needs RABBITMQ_DIST_PORT as well")
            })?,
        };
        Ok(this)
    }

    /// The same for the node that `-n` names
    pub fn with_node_name(self, name: &str) -> Result<Self, Error> {
        let wrong = |problem| Origin::Variable("--node".into()).error(problem);
        Ok(Self { node_name: self.parse_node_name(name).map_err(wrong)?, ..self })
    }

    /// Parses `NAME@HOST`, or `NAME` for a node on this machine. The error says what was expected
    pub fn parse_node_name(&self, text: &str) -> Result<NodeName, &'static str> {
        let long = self.variable("USE_LONGNAME").map(|it| it.to_string_lossy().to_lowercase());
        NodeName::new(text, long.is_some_and(|it| ["1", "yes", "true"].contains(&it.trim())))
    }

    /// By default `rabbit@` and the machine's short name
    pub fn node_name(&self) -> &NodeName {
        &self.node_name
    }

    /// Where other nodes and remote commands connect; by default 20000 above the AMQP port
    pub fn dist_port(&self) -> u16 {
        self.dist_port
    }

    /// By default `/var/lib/rabbitmq/mnesia/NODE`
    pub fn data_dir(&self) -> PathBuf {
        self.path("MNESIA_DIR", || self.data_base().join(self.node_name.to_string()))
    }

    /// By default `/var/lib/rabbitmq/mnesia/NODE.pid`
    pub fn pid_file(&self) -> PathBuf {
        self.path("PID_FILE", || self.data_base().join(format!("{}.pid", self.node_name)))
    }

    /// By default `/var/log/rabbitmq`
    pub fn log_dir(&self) -> PathBuf {
        self.path("LOG_BASE", || self.root().join("var/log/rabbitmq"))
    }

    /// By default `/etc/rabbitmq/enabled_plugins`
    pub fn enabled_plugins_file(&self) -> PathBuf {
        self.path("ENABLED_PLUGINS_FILE", || self.etc("enabled_plugins"))
    }

    /// The cookie in `RABBITMQ_ERLANG_COOKIE`, after `-setcookie` among Erlang's flags, or in its file
    pub fn cookie(&self) -> Result<Cookie, Error> {
        self.cookie_in_variables()?.map_or_else(|| Cookie::read(&self.cookie_file()), Ok)
    }

    /// As [`Self::cookie`], but a file that is missing is made
    pub fn cookie_or_new(&self) -> Result<Cookie, Error> {
        let path = self.cookie_file();
        if self.cookie_in_variables()?.is_none() && !path.exists() {
            cookie::make(&path).map_err(|error| {
                Origin::File(path).error(format!("cannot make the cookie: {error}"))
            })?;
        }
        self.cookie()
    }

    fn cookie_in_variables(&self) -> Result<Option<Cookie>, Error> {
        if let Some(text) = self.text("ERLANG_COOKIE")? {
            return Cookie::new(text, self.origin("ERLANG_COOKIE")).map(Some);
        }
        let for_tools = self.entry("CTL_ERL_ARGS")?.map(|it| Flag::all_in(&it));
        let mut flags = self.erlang_flags()?.into_iter().chain(for_tools.unwrap_or_default());
        let flag = flags.find(|flag| flag.name == "-setcookie");
        flag.map(|flag| Cookie::new(flag.value()?, flag.source.origin.clone())).transpose()
    }

    /// The one in `$HOME`, unless only the service's home has one: RabbitMQ's packages turn root
    /// into the service's user before they run a command
    fn cookie_file(&self) -> PathBuf {
        let [own, service] = [self.exact("HOME").map(PathBuf::from), Some(self.service_home())]
            .map(|home| home.unwrap_or_else(|| self.service_home()).join(".erlang.cookie"));
        if !own.exists() && std::fs::File::open(&service).is_ok() { service } else { own }
    }

    pub(crate) fn amqp_port(&self) -> Result<u16, Error> {
        Ok(self.port("NODE_PORT")?.unwrap_or(AMQP_PORT))
    }

    pub(crate) fn etc(&self, name: &str) -> PathBuf {
        self.root().join("etc/rabbitmq").join(name)
    }

    fn data_base(&self) -> PathBuf {
        self.path("MNESIA_BASE", || self.service_home().join("mnesia"))
    }

    fn service_home(&self) -> PathBuf {
        self.root().join("var/lib/rabbitmq")
    }

    fn root(&self) -> &Path {
        self.exact("SYS_PREFIX").map_or(Path::new("/"), Path::new)
    }

    pub(crate) fn path(&self, name: &str, default: impl FnOnce() -> PathBuf) -> PathBuf {
        self.variable(name).map_or_else(default, PathBuf::from)
    }

    fn port(&self, name: &str) -> Result<Option<u16>, Error> {
        let port = self.text(name)?.map(|text| text.trim().parse()).transpose();
        port.map_err(|_| self.error(name, "expected a port from 0 to 65535"))
    }

    pub(crate) fn erlang_flags(&self) -> Result<Vec<Flag>, Error> {
        let variables = ERLANG_FLAGS.iter().filter_map(|name| self.entry(name).transpose());
        Ok(variables.collect::<Result<Vec<_>, _>>()?.iter().flat_map(Flag::all_in).collect())
    }

    pub(crate) fn variables(&self) -> &Variables {
        &self.variables
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.variable(name).is_some()
    }

    pub(crate) fn entry(&self, name: &str) -> Result<Option<Entry>, Error> {
        let entry = |value: &str| Entry {
            name: self.spelling(name),
            value: value.into(),
            origin: self.origin(name),
        };
        Ok(self.text(name)?.map(entry))
    }

    pub(crate) fn text(&self, name: &str) -> Result<Option<&str>, Error> {
        let text = self.variable(name).map(OsStr::to_str);
        text.map(|text| text.ok_or_else(|| self.error(name, "expected UTF-8"))).transpose()
    }

    fn variable(&self, name: &str) -> Option<&OsStr> {
        self.exact(&self.spelling(name))
    }

    fn exact(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str).filter(|it| !it.is_empty())
    }

    /// The name with its prefix, unless only the one without is set
    fn spelling(&self, name: &str) -> String {
        let prefixed = format!("RABBITMQ_{name}");
        match (self.exact(&prefixed), self.exact(name)) {
            (None, Some(_)) => name.into(),
            _ => prefixed,
        }
    }

    fn origin(&self, name: &str) -> Origin {
        let name = self.spelling(name);
        if self.variables.get(OsStr::new(&name)) == self.inherited.get(OsStr::new(&name)) {
            return Origin::Variable(name);
        }
        let text = arneb_settings::read_text(&self.file).unwrap_or_default();
        let sets =
            |line: &str| line.split([' ', '\t']).any(|it| it.starts_with(&format!("{name}=")));
        let lines = (1..).zip(text.lines()).filter(|(_, it)| !it.starts_with('#') && sets(it));
        let file = self.file.clone();
        lines.last().map_or(Origin::File(file.clone()), |(line, _)| Origin::Line(file, line))
    }

    pub(crate) fn error(&self, name: &str, problem: &str) -> Error {
        self.origin(name).error_about(&self.spelling(name), problem)
    }
}
