//! TLS for AMQP and HTTP, with certificates that are made for each test.

mod choices;
mod site;

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use arneb_speakers::Speaker;
use arneb_testing::{Client, Failure, Letter, Login};
use rustix::process::Signal;
use rustls::version::{TLS12, TLS13};

use crate::harness::{arneb, eventually, number_of, numbered};
use crate::migrate::Said;
use crate::protocols::{Caller, make_queue, read_queue};
use site::{Authority, EXTERNAL, Files, Site};

#[test]
fn large_messages_pass_both_ways_in_either_version_beside_plain_clients() {
    let mut site = Site::start("");
    for version in [&TLS12, &TLS13] {
        site.version = version;
        let mut client = site.client();
        client.queue("q", &[]);
        (0..8).for_each(|number| client.publish(Letter::to("q", &numbered(number, 1 << 20))));
        client.sync();
        assert_eq!(site.broker.client().count("q"), Some(8));
        client.consume("q", "c", &[]);
        for number in 0..8 {
            let delivery = client.delivery();
            assert_eq!(number_of(&delivery.body), number);
            client.ack(delivery.tag());
        }
        client.close();
    }
}

#[test]
fn every_other_protocol_is_served_too() {
    let site = Site::start(
        "stomp_tls = '127.0.0.1:0'\nmqtt_tls = '127.0.0.1:0'\nstream_tls = '127.0.0.1:0'",
    );
    for speaker in Speaker::ALL {
        make_queue(&mut site.broker.client(), speaker);
        let listener = format!("{}_tls", speaker.listener()).replace("amqp_tls", "amqps");
        let mut caller =
            Caller::new(speaker, site.stream(&listener, None), arneb_speakers::Login::GUEST);
        assert!(caller.deliver(50), "{speaker:?}");
        assert!(read_queue(site.broker.client(), speaker).into_iter().eq(1..=50));
    }
}

#[test]
fn the_management_api_answers_on_both_of_its_ports() {
    let site = Site::start("");
    assert!(site.https(None).unwrap().contains("amq.topic"));
    assert!(site.broker.api("exchanges").to_string().contains("amq.topic"));
}

#[test]
fn the_api_tells_of_encrypted_connections_and_the_certificates_end() {
    let site = Site::start("");
    let _client = site.client();
    assert_eq!(site.broker.api("connections")[0]["ssl_protocol"], "tlsv1.3");
    let check = |span| site.broker.api(&format!("health/checks/certificate-expiration/{span}"));
    assert_eq!(check("1/weeks")["status"], "ok");
    assert_eq!(check("9999/years")["status"], "failed");
}

#[test]
fn what_a_client_sent_counts_though_it_left_without_a_goodbye() {
    let site = Site::start("");
    let mut client = site.client();
    client.queue("q", &[]);
    (0..300).for_each(|number| client.publish(Letter::to("q", &numbered(number, 64 << 10))));
    client.stream.flush().unwrap();
    drop(client);
    let mut plain = site.broker.client();
    eventually("all have arrived", || plain.count("q") == Some(300));
}

#[test]
fn silent_and_unencrypted_clients_hold_up_nobody() {
    let site = Site::start("handshake_timeout = '10m'");
    let _silent = ["amqps", "https"].map(|it| TcpStream::connect(site.broker.address(it)).unwrap());
    assert!(Client::connect_as(site.broker.address("amqps"), Login::default()).is_err());
    site.broker.process.wait_for_log("a TLS handshake has failed");
    site.client().close();
    site.https(None).unwrap();
}

#[test]
fn a_handshake_that_takes_too_long_is_dropped() {
    let site = Site::start("handshake_timeout = '100ms'");
    for protocol in ["amqps", "https"] {
        let mut silent = Client::bare(site.broker.address(protocol)).unwrap().stream;
        assert_eq!(silent.read(&mut [0]).unwrap(), 0);
        site.broker.process.wait_for_log("a TLS handshake took too long");
    }
}

