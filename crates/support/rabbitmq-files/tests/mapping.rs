//! From RabbitMQ's files to settings, with real files.

use std::collections::BTreeMap;
use std::fs;

use arneb_rabbitmq_files::{Environment, Mapping};

const MEMORY_BYTES: u64 = 1_000_000_000;

/// Maps files in `/etc/rabbitmq`. The error has no folder in it
fn node(files: &[(&str, &str)], variables: &[(&str, &str)]) -> Result<Mapping, String> {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("etc/rabbitmq/");
    for (name, text) in files {
        fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        fs::write(folder.join(name), text).unwrap();
    }
    let variables = [("RABBITMQ_NODENAME", "rabbit@one")].iter().chain(variables);
    let variables = variables.map(|(name, value)| (name.into(), value.into()));
    let environment =
        Environment::from_variables(variables.chain([("SYS_PREFIX".into(), root.path().into())]));
    let mapping = Mapping::of_node(&environment.unwrap(), None, &[], MEMORY_BYTES);
    mapping.map_err(|error| error.to_string().replace(folder.to_str().unwrap(), ""))
}

fn conf(text: &str) -> Result<Mapping, String> {
    let plugins = "[rabbitmq_management, rabbitmq_prometheus, rabbitmq_auth_mechanism_ssl].";
    node(&[("rabbitmq.conf", text), ("enabled_plugins", plugins)], &[])
}

/// With the values of a list joined by commas, and paths from `/var` on
fn settings(mapping: &Mapping) -> BTreeMap<&str, String> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for given in &mapping.settings {
        let values = given.values.iter().map(|value| value.to_str().unwrap());
        let values = values.map(|it| it.rfind("/var/l").map_or(it, |at| &it[at..]));
        all.entry(given.key.as_str()).or_default().extend(values);
    }
    all.into_iter().map(|(key, values)| (key, values.join(","))).collect()
}

/// `expected` is `key=value` for each setting of interest, with no value for one that is not given
#[track_caller]
fn assert_gives(mapping: Result<Mapping, String>, expected: &str) {
    let mapping = mapping.unwrap();
    let found = settings(&mapping);
    for (key, value) in expected.split_whitespace().map(|it| it.split_once('=').unwrap()) {
        assert_eq!(found.get(key).map_or("", String::as_str), value, "{key}");
    }
}

#[test]
fn with_no_files_a_node_has_rabbitmqs_defaults() {
    assert_gives(
        node(&[], &[]),
        "node_name=rabbit@one http=none prometheus=none cluster_listen=0.0.0.0:25672 log_console=none
         data_dir=/var/lib/rabbitmq/mnesia/rabbit@one log_file=/var/log/rabbitmq/rabbit@one.log",
    );
    assert_gives(conf(""), "http=0.0.0.0:15672 prometheus=0.0.0.0:15692 make_default_user=once");
}

#[test]
fn the_other_protocols_listen_once_their_plugins_are_enabled() {
    let with = |plugins, text| node(&[("rabbitmq.conf", text), ("enabled_plugins", plugins)], &[]);
    assert_gives(with("[].", "mqtt.listeners.tcp.1 = 1"), "mqtt= stomp= stream= web_mqtt=");
    let text = "mqtt.listeners.tcp.1 = 10.0.0.1:1\nweb_mqtt.tcp.port = 2\nweb_mqtt.ws_path = /m\n\
                mqtt.allow_anonymous = false\nmqtt.max_session_expiry_interval_seconds = infinity";
    assert_gives(
        with("[rabbitmq_web_mqtt].", text),
        "mqtt=10.0.0.1:1 web_mqtt=0.0.0.0:2 web_mqtt_path=/m mqtt_needs_login=true mqtt_session_expiry_max=none stomp=",
    );
    for (text, key) in [
        ("stomp.implicit_connect = true", "implicit_connect"),
        ("proxy_protocol = true", "stomp.proxy_protocol"),
    ] {
        assert!(with("[rabbitmq_stomp].", text).err().unwrap().contains(key), "{text}");
    }
}

