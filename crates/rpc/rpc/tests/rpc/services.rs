use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arneb_rpc::service::{Identity, Liveness, Manager, Periodic, Report, Service};
use arneb_rpc::{BoxError, Client, Context, Endpoint, Json, Target, Transport, Version};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::support::{HOUR, Log, SECOND, World};

/// Reports whatever is done to it, with the time in seconds
struct Spy {
    began: Instant,
    log: mpsc::UnboundedSender<(String, u64)>,
    tasks: fn() -> Vec<Periodic<Self>>,
    fails_after_start: bool,
    working: AtomicBool,
}

impl Spy {
    fn new(log: &Log<(String, u64)>, tasks: fn() -> Vec<Periodic<Self>>) -> Self {
        Self {
            began: Instant::now(),
            log: log.writer(),
            tasks,
            fails_after_start: false,
            working: true.into(),
        }
    }

    fn note(&self, event: impl Into<String>) {
        _ = self.log.send((event.into(), self.began.elapsed().as_secs()));
    }
}

impl Manager for Spy {
    fn endpoints(self: Arc<Self>) -> Vec<Endpoint> {
        vec![Endpoint::new(Version::DEFAULT).method("main", async |_, _: Json| Ok("main"))]
    }

    fn periodic_tasks(&self) -> Vec<Periodic<Self>> {
        (self.tasks)()
    }

    async fn before_start(&self) -> Result<(), BoxError> {
        self.note("before start");
        Ok(())
    }

    async fn after_start(&self) -> Result<(), BoxError> {
        self.note("after start");
        if self.fails_after_start { Err("no disk".into()) } else { Ok(()) }
    }

    async fn after_stop(&self) {
        self.note("after stop");
    }

    fn is_working(&self) -> bool {
        self.working.load(Ordering::Relaxed)
    }

    async fn report(&self, Report { identity, count, .. }: Report) -> Result<(), BoxError> {
        self.note(format!("{} on {} {count}", identity.binary, identity.host));
        Ok(())
    }
}

async fn start(
    transport: &Transport,
    spy: Spy,
    report_interval: Duration,
) -> Result<Service<Spy>, BoxError> {
    let extra = Endpoint::new(Version::DEFAULT).method("extra", async |_, _: Json| Ok("extra"));
    Service::builder(transport, Identity::new("spy", "spies").host("h1"))
        .liveness(Liveness { report_interval, ..Liveness::default() })
        .server(|server| server.endpoint(extra))
        .start(spy)
        .await
}

fn names(events: &[(String, u64)]) -> Vec<&str> {
    events.iter().map(|(event, _)| event.as_str()).collect()
}

#[test]
fn the_host_is_the_machines_name_by_default() {
    assert_eq!(gethostname::gethostname(), *Identity::new("spy", "spies").host);
}

#[tokio::test(start_paused = true)]
async fn hooks_surround_the_serving_and_a_stop_waits_for_a_periodic_task() {
    let (transport, mut log) = (Transport::in_memory(), Log::new());
    let tasks = || {
        let task = Periodic::new("slow", HOUR, async |spy: Arc<Spy>, _| {
            sleep(30 * SECOND).await;
            spy.note("task done");
            Ok(())
        });
        vec![task.run_immediately()]
    };
    let service = start(&transport, Spy::new(&log, tasks), Duration::ZERO).await.unwrap();
    let client = Client::new(&transport, Target::new("spies").server("h1"));
    for method in ["main", "extra"] {
        assert_eq!(client.call::<String>(&Context::new(), method, &()).await.unwrap(), method);
    }
    service.stop().await;
    assert_eq!(names(&log.take()), ["before start", "after start", "task done", "after stop"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_start_cleans_up() {
    let (transport, mut log) = (Transport::in_memory(), Log::new());
    let spy = Spy { fails_after_start: true, ..Spy::new(&log, Vec::new) };
    assert_eq!(start(&transport, spy, SECOND).await.err().unwrap().to_string(), "no disk");
    assert_eq!(names(&log.after(HOUR).await), ["before start", "after start", "after stop"]);
}

#[tokio::test(start_paused = true)]
async fn periodic_tasks_keep_their_spacing_through_errors_panics_and_slow_neighbours() {
    let mut log = Log::new();
    let tasks = || {
        vec![
            Periodic::new("slow", 10 * SECOND, async |spy: Arc<Spy>, _| {
                spy.note("slow");
                sleep(25 * SECOND).await;
                Ok(())
            }),
            Periodic::new("fails", 15 * SECOND, async |spy: Arc<Spy>, context: Context| {
                spy.note("fails");
                assert!(context.is_admin() && context.request_id().is_some());
                Err("again".into())
            }),
            Periodic::new("panics", 18 * SECOND, async |spy: Arc<Spy>, _| {
                spy.note("panics");
                panic!("again")
            })
            .run_immediately(),
        ]
    };
    let _service =
        start(&Transport::in_memory(), Spy::new(&log, tasks), Duration::ZERO).await.unwrap();
    let events = log.after(50 * SECOND).await;
    let times = |task| {
        events.iter().filter(|(event, _)| event == task).map(|(_, at)| *at).collect::<Vec<_>>()
    };
    assert_eq!(times("slow"), [10, 40]);
    assert_eq!(times("fails"), [15, 30, 45]);
    assert_eq!(times("panics"), [0, 18, 36]);
}

#[tokio::test(start_paused = true)]
async fn reports_come_at_each_interval_while_the_manager_works() {
    let mut log = Log::new();
    let service =
        start(&Transport::in_memory(), Spy::new(&log, Vec::new), 10 * SECOND).await.unwrap();
    assert_eq!(
        log.after(15 * SECOND).await[2..],
        [("spy on h1 1".into(), 0), ("spy on h1 2".into(), 10)]
    );
    service.manager().working.store(false, Ordering::Relaxed);
    assert_eq!(log.after(20 * SECOND).await, []);
    service.manager().working.store(true, Ordering::Relaxed);
    assert_eq!(log.after(10 * SECOND).await, [("spy on h1 3".into(), 40)]);
}

#[tokio::test(start_paused = true)]
async fn logs_carry_the_request_id_and_no_secret() {
    let file = tempfile::NamedTempFile::new().unwrap();
    // Globally, since tracing caches a callsite's interest across the threads of other tests.
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_writer(Mutex::new(file.reopen().unwrap()))
        .init();

    let world = World::in_memory();
    let _server = world.serve("a", 1).await;
    let context = Context::new().with("auth_token", "swordfish");
    world.shop.echo(&context, json!("swordfish")).await.unwrap();
    world
        .shop
        .untyped()
        .call::<Json>(&context, "work", &json!({"job": "swordfish"}))
        .await
        .unwrap_err();
    let transport = Transport::new("rabbit://user:swordfish@host").unwrap();
    tracing::info!(?context, client = ?Client::new(&transport, Target::new("t")));

    let log = std::fs::read_to_string(file.path()).unwrap();
    let span = format!(r#"rpc{{method="work" request_id="{}"}}"#, context.request_id().unwrap());
    assert!(log.contains(&span) && !log.contains("swordfish"), "{log}");
}