#[test]
fn a_required_certificate_must_be_there_current_and_from_the_authority() {
    let site = Site::start("tls_client_ca = 'ca.pem'");
    let (stranger, expired) =
        (Authority::new().issue("nova"), site.files.authority.issue_expired("nova"));
    for identity in [None, Some(&stranger), Some(&expired)] {
        assert!(site.log_in("PLAIN", identity).is_err() && site.https(identity).is_err());
        site.broker.process.wait_for_log("a TLS handshake has failed");
    }
    let nova = site.files.authority.issue("nova");
    site.log_in("PLAIN", Some(&nova)).unwrap();
    site.https(Some(&nova)).unwrap();
}

#[test]
fn an_optional_certificate_may_be_missing_but_not_wrong() {
    let site = Site::start("tls_client_ca = 'ca.pem'\ntls_client_cert = 'optional'");
    site.client().close();
    assert!(site.log_in("PLAIN", Some(&Authority::new().issue("nova"))).is_err());
}

#[test]
fn a_certificate_is_no_login_unless_the_operator_says_so() {
    let site = Site::start("tls_client_ca = 'ca.pem'");
    let guest = site.files.authority.issue("guest");
    assert!(!site.offers_external(Some(&guest)));
    assert!(site.log_in(EXTERNAL, Some(&guest)).is_err());
}

#[test]
fn external_logs_in_the_user_that_the_certificate_names_and_no_other() {
    let site = Site::start(
        "tls_client_ca = 'ca.pem'\ntls_client_cert = 'optional'\ntls_login_from = 'common_name'",
    );
    let [guest, nobody] = ["guest", "nobody"].map(|name| site.files.authority.issue(name));
    assert!(site.offers_external(Some(&guest)) && !site.offers_external(None));
    site.log_in(EXTERNAL, Some(&guest)).unwrap().queue("q", &[]);

    // Each of these claims to be guest in its response.
    let refusal = site.log_in(EXTERNAL, Some(&nobody)).err();
    assert!(matches!(refusal, Some(Failure::Closed { code: 403, .. })), "{refusal:?}");
    assert!(site.broker.process.wait_for_log("login refused").contains("nobody"));
    assert!(site.log_in(EXTERNAL, None).is_err());
    let plain = Login { mechanism: EXTERNAL, ..Login::default() };
    assert!(Client::connect_as(site.broker.amqp, plain).is_err());
}

#[test]
fn new_files_are_noticed_and_open_connections_go_on() {
    let site = Site::start("");
    let mut old = site.client();
    let second = site.files.authority.issue("second");
    site.files.install(&second);
    site.broker.process.wait_for_log("the TLS files are reloaded");
    assert!(site.serves(&second));
    old.queue("q", &[]);
}

#[test]
fn sighup_reloads_even_what_has_not_changed() {
    let site = Site::start("");
    site.broker.process.signal(Signal::HUP);
    site.broker.process.wait_for_log("the TLS files are reloaded");
    site.client().close();
}

#[test]
fn a_new_authority_turns_the_old_ones_clients_away() {
    let (site, successor) = (Site::start("tls_client_ca = 'ca.pem'"), Authority::new());
    site.files.write("ca.pem", successor.0.pem());
    site.broker.process.signal(Signal::HUP);
    site.broker.process.wait_for_log("the TLS files are reloaded");
    assert!(site.log_in("PLAIN", Some(&site.files.authority.issue("nova"))).is_err());
    site.log_in("PLAIN", Some(&successor.issue("nova"))).unwrap();
}

