//! Runs the load generator against a real broker in this process.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::Ordering;
use std::thread;

use arneb_amqp::{Frame, FrameKind, Method};
use arneb_amqp_server::Server;
use arneb_bench::{Bench, Error, Fault, QueueType, Scenario, Settings, Shape, Target};
use arneb_engine::{Config, Engine, FirstUser};
use clap::ValueEnum;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;

/// Serves until `test` returns. By then, nothing that it declared may be left.
fn with_broker(config: Config, test: impl FnOnce(SocketAddr, &Engine)) {
    let (folder, runtime) = (tempfile::tempdir().unwrap(), Runtime::new().unwrap());
    let _inside = runtime.enter();
    let mut server = Server::open(folder.path(), config).unwrap();
    let address = server.listen("127.0.0.1:0".parse().unwrap()).unwrap();
    let (engine, (stop, stopped)) = (server.engine().clone(), oneshot::channel::<()>());
    let serving = runtime.spawn(server.run_until(async { _ = stopped.await }));

    test(address, &engine);
    assert_eq!(declared(&engine), 0, "queues or exchanges were left behind");
    drop(stop);
    runtime.block_on(serving).unwrap().unwrap();
}

fn declared(engine: &Engine) -> usize {
    let vhost = engine.vhost("/").unwrap();
    vhost.queues().len() + vhost.exchanges().iter().filter(|it| !it.spec.is_built_in()).count()
}

fn brief() -> Settings {
    Settings { seconds: 0.05, agents: 120, bindings: 500, mib: 1, ..Settings::default() }
}

fn bench(address: SocketAddr, settings: Settings) -> Bench {
    Bench::new(Target::new(&format!("amqp://{address}"), None).unwrap(), settings)
}

#[test]
fn every_scenario_runs_and_cleans_up() {
    with_broker(Config::default(), |address, engine| {
        for &scenario in Scenario::value_variants() {
            let report = bench(address, brief()).run(scenario);
            let report = report.unwrap_or_else(|error| panic!("{scenario}: {error}"));
            assert_eq!(report.server, concat!("Arneb ", env!("CARGO_PKG_VERSION")));
            match scenario {
                Scenario::Churn => assert_eq!(report.count, 120),
                Scenario::Backlog | Scenario::BacklogQuorum => assert_eq!(report.count, 1024),
                _ => assert!(report.latency_us.is_some(), "{report}"),
            }
            assert_eq!(declared(engine), 0, "{scenario}");
        }
    });
}

#[test]
fn consumers_may_compete_for_a_queue_or_take_several() {
    let base = Shape { publishers: 3, prefetch: Some(5), confirms: Some(7), ..Shape::default() };
    with_broker(Config::default(), |address, _| {
        for shape in [
            Shape { consumers: 5, queues: 2, queue_type: QueueType::Quorum, ..base },
            Shape { consumers: 2, queues: 5, persistent: true, ..base },
            Shape { size: 300_000, ..base },
        ] {
            let settings = Settings { window: Some(50), ..brief() };
            bench(address, settings)
                .run_custom(&shape)
                .unwrap_or_else(|e| panic!("{shape:?}: {e}"));
        }
    });
}

#[test]
fn the_rate_is_never_exceeded() {
    with_broker(Config::default(), |address, _| {
        let shape = Shape { publishers: 4, rate: Some(100), ..Shape::default() };
        let report = bench(address, Settings { seconds: 0.2, ..brief() }).run_custom(&shape);
        assert!(report.unwrap().count <= 20);
    });
}

#[test]
fn a_password_is_decoded_and_never_shown() {
    let first_user = Some(FirstUser { name: "növa".into(), password: "p@ss/7777".into() });
    with_broker(Config { first_user, ..Config::default() }, |address, _| {
        let run = |password: &str| {
            let url = format!("amqp://n%C3%B6va:{password}@{address}/%2F");
            Bench::new(Target::new(&url, None).unwrap(), brief()).run(Scenario::Pingpong)
        };
        run("p%40ss%2F7777").unwrap();
        let error = run("wrong7777").unwrap_err();
        assert!(matches!(error, Error::Refused { code: 403, .. }), "{error}");
        assert!(!format!("{error} {error:?}").contains("7777"));
    });
}

