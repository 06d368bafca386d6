//! Maps RabbitMQ's keys and variables onto Arneb's settings.
//!
//! Each module takes the keys that it maps out of the [`Conf`]. The table in `unmapped` then says
//! of every other key whether it is passed over or stops the start.

mod backends;
mod cluster;
mod flags;
mod ldap_query;
mod limits;
mod listeners;
mod log;
mod protocols;
mod tls;
mod unmapped;
mod users;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use arneb_settings::{Given, Origin};

use crate::conf::{Conf, Entry};
use crate::environment::Variables;
use crate::{Environment, Error, Plugin, logins, plugins};

type Result<T = ()> = std::result::Result<T, Error>;

/// What RabbitMQ's files and variables come to
#[derive(Default)]
pub struct Mapping {
    /// The values for the flags of `arneb broker`
    pub settings: Vec<Given>,
    /// The first user's password, which has no flag
    pub password: Option<String>,
    /// The backends that logins go through, which have no flags either
    pub logins: logins::Settings,
    /// Where the cookie is found, if the node needs one
    pub environment: Option<Environment>,
    /// The enabled plugins, with their dependencies
    pub plugins: BTreeSet<Plugin>,
    /// The files of settings that were read
    pub files: Vec<PathBuf>,
    /// For the log: each key that is passed over, with its place and the reason
    pub notes: Vec<String>,
    /// For the log too: what is taken as RabbitMQ takes it, but is not safe
    pub warnings: Vec<String>,
}

impl Mapping {
    /// For `rabbitmq-server`: all its files and variables, and RabbitMQ's defaults
    ///
    /// `main` takes the place of `RABBITMQ_CONFIG_FILE`. `erlang_flags` are those of the command
    /// line. A limit that is given as a share is one of `memory_bytes`.
    pub fn of_node(
        environment: &Environment,
        main: Option<&Path>,
        erlang_flags: &[String],
        memory_bytes: u64,
    ) -> Result<Self> {
        let conf = Conf::of_node(environment, main)?;
        let mut mapper = Mapper::new(conf, environment.variables(), Some(environment));
        mapper.erlang_flags(environment, erlang_flags)?;
        mapper.mapping.plugins = plugins::to_run(environment)?;
        mapper.map_all(memory_bytes)
    }

    /// For `--config`: one file. What it does not mention keeps Arneb's default
    pub fn of_file(
        path: &Path,
        variables: impl IntoIterator<Item = (OsString, OsString)>,
        memory_bytes: u64,
    ) -> Result<Self> {
        let variables = Variables::from_iter(variables);
        Mapper::new(Conf::of_file(path, &variables)?, &variables, None).map_all(memory_bytes)
    }

    /// For `--logins`: a file with `auth_backends` and the keys of those backends, and no other
    pub fn of_logins(
        path: &Path,
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Self> {
        let variables = Variables::from_iter(variables);
        let mut mapper = Mapper::new(Conf::of_file(path, &variables)?, &variables, None);
        mapper.backends()?;
        match mapper.conf.take_rest().first() {
            Some((_, entry)) => {
                Err(entry.error("it is no key of a backend that auth_backends names"))
            }
            None => Ok(mapper.mapping),
        }
    }

    /// For a broker with no file of RabbitMQ's: `RABBITMQ_DEFAULT_USER`, `_PASS` and `_VHOST`
    pub fn of_variables(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Result<Self> {
        let variables = Variables::from_iter(variables);
        let mut mapper = Mapper::new(Conf::default(), &variables, None);
        mapper.first_user(false)?;
        Ok(mapper.mapping)
    }
}

struct Mapper<'a> {
    conf: Conf,
    variables: &'a Variables,
    /// Only under `rabbitmq-server`, where RabbitMQ's defaults apply
    node: Option<&'a Environment>,
    /// Whether Erlang's flags say that nodes reach each other by IPv6
    has_ipv6_peers: bool,
    mapping: Mapping,
}

impl<'a> Mapper<'a> {
    fn new(conf: Conf, variables: &'a Variables, node: Option<&'a Environment>) -> Self {
        Self { conf, variables, node, has_ipv6_peers: false, mapping: Mapping::default() }
    }

    fn map_all(mut self, memory_bytes: u64) -> Result<Mapping> {
        let has_definitions = self.definitions()?;
        self.first_user(has_definitions)?;
        let takes_external = self.logins()?;
        self.backends()?;
        self.events();
        self.amqp_listeners(takes_external)?;
        self.management_listeners()?;
        self.prometheus_listeners()?;
        self.limits(memory_bytes)?;
        self.log()?;
        self.cluster()?;
        self.judge_the_rest()?;
        Ok(Mapping { files: self.conf.files, ..self.mapping })
    }

    fn events(&mut self) {
        let vhost = self.conf.take("event_exchange.vhost");
        if self.runs(Plugin::EventExchange) && (self.node.is_some() || vhost.is_some()) {
            self.give_all("event_exchange", vhost.as_ref(), ["true"]);
        }
        if let Some(vhost) = vhost {
            self.give("event_vhost", &vhost, &vhost.value);
        }
    }

    /// A file that is read alone is taken to have the plugins that it needs
    fn runs(&self, plugin: Plugin) -> bool {
        self.node.is_none() || self.mapping.plugins.contains(&plugin)
    }

    /// The variable `RABBITMQ_NAME`, which only `rabbitmq-server` looks at
    fn variable(&self, name: &str) -> Result<Option<Entry>> {
        Ok(self.node.map(|node| node.entry(name)).transpose()?.flatten())
    }

    /// Gives a setting its values, which follow from `source` or else are RabbitMQ's default
    fn give_all<T: Into<OsString>>(
        &mut self,
        key: &str,
        source: Option<&Entry>,
        values: impl IntoIterator<Item = T>,
    ) {
        let default = || (key.into(), Origin::Variable("RabbitMQ's default".into()));
        let (name, origin) = source.map_or_else(default, |it| (it.name.clone(), it.origin.clone()));
        let values = values.into_iter().map(Into::into).collect();
        self.mapping.settings.push(Given { key: key.into(), values, name, origin });
    }

    fn give(&mut self, key: &str, source: &Entry, value: impl ToString) {
        self.give_all(key, Some(source), [value.to_string()]);
    }

    fn give_default(&mut self, key: &str, value: impl Into<OsString>) {
        self.give_all(key, None, [value]);
    }

    /// Maps the key `from`, if it is set, onto the setting `to`
    fn map<T: ToString>(
        &mut self,
        from: &str,
        to: &str,
        convert: impl Fn(&Entry) -> Result<T>,
    ) -> Result {
        if let Some(entry) = self.conf.take(from) {
            self.give(to, &entry, convert(&entry)?);
        }
        Ok(())
    }

    fn note(&mut self, entry: &Entry, note: &str) {
        self.mapping.notes.push(entry.error(note).to_string());
    }

    fn pass_over(&mut self, entry: &Entry, reason: &str) {
        self.note(entry, &format!("passed over, since {reason}"));
    }
}

/// The value as it is, for the setting's own parser to judge
fn as_is(entry: &Entry) -> Result<String> {
    Ok(entry.value.clone())
}