#[test]
fn bad_new_files_are_reported_and_the_old_ones_stay() {
    let files = Files::new("");
    let [good, other] = ["good", "other"].map(|name| files.authority.issue(name));
    files.install(&good);
    let site = Site::start_on(files);
    let is_kept_despite = |problem| {
        site.broker.process.signal(Signal::HUP);
        assert!(site.broker.process.wait_for_log(problem).contains("keeping the old TLS files"));
        assert!(site.serves(&good));
    };
    site.files.write("server.pem", other.certificate.pem());
    is_kept_despite("server.key for TLS: it is not the key of the first certificate in");
    site.files.write("server.pem", &good.certificate.pem()[..200]);
    is_kept_despite("server.pem for TLS: expected whole certificates");
    site.files.install(&site.files.authority.issue_expired("stale"));
    is_kept_despite("server.pem for TLS: it expired at 2001-01-01");
    fs::remove_file(site.files.path("server.key")).unwrap();
    is_kept_despite("server.key for TLS: No such file");
}

#[test]
fn a_pair_in_one_file_saved_on_windows_is_served() {
    let files = Files::new("");
    let server = files.authority.issue("server");
    let both = format!("\u{feff}{}{}", server.certificate.pem(), server.key.serialize_pem());
    for name in ["server.pem", "server.key"] {
        files.write(name, both.replace('\n', "\r\n"));
    }
    assert!(Site::start_on(files).serves(&server));
}

#[test]
fn a_bad_key_stops_the_start_before_anything_is_written() {
    let files = Files::new("data_dir = 'data'\nlisten = []\nhttp = []");
    files.write("server.key", "-----BEGIN PRIVATE KEY----secret\n");
    let output = arneb().args(["broker", "--config", &files.path("arneb.toml")]).output().unwrap();
    let problem = "expected a private key in PEM form, with no passphrase";
    let expected = format!("arneb: cannot use {} for TLS: {problem}\n", files.path("server.key"));
    assert_eq!(String::from_utf8(output.stderr).unwrap(), expected);
    assert!(!output.status.success() && !fs::exists(files.path("data")).unwrap());
}

#[test]
fn arnebs_own_clients_trust_the_authority_that_they_are_given_and_no_other() {
    let site = Site::start("");
    site.files.write("other.pem", Authority::new().0.pem());
    let [amqps, https] = ["amqps", "https"].map(|protocol| site.broker.address(protocol).port());
    for (name, failure) in [
        ("ca.pem", None),
        ("other.pem", Some("invalid peer certificate")),
        ("server.key", Some("expected whole certificates in PEM form")),
    ] {
        let file = site.files.path(name);
        let transport = format!("rabbit://guest:guest@localhost:{amqps}/?ssl=1&ssl_ca_file={file}");
        for words in [
            format!("ctl --api https://localhost:{https} --ca-file {file} list_users"),
            format!(
                "bench pingpong --seconds 0.1 --url amqps://localhost:{amqps} --ca-file {file}"
            ),
            format!("rpc fanout topic method --url {transport}"),
        ] {
            let output = arneb().args(words.split(' ')).output().unwrap();
            let error = String::from_utf8(output.stderr).unwrap();
            assert_eq!(output.status.success(), failure.is_none(), "{words}: {error}");
            assert!(error.contains(failure.unwrap_or_default()), "{words}: {error}");
        }
    }
}

#[test]
fn a_migration_runs_over_tls_and_checks_the_certificates() {
    let source = Site::start("");
    let target = Site::start("");
    let authorities = [&source, &target].map(|site| site.files.authority.0.pem());
    source.files.write("both.pem", authorities.concat());
    let mut old = source.client();
    old.queue("q", &[]);
    old.fill("q", &["a"]);
    let run = |ca_file: &str| {
        let url = |site: &Site| {
            format!("https://guest:guest@localhost:{}", site.broker.address("https").port())
        };
        let mut command = arneb();
        command.args(["migrate", "--from", &url(&source), "--to", &url(&target)]);
        Said::by(command.args(["--ca-file", &source.files.path(ca_file)]))
    };
    run("ca.pem").assert(1, &["--to: ", "certificate"]);
    run("both.pem").assert(0, &["Moved 1 message "]);
    assert_eq!(target.client().drain_texts("q"), ["a"]);
}
