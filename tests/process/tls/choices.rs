//! Versions, ciphers, a certificate for each kind of listener, and what comes before TLS.

use std::io::{Read, Write};

use arneb_testing::{Client, Login};
use rustls::CipherSuite;
use rustls::version::{TLS12, TLS13};

use super::site::{Files, Site};
use crate::harness::{add_arguments, arneb};
use crate::proxy::FROM_AFAR;

#[test]
fn only_the_chosen_version_is_spoken() {
    for (name, chosen, other) in [("tlsv1.2", &TLS12, &TLS13), ("tlsv1.3", &TLS13, &TLS12)] {
        let mut site = Site::start(&format!("tls_versions = ['{name}']"));
        site.version = chosen;
        assert!(site.log_in("PLAIN", None).is_ok() && site.https(None).is_ok());
        site.version = other;
        assert!(site.log_in("PLAIN", None).is_err() && site.https(None).is_err());
    }
}

#[test]
fn the_first_chosen_cipher_that_suits_the_key_is_used_and_no_other() {
    let ciphers =
        "ECDHE-RSA-AES256-GCM-SHA384,ECDHE-ECDSA-CHACHA20-POLY1305,ECDHE-ECDSA-AES256-GCM-SHA384";
    let mut site = Site::start(&format!("tls_ciphers = '{ciphers}'"));
    assert!(site.log_in("PLAIN", None).is_err(), "none of them is for TLS 1.3");
    site.version = &TLS12;
    let agreed = site.client().stream.conn.negotiated_cipher_suite().unwrap().suite();
    assert_eq!(agreed, CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256);
}

#[test]
fn ciphers_of_which_none_could_be_used_stop_the_start() {
    let files = Files::new("tls_ciphers = 'ECDHE-RSA-AES256-GCM-SHA384'");
    let mut command = arneb();
    add_arguments(&mut command, files.path("data").as_ref())
        .args(["--config", &files.path("arneb.toml")]);
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("none of the chosen ciphers"));
}

#[test]
fn https_with_a_certificate_of_its_own_shares_no_rule_with_amqp() {
    let site = Site::start(
        "tls_client_ca = 'ca.pem'\nhttps_cert = 'server.pem'\nhttps_key = 'server.key'",
    );
    assert!(site.log_in("PLAIN", None).is_err() && site.https(None).is_ok());
}

#[test]
fn a_chain_that_is_deeper_than_allowed_is_refused() {
    for (depth, is_taken) in [(0, false), (1, true)] {
        let site = Site::start(&format!("tls_client_ca = 'ca.pem'\ntls_client_depth = {depth}"));
        let (direct, deep) =
            (site.files.authority.issue("a"), site.files.authority.issue_by_deputy("b"));
        assert!(site.log_in("PLAIN", Some(&direct)).is_ok());
        assert_eq!(site.log_in("PLAIN", Some(&deep)).is_ok(), is_taken);
    }
}

#[test]
fn a_proxy_header_comes_before_the_handshake() {
    let site = Site::start("proxy_protocol = true\nloopback_users = []");
    let mut stream = site.stream("amqps", None);
    stream.sock.write_all(FROM_AFAR).unwrap();
    let _client = Client::new(stream).log_in(Login::default()).unwrap();
    assert_eq!(site.broker.api("connections")[0]["peer_host"], "203.0.113.7");
}

#[test]
fn metrics_over_tls_can_need_a_login_and_https_can_be_pinned() {
    let site = Site::start(
        "prometheus_tls = '127.0.0.1:0'\nmetrics_need_login = true\nhttp_hsts = 'max-age=60'",
    );
    let scrape = |login: &str| {
        let (mut stream, mut reply) = (site.stream("prometheus_tls", None), String::new());
        write!(stream, "GET /metrics HTTP/1.0\r\n{login}\r\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        reply
    };
    assert!(scrape("").starts_with("HTTP/1.0 401"));
    assert!(
        scrape("Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n").contains("\nrabbitmq_connections ")
    );
    assert!(site.https(None).unwrap().contains("strict-transport-security: max-age=60"));
}
