//! Addressing, dispatch, failures and timeouts.

use std::time::Duration;

use arneb_rpc::exceptions::{
    MessageDeliveryFailure, NoSuchMethod, RuntimeError, TypeError, UnsupportedVersion, ValueError,
};
use arneb_rpc::{Client, Context, Endpoint, Error, Json, Server, Stall, Target, Version};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::support::{HOUR, SECOND, TOPIC, World};

fn answering(version: Version, answer: &'static str) -> Endpoint {
    let answer = move |_, _: Json| async move { Ok(answer) };
    Endpoint::new(version).method("which", answer).method("_private", answer)
}

#[tokio::test(start_paused = true)]
async fn requests_reach_any_server_a_named_one_or_all() {
    let mut world = World::in_memory();
    let _servers = [world.serve("a", 4).await, world.serve("b", 4).await];
    for job in 0..2 {
        world.shop.work(&world.context, job, SECOND).await.unwrap();
    }
    world.shop.with_server("b").start_work(&world.context, 2, SECOND).await.unwrap();
    world.shop.with_fanout().start_work(&world.context, 3, SECOND).await.unwrap();

    let mut started: Vec<_> = world
        .started
        .after(HOUR)
        .await
        .iter()
        .map(|it| format!("{}{}", it.job, it.server))
        .collect();
    started.sort();
    assert_eq!(started, ["0a", "1b", "2b", "3a", "3b"]);
}

