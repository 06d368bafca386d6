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
