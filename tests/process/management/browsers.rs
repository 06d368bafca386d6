//! Sessions, and requests that another site makes a browser send. `interop/run console` has the rest.

use serde_json::{Value, json};

use super::{Http, PASSWORD, start};
use crate::harness::Broker;

/// Returns a client with the session's cookie
fn log_in(broker: &Broker, user: &str) -> Http {
    let anonymous = Http::anonymous(broker);
    let answer = anonymous.must("POST login", json!({"username": user, "password": PASSWORD}));
    let (cookie, attributes) = answer.header("set-cookie").unwrap().split_once(';').unwrap();
    assert!(attributes.contains("HttpOnly") && attributes.contains("SameSite=Strict"));
    anonymous.with("cookie", cookie)
}

fn console(http: &Http) -> Http {
    http.with("x-requested-with", "arneb-console")
}

#[test]
fn a_cookie_alone_opens_nothing() {
    let (broker, _admin, _client) = start();
    let cookie = log_in(&broker, "guest");
    assert_eq!(console(&cookie).get("whoami")["name"], "guest");
    assert_eq!(cookie.call("GET whoami", Value::Null).status, 401);
}

#[test]
fn a_session_ends_with_its_logout_password_tag_or_user() {
    let (broker, admin, _client) = start();
    let endings: [&dyn Fn(&Http); _] = [
        &|session| session.delete("login"),
        &|_| drop(admin.must("PUT users/nova", json!({"password": "new", "tags": "management"}))),
        &|_| {
            let hash = admin.get("users/nova")["password_hash"].take();
            admin.must("PUT users/nova", json!({"password_hash": hash, "tags": ""}));
        },
        &|_| admin.delete("users/nova"),
    ];
    for end in endings {
        admin.add_user("nova", "management");
        let session = console(&log_in(&broker, "nova"));
        session.get("whoami");
        end(&session);
        assert_eq!(session.call("GET whoami", Value::Null).status, 401);
    }
}

#[test]
fn another_site_changes_nothing_even_with_a_remembered_password() {
    let (broker, admin, mut client) = start();
    let admin = admin.with("host", &broker.http.to_string());
    for (header, value) in [
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
    ] {
        admin
            .with(header, value)
            .call("PUT queues/%2F/q", json!({}))
            .assert_refused(403, "another site");
    }
    assert_eq!(client.count("q"), None);
    admin.with("origin", &format!("http://{}", broker.http)).must("PUT queues/%2F/q", json!({}));
}

#[test]
fn a_site_whose_name_points_at_loopback_cannot_be_guest() {
    let (_broker, admin, _client) = start();
    admin
        .with("host", "site.example")
        .call("GET users", Value::Null)
        .assert_refused(401, "localhost");
    admin.with("host", "localhost:15672").get("users");
}

#[test]
fn a_session_stays_ended_when_an_import_brings_the_old_hash_back() {
    let (broker, admin, _client) = start();
    let endings: [&dyn Fn(); _] = [
        &|| drop(admin.must("PUT users/nova", json!({"password": "new", "tags": "management"}))),
        &|| admin.delete("users/nova"),
    ];
    for end in endings {
        admin.add_user("nova", "management");
        let (session, backup) = (console(&log_in(&broker, "nova")), admin.get("definitions"));
        admin.must("POST definitions", backup.clone());
        session.get("whoami");

        end();
        admin.must("POST definitions", backup);
        assert_eq!(session.call("GET whoami", Value::Null).status, 401);
        console(&log_in(&broker, "nova")).get("whoami");
    }
}

#[test]
fn a_request_that_a_proxy_has_forwarded_is_not_local() {
    let (broker, guest, _client) = start();
    guest.add_user("nova", "management");
    let session = console(&log_in(&broker, "guest"));
    for (header, value) in [
        ("X-Forwarded-For", "203.0.113.9"),
        ("X-Forwarded-For", "127.0.0.1"),
        ("X-Forwarded-Proto", "https"),
        ("Forwarded", "for=203.0.113.9"),
        ("X-Real-IP", "203.0.113.9"),
        ("Via", "1.1 proxy"),
    ] {
        for http in [&guest, &session] {
            http.with(header, value)
                .call("GET whoami", Value::Null)
                .assert_refused(401, "localhost");
        }
        let login = json!({"username": "guest", "password": PASSWORD});
        let anonymous = Http::anonymous(&broker).with(header, value);
        anonymous.call("POST login", login).assert_refused(401, "localhost");
        Http::user(&broker, "nova").with(header, value).get("whoami");
    }
}

#[test]
fn a_password_in_the_names_field_is_not_logged() {
    let (broker, _admin, _client) = start();
    assert_eq!(Http::user(&broker, "hunter2").call("GET whoami", Value::Null).status, 401);
    let line = broker.process.wait_for_log("HTTP login refused");
    assert!(!line.contains("hunter2"), "{line}");
}