#[test]
fn each_key_becomes_its_setting() {
    for (text, expected) in [
        ("listeners.tcp.b = ::1:2\nlisteners.tcp.a = 10.0.0.1:1", "listen=[::1]:2,10.0.0.1:1"),
        ("management.listener.port = 1\nmanagement.tcp.port = 1", "http=0.0.0.0:1"),
        (
            "management.ssl.certfile = c",
            "http=none https=0.0.0.0:15671 https_cert=c https_key=c tls_cert=",
        ),
        (
            "management.listener.ssl = true\nmanagement.listener.ssl_opts.certfile = c",
            "http=none https=0.0.0.0:15672 https_cert=c",
        ),
        ("prometheus.tcp.listener = none", "prometheus=none"),
        ("channel_max = 0\nframe_max = 16KB", "channel_max=65535 frame_max=16384"),
        (
            "consumer_timeout = 900000\nhandshake_timeout = infinity",
            "consumer_timeout=900000ms handshake_timeout=600000ms",
        ),
        ("connection_max = 9\nranch_connection_max = 7", "node_connection_max=7"),
        (
            "vm_memory_high_watermark.relative = 0.4\ndisk_free_limit.relative = 2.0",
            "memory_limit=400000000 disk_free_limit=2000000000",
        ),
        (
            "disk_free_limit.absolute = 1Gi\ndisk_free_limit.relative = 2.0",
            "disk_free_limit=1073741824",
        ),
        ("total_memory_available_override_value = 100MB", "memory_limit=60000000"),
        ("loopback_users.guest = false", "loopback_users=none"),
        ("loopback_users.a\\.b = true", "loopback_users=a.b"),
        ("anonymous_login_user = none", "auth_mechanisms=PLAIN,AMQPLAIN"),
        ("management.load_definitions = d.json", "definitions=d.json make_default_user=never"),
        (
            "log.console = true\nlog.default.level = warning",
            "log_console=stdout log_file= log_level=warn",
        ),
        ("log.journald = true\nlog.file = false", "log_console=none log_file= log_journald=true"),
        (
            "log.file.rotation.date = $D0\nlog.file.rotation.size = 0",
            "log_file_period=$D0 log_file_size=none",
        ),
        (
            "cluster_formation.classic_config.nodes.10 = rabbit@b\ncluster_formation.classic_config.nodes.9 = rabbit@a",
            "cluster_peers=rabbit@a:25672,rabbit@b:25672",
        ),
    ] {
        assert_gives(conf(text), expected);
    }
}

#[test]
fn tls_keeps_what_arneb_has_of_a_list_and_is_never_laxer_than_asked() {
    let tls = |more: &str| {
        let more = more.replace('~', "\nssl_options.");
        conf(&format!("listeners.ssl.1 = 10.0.0.1:5671\nssl_options.certfile = c{more}"))
    };
    assert_gives(
        tls(
            "~versions.1 = tlsv1.2~versions.2 = tlsv1.1~ciphers.1 = DHE-RSA-AES256-SHA~ciphers.2 = TLS_AES_128_GCM_SHA256",
        ),
        "tls_versions=tlsv1.2 tls_ciphers=TLS_AES_128_GCM_SHA256",
    );
    assert_gives(tls("~cacertfile = a"), "tls_client_ca=");
    assert_gives(
        tls("~cacertfile = a~verify = verify_peer~depth = 2"),
        "tls_client_ca=a tls_client_cert=required tls_client_depth=2 tls_login_from=",
    );
    assert_gives(
        tls("~cacertfile = a~verify = verify_peer\nauth_mechanisms.1 = EXTERNAL"),
        "auth_mechanisms=EXTERNAL tls_login_from=distinguished_name",
    );
    for more in [
        "~versions.1 = tlsv1.1",
        "~versions.1 = tls1.3",
        "~ciphers.1 = DHE-RSA-AES256-SHA",
        "~verify = verify_peer",
        "~fail_if_no_peer_cert = true",
        "~crl_check = peer",
    ] {
        assert!(
            tls(more).err().unwrap().starts_with("rabbitmq.conf, line 3: ssl_options."),
            "{more}"
        );
    }
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let clean = conf("heartbeat = 30\ndefault_vhost = shop\n").unwrap();
    for text in [
        "\u{feff}heartbeat = 30\r\ndefault_vhost = shop\r\n",
        "# ours\rheartbeat = 30\rdefault_vhost = shop\r",
        "\t heartbeat=30 # seconds\n\n  \ndefault_vhost   =\t'shop'  ",
        "heartbeat = often\ndefault_vhost = shop\nheartbeat = '30'",
    ] {
        assert_eq!(settings(&conf(text).unwrap()), settings(&clean), "{text:?}");
    }
}

