use std::sync::atomic::{AtomicBool, Ordering};

use arneb_rpc::notify::{Listener, ListenerBuilder, Notification, Notifier, Priority, Verdict};
use arneb_rpc::{Context, Transport};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::support::{HOUR, Log, SECOND};

async fn record(builder: ListenerBuilder) -> (Listener, Log<Notification>) {
    let log = Log::new();
    let writer = log.writer();
    let listener = builder.start(move |notification| {
        _ = writer.send(notification);
        async { Verdict::Handled }
    });
    (listener.await.unwrap(), log)
}

async fn events(log: &mut Log<Notification>) -> Vec<String> {
    log.after(HOUR).await.into_iter().map(|notification| notification.event_type).collect()
}

async fn send(transport: &Transport, events: &[&str]) {
    for event in events {
        Notifier::new(transport, "shop.a").info(&Context::new(), event, &()).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_notification_waits_for_its_listener_and_carries_no_token() {
    let transport = Transport::in_memory();
    let context = Context::new().with("project_id", "p").with("auth_token", "secret");
    Notifier::new(&transport, "shop.a")
        .error(&context, "till.empty", &json!({"till": 3}))
        .await
        .unwrap();

    let (_listener, mut log) = record(Listener::builder(&transport)).await;
    let notification = log.next().await;
    assert_eq!(
        (notification.priority, notification.publisher_id.as_deref()),
        (Priority::Error, Some("shop.a"))
    );
    assert_eq!(notification.payload.parse::<Value>().unwrap(), json!({"till": 3}));
    assert_eq!(
        (notification.context.project_id(), notification.context.auth_token()),
        (Some("p"), None)
    );
}

#[tokio::test(start_paused = true)]
async fn a_listener_gets_only_its_topics_and_priorities() {
    let transport = Transport::in_memory();
    let (_listener, mut log) =
        record(Listener::builder(&transport).topics(["a", "b"]).priorities([Priority::Warn])).await;
    let notifier =
        Notifier::new(&transport, "shop.a").with_topics(["a", "b", "c"]).without_envelope();
    for priority in Priority::ALL {
        notifier.notify(&Context::new(), priority, priority.as_str(), &()).await.unwrap();
    }
    assert_eq!(events(&mut log).await, ["warn", "warn"]);
}

#[tokio::test(start_paused = true)]
async fn each_pool_gets_a_copy_that_its_listeners_share() {
    let transport = Transport::in_memory();
    let pool = |name| record(Listener::builder(&transport).pool(name));
    let (mut first, mut second, mut other) =
        (pool("billing").await, pool("billing").await, pool("audit").await);
    send(&transport, &["a", "b"]).await;
    assert_eq!([events(&mut first.1).await, events(&mut second.1).await], [["a"], ["b"]]);
    assert_eq!(events(&mut other.1).await, ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_stopped_pool_goes_on_collecting_and_a_tap_does_not() {
    let transport = Transport::in_memory();
    let start = async || {
        (
            record(Listener::builder(&transport).pool("p")).await,
            record(Listener::builder(&transport).tap()).await,
        )
    };
    let (pool, tap) = start().await;
    tokio::join!(pool.0.stop(), tap.0.stop());
    send(&transport, &["missed"]).await;

    let (mut pool, mut tap) = start().await;
    send(&transport, &["seen"]).await;
    assert_eq!(events(&mut pool.1).await, ["missed", "seen"]);
    assert_eq!(events(&mut tap.1).await, ["seen"]);
}

#[tokio::test(start_paused = true)]
async fn a_requeued_notification_comes_again_after_a_pause_and_is_no_duplicate() {
    let (transport, mut log, began) = (Transport::in_memory(), Log::new(), Instant::now());
    let (writer, is_first) = (log.writer(), AtomicBool::new(true));
    let listener = Listener::builder(&transport).start(move |notification| {
        _ = writer.send(format!("{} at {}", notification.event_type, began.elapsed().as_secs()));
        assert_ne!(notification.event_type, "panics");
        let verdict = if is_first.swap(false, Ordering::Relaxed) {
            Verdict::Requeue
        } else {
            Verdict::Handled
        };
        async move { verdict }
    });
    let _listener = listener.await.unwrap();
    send(&transport, &["a", "panics", "b"]).await;
    assert_eq!(log.after(HOUR).await, ["a at 0", "a at 1", "panics at 1", "b at 1"]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_handed_over_when_full_or_when_it_has_waited() {
    let (transport, mut log, began) = (Transport::in_memory(), Log::new(), Instant::now());
    let writer = log.writer();
    let listener = Listener::builder(&transport).start_batched(3, 5 * SECOND, move |batch| {
        _ = writer.send((batch.len(), began.elapsed().as_secs()));
        async { Verdict::Handled }
    });
    let _listener = listener.await.unwrap();
    send(&transport, &["a", "b", "c", "d", "e"]).await;
    assert_eq!(log.after(HOUR).await, [(3, 0), (2, 5)]);
}

#[tokio::test(start_paused = true)]
async fn a_crash_loses_no_notification_and_a_stop_repeats_none() {
    let transport = Transport::in_memory();
    let slow = || {
        Listener::builder(&transport).start(async |_| {
            sleep(10 * SECOND).await;
            Verdict::Handled
        })
    };
    send(&transport, &["a", "b"]).await;
    let crashing = slow().await.unwrap();
    sleep(SECOND).await;
    drop(crashing);
    sleep(SECOND).await;
    let stopping = slow().await.unwrap();
    sleep(SECOND).await;
    stopping.stop().await;

    let (_listener, mut log) = record(Listener::builder(&transport)).await;
    assert_eq!(events(&mut log).await, ["b"]);
}
