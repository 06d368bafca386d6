use arneb_testing::{Client, Declare, Letter, Login};

use super::{Pair, Said, ctl, migrate, url};
use crate::harness::arneb;

#[test]
fn definitions_arrive_with_what_is_not_durable_and_without_what_goes_with_its_client() {
    let (pair, mut old, mut new) = Pair::start();
    ctl(&pair.source, "add_user nova secret");
    ctl(&pair.source, "set_permissions nova .* .* .*");
    old.must(Declare { auto_delete: true, ..Declare::default() }.exchange("fanout", "fanout"));
    old.must(Declare::default().queue("transient"));
    old.must(Declare { exclusive: true, ..Declare::default() }.queue("exclusive"));
    old.must(Declare { auto_delete: true, ..Declare::default() }.queue("consumed"));
    old.consume("consumed", "c", &[]);
    ["transient", "exclusive", "consumed"].iter().for_each(|it| old.bind(it, "fanout", ""));

    pair.run(&[])
        .assert(0, &["is not copied", "'exclusive' in vhost '/'", "'consumed' in vhost '/'"]);
    new.publish(Letter::to("", "hello").via("fanout"));
    assert_eq!(
        ["transient", "exclusive", "consumed"].map(|it| new.count(it)),
        [Some(1), None, None]
    );
    let login = Login { user: "nova", password: "secret", ..Login::default() };
    Client::connect_as(pair.target.amqp, login).unwrap();
}

#[test]
fn a_dry_run_changes_nothing_and_lists_what_would_differ() {
    let (pair, mut old, mut new) = Pair::start();
    old.queue("work", &[("x-message-ttl", arneb_amqp::Value::I32(600_000))]);
    old.fill("work", &["a", "b"]);
    old.exchange("later", "x-delayed-message", &[("x-delayed-type", "direct".into())]);
    old.queue("clash\u{1b}[2J", &[]);
    new.queue("clash\u{1b}[2J", &[("x-queue-type", "quorum".into())]);

    let said = pair.run(&["--dry-run"]);
    said.assert(0, &["Would move 2 messages from 1 queue", "time to live", "delayed exchange"]);
    said.assert(0, &[r"skipped queue 'clash\u{1b}[2J'"]);
    assert_eq!(new.count("work"), None);
    assert!(old.drain("work").iter().map(|it| it.is_redelivered()).eq([false, false]));
}

#[test]
fn only_what_is_asked_for_is_taken() {
    let (pair, mut old, mut new) = Pair::start();
    old.queue("work", &[]);
    old.fill("work", &["a"]);
    ctl(&pair.source, "add_vhost other");
    pair.run(&["--vhost", "missing"]).assert(2, &["no vhost \"missing\""]);
    pair.run(&["--vhost", "other"]).assert(0, &["1 vhost,"]);
    assert_eq!(
        (pair.target.api("vhosts/other")["name"].as_str(), new.count("work")),
        (Some("other"), None)
    );
    pair.run(&["--definitions-only"]).assert(0, &[]);
    assert_eq!([old.count("work"), new.count("work")], [Some(1), Some(0)]);
}

#[test]
fn the_login_at_the_target_outlasts_the_sources_user_of_its_name() {
    let (pair, ..) = Pair::start();
    for (broker, password) in [(&pair.source, "old"), (&pair.target, "new")] {
        ctl(broker, &format!("add_user admin {password}"));
        ctl(broker, "set_user_tags admin administrator");
    }
    let mut command = arneb();
    command.arg("migrate").env("ARNEB_MIGRATE_FROM", url(pair.source.http));
    command.env("ARNEB_MIGRATE_TO", format!("http://admin:new@{}", pair.target.http));
    for _ in 0..2 {
        Said::by(&mut command).assert(0, &["user 'admin' keeps the password"]);
    }
}

#[test]
fn a_vhost_that_the_user_may_not_open_is_named_and_the_rest_moves() {
    let (pair, mut old, mut new) = Pair::start();
    old.queue("work", &[]);
    old.fill("work", &["a"]);
    ctl(&pair.source, "add_vhost locked");
    ctl(&pair.source, "set_permissions -p locked guest .* .* .*");
    let login = Login { vhost: "locked", ..Login::default() };
    Client::connect_as(pair.source.amqp, login).unwrap().queue("inside", &[]);
    ctl(&pair.source, "clear_permissions -p locked guest");

    pair.run(&[]).assert(1, &["left: the messages of vhost 'locked'", "permission to read"]);
    assert_eq!(new.count("work"), Some(1));
}

#[test]
fn a_mistake_in_an_address_is_named_and_no_password_is_shown() {
    let (pair, mut old, _) = Pair::start();
    old.queue("work", &[]);
    old.fill("work", &["a"]);
    let (good, address) = (url(pair.target.http), pair.source.http);
    for (from, code, words) in [
        (format!("http://guest:s3cret@{address}"), 1, "--from: user \"guest\" was refused"),
        (format!("http://guest:s3cret/x@{address}"), 2, "--from: bad API URL"),
        (format!("amqp://guest:s3cret@{address}"), 2, "unknown scheme"),
    ] {
        let said = Said::by(arneb().args(["migrate", "--from", &from, "--to", &good]));
        said.assert(code, &[words]);
        assert!(!said.text.contains("s3cret"), "{}", said.text);
    }
    Said::by(&mut migrate(address, address)).assert(2, &["the same broker"]);
    ctl(&pair.source, "set_cluster_name old");
    pair.run(&["--from-amqp", &format!("amqp://{}", pair.target.amqp)])
        .assert(1, &["is another broker"]);
    assert_eq!(old.count("work"), Some(1));
}
