//! Erlang's flags, in a variable and on the command line.

use std::fs;

use arneb_rabbitmq_files::{Environment, Mapping};

/// `FILE` in the flags is a file that has `options`
fn map_with(flags: &str, command_line: &[&str], options: &str) -> Result<Mapping, String> {
    let root = tempfile::tempdir().unwrap();
    let file = root.path().join("tls.config");
    fs::write(&file, options).unwrap();
    let variables = [
        ("SYS_PREFIX", root.path().to_str().unwrap()),
        ("RABBITMQ_NODENAME", "rabbit@one"),
        ("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", &flags.replace("FILE", file.to_str().unwrap())),
    ];
    let variables = variables.map(|(name, value)| (name.into(), value.into()));
    let environment = Environment::from_variables(variables).unwrap();
    let command_line = Vec::from_iter(command_line.iter().map(|&word| word.into()));
    if flags.contains("-setcookie") {
        environment.cookie().map_err(|error| error.to_string())?;
    }
    Mapping::of_node(&environment, None, &command_line, 1 << 30).map_err(|error| error.to_string())
}

fn map(flags: &str) -> Result<Mapping, String> {
    map_with(flags, &[], "")
}

#[test]
fn a_value_is_one_word_and_the_first_one_wins() {
    let password = |flags, words| map_with(flags, words, "").unwrap().password.unwrap();
    let spaced = ["-rabbit", "default_pass", "\"a -b\""];
    assert_eq!(password("", &spaced), "a -b");
    assert_eq!(password("+S 2:2\n-rabbit default_pass <<\"a-b\">> +P 9", &spaced), "a-b");
}

#[test]
fn what_is_odd_or_unclosed_is_refused_and_not_quoted() {
    for flags in [
        "-rabbit default_pass \"kettle -kettle\"",
        "-rabbit default_pass \"kettle kettle\"",
        "-rabbit default_pass <<\"kettle kettle kettle\">>",
        "-rabbit default_pass kettle kettle",
        "-rabbit default_pass -kettle",
        "-rabbit default_pass kettle%kettle",
        "-rabbit heartbeat 1 +S 1 default_pass kettle",
        "-setcookie 'kettle kettle'",
        "-setcookie \"kettle -kettle\"",
    ] {
        let error = map(flags).err().expect(flags);
        assert!(error.starts_with("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: -"), "{error}");
        assert!(!error.contains("kettle"), "{error}");
    }
}

#[test]
fn any_words_are_taken_or_refused_and_never_a_panic() {
    let words = ["-rabbit", "heartbeat", "1", "\"", "'a", "+S", "-", "-proto_dist", "[", "é"];
    let mut rng = fastrand::Rng::with_seed(1);
    let is_refused = |_: &u32| {
        map(&Vec::from_iter((0..5).map(|_| words[rng.usize(..words.len())])).join(" ")).is_err()
    };
    assert!((1..200).contains(&(0..200).filter(is_refused).count()));
}

#[test]
fn tls_between_nodes_is_noted_unless_it_asks_to_verify_peers() {
    let with_file =
        |options| map_with("-proto_dist inet6_tls -ssl_dist_optfile FILE", &[], options);
    let with_flag = |pair| map(&format!("-proto_dist inet_tls -ssl_dist_opt {pair}"));
    for mapping in [
        with_file("[{server, [{certfile, \"c\"}]}, {client, [{verify, verify_none}]}]."),
        with_flag("server_certfile /c client_verify verify_none"),
    ] {
        let notes = mapping.unwrap().notes;
        assert!(
            notes.len() == 2 && notes.iter().all(|it| it.contains("always use TLS")),
            "{notes:?}"
        );
    }
    for (mapping, place) in [
        (with_file("[{client, [\n{verify, verify_peer}]}]."), "tls.config, line 2: verify: "),
        (with_file("[{server, [{verify_fun, {m, f, []}}]}]."), "line 1: verify_fun: "),
        (with_file("[{client, [{match_fun, m:f(https)}]}]."), "line 1: not an Erlang term"),
        (with_flag("server_fail_if_no_peer_cert true"), "ERL_ARGS: -ssl_dist_opt fail_if"),
    ] {
        let error = mapping.err().unwrap();
        assert!(error.contains(place) && error.contains("a long random cookie"), "{error}");
    }
    assert!(
        map("-proto_dist inet_tls -ssl_dist_optfile FILE.gone").err().unwrap().contains(".gone")
    );
    assert!(map("-ssl_dist_opt server_verify verify_peer").is_ok());
}
