//! A broker that is down, blocks its publishers, restarts or loses its connections.

use std::net::SocketAddr;
use std::sync::Arc;

use arneb_engine::Config;
use arneb_rpc::notify::Notifier;
use arneb_rpc::raw::{self, Message, Terms};
use arneb_rpc::{Error, Stall, Target, Transport};
use serde_json::json;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::{INSTANT, KOLLA, MOMENT, QUICK_RETRIES, Running, until};
use crate::support::{HOUR, SECOND, World};

/// Keeps a port taken, while connections to it are refused
fn dead_host() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

fn stall(outcome: Result<impl std::fmt::Debug, Error>) -> Stall {
    match outcome {
        Err(Error::Timeout { stall, .. }) => stall,
        other => panic!("expected a timeout, got {other:?}"),
    }
}

#[tokio::test]
async fn dead_hosts_are_passed_over_and_named_if_none_lives() {
    let running = Running::start(Config::default());
    let [(_first, first), (_second, second)] = [dead_host(), dead_host()];
    for _ in 0..5 {
        Transport::connect(&format!("rabbit://{first},{},{second}/", running.address))
            .await
            .unwrap();
    }
    let error =
        Transport::connect(&format!("rabbit://{first},{second}/")).await.unwrap_err().to_string();
    assert!(error.contains(&first.to_string()) && error.contains(&second.to_string()), "{error}");
}

#[tokio::test]
async fn a_sender_with_limited_retries_and_no_timeout_outlasts_no_memory_alarm() {
    let running = Running::start(Config { memory_bytes_max: Some(1), ..Config::default() });
    until(|| running.engine.status().alarms.memory).await;
    let transport = running.transport("heartbeat_timeout_threshold=1");
    let message = Message { content: "{}", context: "{}" };
    let terms = Terms { timeout: HOUR, monitor_timeout: None, retries: Some(0), must_route: true };
    let sent = raw::notify(&transport, &Target::new("t.info"), message, true, terms).await;
    assert!(matches!(&sent, Err(Error::Refused(why)) if why.contains("blocks")), "{sent:?}");
}

#[tokio::test]
async fn the_timeout_covers_a_memory_alarm() {
    let running = Running::start(Config { memory_bytes_max: Some(1), ..Config::default() });
    until(|| running.engine.status().alarms.memory).await;
    let world = running.world("");
    let _server = world.serve("a", 1).await;
    let shop = world.shop.with_timeout(2 * SECOND);
    let notifier = Notifier::new(&world.transport, "shop").with_timeout(MOMENT);

    assert!(matches!(stall(shop.context(&world.context).await), Stall::Blocked(_)));
    let cast = shop.with_timeout(MOMENT).start_work(&world.context, 0, INSTANT).await;
    assert!(matches!(stall(cast), Stall::Blocked(_)));
    assert!(matches!(stall(notifier.info(&world.context, "event", &()).await), Stall::Blocked(_)));
}

#[tokio::test]
async fn the_timeout_covers_a_broker_that_is_down_or_never_answers() {
    let (_socket, dead) = dead_host();
    let mute = TcpListener::bind("127.0.0.1:0").await.unwrap();
    for address in [dead, mute.local_addr().unwrap()] {
        let world = World::on(Transport::new(&format!("rabbit://{address}")).unwrap());
        let shop = world.shop.with_timeout(MOMENT);
        assert!(matches!(stall(shop.context(&world.context).await), Stall::Disconnected(_)));
        assert!(matches!(
            stall(shop.start_work(&world.context, 0, INSTANT).await),
            Stall::Disconnected(_)
        ));
    }
}

#[tokio::test]
async fn client_and_server_ride_out_a_restart() {
    for mode in ["", KOLLA] {
        let running = Running::start(Config::default());
        let (mut world, address) = (running.world(mode), running.address);
        let _server = world.server_on(&running.transport(mode), "a").start().await.unwrap();
        let (shop, context) = (world.shop.clone(), world.context.clone());
        let under_way = tokio::spawn(async move { shop.work(&context, 0, 3 * MOMENT).await });
        world.started.next().await;

        let folder = running.stop().await;
        let restart = async {
            sleep(MOMENT).await;
            Running::open(folder, address, Config::default())
        };
        let (meanwhile, _running) =
            tokio::join!(world.shop.echo(&world.context, json!(1)), restart);
        assert_eq!((meanwhile.unwrap(), under_way.await.unwrap().unwrap()), (json!(1), "a".into()));
    }
}

#[tokio::test]
async fn a_connection_that_falls_silent_is_replaced() {
    let running = Running::start(Config::default());
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!(
        "rabbit://{}/?{QUICK_RETRIES}&heartbeat_timeout_threshold=1",
        proxy.local_addr().unwrap()
    );
    let (freeze, broker) = (Arc::new(Notify::new()), running.address);
    let frozen = Arc::clone(&freeze);
    tokio::spawn(async move {
        while let Ok((mut client, _)) = proxy.accept().await {
            let frozen = Arc::clone(&frozen);
            tokio::spawn(async move {
                let mut broker = TcpStream::connect(broker).await.unwrap();
                tokio::select! {
                    _ = tokio::io::copy_bidirectional(&mut client, &mut broker) => {}
                    () = frozen.notified() => std::future::pending().await,
                }
            });
        }
    });

    let world = World::on(Transport::new(&url).unwrap());
    let _server = world.serve("a", 1).await;
    world.shop.context(&world.context).await.unwrap();
    freeze.notify_waiters();
    world.shop.context(&world.context).await.unwrap();
    assert!(running.engine.status().connections_opened >= 4);
}

#[tokio::test]
async fn a_redelivery_of_a_running_cast_is_neither_run_twice_nor_swallowed() {
    let running = Running::start(Config::default());
    let mut world = running.world("");
    let server = world.serve("a", 2).await;
    world.cast(0, HOUR).await;
    world.started.next().await;

    running.cut_connections();
    until(|| running.engine.status().connections_opened == 4).await;
    world.shop.work(&world.context, 1, INSTANT).await.unwrap();
    assert_eq!(world.started.next().await.job, 1, "the redelivery came first, and did not run");

    drop(server);
    let _server = world.serve("b", 1).await;
    let again = world.started.next().await;
    assert_eq!((again.job, again.redelivered), (0, true));
}

#[tokio::test]
async fn a_server_that_reconnects_misses_no_stream_fanout() {
    let running = Running::start(Config::default());
    let mut world = running.world(KOLLA);
    let slow_to_return = running.transport(&format!("{KOLLA}&kombu_reconnect_delay=1"));
    let _server = world.server_on(&slow_to_return, "a").start().await.unwrap();
    // First with no offset to go on from, then with one.
    for job in 0..2 {
        running.cut_connections();
        world.shop.with_fanout().start_work(&world.context, job, INSTANT).await.unwrap();
        assert_eq!(world.started.next().await.job, job);
    }
}
