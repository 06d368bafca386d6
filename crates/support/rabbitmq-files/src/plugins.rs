//! The file `enabled_plugins`, and which of RabbitMQ's plugins Arneb stands in for.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use arneb_settings::{Origin, read_text};

use crate::erlang::{self, Term, Value};
use crate::{Environment, Error};

/// A plugin whose work Arneb does. They are in the order of their names
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Plugin {
    /// AMQP 1.0, which is always there
    Amqp10,
    /// Keeping a backend's answers, which is always done
    AuthBackendCache,
    /// Logins at a web service. This and the next two are used if `auth_backends` names them
    AuthBackendHttp,
    /// Logins at a directory
    AuthBackendLdap,
    /// Logins with tokens
    AuthBackendOauth2,
    /// Logging in by a client's certificate
    AuthMechanismSsl,
    /// The exchange type `x-consistent-hash`. Every type is there whether its plugin is enabled or not
    ConsistentHashExchange,
    /// The exchange type `x-delayed-message`
    DelayedMessageExchange,
    /// `amq.rabbitmq.event`
    EventExchange,
    /// Federated exchanges. Links run whether their plugins are enabled or not
    ExchangeFederation,
    /// Federated exchanges and queues
    Federation,
    /// Their links in the API and the console
    FederationManagement,
    /// The same in the metrics
    FederationPrometheus,
    /// The management API and the console
    Management,
    /// The statistics behind the other two listeners, which are always kept
    ManagementAgent,
    /// MQTT
    Mqtt,
    /// The listener for Prometheus
    Prometheus,
    /// Federated queues
    QueueFederation,
    /// The exchange type `x-random`
    RandomExchange,
    /// Shovels
    Shovel,
    /// Shovels in the API and the console
    ShovelManagement,
    /// The same in the metrics
    ShovelPrometheus,
    /// STOMP
    Stomp,
    /// The stream protocol
    Stream,
    /// Its connections in the API and the console
    StreamManagement,
    /// The HTTP server
    WebDispatch,
    /// MQTT over WebSocket
    WebMqtt,
    /// STOMP over WebSocket
    WebStomp,
}

/// A plugin whose work Arneb does not do
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("Arneb has no plugin {0:.64}; rabbitmq-plugins list shows those that it has")]
pub struct MissingPlugin(pub String);

impl Plugin {
    /// Every one
    pub const ALL: [Self; 28] = [
        Self::Amqp10,
        Self::AuthBackendCache,
        Self::AuthBackendHttp,
        Self::AuthBackendLdap,
        Self::AuthBackendOauth2,
        Self::AuthMechanismSsl,
        Self::ConsistentHashExchange,
        Self::DelayedMessageExchange,
        Self::EventExchange,
        Self::ExchangeFederation,
        Self::Federation,
        Self::FederationManagement,
        Self::FederationPrometheus,
        Self::Management,
        Self::ManagementAgent,
        Self::Mqtt,
        Self::Prometheus,
        Self::QueueFederation,
        Self::RandomExchange,
        Self::Shovel,
        Self::ShovelManagement,
        Self::ShovelPrometheus,
        Self::Stomp,
        Self::Stream,
        Self::StreamManagement,
        Self::WebDispatch,
        Self::WebMqtt,
        Self::WebStomp,
    ];

    /// Finds one by RabbitMQ's name
    pub fn named(name: &str) -> Result<Self, MissingPlugin> {
        let found = Self::ALL.into_iter().find(|plugin| plugin.name() == name);
        found.ok_or_else(|| MissingPlugin(name.escape_debug().to_string()))
    }

    /// RabbitMQ's name for it
    pub fn name(self) -> &'static str {
        match self {
            Self::Amqp10 => "rabbitmq_amqp1_0",
            Self::AuthBackendCache => "rabbitmq_auth_backend_cache",
            Self::AuthBackendHttp => "rabbitmq_auth_backend_http",
            Self::AuthBackendLdap => "rabbitmq_auth_backend_ldap",
            Self::AuthBackendOauth2 => "rabbitmq_auth_backend_oauth2",
            Self::AuthMechanismSsl => "rabbitmq_auth_mechanism_ssl",
            Self::ConsistentHashExchange => "rabbitmq_consistent_hash_exchange",
            Self::DelayedMessageExchange => "rabbitmq_delayed_message_exchange",
            Self::EventExchange => "rabbitmq_event_exchange",
            Self::ExchangeFederation => "rabbitmq_exchange_federation",
            Self::Federation => "rabbitmq_federation",
            Self::FederationManagement => "rabbitmq_federation_management",
            Self::FederationPrometheus => "rabbitmq_federation_prometheus",
            Self::Management => "rabbitmq_management",
            Self::ManagementAgent => "rabbitmq_management_agent",
            Self::Mqtt => "rabbitmq_mqtt",
            Self::Prometheus => "rabbitmq_prometheus",
            Self::QueueFederation => "rabbitmq_queue_federation",
            Self::RandomExchange => "rabbitmq_random_exchange",
            Self::Shovel => "rabbitmq_shovel",
            Self::ShovelManagement => "rabbitmq_shovel_management",
            Self::ShovelPrometheus => "rabbitmq_shovel_prometheus",
            Self::Stomp => "rabbitmq_stomp",
            Self::Stream => "rabbitmq_stream",
            Self::StreamManagement => "rabbitmq_stream_management",
            Self::WebDispatch => "rabbitmq_web_dispatch",
            Self::WebMqtt => "rabbitmq_web_mqtt",
            Self::WebStomp => "rabbitmq_web_stomp",
        }
    }

    /// Those that RabbitMQ enables with it
    pub fn dependencies(self) -> &'static [Self] {
        match self {
            Self::Management | Self::Prometheus => &[Self::ManagementAgent, Self::WebDispatch],
            Self::ManagementAgent => &[Self::WebDispatch],
            Self::FederationManagement => {
                &[Self::Federation, Self::Management, Self::ManagementAgent, Self::WebDispatch]
            }
            Self::FederationPrometheus => {
                &[Self::Federation, Self::ManagementAgent, Self::Prometheus, Self::WebDispatch]
            }
            Self::ShovelManagement => {
                &[Self::Management, Self::ManagementAgent, Self::Shovel, Self::WebDispatch]
            }
            Self::ShovelPrometheus => {
                &[Self::ManagementAgent, Self::Prometheus, Self::Shovel, Self::WebDispatch]
            }
            Self::StreamManagement => {
                &[Self::Management, Self::ManagementAgent, Self::Stream, Self::WebDispatch]
            }
            Self::WebMqtt => &[Self::Mqtt],
            Self::WebStomp => &[Self::Stomp],
            _ => &[],
        }
    }
}

