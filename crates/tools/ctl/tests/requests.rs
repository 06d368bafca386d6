//! What goes over the wire, and what is made of answers that a real broker rarely gives.
//! `interop/run ctl` covers the verbs against real brokers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::thread;

use arneb_ctl::{Ctl, Error};
use clap::Parser;
use serde_json::{Value, json};

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    ctl: Ctl,
}

struct Run {
    result: Result<(), Error>,
    printed: String,
    /// Each request's method and path, and its body
    requests: Vec<(String, Value)>,
}

/// Runs a command line against a server that gives these answers in turn
fn run(line: &str, answers: &[(u16, &str)]) -> Run {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let api = format!("http://admin:s3cret@{}", listener.local_addr().unwrap());
    let words = ["ctl", "--api", &api].into_iter().chain(line.split(' '));
    let ctl = Command::try_parse_from(words).unwrap().ctl;
    thread::scope(|scope| {
        let server = scope.spawn(|| answers.iter().map(|&it| answer(&listener, it)).collect());
        let mut printed = Vec::new();
        let result = ctl.run(&mut printed);
        Run {
            result,
            printed: String::from_utf8(printed).unwrap(),
            requests: server.join().unwrap(),
        }
    })
}

fn answer(listener: &TcpListener, (status, answer): (u16, &str)) -> (String, Value) {
    let mut stream = BufReader::new(listener.accept().unwrap().0);
    let head: Vec<_> =
        (&mut stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body).unwrap();
    let reply = format!(
        "HTTP/1.1 {status} X\r\nconnection: close\r\nlocation: /elsewhere\r\n\
         content-length: {}\r\n\r\n{answer}",
        answer.len()
    );
    stream.get_mut().write_all(reply.as_bytes()).unwrap();
    (head[0].replace(" HTTP/1.1", ""), serde_json::from_slice(&body).unwrap_or_default())
}

const FOUND: (u16, &str) = (200, "{}");

#[test]
fn a_peek_prints_a_hostile_body_as_text() {
    let messages = r#"[{"payload": "\u001b[2J\n", "payload_encoding": "string", "payload_bytes": 5,
        "exchange": "x", "routing_key": "k\t", "redelivered": false, "properties": {}}]"#;
    let run = run("peek_messages -s q --count 2 --offset 7", &[FOUND, (200, messages)]);
    assert_eq!(run.requests[1].0, "GET /api/queues/%2F/q/peek?count=2&offset=7&truncate=50000");
    assert_eq!(run.printed, "x\tk\\t\tfalse\t{}\t5\tstring\t\\u{1b}[2J\\n\n");
}

#[test]
fn a_move_names_its_destination() {
    for (flags, body) in [
        ("--replay", json!({"to": "origin"})),
        ("--to-queue b --count 3", json!({"to": {"queue": "b"}, "count": 3})),
        ("--to-exchange x", json!({"to": {"exchange": "x"}})),
        ("--to-exchange x --routing-key k", json!({"to": {"exchange": "x", "routing_key": "k"}})),
    ] {
        let answers = [FOUND, (200, r#"{"moved": 3, "stopped": null}"#)];
        let run = run(&format!("move_messages -q -p v a {flags}"), &answers);
        assert_eq!(run.requests[1], ("POST /api/queues/v/a/move".to_owned(), body));
        assert_eq!((run.result.is_ok(), run.printed.as_str()), (true, "Moved 3 messages\n"));
    }
}

#[test]
fn a_move_needs_exactly_one_destination() {
    for flags in ["", "--replay --to-queue b", "--replay --routing-key k", "--routing-key k"] {
        let words = ["ctl", "move_messages", "a"].into_iter().chain(flags.split_whitespace());
        assert!(Command::try_parse_from(words).is_err(), "{flags}");
    }
}

#[test]
fn a_move_that_stops_early_prints_its_count_and_fails() {
    let answers = [FOUND, (200, r#"{"moved": 1, "stopped": "b is full\u001b"}"#)];
    let run = run("move_messages a --to-queue b --json", &answers);
    assert_eq!(run.printed, "{\"moved\":1,\"stopped\":\"b is full\\u001b\"}\n");
    let error = run.result.unwrap_err();
    assert!(error.to_string().ends_with("b is full\\u{1b}"), "{error}");
    assert_eq!(error.exit_status(), 69);
}

#[test]
fn await_startup_asks_until_the_broker_serves_or_refuses_the_login() {
    let starting = (503, "{}");
    assert!(run("await_startup", &[starting, starting, FOUND]).result.is_ok());
    let refused = run("await_startup", &[starting, (401, "{}")]).result;
    assert!(matches!(refused, Err(Error::Unauthorized { .. })));
}

#[test]
fn another_web_server_is_not_taken_for_a_broker() {
    for (line, status) in [("delete_user a", 404), ("list_users", 200)] {
        let run = run(line, &[(status, "<html>")]);
        assert!(matches!(run.result, Err(Error::NotTheApi { .. })), "{line}");
    }
}

#[test]
fn a_redirect_is_not_followed_and_no_password_is_shown() {
    let run = run("add_user nova hunter2", &[(302, "")]);
    let error = run.result.unwrap_err();
    assert!(matches!(error, Error::Refused { status: 302, .. }), "{error}");
    let shown = format!("{} {error} {error:?}", run.printed);
    assert!(!shown.contains("s3cret") && !shown.contains("hunter2"), "{shown}");
}