#[tokio::test(start_paused = true)]
async fn an_exchange_scopes_a_topic() {
    let world = World::in_memory();
    let _server =
        world.server_on(&world.transport.with_exchange("nova"), "a").start().await.unwrap();
    assert!(matches!(
        world.shop.untyped().ping(&world.context).await,
        Err(Error::Unroutable { .. })
    ));
    world
        .shop
        .untyped()
        .with_target(Target::new(TOPIC).exchange("nova"))
        .ping(&world.context)
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_large_value_and_unknown_context_keys_arrive_whole() {
    let world = World::in_memory();
    let _server = world.serve("a", 1).await;
    let context =
        Context::new().with("catalog", json!([{"type": "image"}])).with("auth_token", "t");
    assert_eq!(world.shop.context(&context).await.unwrap(), context);
    let large = json!("é\"".repeat(200_000));
    assert_eq!(world.shop.echo(&context, large.clone()).await.unwrap(), large);
}

#[tokio::test(start_paused = true)]
async fn the_first_endpoint_that_fits_and_has_the_method_runs_it() {
    let world = World::in_memory();
    let server = (world.server("a"))
        .endpoint(answering(Version::new(1, 5), "first"))
        .endpoint(answering(Version::new(1, 9), "second"))
        .endpoint(answering(Version::new(2, 0), "admin").namespace("admin").legacy_namespace(None));
    let _server = server.start().await.unwrap();
    let client = world.shop.untyped();
    let ask =
        async |client: Client, method| client.call::<String>(&world.context, method, &()).await;
    let at = |major, minor| client.with_version(Version::new(major, minor));

    assert_eq!(ask(client.clone(), "which").await.unwrap(), "first");
    assert_eq!(ask(at(1, 6), "which").await.unwrap(), "second");
    assert_eq!(ask(at(2, 0).with_namespace("admin"), "which").await.unwrap(), "admin");
    assert_eq!(ask(at(2, 0), "which").await.unwrap(), "admin");
    for method in ["absent", "_private"] {
        assert_eq!(
            ask(at(1, 0), method).await.unwrap_err().downcast(),
            Some(NoSuchMethod::new(method))
        );
    }
    for client in
        [at(1, 10), at(3, 0), at(1, 0).with_namespace("admin"), at(1, 0).with_namespace("")]
    {
        assert!(ask(client, "which").await.unwrap_err().downcast::<UnsupportedVersion>().is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn both_pings_are_answered_and_hide_no_version_error() {
    let world = World::in_memory();
    let server =
        Server::builder(&world.transport, TOPIC, "a").endpoint(answering(Version::new(3, 0), ""));
    let _server = server.start().await.unwrap();
    let (client, context) = (world.shop.untyped(), &world.context);

    let pong: String =
        client.call(context, "oslo_rpc_server_ping", &json!({"any": 1})).await.unwrap();
    assert_eq!(pong, "pong");
    let pong: Value =
        client.with_namespace("baseapi").call(context, "ping", &json!({"arg": 7})).await.unwrap();
    assert_eq!(pong, json!({"service": TOPIC, "arg": 7}));
    let too_old = client.call::<Value>(context, "which", &()).await.unwrap_err();
    assert!(too_old.downcast::<UnsupportedVersion>().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_typed_method_asks_for_its_own_version_within_the_cap() {
    let world = World::in_memory();
    let _server = world.serve("a", 1).await;
    assert_eq!(
        world.shop.describe(&world.context, "hat".into(), None).await.unwrap(),
        "1.2 hat None"
    );

    let (cap, needed) = (Version::new(1, 1), Version::new(1, 2));
    let capped = crate::support::ShopClient::new(world.shop.untyped().with_version_cap(cap));
    assert!(capped.untyped().can_send_version(cap) && !capped.untyped().can_send_version(needed));
    assert_eq!(capped.echo(&world.context, json!(1)).await.unwrap(), 1);
    let refused = capped.describe(&world.context, "hat".into(), None).await.unwrap_err();
    assert_eq!(refused.to_string(), "the version cap 1.1 doesn't allow version 1.2");
    let unversioned = capped.untyped().cast(&world.context, "echo", &()).await;
    assert!(matches!(unversioned, Err(Error::VersionCap { version: None, .. })));
}

#[tokio::test(start_paused = true)]
async fn wrong_arguments_are_a_type_error_that_quotes_no_value() {
    let world = World::in_memory();
    let _server = world.serve("a", 1).await;
    let call = async |method, args| {
        world.shop.untyped().call::<String>(&world.context, method, &args).await
    };

    assert_eq!(call("describe", json!({"type": "hat"})).await.unwrap(), "1.0 hat None");
    for (method, args, cause) in [
        ("describe", json!({}), r#"describe(): missing argument "type""#),
        ("describe", json!({"type": "", "size": 1}), r#"describe(): unexpected argument "size""#),
        (
            "work",
            json!({"job": "hunter2"}),
            r#"work(): bad argument "job": invalid type: string, expected u32"#,
        ),
    ] {
        let TypeError(message) = call(method, args).await.unwrap_err().downcast().unwrap();
        assert!(message.starts_with(cause), "{message}");
    }
    assert!(matches!(call("echo", json!({"value": 1})).await, Err(Error::Decode(_))));
}

#[tokio::test(start_paused = true)]
async fn a_nested_calls_failure_is_passed_on() {
    let world = World::in_memory();
    let shop = world.shop.clone();
    let relay = Endpoint::new(Version::DEFAULT).method("relay", move |incoming, to: Value| {
        let shop = shop.with_server(to["server"].as_str().unwrap());
        async move { Ok(shop.fail(&incoming, "sold out".into()).await?) }
    });
    let _server = world.server("a").endpoint(relay).start().await.unwrap();
    let relay = async |server| {
        world.shop.untyped().call::<()>(&world.context, "relay", &json!({"server": server})).await
    };

    assert_eq!(relay("a").await.unwrap_err().downcast(), Some(ValueError("sold out".into())));
    assert!(relay("nobody").await.unwrap_err().downcast::<MessageDeliveryFailure>().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_panic_fails_one_request_and_the_server_goes_on() {
    let world = World::in_memory();
    let _server = world.serve("a", 1).await;
    world.shop.untyped().cast(&world.context, "panic", &()).await.unwrap();
    let RuntimeError(message) =
        world.shop.panic(&world.context).await.unwrap_err().downcast().unwrap();
    assert_eq!(message, "panic() panicked; see the server's log");
    assert_eq!(world.shop.echo(&world.context, json!(1)).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_never_ran_fails_calls_and_casts_at_once() {
    let world = World::in_memory();
    let _server = world.serve("a", 1).await;
    let (ghost, began) = (world.shop.with_server("ghost"), Instant::now());
    let call = ghost.work(&world.context, 0, SECOND).await.unwrap_err();
    let cast = ghost.start_work(&world.context, 0, SECOND).await.unwrap_err();
    for error in [call, cast] {
        assert_eq!(
            error.to_string(),
            r#"no server listens on "shop.ghost" of exchange "openstack""#
        );
    }
    assert_eq!(began.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_target_that_cannot_be_is_refused() {
    let world = World::in_memory();
    let client = world.shop.untyped();
    for client in
        [client.with_fanout(), client.with_server(""), client.with_server("x".repeat(251))]
    {
        assert!(matches!(client.ping(&world.context).await, Err(Error::InvalidTarget(_))));
    }
    assert!(matches!(world.server("").start().await, Err(Error::InvalidTarget(_))));
    assert!(matches!(client.cast(&world.context, "echo", &[1]).await, Err(Error::Encode(_))));
    client
        .with_fanout()
        .cast(&world.context, "echo", &())
        .await
        .expect("a fanout to nobody is no error");
}

#[tokio::test(start_paused = true)]
async fn a_call_times_out_naming_its_message_unless_its_timeout_is_endless() {
    let world = World::in_memory();
    let _server = world.serve("a", 2).await;
    let began = Instant::now();
    let error = world.shop.work(&world.context, 0, HOUR).await.unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with("timed out after 60s sending to shop: no reply to message ID ")
    );
    assert_eq!(began.elapsed().as_secs(), 60);
    world.shop.with_timeout(Duration::MAX).work(&world.context, 1, HOUR).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_monitored_call_lives_on_keep_alives_and_fails_soon_without_them() {
    let world = World::in_memory();
    let server = world.serve("a", 2).await;
    let monitored = world.shop.untyped().with_timeout(2 * HOUR).with_call_monitor(10 * SECOND);
    let monitored = crate::support::ShopClient::new(monitored);
    monitored.work(&world.context, 0, HOUR).await.unwrap();
    let late = monitored.work(&world.context, 1, 3 * HOUR).await;
    assert!(matches!(late, Err(Error::Timeout { stall: Stall::NoReply { .. }, .. })));

    let began = Instant::now();
    let crash = async {
        tokio::time::sleep(62 * SECOND).await;
        drop(server);
    };
    let (orphaned, ()) = tokio::join!(monitored.work(&world.context, 2, HOUR), crash);
    assert!(matches!(orphaned, Err(Error::Timeout { stall: Stall::NoKeepAlive { .. }, .. })));
    assert_eq!(began.elapsed().as_secs(), 70);
}

#[tokio::test(start_paused = true)]
async fn closing_the_transport_fails_what_waits_and_what_follows() {
    let mut world = World::in_memory();
    let _server = world.serve("a", 1).await;
    let close = async {
        world.started.next().await;
        world.transport.close().await;
    };
    let (waiting, ()) = tokio::join!(world.shop.work(&world.context, 0, HOUR), close);
    assert!(matches!(waiting, Err(Error::Closed)));
    assert!(matches!(world.shop.start_work(&world.context, 1, HOUR).await, Err(Error::Closed)));
}
