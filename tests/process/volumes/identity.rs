//! Tokens, projects and roles. The real Keystone is in `interop/`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use serde_json::{Value, json};

use super::attaching::{INSTANCE, OTHER_INSTANCE, attach};
use super::client::{Api, NO_BODY, action, assert_says, items, text};
use super::cloud::Cloud;

/// Answers a validation as Keystone does, given the lines of the request's head
///
/// A token is `ROLE@PROJECT`, which may be followed by `@expired` or `@access-rules`.
fn validation(head: &[String]) -> (u16, Value) {
    let is_service = header(head, "x-auth-token").is_some_and(|it| it.starts_with("service@"));
    let token = header(head, "x-subject-token").unwrap();
    if !is_service && header(head, "x-auth-token") != Some(token) {
        return (403, json!({}));
    }
    let (role, project, year) = match Vec::from_iter(token.split('@'))[..] {
        ["breaks-keystone"] => return (500, json!({})),
        [role, project] => (role, project, 2200),
        [role, project, "expired"] if is_service && head[0].contains("&allow_expired=1") => {
            (role, project, 2000)
        }
        [role, project, "access-rules"]
            if header(head, "openstack-identity-access-rules").is_some() =>
        {
            (role, project, 2200)
        }
        _ => return (if is_service { 404 } else { 401 }, json!({})),
    };
    let token = json!({
        "expires_at": format!("{year}-01-01T00:00:00.000000Z"),
        "user": {"id": "user"},
        "project": {"id": project},
        "roles": [{"name": role}],
    });
    (200, json!({"token": token}))
}

fn header<'a>(head: &'a [String], name: &str) -> Option<&'a str> {
    head.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}

/// Starts the service with a mock of Keystone, which reports the tokens that it is asked about
fn cloud_with_keystone() -> (Cloud, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v3", listener.local_addr().unwrap());
    let (report, asked) = mpsc::channel();
    thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            _ = report.send(header(&head, "x-subject-token").unwrap().to_owned());
            let (status, body) = validation(&head);
            write!(stream, "HTTP/1.1 {status} -\r\nConnection: close\r\n\r\n{body}").unwrap();
        }
    });
    (Cloud::start_with(&[("BACKEND", "a=100"), ("KEYSTONE", &url)]), asked)
}

