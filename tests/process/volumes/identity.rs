//! Tokens, projects and roles. The real Keystone is in `interop/`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use serde_json::json;

use super::client::{NO_BODY, action, assert_says, items, text};
use super::cloud::Cloud;

/// Starts the service with a Keystone that honours `ROLE@PROJECT`, and reports what it is asked
fn cloud_with_keystone() -> (Cloud, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v3", listener.local_addr().unwrap());
    let (report, asked) = mpsc::channel();
    thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let token = head.iter().find_map(|it| it.strip_prefix("x-subject-token: ")).unwrap();
            _ = report.send(token.to_owned());
            let (status, body) = match token.split_once('@') {
                Some((role, project)) => (
                    200,
                    json!({"token": {
                        "expires_at": "2200-01-01T00:00:00.000000Z",
                        "user": {"id": "user"},
                        "project": {"id": project},
                        "roles": [{"name": role}],
                    }}),
                ),
                None => (if token == "breaks-keystone" { 500 } else { 401 }, json!({})),
            };
            write!(stream, "HTTP/1.1 {status} -\r\nConnection: close\r\n\r\n{body}").unwrap();
        }
    });
    (Cloud::start_with(&[("BACKEND", "a=100"), ("KEYSTONE", &url)]), asked)
}

#[test]
fn only_tokens_that_keystone_honours_get_in_and_it_is_asked_once() {
    let (cloud, asked) = cloud_with_keystone();
    for (token, status) in [("", 401), ("me:demo", 401), ("guest@p", 403), ("breaks-keystone", 503)]
    {
        cloud.api.with_token(token).refusal(status, "GET /volumes", NO_BODY);
    }
    assert_eq!(cloud.api.with_token("").get("/")["versions"][0]["id"], "v3.0");
    for _ in 0..3 {
        cloud.api.with_token("reader@p").get("/volumes");
    }
    assert_eq!(
        Vec::from_iter(asked.try_iter()),
        ["me:demo", "guest@p", "breaks-keystone", "reader@p"]
    );
}

#[test]
fn one_project_can_neither_see_nor_touch_anothers() {
    let (cloud, _) = cloud_with_keystone();
    let [owner, stranger, admin] =
        ["member@p", "member@q", "admin@r"].map(|token| cloud.api.with_token(token));
    let id = owner.create(json!({"size": 1}));
    let snapshot = owner.take_snapshot(&id);
    let attach = json!({"attachment": {"volume_uuid": id}});
    let attachment =
        text(&owner.must(200, "POST /attachments", attach.clone())["attachment"]["id"]);
    owner.failure_to_create(json!({"size": 101}));
    let message = text(&owner.get("/messages")["messages"][0]["id"]);

    for (collection, id) in [
        ("volumes", &id),
        ("snapshots", &snapshot),
        ("attachments", &attachment),
        ("messages", &message),
    ] {
        for method in ["GET", "DELETE"] {
            stranger.refusal(404, &format!("{method} /{collection}/{id}"), NO_BODY);
        }
        let everything = format!("/{collection}?all_tenants=1&project_id=p");
        assert_eq!(stranger.get(&everything)[collection], json!([]));
        assert!(!items(&admin.get(&everything)[collection]).is_empty());
    }
    for (line, body) in [
        ("POST /volumes".into(), json!({"volume": {"source_volid": id}})),
        ("POST /volumes".into(), json!({"volume": {"snapshot_id": snapshot}})),
        ("POST /snapshots".into(), json!({"snapshot": {"volume_id": id}})),
        ("POST /attachments".into(), attach),
        (
            format!("PUT /attachments/{attachment}"),
            json!({"attachment": {"connector": {"host": "c"}}}),
        ),
        (format!("PUT /volumes/{id}"), json!({"volume": {"name": "mine"}})),
        (format!("GET /volumes/{id}/metadata"), NO_BODY),
        (format!("GET /volumes?marker={id}"), NO_BODY),
        (action(&id), json!({"os-initialize_connection": {"connector": {}}})),
    ] {
        stranger.refusal(404, &line, body);
    }
    stranger.refusal(400, "GET /p/volumes", NO_BODY);
    stranger.refusal(403, "GET /os-quota-sets/p", NO_BODY);
    let summary = stranger.get("/volumes/summary?all_tenants=1");
    assert_eq!(summary["volume-summary"]["total_count"], 0);
}

#[test]
fn readers_read_members_write_and_administrators_manage() {
    let (cloud, _) = cloud_with_keystone();
    let [reader, member, admin] =
        ["reader@p", "member@p", "admin@p"].map(|token| cloud.api.with_token(token));
    let id = member.create(json!({"size": 1}));
    assert_eq!(reader.volume(&id).get("os-vol-host-attr:host"), None);
    reader.refusal(403, "POST /volumes", json!({"volume": {"size": 1}}));
    reader.refusal(403, &format!("DELETE /volumes/{id}"), NO_BODY);

    let attach = json!({"attachment": {"volume_uuid": id, "connector": {"host": "c1"}}});
    let attachment = text(&member.must(200, "POST /attachments", attach)["attachment"]["id"]);
    let shown = reader.get(&format!("/attachments/{attachment}"));
    assert_eq!(shown["attachment"]["connection_info"], json!({}));

    for (line, body) in [
        ("POST /types".into(), json!({"volume_type": {"name": "private", "is_public": false}})),
        ("PUT /os-quota-sets/p".into(), json!({"quota_set": {"volumes": 99}})),
        ("GET /os-services".into(), NO_BODY),
        ("GET /scheduler-stats/get_pools".into(), NO_BODY),
        (action(&id), json!({"os-reset_status": {"status": "error"}})),
        (format!("DELETE /volumes/{id}?force=true"), NO_BODY),
    ] {
        member.refusal(403, &line, body.clone());
        assert!(admin.send(&line, body).0 < 300, "{line}");
    }
    member.refusal(404, "POST /volumes", json!({"volume": {"size": 1, "volume_type": "private"}}));
}

#[test]
fn without_keystone_a_web_page_cannot_use_the_api() {
    let cloud = Cloud::start();
    cloud.api.with_token("").refusal(401, "GET /volumes", NO_BODY);
    let rebound = cloud.api.with_header("host", "pages.example");
    assert_says(&rebound.refusal(403, "GET /volumes", NO_BODY), "localhost");
}