#[test]
fn includes_files_keys_and_variables_fill_in_values() {
    let main = "heartbeat = 1\ninclude more/*.conf\ninclude absent.conf\ndefault_pass = $(< secret)\n\
        default_user = $(default_vhost)-$( WHO )";
    let files = [
        ("rabbitmq.conf", main),
        ("more/b.conf", "heartbeat = 3"),
        ("more/a.conf", "heartbeat = 2\ndefault_vhost = shop"),
        ("secret", "a#b\r\n"),
    ];
    let mapping = node(&files, &[("WHO", "app")]);
    assert_eq!(mapping.as_ref().unwrap().password.as_deref(), Some("a#b"));
    assert_gives(mapping, "heartbeat=3 default_user=shop-app");
}

#[test]
fn the_variables_move_things_as_in_rabbitmq() {
    let variables = [
        ("RABBITMQ_NODE_IP_ADDRESS", "10.0.0.1"),
        ("RABBITMQ_NODE_PORT", "5680"),
        ("RABBITMQ_LOGS", "-"),
        ("RABBITMQ_DEFAULT_VHOST", "variable"),
        ("RABBITMQ_ENABLED_PLUGINS", "rabbitmq_prometheus"),
        (
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS",
            "+S 2:2 -proto_dist inet6_tcp -rabbit heartbeat 5 channel_max 5 loopback_users []",
        ),
    ];
    assert_gives(
        node(&[("rabbitmq.conf", "default_vhost = file\nchannel_max = 7")], &variables),
        "listen=10.0.0.1:5680 cluster_listen=[::]:25680 log_console=stdout log_file= default_vhost=variable
         prometheus=0.0.0.0:15692 heartbeat=5 channel_max=7 loopback_users=none",
    );
}

#[test]
fn a_classic_file_means_what_its_keys_would() {
    let classic = r#"[{kernel, [{inet_dist_use_interface, {10,0,0,1}}, {inet_dist_listen_min, 25000}]},
        {mnesia, [{dump_log_write_threshold, 300}]},
        {rabbit, [{tcp_listeners, [{"10.0.0.1", 5672}]}, {ssl_listeners, [{"::1", 5671}]},
          {ssl_options, [{certfile, "c"}, {versions, ['tlsv1.2']}]}, {loopback_users, [<<"a">>]},
          {vm_memory_high_watermark, {absolute, "1GB"}}, {disk_free_limit, {mem_relative, 1.0}},
          {tcp_listen_options, [binary, {packet, raw}, {linger, {true, 0}}]}, {consumer_timeout, undefined},
          {cluster_nodes, {['rabbit@a'], disc}}, {credit_flow_default_credit, {400, 200}},
          {log, [{console, [{enabled, true}, {level, debug}]}]}]},
        {rabbitmq_management, [{listener, [{ip, "10.0.0.1"}, {port, 80}]}]}]."#;
    let modern = "distribution.listener.interface = 10.0.0.1\ndistribution.listener.port_range.min = 25000
        listeners.tcp.1 = 10.0.0.1:5672\nlisteners.ssl.1 = ::1:5671\nssl_options.certfile = c
        ssl_options.versions.1 = tlsv1.2\nloopback_users.a = true\nvm_memory_high_watermark.absolute = 1GB
        disk_free_limit.relative = 1.0\nconsumer_timeout = infinity\nlog.console = true
        cluster_formation.classic_config.nodes.1 = rabbit@a\nlog.console.level = debug
        management.listener.ip = 10.0.0.1\nmanagement.listener.port = 80";
    let read = |name, text| {
        node(&[(name, text), ("enabled_plugins", "[rabbitmq_management].")], &[]).unwrap()
    };
    assert_eq!(
        settings(&read("rabbitmq.config", classic)),
        settings(&read("rabbitmq.conf", modern))
    );
}

