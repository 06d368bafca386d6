//! Turns settings in Erlang's terms into the keys of `rabbitmq.conf` that mean the same.
//!
//! They come from `advanced.config`, from the classic `rabbitmq.config`, and from Erlang's flags.
//! What only tunes Erlang becomes a key under `erlang`, and what belongs to a plugin that Arneb
//! lacks becomes one under `plugins`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;

use arneb_settings::{Origin, read_text};

use super::{Conf, Entry, rest_of};
use crate::Error;
use crate::erlang::{self, Term, Value};
use crate::flags::Flag;

/// From `application.parameter` to the key. The first that fits applies
const RENAMED: &[(&str, &str)] = &[
    ("kernel.inet_dist_listen_min", "distribution.listener.port_range.min"),
    ("kernel.inet_dist_listen_max", "distribution.listener.port_range.max"),
    ("kernel.inet_dist_use_interface", "distribution.listener.interface"),
    ("mnesia.dir", "raft.data_dir"),
    ("ra.data_dir", "raft.data_dir"),
    ("osiris.data_dir", "stream.data_dir"),
    ("ssl.versions", "ssl.versions"),
    ("ssl.protocol_version", "ssl.versions"),
    ("rabbit.tcp_listeners", "listeners.tcp"),
    ("rabbit.ssl_listeners", "listeners.ssl"),
    ("rabbit.cluster_nodes", "cluster_formation.classic_config.nodes"),
    ("rabbit.definitions.local_path", "definitions.local.path"),
    ("rabbit.definitions.hashing_algorithm", "definitions.hashing.algorithm"),
    ("rabbit.permit_deprecated_features", "deprecated_features.permit"),
    (
        "rabbit.quorum_relaxed_checks_on_redeclaration",
        "quorum_queue.property_equivalence.relaxed_checks_on_redeclaration",
    ),
    ("rabbit.classic_queues_enabled", "queue_types.classic.enabled"),
    ("rabbit.quorum_queues_enabled", "queue_types.quorum.enabled"),
    ("rabbit.stream_queues_enabled", "queue_types.stream.enabled"),
    ("rabbit.log_root", "log.dir"),
    ("rabbit.log.categories", "log"),
    ("rabbit.log.console.enabled", "log.console"),
    ("rabbit.log.exchange.enabled", "log.exchange"),
    ("rabbit.log.journald.enabled", "log.journald"),
    ("rabbit.log.syslog.enabled", "log.syslog"),
    ("rabbit.log.file.file", "log.file"),
    ("rabbit.log.file.date", "log.file.rotation.date"),
    ("rabbit.log.file.size", "log.file.rotation.size"),
    ("rabbit.log.file.count", "log.file.rotation.count"),
    ("rabbit.log.file.compress", "log.file.rotation.compress"),
    ("rabbitmq_management.tcp_config.cowboy_opts", "management.tcp"),
    ("rabbitmq_management.tcp_config", "management.tcp"),
    ("rabbitmq_management.ssl_config.cowboy_opts", "management.ssl"),
    ("rabbitmq_management.ssl_config", "management.ssl"),
    ("rabbitmq_management.listener.cowboy_opts", "management.listener.server"),
    ("rabbitmq_management.cors_allow_origins", "management.cors.allow_origins"),
    ("rabbitmq_management.cors_max_age", "management.cors.max_age"),
    ("rabbitmq_management.content_security_policy", "management.csp.policy"),
    ("rabbitmq_management.strict_transport_security", "management.hsts.policy"),
    ("rabbitmq_management", "management"),
    ("rabbitmq_prometheus.tcp_config.cowboy_opts", "prometheus.tcp"),
    ("rabbitmq_prometheus.tcp_config", "prometheus.tcp"),
    ("rabbitmq_prometheus.ssl_config.cowboy_opts", "prometheus.ssl"),
    ("rabbitmq_prometheus.ssl_config.ssl_opts", "prometheus.ssl"),
    ("rabbitmq_prometheus.ssl_config", "prometheus.ssl"),
    ("rabbitmq_prometheus", "prometheus"),
    ("rabbitmq_web_dispatch", "http_dispatch"),
    ("rabbitmq_auth_backend_cache", "auth_cache"),
    ("rabbitmq_auth_backend_http", "auth_http"),
    ("rabbitmq_auth_backend_ldap.vhost_access_query", "auth_ldap.queries.vhost_access"),
    ("rabbitmq_auth_backend_ldap.resource_access_query", "auth_ldap.queries.resource_access"),
    ("rabbitmq_auth_backend_ldap.topic_access_query", "auth_ldap.queries.topic_access"),
    ("rabbitmq_auth_backend_ldap.tag_queries", "auth_ldap.queries.tags"),
    ("rabbitmq_auth_backend_ldap", "auth_ldap"),
    ("rabbitmq_auth_backend_oauth2.extra_scopes_source", "auth_oauth2.additional_scopes_key"),
    ("rabbitmq_auth_backend_oauth2.key_config.cacertfile", "auth_oauth2.https.cacertfile"),
    ("rabbitmq_auth_backend_oauth2.key_config.jwks_url", "auth_oauth2.jwks_url"),
    ("rabbitmq_auth_backend_oauth2.key_config.default_key", "auth_oauth2.default_key"),
    ("rabbitmq_auth_backend_oauth2.key_config.algorithms", "auth_oauth2.algorithms"),
    ("rabbitmq_auth_backend_oauth2", "auth_oauth2"),
    ("rabbitmq_event_exchange", "event_exchange"),
];

