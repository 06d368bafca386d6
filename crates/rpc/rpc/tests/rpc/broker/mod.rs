//! Against a real broker, over real sockets and in real time.

mod outages;

use std::net::SocketAddr;
use std::time::Duration;

use arneb_amqp_server::Server;
use arneb_auth::Principal;
use arneb_engine::{Config, Engine, Request};
use arneb_rpc::exceptions::MessageDeliveryFailure;
use arneb_rpc::notify::{Listener, Notifier, Verdict};
use arneb_rpc::{Endpoint, Error, Json, Transport, Version};
use serde_json::json;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::support::{HOUR, Log, SECOND, World};

const KOLLA: &str = "rabbit_quorum_queue=1&rabbit_transient_quorum_queue=1&rabbit_stream_fanout=1";
const QUICK_RETRIES: &str =
    "kombu_reconnect_delay=0.05&rabbit_retry_interval=0.05&rabbit_retry_backoff=0";
const INSTANT: Duration = Duration::ZERO;
const MOMENT: Duration = Duration::from_millis(100);

struct Running {
    engine: Engine,
    address: SocketAddr,
    stop: oneshot::Sender<()>,
    serving: JoinHandle<Result<(), arneb_engine::Error>>,
    folder: tempfile::TempDir,
}

impl Running {
    fn start(config: Config) -> Self {
        Self::open(tempfile::tempdir().unwrap(), "127.0.0.1:0".parse().unwrap(), config)
    }

    fn open(folder: tempfile::TempDir, address: SocketAddr, config: Config) -> Self {
        let mut server = Server::open(folder.path(), config).unwrap();
        let address = server.listen(address).unwrap();
        let (engine, (stop, stopped)) = (server.engine().clone(), oneshot::channel());
        let serving = tokio::spawn(server.run_until(async { _ = stopped.await }));
        Self { engine, address, stop, serving, folder }
    }

    async fn stop(self) -> tempfile::TempDir {
        drop(self.stop);
        self.serving.await.unwrap().unwrap();
        self.folder
    }

    fn transport(&self, options: &str) -> Transport {
        Transport::new(&format!("rabbit://{}/?{QUICK_RETRIES}&{options}", self.address)).unwrap()
    }

    fn world(&self, options: &str) -> World {
        World::on(self.transport(options))
    }

    fn cut_connections(&self) {
        self.engine.connections().iter().for_each(|connection| connection.close("a test"));
    }

    fn queue_count(&self) -> usize {
        self.engine.vhost("/").unwrap().queues().len()
    }
}