#[test]
fn a_parameter_of_advanced_config_replaces_all_keys_for_it() {
    let advanced = "[{rabbit, [{tcp_listeners, [{\"10.0.0.2\", 2}]}]}].";
    let files = [("rabbitmq.conf", "listeners.tcp.a = 10.0.0.1:1"), ("advanced.config", advanced)];
    assert_gives(node(&files, &[]), "listen=10.0.0.2:2");

    let advanced = "[{rabbit, [{cluster_formation, [{lock_retry_limit, 1}]}]}].";
    let peers = "cluster_formation.classic_config.nodes.1 = rabbit@a";
    let files = [("rabbitmq.conf", peers), ("advanced.config", advanced)];
    assert_gives(node(&files, &[]), "cluster_peers=rabbit@a:25672");
}

#[test]
fn what_only_tunes_erlang_or_holds_anyway_is_noted() {
    let keys = ["hipe_compile = true", "tracing.username = a", "raft.wal_max_entries = 9"];
    let notes = conf(&keys.join("\n")).unwrap().notes;
    assert_eq!(notes.len(), keys.len());
    for (line, (note, key)) in (1..).zip(notes.iter().zip(keys)) {
        let key = key.split(' ').next().unwrap();
        assert!(note.contains(&format!("line {line}: {key}: passed over, since ")), "{note}");
    }
}

#[test]
fn an_error_names_the_file_and_the_line_and_never_a_value() {
    for (name, text, expected) in [
        ("rabbitmq.conf", "\nheartbeats = 1", "unknown key heartbeats; did you mean heartbeat?"),
        ("rabbitmq.conf", "\nlistener.tcp.main = 1", "did you mean listeners.tcp.main?"),
        ("rabbitmq.conf", "\nvm_memory_high_watermark.relative = 0", "under 8 MiB"),
        ("rabbitmq.conf", "\nkettle", "expected key = value"),
        ("rabbitmq.conf", "\nnum_acceptors.tcp = kettle", "expected a whole number"),
        ("rabbitmq.conf", "\ndefault_pass = encrypted:kettle", "cannot decrypt"),
        ("rabbitmq.conf", "\ndefault_pass = a$(kettle)", "neither a key nor a variable"),
        ("rabbitmq.conf", "\ncluster_name = $(cluster_name)", "circle"),
        ("rabbitmq.conf", "\ninclude rabbitmq.conf", "over 8 deep"),
        ("conf.d/a.conf", "\ncluster_formation.peer_discovery_backend = k8s", "only in a list"),
        ("conf.d/a.conf", "\nauth_backends.1 = kettle", "expected one of internal"),
        (
            "conf.d/a.conf",
            "\ndefault_limits.vhosts.1.max_queues = 9",
            "no users, policies or limits",
        ),
        ("advanced.config", "[{rabbit, [\n{default_pass, kettle]}].", "not an Erlang term"),
        (
            "advanced.config",
            "[{rabbit, [\n{auth_backends, [{rabbit_auth_backend_kettle, internal}]}]}].",
            "auth_backends",
        ),
        ("advanced.config", "[{rabbit, [\n{new_thing, 1}]}].", "unknown key rabbit.new_thing"),
    ] {
        let error = node(&[(name, text)], &[]).err().unwrap();
        assert!(
            error.starts_with(&format!("{name}, line 2: ")) && error.contains(expected),
            "{error}"
        );
        assert!(!error.contains("kettle"), "{error}");
    }
}

#[test]
fn a_file_alone_leaves_arnebs_defaults_and_refuses_a_plugins_keys() {
    let file = tempfile::Builder::new().suffix(".conf").tempfile().unwrap();
    let read = |text| {
        fs::write(&file, text).unwrap();
        Mapping::of_file(file.path(), [], MEMORY_BYTES)
    };
    assert_eq!(settings(&read("heartbeat = 5").unwrap()), [("heartbeat", "5".into())].into());
    assert!(
        read("tracing.username = a")
            .err()
            .unwrap()
            .to_string()
            .contains("a plugin that Arneb lacks")
    );
}
