//! Every key of RabbitMQ 3.7 to 4.2 that no setting stands for, and what becomes of it.

use Kind::{Any, Boolean, Fraction, Integer, Level, OneOf, Size};
use Rule::{OfPlugin, Passed};

pub(super) enum Rule {
    /// It is checked, noted with this reason, and has no effect
    Passed(Kind, &'static str),
    /// It stops the start, unless it has one of these values. `what` goes on from "Arneb"
    Lacking { what: &'static str, unless: &'static [&'static str] },
    /// It belongs to a plugin that Arneb lacks
    OfPlugin,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Any,
    Boolean,
    Integer,
    Fraction,
    Size,
    Level,
    OneOf(&'static [&'static str]),
}

const fn lacking(what: &'static str, unless: &'static [&'static str]) -> Rule {
    Rule::Lacking { what, unless }
}

pub(super) const HOLDS: &str = "what it asks for holds anyway";
const INSIDES: &str = "it only tunes Erlang or RabbitMQ's insides";
const SOCKETS: &str = "Arneb tunes its sockets and its HTTP server itself";
const TLS: &str = "Arneb's TLS never resumes, renegotiates or uses finite-field keys";
const MAJORITY: &str = "every node holds all data, and only a majority serves";
const STATISTICS: &str = "Arneb's statistics are always on, and cost little";
const UNUSED: &str = "what it applies to is not in use";
const LOOKS: &str = "it only changes what is shown";

/// Patterns with their rule. The first that fits a key applies
#[rustfmt::skip]
pub(super) const RULES: &[(&str, Rule)] = &[
    // Erlang, and RabbitMQ's stores
    ("raft.data_dir stream.data_dir", lacking("keeps all its data in one folder", &[])),
    ("erlang.** sysmon_handler.** credentials_obfuscation.* stream.read_ahead \
      mirroring_sync_max_throughput stream.replication.address_family queue_{master,leader}_locator \
      vhost_restart_strategy log.error_logger_format_depth", Passed(Any, INSIDES)),
    ("num_acceptors.{tcp,ssl} socket_writer.gc_threshold default_worker_pool_size delegate_count \
      memory_monitor_interval background_gc_target_interval net_ticktime cluster_keepalive_interval \
      mnesia_table_loading_retry_{timeout,limit} message_store_shutdown_timeout \
      metadata_store.khepri.default_timeout {lazy_,}queue_explicit_gc_run_operation_threshold \
      raft.{segment_max_entries,wal_max_size_bytes,wal_max_entries,wal_hibernate_after} \
      raft.{wal_max_batch_size,snapshot_chunk_size} classic_queue.default_version \
      raft.adaptive_failure_detector.{poll,heartbeat}_interval stream.replication.port_range.{min,max} \
      quorum_queue.commands_soft_limit quorum_commands_soft_limit distribution.listener.port_range.max \
      management.{delegate_count,db_cache_multiplier}", Passed(Integer, INSIDES)),
    ("hipe_compile background_gc_enabled mirroring_flow_control quorum_queue.compute_checksums \
      log.summarize_process_state ssl_options.bypass_pem_cache", Passed(Boolean, INSIDES)),
    ("vm_memory_high_watermark_paging_ratio \
      raft.adaptive_failure_detector.{scaling_factor,detection_threshold}", Passed(Fraction, INSIDES)),
    ("queue_index_embed_msgs_below mirroring_sync_batch_size initial_frame_max", Passed(Size, INSIDES)),
    ("vm_memory_calculation_strategy", Passed(OneOf(&["rss", "erlang", "allocated", "legacy"]), INSIDES)),

    // Sockets and TLS
    ("tcp_listen_options.{ip,ifaddr,port,fd}", lacking("takes its addresses from listeners.*", &[])),
    ("tcp_listen_options ssl_options management.listener.ssl_opts", Passed(OneOf(&["none"]), SOCKETS)),
    ("tcp_listen_options.{nodelay,delay_send,dontroute,exit_on_close,keepalive,send_timeout_close} \
      tcp_listen_options.linger.on {management,prometheus}.{tcp,ssl}.compress \
      management.listener.server.compress", Passed(Boolean, SOCKETS)),
    ("tcp_listen_options.{backlog,buffer,priority,recbuf,sndbuf,send_timeout,tos,linger.timeout} \
      tcp_listen_options.{high,low}_{msgq_,}watermark {management,prometheus}.ssl.backlog \
      {management.tcp,management.ssl,management.listener.server,prometheus.tcp,prometheus.ssl}.\
      {idle_timeout,inactivity_timeout,request_timeout,shutdown_timeout,max_keepalive} \
      management.http.max_body_size", Passed(Integer, SOCKETS)),
    ("{ssl_options,management.ssl,management.listener.ssl_opts,prometheus.ssl}.\
      {reuse_sessions,secure_renegotiate,client_renegotiation,log_alert} \
      ssl_allow_poodle_attack", Passed(Boolean, TLS)),
    ("{ssl_options,management.ssl,management.listener.ssl_opts}.{dh,dhfile,log_level,hibernate_after}",
     Passed(Any, TLS)),
    ("{ssl_options,management.ssl,management.listener.ssl_opts,prometheus.ssl}.honor_{cipher,ecc}_order",
     Passed(Boolean, "a list of ciphers is always followed in its order")),
    ("{ssl_options,management.ssl,management.listener.ssl_opts,prometheus.ssl}.password",
     Passed(Any, "Arneb reads only keys that have no passphrase")),
    ("{ssl_options,management.listener.ssl_opts}.crl_check",
     lacking("checks no lists of revoked certificates", &["false"])),
    ("{ssl_options,management.listener.ssl_opts}.{cert,cacerts.*,key.*,psk_identity}",
     lacking("takes certificates and keys only from files", &[])),
    ("ssl.versions.*", Passed(Any, "it applies only to listeners that list no versions")),
    ("ssl_options.crl_sources.** ssl_cert_login_san_{type,index}", Passed(Any, UNUSED)),
    ("reverse_dns_lookups", Passed(Boolean, LOOKS)),

    // Logins
    ("http_dispatch.auth_backends.*{,.authn,.authz}", lacking("has one chain of backends for AMQP and HTTP", &[])),
    ("{auth_http,auth_ldap,auth_oauth2}.**", Passed(Any, "auth_backends does not name its backend")),
    ("auth_cache.**", Passed(Any, "Arneb keeps a backend's answers for a minute")),
    ("anonymous_login_pass", lacking("logs anonymous clients in as guest", &["guest"])),
    ("credential_validator.validation_backend",
     lacking("has no rules for passwords", &["rabbit_credential_validator_accept_everything"])),
    ("credential_validator.{min_length,regexp}", Passed(Any, UNUSED)),
    ("default_users.** default_policies.** default_limits.**",
     lacking("gives a new vhost no users, policies or limits; put them in definitions", &[])),

    // Definitions
    ("definitions.import_backend", lacking("imports definitions only from files",
     &["local_filesystem", "local", "rabbit_definitions_import_local_filesystem"])),
    ("definitions.skip_if_unchanged", Passed(Boolean, "an import adds only what is missing or differs")),
    ("definitions.{hashing.algorithm,https.url} definitions.tls.**", Passed(Any, UNUSED)),

    // Queues and limits
    ("vhost_max cluster_{queue,exchange}_limit consumer_max_per_channel",
     lacking("has only its fixed limit for this", &["infinity"])),
    ("session_max_per_connection link_max_per_session runtime_parameters.limits.*", Passed(Integer, UNUSED)),
    ("exchange_types.local_random.enabled", Passed(Boolean, MAJORITY)),
    ("queue_types.{classic,quorum,stream}.enabled", lacking("cannot turn a type of queue off", &["true"])),
    ("deprecated_features.permit.{transient_nonexcl_queues,global_qos,queue_master_locator}",
     lacking("always permits this", &["true"])),
    ("deprecated_features.permit.*", Passed(Boolean, UNUSED)),
    ("message_interceptors.** incoming_message_interceptors.**", lacking("adds no headers to messages", &[])),
    ("default_consumer_prefetch", lacking("has no default prefetch", &["false:0", "true:0"])),
    ("trace_vhosts.*", lacking("traces a vhost only after rabbitmqctl trace_on", &[])),

    // Clusters
    ("cluster_formation.peer_discovery_backend", lacking("finds its peers only in a list",
     &["classic_config", "classic", "config", "rabbit_peer_discovery_classic_config"])),
    ("cluster_formation.{dns,aws,consul,etcd,k8s,proxy,node_cleanup,registration}.**", Passed(Any, UNUSED)),
    ("cluster_formation.{internal_lock_retries,lock_retry_limit,lock_retry_timeout} \
      cluster_formation.{discovery_retry_limit,discovery_retry_interval,target_cluster_size_hint} \
      cluster_formation.randomized_startup_delay_range.{min,max}", Passed(Integer, INSIDES)),
    ("cluster_formation.node_type", Passed(OneOf(&["disc", "disk", "ram"]), MAJORITY)),
    ("cluster_partition_handling",
     Passed(OneOf(&["ignore", "pause_minority", "autoheal", "pause_if_all_down"]), MAJORITY)),
    ("cluster_partition_handling.pause_if_all_down.{recover,nodes.*} quorum_cluster_size \
      quorum_queue.{initial_cluster_size,continuous_membership_reconciliation.*}", Passed(Any, MAJORITY)),
    ("prevent_startup_if_node_was_reset", lacking("fills an emptied node from the others", &["false"])),
    ("{cluster,node}_tags.* product.{name,version} motd_file server_properties.**", Passed(Any, LOOKS)),

    // Management and metrics
    ("collect_statistics", Passed(OneOf(&["none", "coarse", "fine"]), STATISTICS)),
    ("management.rates_mode", Passed(OneOf(&["basic", "detailed", "none"]), STATISTICS)),
    ("collect_statistics_interval management.sample_retention_policies.*.*", Passed(Integer, STATISTICS)),
    ("management.{disable_stats,enable_queue_totals} management_agent.disable_metrics_collector",
     Passed(Boolean, STATISTICS)),
    ("{management_agent,prometheus}.filter_aggregated_queue_metrics_pattern",
     lacking("counts every queue in its totals", &[])),
    ("prometheus.path", lacking("serves its metrics at one path", &["/metrics", "metrics"])),
    ("management.http_log_dir", lacking("keeps no log of HTTP requests", &["none"])),
    ("management.login_session_timeout", lacking("ends a session after 8 hours", &["480"])),
    ("management.cors.allow_origins{,.*}", lacking("answers no other site's pages", &["none"])),
    ("management.{csp.policy,headers.content_type_options,headers.xss_protection,headers.frame_options}",
     Passed(Any, "the console has a strict content security policy of its own")),
    ("management.disable_basic_auth", lacking("takes passwords over HTTP wherever it does over AMQP", &["false"])),
    ("management.{oauth_enabled,enable_uaa}", lacking("signs in only with oauth2 in auth_backends", &["false"])),
    ("management.restrictions.operator_policy_changes.disabled",
     lacking("lets every administrator change operator policies", &["false"])),
    ("management.{require_auth_for_api_reference,restrictions.quorum_queue_replica_operations.disabled}",
     Passed(Boolean, UNUSED)),
    ("management.cors.max_age management.uaa_{client_id,client_secret,location} \
      management.oauth_{disable_basic_auth,provider_url,client_id,client_secret,response_type} \
      management.oauth_{metadata_url,scopes,initiated_logon_type,resource_servers.**} \
      management.oauth_{authorization,token}_endpoint_params.*", Passed(Any, UNUSED)),

    // The log
    ("log.{syslog,exchange}", lacking("logs only to a file, the console and journald", &["false"])),
    ("log.{syslog,exchange}.**", Passed(Any, UNUSED)),
    ("log.{connection,channel,mirroring,queue,federation,upgrade,ra}.level",
     Passed(Level, "Arneb's log has no categories")),
    ("log.{connection,channel,queue}.file", lacking("writes one log file", &[])),
    ("log.{mirroring,federation,upgrade,ra}.file \
      log.{connection,channel,mirroring,queue,federation,upgrade,ra,default}.rotation.*", Passed(Any, UNUSED)),
    ("log.console.{use_colors,color_esc_seqs.*} log.{console,file}.formatter.single_line \
      log.journald.fields", Passed(Any, LOOKS)),
    ("log.{console,file}.formatter.time_format", lacking("has one format for times", &["rfc3339_space"])),
    ("log.{console,file}.formatter.level_format", lacking("has one format for levels", &["lc"])),
    ("log.{console,file}.formatter.{plaintext.format,json.field_map,json.verbosity_map}",
     lacking("has only RabbitMQ's default layouts", &[])),

    ("plugins.rabbitmq_shovel.shovels.**", lacking("has no static shovels; give them as parameters in definitions", &[])),
    ("shovel.topology.predeclared", lacking("takes this from each shovel's src-predeclared and dest-predeclared", &["false"])),
    ("{shovel,federation,event_exchange}.** plugins.{rabbitmq_shovel,rabbitmq_federation}.**", Passed(Any, INSIDES)),

    // STOMP, MQTT and the stream protocol
    ("{mqtt,stomp,stream}.tcp_listen_options.{port,fd}", lacking("takes its addresses from listeners.*", &[])),
    ("{mqtt,stomp,stream}.tcp_listen_options {mqtt,stomp,stream}.tcp_listen_options.** \
      {mqtt,stomp,stream,web_mqtt,web_stomp}.num_acceptors.* {web_mqtt,web_stomp}.{tcp,ssl}.backlog \
      {web_mqtt,web_stomp}.{cowboy_opts.*,ws_opts.*,use_file_handle_cache}", Passed(Any, SOCKETS)),
    ("{web_mqtt,web_stomp}.ssl.{password,honor_cipher_order,honor_ecc_order,reuse_sessions} \
      {web_mqtt,web_stomp}.ssl.{secure_renegotiate,client_renegotiation}", Passed(Any, TLS)),
    ("{web_mqtt,web_stomp}.ssl.**", lacking("has only ssl_options for the TLS of all clients", &[])),
    ("mqtt.{retained_message_store_dets_sync_interval,mailbox_soft_limit,durable_queue_type} \
      stream.{initial_credits,credits_required_for_unblocking}", Passed(Any, INSIDES)),
    ("mqtt.retained_message_store", lacking("always keeps retained messages", &[
        "rabbit_mqtt_retained_msg_store_dets", "rabbit_mqtt_retained_msg_store_ets"])),
    ("{mqtt,stomp}.login_timeout mqtt.{max_packet_size_unauthenticated,max_packet_size_authenticated} \
      mqtt.topic_alias_maximum stomp.max_frame_size stream.{frame_max,heartbeat}",
     Passed(Integer, "handshake_timeout, max_message_size and heartbeat hold for every protocol")),
    ("{mqtt,stomp,stream}.ssl_cert_login",
     Passed(Boolean, "a client with no user name logs in by its certificate if EXTERNAL is among auth_mechanisms")),
    ("stomp.{default_user,default_pass}", lacking("logs anonymous clients in as guest", &["guest"])),
    ("stomp.default_vhost", lacking("has STOMP's clients in default_vhost unless they name another", &["/"])),
    ("stomp.default_topic_exchange", lacking("has STOMP's topics on one exchange", &["amq.topic"])),
    ("stomp.default_nack_requeue mqtt.disconnect_on_unauthorized", lacking("has only RabbitMQ's default for this", &["true"])),
    ("stomp.{implicit_connect,hide_server_info} mqtt.sparkplug web_stomp.use_http_auth",
     lacking("has only RabbitMQ's default for this", &["false"])),
    ("{web_mqtt,web_stomp}.max_connections", lacking("has only connection_max for all listeners", &["infinity"])),
    ("mqtt.{ssl_cert_client_id_from,ssl_cert_login_san_type,ssl_cert_login_san_index,message_interceptors.**}",
     lacking("does not have this feature of MQTT's plugin", &[])),
    ("{amqp1_0,aws,plugins,tracing,trust_store}.**", OfPlugin),
];
