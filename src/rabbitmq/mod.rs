//! Runs the broker from RabbitMQ's files and variables, as `rabbitmq-server` or by `--config`.

mod server;

use std::env;
use std::path::{Path, PathBuf};

use arneb_engine::Config;
use arneb_rabbitmq_files::{Environment, Error, Mapping, logins};
use arneb_settings::Origin;

use crate::broker::Setup;
use crate::daemon;
pub(crate) use server::{Server, announce};

/// What RabbitMQ leaves in a node's data folder
const SIGNS_OF_DATA: [&str; 5] =
    ["msg_stores", "schema.DAT", "coordination", "cluster_nodes.config", "quorum"];
/// A cookie that is shorter can be guessed
const COOKIE_BYTES_SAFE: usize = 16;

/// What the broker is told besides the values of its own flags
#[derive(Default)]
pub(crate) struct Inherited {
    /// The first user's, from RabbitMQ's files
    pub(crate) password: Option<String>,
    /// The backends that those files name
    pub(crate) logins: logins::Settings,
    /// The enabled plugins, if this is `rabbitmq-server`
    pub(crate) plugins: Option<Vec<String>>,
    pub(crate) config_files: Vec<PathBuf>,
    pub(crate) log_file: Option<PathBuf>,
}

/// Whether `--config` names one of RabbitMQ's files
pub(crate) fn is_rabbitmqs(config: &Path) -> bool {
    config.extension().is_some_and(|suffix| suffix == "conf" || suffix == "config")
}

/// Reads what applies to this process. `config` is one of RabbitMQ's files
pub(crate) fn read(server: Option<&Server>, config: Option<&Path>) -> Result<Mapping, Error> {
    let memory_bytes = Config::machine_memory_bytes();
    match (server, config) {
        (Some(server), _) => {
            Mapping::of_node(&Environment::load()?, config, &server.erlang_flags, memory_bytes)
        }
        (None, Some(path)) => Mapping::of_file(path, env::vars_os(), memory_bytes),
        (None, None) => Mapping::of_variables(env::vars_os()),
    }
}

/// Hands over the parts of a mapping that no flag carries
pub(crate) fn apply(
    mut mapping: Mapping,
    is_server: bool,
    setup: &mut Setup,
    daemon: &mut daemon::Args,
) -> Result<(), Error> {
    refuse_rabbitmqs_data(&setup.broker.data_dir)?;
    if let Some(environment) = mapping.environment.filter(|_| !setup.cluster.has_secret_file()) {
        let cookie = environment.cookie_or_new()?;
        if cookie.expose().len() < COOKIE_BYTES_SAFE {
            let warning =
                "whoever guesses this short cookie can manage the node over its cluster port";
            mapping.warnings.push(format!("{}: {warning}", cookie.origin()));
        }
        setup.cluster.cookie = Some(cookie.expose().into());
    }
    let plugins = is_server.then(|| mapping.plugins.iter().map(|it| it.name().into()).collect());
    setup.broker.inherited = Inherited {
        password: mapping.password,
        logins: mapping.logins,
        plugins,
        config_files: mapping.files,
        log_file: daemon.log.log_file.clone(),
    };
    daemon.log.notes = mapping.notes;
    daemon.log.warnings = mapping.warnings;
    Ok(())
}

/// Starting empty beside it would look like the loss of every user and message
fn refuse_rabbitmqs_data(data_dir: &Path) -> Result<(), Error> {
    if SIGNS_OF_DATA.iter().any(|name| data_dir.join(name).exists()) {
        return Err(Origin::File(data_dir.into()).error(
            "this folder holds RabbitMQ's data, which Arneb cannot read. Move it away or set \
             RABBITMQ_MNESIA_DIR to another; `arneb migrate` copies from a running RabbitMQ",
        ));
    }
    Ok(())
}