/// Keys that lie under those of one parameter, and belong to another
const APART: [&str; 2] = ["cluster_formation.classic_config.nodes", "log.dir"];

/// The beginnings of the names of RabbitMQ's own parameters that only tune its insides
const INSIDES: &str = "autoheal_ backing_queue_ channel_operation_ channel_queue_ channel_tick_ \
    classic_queue_consumer_ classic_queue_default_ classic_queue_flow_ classic_queue_index_ \
    classic_queue_store_ config_entry_decoder credentials_obfuscation_ credit_flow_ \
    dead_letter_worker_ disable_management_stats disk_monitor_ fhc_ forced_feature_flags_ \
    halt_on_upgrade_ khepri_ lazy_queue_ log_levels management_db_ max_http_body_size mirroring_ mnesia_ \
    msg_store_ num_ process_stats_ product_ queue_explicit_ queue_index_ quorum_cluster_ \
    quorum_commands_ quorum_compute_ quorum_membership_ quorum_tick_ sample_retention_ ssl_apps \
    stats_event_ stream_ summarize_ track_ tracking_ vhost_process_ writer_gc_";

impl Conf {
    /// Each parameter of the file replaces all that was set for it
    pub(super) fn overlay_classic(&mut self, path: &Path) -> Result<(), Error> {
        let at = |line| Origin::Line(path.into(), line);
        self.files.push(path.into());
        let term = erlang::parse(&read_text(path)?);
        let term = term.map_err(|error| at(error.line).error(error.to_string()))?;
        let wrong = |line| at(line).error("expected [{application, [{parameter, value}]}].");
        let Some(term) = term else { return Ok(()) };
        for (application, parameters) in pairs(&term).map_err(wrong)? {
            for (parameter, value) in pairs(parameters).map_err(wrong)? {
                let name = format!("{application}.{parameter}");
                let replaced = key_of(&name);
                let is_under = |key: &str, prefix: &str| rest_of(key, prefix).is_some();
                let is_apart =
                    |key: &str| APART.iter().any(|&it| it != replaced && is_under(key, it));
                self.entries.retain(|key, _| !is_under(key, &replaced) || is_apart(key));
                self.set_parameter(&name, value, &at)?;
            }
        }
        Ok(())
    }

    /// Takes `-application parameter value ...`, but for what a file or an earlier flag has set
    pub(crate) fn underlay_flag(&mut self, flag: &Flag) -> Result<(), Error> {
        let application = flag.name.strip_prefix('-').unwrap_or_default();
        if ["config", "conf", "args_file"].contains(&application) {
            return Err(flag
                .source
                .error(format!("Arneb does not read the file of -{application}")));
        }
        if !application.starts_with("rabbit") && !["kernel", "mnesia"].contains(&application) {
            return Ok(());
        }
        for [parameter, value] in flag.pairs()? {
            let term = erlang::parse(&format!("{value} .")).ok().flatten();
            let term = term.ok_or_else(|| flag.misshapen("an Erlang term after each name"))?;
            let name = format!("{application}.{parameter}");
            if !self.has(&key_of(&name)) {
                self.set_parameter(&name, &term, &|_| flag.source.origin.clone())?;
            }
        }
        Ok(())
    }

    fn set_parameter(
        &mut self,
        name: &str,
        term: &Term,
        at: &dyn Fn(usize) -> Origin,
    ) -> Result<(), Error> {
        for (path, line, value) in leaves(name, term) {
            let name = path.escape_debug().collect();
            self.set(key_of(&path), Entry { name, value, origin: at(line) })?;
        }
        Ok(())
    }
}

fn key_of(path: &str) -> String {
    let (application, rest) = path.split_once('.').unwrap_or((path, ""));
    let renamed =
        RENAMED.iter().find_map(|(old, new)| Some(format!("{new}{}", rest_of(path, old)?)));
    let is_inside = INSIDES.split(' ').any(|start| rest.starts_with(start));
    match (application, renamed) {
        ("rabbit", None) | ("rabbitmq_management", _) if is_inside => {
            format!("erlang.{path}")
        }
        (_, Some(key)) => key,
        ("rabbit", None) => rest.into(),
        _ if application.starts_with("rabbitmq_") && application != "rabbitmq_management_agent" => {
            format!("plugins.{path}")
        }
        _ => format!("erlang.{path}"),
    }
}

/// A path, a line and a value
type Leaf = (String, usize, String);