async fn until(holds: impl Fn() -> bool) {
    let polling = async {
        while !holds() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(60 * SECOND, polling).await.expect("it never came to hold");
}

#[tokio::test]
async fn a_busy_process_has_two_connections_and_a_clean_stop_leaves_only_the_topics_queues() {
    let running = Running::start(Config::default());
    let world = running.world("");
    let server = world.serve("a", 64).await;
    let call = |number| {
        let (shop, context) = (world.shop.clone(), world.context.clone());
        async move { assert_eq!(shop.echo(&context, json!(number)).await.unwrap(), number) }
    };
    (0..500).map(call).collect::<JoinSet<_>>().join_all().await;
    assert_eq!((running.engine.connections().len(), running.queue_count()), (2, 4));

    server.stop().await;
    world.transport.close().await;
    assert_eq!(running.queue_count(), 2);
}

#[tokio::test]
async fn a_wrong_login_vhost_or_mode_fails_at_once_with_the_reason() {
    let running = Running::start(Config::default());
    let address = running.address;
    for (url, reason) in [
        (format!("guest:hunter2@{address}"), "ACCESS_REFUSED"),
        (format!("{address}/nova"), "NOT_ALLOWED"),
        (format!("{address}/?rabbit_login_method=EXTERNAL"), "offers only PLAIN AMQPLAIN"),
    ] {
        let world = World::on(Transport::new(&format!("rabbit://{url}")).unwrap());
        let error = world.shop.context(&world.context).await.unwrap_err();
        assert!(
            matches!(&error, Error::Connect(text) if text.contains(reason) && !text.contains("hunter2")),
            "{error}"
        );
    }
    let _server = running.world("").serve("a", 1).await;
    let error = running.world(KOLLA).server("b").start().await.unwrap_err();
    assert!(matches!(&error, Error::Refused(text) if text.contains("inequivalent arg")), "{error}");
}

#[tokio::test]
async fn a_topic_that_refuses_a_notification_keeps_it_from_no_other() {
    let running = Running::start(Config::default());
    let (world, mut log) = (running.world(""), Log::new());
    let in_another_mode =
        Notifier::new(&running.transport(KOLLA), "shop").with_topics(["clashing"]);
    in_another_mode.info(&world.context, "earlier", &()).await.unwrap();
    let writer = log.writer();
    let listener = Listener::builder(&world.transport).start(move |notification| {
        _ = writer.send(notification.event_type);
        async { Verdict::Handled }
    });
    let _listener = listener.await.unwrap();

    let notifier =
        Notifier::new(&world.transport, "shop").with_topics(["clashing", "notifications"]);
    let sent = notifier.info(&world.context, "event", &()).await;
    assert!(matches!(sent, Err(Error::Refused(_))), "{sent:?}");
    assert_eq!(log.next().await, "event");
}

#[tokio::test]
async fn a_long_cast_is_not_redelivered_by_the_consumer_timeout() {
    let running = Running::start(Config { consumer_timeout: Some(SECOND), ..Config::default() });
    let mut world = running.world("");
    let _patient = world.server("patient").ack_deadline(MOMENT).start().await.unwrap();
    world.cast(0, HOUR).await;
    assert_eq!(world.started.next().await.server, "patient");

    // A later cast without the early acknowledgement shows when the broker's timeout has struck.
    let _careless = world.server("careless").ack_deadline(HOUR).start().await.unwrap();
    world.shop.with_server("careless").start_work(&world.context, 1, HOUR).await.unwrap();
    world.started.next().await;
    let _witness = world.serve("careless", 2).await;
    let again = world.started.next().await;
    assert_eq!((again.job, again.redelivered), (1, true));
}

#[tokio::test]
async fn a_restarted_server_starts_from_the_next_stream_fanout() {
    let running = Running::start(Config::default());
    let mut world = running.world(KOLLA);
    for job in 0..2 {
        let server = world.serve("a", 1).await;
        world.shop.with_fanout().start_work(&world.context, job, INSTANT).await.unwrap();
        assert_eq!(world.started.next().await.job, job);
        server.stop().await;
    }
}

#[tokio::test]
async fn a_server_gets_the_fanouts_of_a_stream_that_was_deleted_and_made_anew() {
    let running = Running::start(Config::default());
    let mut world = running.world(KOLLA);
    let _server = world.serve("a", 1).await;
    let mut visit = running.engine.visit(&Principal::Operator, "/").await.unwrap();
    for job in 0..3 {
        if job == 2 {
            let name = "shop_fanout".into();
            visit
                .change(Request::DeleteQueue { name, if_unused: false, if_empty: false })
                .await
                .unwrap();
            // One for each of the server's queues, and the one that watches for a new stream.
            until(|| visit.vhost().totals().consumer_count == 4).await;
        }
        world.shop.with_fanout().start_work(&world.context, job, INSTANT).await.unwrap();
        assert_eq!(world.started.next().await.job, job);
    }
}

#[tokio::test]
async fn an_overloaded_server_never_runs_a_cast_into_the_delivery_limit() {
    let running = Running::start(Config::default());
    let mut world = running.world(&format!("{KOLLA}&rabbit_quorum_delivery_limit=1"));
    let _server = world.serve("a", 1).await;
    for job in 0..8 {
        let shop = if job % 2 == 0 { world.shop.clone() } else { world.shop.with_server("a") };
        shop.start_work(&world.context, job, MOMENT).await.unwrap();
    }
    for _ in 0..8 {
        assert!(!world.started.next().await.redelivered);
    }
}

#[tokio::test]
async fn a_message_over_the_brokers_limit_fails_alone_and_so_does_a_reply() {
    let running = Running::start(Config { body_bytes_max: 4096, ..Config::default() });
    let world = running.world("");
    let large =
        Endpoint::new(Version::DEFAULT).method("large", async |_, _: Json| Ok("x".repeat(5000)));
    let _server = world.server("a").endpoint(large).start().await.unwrap();
    let echo = |size| world.shop.echo(&world.context, "x".repeat(size).into());
    echo(0).await.unwrap();

    let (before, culprit, after) = tokio::join!(echo(1), echo(5000), echo(2));
    assert_eq!([before.unwrap(), after.unwrap()], ["x", "xx"]);
    assert!(matches!(culprit, Err(Error::Refused(text)) if text.contains("size")));
    let error = world.shop.untyped().call::<Json>(&world.context, "large", &()).await.unwrap_err();
    assert!(
        error.downcast::<MessageDeliveryFailure>().is_some_and(|it| it.0.contains("size")),
        "{error}"
    );
}

#[tokio::test]
async fn each_return_fails_its_own_cast_among_many_in_flight() {
    let running = Running::start(Config::default());
    let world = running.world(KOLLA);
    let _server = world.serve("a", 64).await;
    let cast = |job| {
        let (shop, context) =
            (world.shop.with_server(["a", "ghost"][job as usize % 2]), world.context.clone());
        async move { assert_eq!(shop.start_work(&context, job, INSTANT).await.is_ok(), job % 2 == 0) }
    };
    (0..400).map(cast).collect::<JoinSet<_>>().join_all().await;
}
