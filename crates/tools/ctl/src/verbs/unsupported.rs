//! RabbitMQ's verbs that Arneb refuses, so that each is told why and is not just unknown.

use clap::error::ErrorKind;
use clap::{Arg, ArgMatches, Command, FromArgMatches, Subcommand};

use crate::Error;

/// Each reason, after its verbs
const REASONS: &[(&str, &str)] = &[
    (
        "eval_file exec remote_shell observer maybe_stuck runtime_thread_stats erlang_version \
         schema_info environment command_line_arguments os_env resolver_info resolve_hostname \
         list_network_interfaces force_gc reclaim_quorum_memory",
        "Arneb has no Erlang runtime",
    ),
    ("memory_breakdown", "Arneb keeps no breakdown; see status, and list_queues name memory"),
    (
        "encode decode encrypt_conf_value decrypt_conf_value list_ciphers list_hashes",
        "Arneb reads no encrypted settings; guard the file with its permissions",
    ),
    (
        "force_boot force_standalone_khepri_boot",
        "a node serves only with a majority; to go on without one, see arneb check-data --detach",
    ),
    (
        "rename_cluster_node update_cluster_nodes",
        "it does nothing in RabbitMQ 4 either; forget the node, and join it under its new name",
    ),
    ("discover_peers", "a cluster's members are listed or joined; see cluster_status"),
    ("rotate_logs", "RabbitMQ 4 refuses it too; rename the file, and the node opens a new one"),
    ("log_tail log_tail_stream", "read the file that log_location names, or the journal"),
    (
        "activate_free_disk_space_monitoring deactivate_free_disk_space_monitoring",
        "the disk is always watched; move its alarm with set_disk_free_limit",
    ),
    (
        "list_node_auth_attempt_stats enable_auth_attempt_source_tracking \
         disable_auth_attempt_source_tracking reset_node_auth_attempt_metrics",
        "Arneb does not count logins by their source; its log names each one that is refused",
    ),
    (
        "certificates cipher_suites tls_versions",
        "ask the listener itself, for example with openssl s_client",
    ),
    (
        "erlang_cookie_hash erlang_cookie_sources",
        "a command says so when it has no cookie or the wrong one; try ping -n NODE",
    ),
    (
        "consume_event_stream",
        "bind a queue to amq.rabbitmq.event, which the plugin rabbitmq_event_exchange gives",
    ),
    ("message_size_stats", "Arneb does not count messages by their size"),
    ("list_policies_that_match", "list_queues name policy shows the policy that applies"),
    (
        "list_unresponsive_queues restart_stream force_checkpoint",
        "a queue has no process or log of its own; see check_virtual_hosts",
    ),
    ("reset_stats_db", "Arneb's counts are current, and there is no database of them"),
];

pub(crate) struct Verb {
    name: &'static str,
    reason: &'static str,
}

impl Verb {
    fn all() -> impl Iterator<Item = Self> {
        REASONS.iter().flat_map(|&(names, reason)| {
            names.split_whitespace().map(move |name| Self { name, reason })
        })
    }

    pub(super) fn refusal(self) -> Error {
        Error::Unsupported { verb: self.name, reason: self.reason }
    }
}

impl Subcommand for Verb {
    fn augment_subcommands(command: Command) -> Command {
        let anything = Arg::new("arguments").num_args(0..).allow_hyphen_values(true);
        command.subcommands(Self::all().map(|Self { name, reason }| {
            Command::new(name).about(format!("Not supported: {reason}")).hide(true).arg(&anything)
        }))
    }

    fn augment_subcommands_for_update(command: Command) -> Command {
        Self::augment_subcommands(command)
    }

    fn has_subcommand(name: &str) -> bool {
        Self::all().any(|verb| verb.name == name)
    }
}

impl FromArgMatches for Verb {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let found = Self::all().find(|verb| matches.subcommand_name() == Some(verb.name));
        found.ok_or_else(|| clap::Error::new(ErrorKind::InvalidSubcommand))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|verb| *self = verb)
    }
}