/// Takes a parameter apart, minding those whose shape differs from that of their keys
fn leaves(name: &str, term: &Term) -> Vec<Leaf> {
    let leaf = |suffix: &str, value: &str| (format!("{name}{suffix}"), term.line, value.into());
    let flag = |item: &Term| leaf(&format!(".{}", text(item).replace('.', "\\.")), "true");
    match (name.strip_prefix("rabbit.").unwrap_or_default(), &term.value) {
        ("tcp_listeners" | "loopback_users", Value::List(items)) if items.is_empty() => {
            vec![leaf("", "none")]
        }
        ("loopback_users", Value::List(items)) => items.iter().map(flag).collect(),
        ("default_user_tags", Value::List(items)) => {
            [leaf(".administrator", "false")].into_iter().chain(items.iter().map(flag)).collect()
        }
        ("default_permissions", Value::List(items)) if items.len() == 3 => {
            let rights = [".configure", ".write", ".read"].into_iter().zip(items);
            rights.map(|(right, pattern)| leaf(right, &text(pattern))).collect()
        }
        ("vm_memory_high_watermark" | "disk_free_limit", Value::Tuple(parts)) => {
            let is_absolute = parts.first().is_some_and(|kind| text(kind) == "absolute");
            let suffix = if is_absolute { ".absolute" } else { ".relative" };
            vec![leaf(suffix, &parts.last().map(text).unwrap_or_default())]
        }
        ("vm_memory_high_watermark", _) => vec![leaf(".relative", &text(term))],
        ("disk_free_limit", _) => vec![leaf(".absolute", &text(term))],
        ("auth_backends", Value::List(items)) => {
            (1..).zip(items).flat_map(|(at, item)| roles(&format!("{name}.{at}"), item)).collect()
        }
        _ if name.ends_with(".cached_backend") => roles(name, term),
        _ if key_of(name).starts_with("auth_ldap.queries.") => vec![leaf("", &term.to_string())],
        (_, Value::Tuple(parts)) if name.ends_with("_bind") && parts.len() == 2 => {
            vec![leaf(".user_dn", &text(&parts[0])), leaf(".password", &text(&parts[1]))]
        }
        ("cluster_nodes", Value::Tuple(parts)) if !parts.is_empty() => flatten(name, &parts[0]),
        ("cluster_partition_handling", Value::Tuple(_)) => vec![leaf("", "pause_if_all_down")],
        // Of a socket's options, only an address would change who can connect.
        ("tcp_listen_options", _) => {
            let is_address = |it: &Leaf| it.0.ends_with(".ip") || it.0.ends_with(".ifaddr");
            flatten(name, term).into_iter().filter(is_address).chain([leaf("", "none")]).collect()
        }
        _ if key_of(name).starts_with("erlang.") => vec![leaf("", "")],
        _ => flatten(name, term),
    }
}

/// A backend's module, or a pair of one for logins and one for rights
fn roles(path: &str, term: &Term) -> Vec<Leaf> {
    match pair(term) {
        Some((authn, authz)) => vec![
            (format!("{path}.authn"), term.line, authn.into()),
            (format!("{path}.authz"), term.line, text(authz)),
        ],
        None => vec![(path.into(), term.line, text(term))],
    }
}

/// A list's `{name, value}` becomes `path.name`, and any other of its items `path.NUMBER`
fn flatten(path: &str, term: &Term) -> Vec<Leaf> {
    let Value::List(items) = &term.value else { return vec![(path.into(), term.line, text(term))] };
    let leaves = (1..).zip(items).flat_map(|(number, item)| match pair(item) {
        Some((name, value)) => flatten(&format!("{path}.{name}"), value),
        None => flatten(&format!("{path}.{number}"), item),
    });
    leaves.collect()
}

/// A value as `rabbitmq.conf` writes it. `{"::1", 5672}` is `::1:5672`
fn text(term: &Term) -> String {
    match &term.value {
        Value::Atom(text) | Value::Number(text) | Value::Text(text) => text.clone(),
        Value::Tuple(parts) | Value::List(parts) => {
            let parts = Vec::from_iter(parts.iter().map(text));
            ip_address(&parts).map_or_else(|| parts.join(":"), |address| address.to_string())
        }
    }
}

fn ip_address(parts: &[String]) -> Option<IpAddr> {
    let v4 = parts.join(".").parse::<Ipv4Addr>().ok().filter(|_| parts.len() == 4);
    let groups: Option<Vec<u16>> = parts.iter().map(|part| part.parse().ok()).collect();
    let v6 = groups.and_then(|it| <[u16; 8]>::try_from(it).ok()).map(Ipv6Addr::from);
    v4.map(IpAddr::from).or(v6.map(IpAddr::from))
}

fn pair(term: &Term) -> Option<(&str, &Term)> {
    match &term.value {
        Value::Tuple(parts) => match &parts[..] {
            [Term { value: Value::Atom(name), .. }, value] => Some((name, value)),
            _ => None,
        },
        _ => None,
    }
}

/// The error is the line of what is no pair
fn pairs(term: &Term) -> Result<Vec<(&str, &Term)>, usize> {
    let Value::List(items) = &term.value else { return Err(term.line) };
    items.iter().map(|item| pair(item).ok_or(item.line)).collect()
}
