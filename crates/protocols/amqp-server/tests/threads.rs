//! Many threads against one vhost, with its invariants checked after every turn.
//!
//! The model is a set: each confirmed message reaches each queue, and is acknowledged there once.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use arneb_amqp::Method;
use arneb_amqp_server::Server;
use arneb_engine::{Config, Engine, Internals};
use arneb_testing::{Client, Letter};

const QUEUES: [&str; 2] = ["classic", "quorum"];
const PUBLISHER_COUNT: u32 = 3;
const MESSAGES_EACH: u32 = 300;
const MESSAGE_COUNT: u32 = PUBLISHER_COUNT * MESSAGES_EACH;

fn with_broker(folder: &Path, test: impl FnOnce(SocketAddr, &Engine)) {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build();
    let runtime = runtime.unwrap();
    let _inside = runtime.enter();
    let internals =
        Internals { work_per_turn: 16, checks_invariants: true, ..Internals::default() };
    let config =
        Config { backlog_memory_bytes: 20_000, busy_poll: None, internals, ..Config::default() };
    let mut server = Server::open(folder, config).unwrap();
    let address = server.listen("127.0.0.1:0".parse().unwrap()).unwrap();
    let (engine, (stop, stopped)) =
        (server.engine().clone(), tokio::sync::oneshot::channel::<()>());
    let serving = runtime.spawn(server.run_until(async { _ = stopped.await }));
    test(address, &engine);
    drop(stop);
    runtime.block_on(serving).unwrap().unwrap();
}

/// With confirms or, every third publisher, in transactions of ten
fn publish(address: SocketAddr, publisher: u32) {
    let (mut client, is_transactional) = (Client::connect(address), publisher.is_multiple_of(3));
    match is_transactional {
        true => drop(client.must(Method::TxSelect)),
        false => client.select_confirms(),
    }
    for number in publisher * MESSAGES_EACH..(publisher + 1) * MESSAGES_EACH {
        let body = format!("{number:0200}");
        let letter = Letter::to("", &body).via("all");
        if !is_transactional {
            assert!(client.publish_confirmed(letter));
            continue;
        }
        client.publish(letter);
        if number % 10 == 9 {
            client.must(Method::TxCommit);
        }
    }
}

/// Takes some messages, settles some of those, and leaves with the rest, until the queue has had all
fn consume(address: SocketAddr, queue: &str, acked: &Mutex<Vec<u32>>, mut rng: fastrand::Rng) {
    while acked.lock().unwrap().len() < MESSAGE_COUNT as usize {
        let mut client = Client::connect(address);
        client.prefetch(rng.u16(1..60));
        client.consume(queue, "", &[]);
        for delivery in client.events_so_far() {
            match rng.u8(..8) {
                0 => client.reject(delivery.tag(), true),
                1 => {}
                _ => {
                    client.ack(delivery.tag());
                    acked.lock().unwrap().push(delivery.text().parse().unwrap());
                }
            }
        }
        // The broker has read every acknowledgement once it answers, however the socket then ends.
        client.count(queue);
    }
}

fn churn(address: SocketAddr, engine: &Engine, is_done: &AtomicBool) {
    let mut client = Client::connect(address);
    while !is_done.load(Ordering::SeqCst) {
        client.queue("passing", &[]);
        client.bind("passing", "all", "");
        assert_eq!(engine.vhost("/").unwrap().queues().len(), QUEUES.len() + 1);
        client.delete_queue("passing");
    }
}

#[test]
fn each_message_is_acknowledged_once_however_the_threads_interleave() {
    let folder = tempfile::tempdir().unwrap();
    with_broker(folder.path(), |address, engine| {
        let mut client = Client::connect(address);
        client.exchange("all", "fanout", &[]);
        client.queue("classic", &[]);
        client.queue(
            "quorum",
            &[("x-queue-type", "quorum".into()), ("x-delivery-limit", arneb_amqp::Value::I32(-1))],
        );
        QUEUES.into_iter().for_each(|queue| client.bind(queue, "all", ""));

        let (acked, is_done) = (QUEUES.map(|_| Mutex::new(Vec::new())), AtomicBool::new(false));
        thread::scope(|scope| {
            scope.spawn(|| churn(address, engine, &is_done));
            let publishers =
                (0..PUBLISHER_COUNT).map(|it| scope.spawn(move || publish(address, it)));
            let consumers = (0..4).map(|seed| {
                let (queue, acked) = (QUEUES[seed % 2], &acked[seed % 2]);
                scope.spawn(move || {
                    consume(address, queue, acked, fastrand::Rng::with_seed(seed as u64))
                })
            });
            let outcomes = Vec::from_iter(
                Vec::from_iter(publishers.chain(consumers)).into_iter().map(|it| it.join()),
            );
            is_done.store(true, Ordering::SeqCst);
            assert!(outcomes.iter().all(Result::is_ok));
        });
        for acked in acked {
            let mut acked = acked.into_inner().unwrap();
            acked.sort_unstable();
            assert_eq!(acked, Vec::from_iter(0..MESSAGE_COUNT));
        }
    });
    with_broker(folder.path(), |address, _| {
        assert_eq!(QUEUES.map(|queue| Client::connect(address).count(queue)), [Some(0); 2]);
    });
}
