//! Messages that no [`Client`](crate::Client) would send.

use std::time::Duration;

use arneb_oslo::exceptions::ValueError;
use arneb_oslo::{Json, Version, envelope};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use crate::deadline::Deadline;
use crate::notify::{Listener, Verdict};
use crate::transport::Route;
use crate::{Client, Context, Endpoint, Error, Server, Target, Transport};

const LONG: Duration = Duration::from_secs(3600);

/// A server with `concurrency` slots, whose `run` reports its `name` and takes a second
struct Rig {
    transport: Transport,
    server: Server,
    ran: mpsc::UnboundedReceiver<Value>,
}

impl Rig {
    async fn start(transport: &Transport, concurrency: u16) -> Self {
        let (report, ran) = mpsc::unbounded_channel();
        let endpoint = Endpoint::new(Version::DEFAULT).method("run", move |_, mut args: Value| {
            _ = report.send(args["name"].take());
            async {
                sleep(Duration::from_secs(1)).await;
                Ok(())
            }
        });
        let server =
            Server::builder(transport, "t", "s").endpoint(endpoint).concurrency(concurrency);
        Self { transport: transport.clone(), server: server.start().await.unwrap(), ran }
    }

    async fn send(&self, key: &str, body: impl Into<Vec<u8>>) {
        let address = self.transport.topology().topic("openstack", key, None).unwrap();
        self.transport
            .publish(Route::Cast(&address), body.into(), Deadline::after(LONG))
            .await
            .unwrap();
    }

    async fn cast(&self, name: &str, unique_id: &str) {
        self.send(
            "t",
            json!({"method": "run", "args": {"name": name}, "_unique_id": unique_id}).to_string(),
        )
        .await;
    }

    /// Returns the names of what has run, once nothing more does
    async fn ran(&mut self) -> Vec<Value> {
        let mut names = Vec::new();
        while let Ok(Some(name)) = timeout(LONG, self.ran.recv()).await {
            names.push(name);
        }
        names
    }
}

#[tokio::test(start_paused = true)]
async fn unreadable_messages_are_rejected_and_the_server_goes_on() {
    let mut rig = Rig::start(&Transport::in_memory(), 1).await;
    let later_envelope = br#"{"oslo.version": "2.1", "oslo.message": "{\"method\": \"run\"}"}"#;
    for body in
        [&b""[..], b"\xff\xfe", b"[]", b"{\"args\": {}}", &envelope::seal("{"), later_envelope]
    {
        rig.send("t", body).await;
    }
    rig.cast("good", "1").await;
    assert_eq!(rig.ran().await, ["good"]);
}

#[tokio::test(start_paused = true)]
async fn the_caller_of_an_unreadable_call_is_told_why() {
    let rig = Rig::start(&Transport::in_memory(), 1).await;
    let mut call = rig
        .transport
        .expect_reply(Route::Reply { queue: "" }, Deadline::after(LONG), None)
        .await
        .unwrap();
    let bad = json!({"method": "run", "args": null, "_msg_id": call.msg_id, "_reply_q": call.reply_queue});
    rig.send("t", bad.to_string()).await;
    let ValueError(message) = call.answer().await.unwrap().outcome.unwrap_err().downcast().unwrap();
    assert!(message.contains("`args` is not an object"), "{message}");
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_reply_fails_its_call_at_once() {
    let transport = Transport::in_memory();
    let mut call = transport
        .expect_reply(Route::Reply { queue: "" }, Deadline::after(LONG), None)
        .await
        .unwrap();
    let route = Route::Reply { queue: call.reply_queue };
    for body in
        [json!("for nobody"), json!({"_msg_id": call.msg_id, "failure": "?", "ending": true})]
    {
        transport.publish(route, body.to_string().into(), Deadline::after(LONG)).await.unwrap();
    }
    assert!(matches!(call.answer().await.unwrap().outcome, Err(Error::Decode(_))));
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_runs_once_whether_the_first_is_running_or_done() {
    let mut rig = Rig::start(&Transport::in_memory(), 4).await;
    rig.cast("first", "1").await;
    rig.cast("while running", "1").await;
    assert_eq!(rig.ran().await, ["first"]);
    rig.cast("afterwards", "1").await;
    rig.cast("another", "2").await;
    assert_eq!(rig.ran().await, ["another"]);

    rig.server.stop().await;
    assert_eq!(
        Rig::start(&rig.transport, 4).await.ran().await,
        [""; 0],
        "every copy was acknowledged"
    );
}

#[tokio::test(start_paused = true)]
async fn replies_to_a_vanished_queue_hold_no_slot() {
    let rig = Rig::start(&Transport::in_memory(), 2).await;
    for id in ["1", "2"] {
        rig.send("t", json!({"method": "run", "_msg_id": id, "_reply_q": "vanished"}).to_string())
            .await;
    }
    let started = Instant::now();
    Client::new(&rig.transport, Target::new("t"))
        .call::<Json>(&Context::new(), "run", &())
        .await
        .unwrap();
    assert_eq!(started.elapsed().as_secs(), 2, "one second behind the others, and one of its own");
    rig.server.stop().await;
    assert_eq!(started.elapsed().as_secs(), 2, "nor do they hold up a stop");
}

#[tokio::test(start_paused = true)]
async fn a_reply_waits_for_its_queue_to_come_back() {
    let rig = Rig::start(&Transport::in_memory(), 1).await;
    rig.send("t", json!({"method": "run", "_msg_id": "1", "_reply_q": "late"}).to_string()).await;
    sleep(Duration::from_secs(30)).await;

    let (sink, mut replies) = mpsc::unbounded_channel();
    let queue = rig.transport.topology().pool_queue("late", Vec::new()).unwrap();
    let _subscription = rig.transport.subscribe(queue, 1, sink).await.unwrap();
    let mut reply = timeout(LONG, replies.recv()).await.unwrap().unwrap();
    assert!(crate::payload::take(&mut reply).unwrap().contains(r#""ending": true"#));
}

#[tokio::test(start_paused = true)]
async fn a_listener_skips_duplicates_and_what_it_cannot_read() {
    let mut rig = Rig::start(&Transport::in_memory(), 1).await;
    let (report, ran) = mpsc::unbounded_channel();
    rig.ran = ran;
    let listener = Listener::builder(&rig.transport).start(move |notification| {
        _ = report.send(notification.event_type.into());
        async { Verdict::Handled }
    });
    let _listener = listener.await.unwrap();

    let notification = |event: &str, priority: &str, id: &str| {
        let time = "2031-05-06 07:08:09";
        json!({"message_id": "m", "event_type": event, "priority": priority, "timestamp": time, "_unique_id": id})
    };
    for body in [
        json!(7),
        notification("a", "INFO", "1"),
        notification("b", "INFO", "1"),
        notification("c", "LOUD", "2"),
    ] {
        rig.send("notifications.info", body.to_string()).await;
    }
    assert_eq!(rig.ran().await, ["a"]);
}