fn through_nova(user: &Api) -> Api {
    user.with_header("x-service-token", "service@services")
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

#[test]
fn without_keystone_a_request_that_a_proxy_forwards_is_refused() {
    let headers = [
        ("x-forwarded-for", "203.0.113.9"),
        ("x-forwarded-for", "127.0.0.1"),
        ("x-forwarded-for", ""),
        ("forwarded", "for=203.0.113.9"),
        ("x-forwarded-proto", "https"),
        ("via", "1.1 proxy"),
        ("x-real-ip", "203.0.113.9"),
    ];
    let (open, (guarded, _)) = (Cloud::start(), cloud_with_keystone());
    for (name, value) in headers {
        let refusal = open.api.with_header(name, value).refusal(403, "GET /volumes", NO_BODY);
        assert_says(&refusal, "proxy");
        guarded.api.with_token("reader@p").with_header(name, value).get("/volumes");
    }
}

#[test]
fn service_token_vouches_for_a_users_token_that_would_not_pass_alone() {
    let (cloud, asked) = cloud_with_keystone();
    let id = cloud.api.with_token("member@p").create(json!({"size": 1}));
    let line = format!("GET /volumes/{id}");
    for token in ["member@p@expired", "member@p@access-rules"] {
        let user = cloud.api.with_token(token);
        for _ in 0..3 {
            through_nova(&user).must(200, &line, NO_BODY);
        }
        assert_eq!(asked.try_iter().filter(|it| it == token).count(), 1);
        through_nova(&user).refusal(403, "GET /os-services", NO_BODY);

        user.refusal(401, &line, NO_BODY);
        for other in ["member@p", "admin@p", "unknown", "service@services@expired"] {
            user.with_header("x-service-token", other).refusal(401, &line, NO_BODY);
        }
    }
    for token in ["", "unknown"] {
        through_nova(&cloud.api.with_token(token)).refusal(401, &line, NO_BODY);
    }
}

#[test]
fn service_token_must_be_valid_even_beside_a_valid_users_token() {
    let (cloud, _) = cloud_with_keystone();
    let user = cloud.api.with_token("member@p");
    for (token, status) in [("unknown", 401), ("breaks-keystone", 503), ("member@q", 200)] {
        user.with_header("x-service-token", token).must(status, "GET /volumes", NO_BODY);
    }
}

#[test]
fn only_nova_or_a_forced_detach_takes_a_volume_from_an_instance() {
    let (cloud, _) = cloud_with_keystone();
    let [member, admin] = ["member@p", "admin@p"].map(|token| cloud.api.with_token(token));
    let (nova, pretender) =
        (through_nova(&member), member.with_header("x-service-token", "member@p"));
    let id = member.create(json!({"size": 1}));
    let attachment = attach(&nova, &id, INSTANCE);
    let delete = format!("DELETE /attachments/{attachment}");
    for user in [&member, &admin, &pretender] {
        for (line, body) in [
            (&delete, NO_BODY),
            (&action(&id), json!({"os-detach": {}})),
            (&action(&id), json!({"os-detach": {"attachment_id": attachment}})),
            (&action(&id), json!({"os-terminate_connection": {"connector": {"host": "c1"}}})),
        ] {
            assert_says(&user.refusal(409, line, body), INSTANCE);
        }
    }
    member.refusal(403, &action(&id), json!({"os-force_detach": {}}));
    assert_eq!(member.volume(&id)["status"], "in-use");

    nova.must(200, &delete, NO_BODY);
    attach(&nova, &id, INSTANCE);
    assert_eq!(admin.act(&id, json!({"os-force_detach": {}}))["status"], "available");
}

#[test]
fn instance_that_was_attached_by_the_older_actions_is_guarded_too() {
    let (cloud, _) = cloud_with_keystone();
    let member = cloud.api.with_token("member@p");
    let (nova, id) = (through_nova(&member), member.create(json!({"size": 1})));
    let connector = json!({"connector": {"host": "c1"}});
    nova.must(200, &action(&id), json!({"os-initialize_connection": connector}));
    let volume = nova.act(&id, json!({"os-attach": {"instance_uuid": INSTANCE}}));

    let attachment = text(&volume["attachments"][0]["attachment_id"]);
    member.refusal(409, &format!("DELETE /attachments/{attachment}"), NO_BODY);
    let steps = [json!({"os-terminate_connection": connector}), json!({"os-detach": {}})];
    for step in &steps {
        member.refusal(409, &action(&id), step.clone());
    }
    assert_eq!(steps.map(|step| text(&nova.act(&id, step)["status"])), ["in-use", "available"]);
}

#[test]
fn member_deletes_an_attachment_that_has_no_instance_or_no_connection() {
    let (cloud, _) = cloud_with_keystone();
    let member = cloud.api.with_token("member@p");
    cloud.api.with_token("admin@p").create_type("shared", json!({"multiattach": "<is> True"}));
    let id = member.create(json!({"size": 1, "volume_type": "shared"}));
    attach(&through_nova(&member), &id, INSTANCE);
    for fields in [
        json!({"volume_uuid": id, "connector": {"host": "c2"}}),
        json!({"volume_uuid": id, "instance_uuid": OTHER_INSTANCE}),
    ] {
        let made = member.must(200, "POST /attachments", json!({"attachment": fields}));
        assert_says(&member.refusal(409, &action(&id), json!({"os-detach": {}})), "several");
        member.must(
            200,
            &format!("DELETE /attachments/{}", text(&made["attachment"]["id"])),
            NO_BODY,
        );
    }
    assert_eq!(member.volume(&id)["status"], "in-use");
}