/// The plugins that are enabled by name. It may name some that Arneb lacks, so that they can be disabled
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EnabledPlugins {
    /// As RabbitMQ spells them
    pub names: BTreeSet<String>,
}

impl EnabledPlugins {
    /// Reads the file. One that is missing or empty enables nothing
    pub fn read(path: &Path) -> Result<Self, Error> {
        Ok(Self { names: read_names(path)?.into_iter().map(|(name, _)| name).collect() })
    }

    /// Writes the file in place, so that it keeps its owner and may be a mount of its own
    pub fn write(&self, path: &Path) -> io::Result<()> {
        let atom = |name: &String| {
            let is_bare = name.starts_with(|it: char| it.is_ascii_lowercase())
                && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
            let escaped = name.replace('\\', r"\\").replace('\'', r"\'");
            if is_bare { escaped } else { format!("'{escaped}'") }
        };
        make_readable_folder(&path.with_file_name(""))?;
        let is_new = !path.exists();
        fs::write(path, format!("[{}].\n", Vec::from_iter(self.names.iter().map(atom)).join(",")))?;
        // The service's user must be able to read it, whatever root's umask is.
        if is_new { fs::set_permissions(path, fs::Permissions::from_mode(0o644)) } else { Ok(()) }
    }

    /// Those that Arneb has, with their dependencies
    pub fn with_dependencies(&self) -> BTreeSet<Plugin> {
        let named = self.names.iter().filter_map(|name| Plugin::named(name).ok());
        named.flat_map(|plugin| plugin.dependencies().iter().copied().chain([plugin])).collect()
    }
}

/// Makes what is missing of `folder`, so that the service's user can enter it whatever the umask is
fn make_readable_folder(folder: &Path) -> io::Result<()> {
    let is_missing = |it: &&Path| !it.as_os_str().is_empty() && !it.exists();
    let missing = Vec::from_iter(folder.ancestors().take_while(is_missing));
    fs::create_dir_all(folder)?;
    missing.iter().try_for_each(|it| fs::set_permissions(it, fs::Permissions::from_mode(0o755)))
}

/// The plugins of a node that starts, with their dependencies. One that Arneb lacks is an error
pub(crate) fn to_run(environment: &Environment) -> Result<BTreeSet<Plugin>, Error> {
    let names = match environment.entry("ENABLED_PLUGINS")? {
        Some(list) => {
            list.value.split(',').map(|it| (it.trim().into(), list.origin.clone())).collect()
        }
        None => read_names(&environment.enabled_plugins_file())?,
    };
    for (name, origin) in &names {
        Plugin::named(name).map_err(|missing| origin.error(missing.to_string()))?;
    }
    Ok(EnabledPlugins { names: names.into_iter().map(|(name, _)| name).collect() }
        .with_dependencies())
}

fn read_names(path: &Path) -> Result<Vec<(String, Origin)>, Error> {
    let text = match read_text(path) {
        Err(Error::Unreadable { error, .. }) if error.kind() == io::ErrorKind::NotFound => {
            String::new()
        }
        text => text?,
    };
    let at = |line| Origin::Line(path.into(), line);
    let wrong = |line| at(line).error("expected a list of names, such as [rabbitmq_management].");
    let name = |Term { line, value }| match value {
        Value::Atom(name) => Ok((name, at(line))),
        _ => Err(wrong(line)),
    };
    match erlang::parse(&text).map_err(|error| at(error.line).error(error.to_string()))? {
        None => Ok(Vec::new()),
        Some(Term { value: Value::List(items), .. }) => items.into_iter().map(name).collect(),
        Some(Term { line, .. }) => Err(wrong(line)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_is_read_as_people_save_it_and_written_as_rabbitmq_does() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("enabled_plugins");
        assert_eq!(EnabledPlugins::read(&path).unwrap(), EnabledPlugins::default());

        fs::write(&path, "\u{feff}% ours\r\n[ 'rabbitmq_prometheus' ,\r\n 'it\\'s' ] .").unwrap();
        let enabled = EnabledPlugins::read(&path).unwrap();
        let all = [Plugin::ManagementAgent, Plugin::Prometheus, Plugin::WebDispatch];
        assert_eq!(enabled.with_dependencies(), all.into());
        enabled.write(&path).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "['it\\'s',rabbitmq_prometheus].\n");

        fs::write(&path, "[rabbitmq_management,\n\"text\"].").unwrap();
        let error = EnabledPlugins::read(&path).unwrap_err().to_string();
        assert!(error.starts_with(&format!("{}, line 2: ", path.display())), "{error}");
    }
}