#[test]
fn a_refused_message_ends_the_run_with_the_brokers_reason() {
    with_broker(Config { body_bytes_max: 1000, ..Config::default() }, |address, _| {
        let error = bench(address, brief()).run(Scenario::Durable1k).unwrap_err();
        assert!(matches!(error, Error::Refused { code: 406, .. }), "{error}");
    });
}

#[test]
fn an_interrupted_run_cleans_up() {
    with_broker(Config::default(), |address, engine| {
        let bench = bench(address, Settings { seconds: 60.0, ..brief() });
        thread::scope(|scope| {
            let run = scope.spawn(|| bench.run(Scenario::Fanout100));
            while declared(engine) < 10 && !run.is_finished() {
                thread::yield_now();
            }
            bench.interrupt_flag().store(true, Ordering::Relaxed);
            assert!(matches!(run.join().unwrap(), Err(Error::Interrupted)));
        });
    });
}

/// Given the frames of a connection's fifth and sixth deliveries, returns what is sent instead
type Tamper = fn([Vec<u8>; 2]) -> Vec<u8>;

#[test]
fn a_broker_that_breaks_a_promise_is_caught() {
    let fault = |scenario, tamper: Tamper, stall| {
        let mut result = None;
        with_broker(Config::default(), |address, _| {
            let settings = Settings { stall, window: Some(1000), ..brief() };
            result = Some(bench(relay(address, tamper), settings).run(scenario));
        });
        match result {
            Some(Err(Error::Fault(fault))) => fault,
            other => panic!("{other:?}"),
        }
    };
    let acked = |tamper| fault(Scenario::Acked1k, tamper, 20.0);
    assert_eq!(acked(|[fifth, _]| fifth.repeat(2)), Fault::Repeated { publisher: 0, index: 4 });
    assert_eq!(
        acked(|[fifth, sixth]| [sixth, fifth].concat()),
        Fault::Reordered { publisher: 0, index: 4, after: 5 }
    );
    let flip_a_bit: Tamper = |[mut fifth, sixth]| {
        *fifth.iter_mut().nth_back(1).unwrap() ^= 1;
        [fifth, sixth].concat()
    };
    assert_eq!(acked(flip_a_bit), Fault::Altered);
    let change_the_consumer: Tamper = |[mut fifth, sixth]| {
        // After the frame's head, the method's id and the tag's length
        fifth[7 + 4 + 1] ^= 1;
        [fifth, sixth].concat()
    };
    assert_eq!(acked(change_the_consumer), Fault::Misrouted { publisher: 0 });
    let lost = fault(Scenario::Backlog, |[_, sixth]| sixth, 3.0);
    assert_eq!(lost, Fault::Lost { missing: 1, expected: 1024 });
}

/// Stands between the generator and the broker for the rest of the process's life
fn relay(engine: SocketAddr, tamper: Tamper) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for client in listener.incoming() {
            let (client, server) = (client.unwrap(), TcpStream::connect(engine).unwrap());
            let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || {
                _ = io::copy(&mut from, &mut to);
                to.shutdown(Shutdown::Both)
            });
            thread::spawn(move || pass_frames(server, client, tamper));
        }
    });
    address
}

fn pass_frames(mut server: TcpStream, mut client: TcpStream, tamper: Tamper) -> io::Result<()> {
    let (mut deliveries, mut held) = (0, [Vec::new(), Vec::new()]);
    loop {
        let mut wire = vec![0; 7];
        server.read_exact(&mut wire)?;
        wire.resize(8 + u32::from_be_bytes(wire[3..].try_into().unwrap()) as usize, 0);
        server.read_exact(&mut wire[7..])?;
        let Frame { kind, payload, .. } = Frame::decode(&wire, u32::MAX).unwrap().unwrap();
        if let (FrameKind::Method, Ok(Method::BasicDeliver { .. })) =
            (kind, Method::decode(payload))
        {
            deliveries += 1;
        }
        match deliveries {
            5 | 6 => held[deliveries - 5].extend(&wire),
            _ => client.write_all(&wire)?,
        }
        if deliveries == 6 && kind == FrameKind::Body {
            client.write_all(&tamper(std::mem::take(&mut held)))?;
        }
    }
}
