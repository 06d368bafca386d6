//! What the broker promises in AMQP 0-9-1, in each of the other protocols.

mod caller;

use std::io::{Read, Write};
use std::time::Duration;

use arneb_speakers::{Login, Speaker};
use arneb_testing::Client;
use serde_json::json;

use crate::harness::{Broker, arneb, eventually, http_get};
use crate::management::{Http, column};
pub(crate) use caller::{Caller, make_queue, queue_of, read_queue};

const LISTENERS: [&str; 3] = ["--stomp=127.0.0.1:0", "--mqtt=127.0.0.1:0", "--stream=127.0.0.1:0"];

fn start(flags: &[&str]) -> Broker {
    let broker = Broker::start_with(&[&LISTENERS, flags].concat());
    Speaker::ALL.into_iter().for_each(|speaker| make_queue(&mut broker.client(), speaker));
    broker
}

fn call(broker: &Broker, speaker: Speaker, user: &str) -> Caller {
    Caller::connect(speaker, broker.address(speaker.listener()), Login { user, ..Login::GUEST })
}

/// For a broker that is expected to say no more. A slow one can only make this pass
fn assert_none_acknowledged(mut caller: Caller) {
    caller.stream.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    assert_eq!(caller.wait_for(1), [0; 0]);
}

#[test]
fn a_listener_is_off_unless_it_is_named() {
    let listeners = |broker: Broker| column(&broker.api("overview")["listeners"], "protocol");
    assert_eq!(listeners(Broker::start()), json!(["amqp", "http"]));
    let all = listeners(start(&["--web-stomp=127.0.0.1:0", "--web-mqtt=127.0.0.1:0"]));
    for name in ["stomp", "mqtt", "stream", "http/web-stomp", "http/web-mqtt"] {
        assert!(all.as_array().unwrap().contains(&name.into()), "{all}");
    }
}

#[test]
fn a_kill_loses_nothing_that_was_acknowledged() {
    let mut broker = start(&[]);
    for speaker in Speaker::ALL {
        let mut caller = call(&broker, speaker, "guest");
        caller.send(1..=2000, 1000).unwrap();
        caller.wait_for(1000);
        let client = broker.crash_and_restart();
        let (acknowledged, kept) = (caller.wait_for(2000), read_queue(client, speaker));
        assert!(acknowledged.len() >= 1000 && kept.starts_with(&acknowledged), "{speaker:?}");
    }
}

#[test]
fn a_wrong_password_and_a_missing_right_or_topic_permission_are_refused() {
    let broker = start(&[]);
    let admin = Http::user(&broker, "guest");
    ["reader", "limited", "writer"].iter().for_each(|user| admin.add_user(user, ""));
    admin.permit("reader", [".*", "^mqtt-", ".*"]);
    admin.must(
        "PUT topic-permissions/%2F/limited",
        json!({"exchange": "amq.topic", "write": "^other$", "read": ".*"}),
    );
    for speaker in Speaker::ALL {
        let wrong = Login { user: "writer", password: "wrong" };
        let mut refused = vec![
            Caller::connect(speaker, broker.address(speaker.listener()), wrong),
            call(&broker, speaker, "reader"),
        ];
        refused.extend(
            matches!(speaker, Speaker::Mqtt { .. }).then(|| call(&broker, speaker, "limited")),
        );
        for mut caller in refused {
            _ = caller.send(7..=7, 100);
            assert_none_acknowledged(caller);
        }
        assert!(call(&broker, speaker, "writer").deliver(2), "{speaker:?}");
        assert_eq!(read_queue(broker.client(), speaker), [1, 2], "{speaker:?}");
    }
}

#[test]
fn the_limits_on_a_message_and_on_a_users_connections_hold() {
    let broker = start(&["--max-message-size", "2KiB"]);
    let admin = Http::user(&broker, "guest");
    admin.add_user("none", "");
    admin.must("PUT user-limits/none/max-connections", json!({"value": 0}));
    for speaker in Speaker::ALL {
        for (user, len) in [("guest", 4000), ("none", 100)] {
            let mut caller = call(&broker, speaker, user);
            _ = caller.send(7..=7, len);
            assert_none_acknowledged(caller);
        }
        assert!(call(&broker, speaker, "guest").deliver(1), "{speaker:?}");
        assert_eq!(read_queue(broker.client(), speaker), [1], "{speaker:?}");
    }
}

#[test]
fn an_alarm_blocks_their_publishers() {
    let broker = start(&["--disk-free-limit", "1000TiB"]);
    for speaker in Speaker::ALL {
        let mut caller = call(&broker, speaker, "guest");
        caller.send(1..=1, 100).unwrap();
        eventually("it is blocked", || {
            column(&broker.api("connections"), "state") == json!(["blocked"])
        });
        assert_none_acknowledged(caller);
        eventually("it has gone", || broker.api("connections") == json!([]));
        assert_eq!(broker.client().count(&queue_of(speaker)), Some(0));
    }
}

#[test]
fn a_backlog_that_is_larger_than_the_memory_limit_goes_to_disk() {
    const COUNT: u16 = 200;
    let broker = start(&["--memory-limit", "32MiB"]);
    for speaker in Speaker::ALL {
        let mut caller = call(&broker, speaker, "guest");
        caller.send(1..=COUNT, 60_000).unwrap();
        assert_eq!(caller.wait_for(COUNT.into()).len(), usize::from(COUNT), "{speaker:?}");
    }
    eventually("most of it has left memory", || broker.segment_bytes() > 48 << 20);
    for speaker in Speaker::ALL {
        assert!(read_queue(broker.client(), speaker).into_iter().eq(1..=COUNT), "{speaker:?}");
    }
}

#[test]
fn the_api_and_the_metrics_show_their_connections_and_the_api_closes_them() {
    let broker = start(&[]);
    let names = ["STOMP 1.2", "MQTT 5.0", "MQTT 5.0", "AMQP 1.0", "stream"];
    for (count, (speaker, name)) in (1..).zip(Speaker::ALL.into_iter().zip(names)) {
        let mut caller = call(&broker, speaker, "guest");
        assert!(caller.deliver(1));
        eventually("it alone is listed", || {
            column(&broker.api("connections"), "protocol") == json!([name])
        });
        let metrics = http_get(broker.http, "/metrics").1;
        assert!(metrics.contains("\nrabbitmq_connections 1\n"), "{metrics}");
        assert!(
            metrics.contains(&format!("\narneb_connections{{protocol=\"{name}\"}} 1\n")),
            "{metrics}"
        );
        assert_eq!(broker.api("overview")["message_stats"]["publish"], count);
        Http::user(&broker, "guest").delete("connections/username/guest");
        caller.stream.read_to_end(&mut Vec::new()).unwrap();
    }
}

#[test]
fn the_benchmark_speaks_each_and_leaves_nothing_behind() {
    let broker = Broker::start_with(&LISTENERS);
    for (scheme, listener) in
        [("stomp", "stomp"), ("mqtt", "mqtt"), ("amqp10", "amqp"), ("stream", "stream")]
    {
        let scenarios = ["stream16", "acked1k", "durable1k", "backlog"];
        let scenarios = &scenarios[..if scheme == "mqtt" { 3 } else { 4 }];
        let url = format!("--url={scheme}://{}", broker.address(listener));
        let output = arneb()
            .args(["bench", &scenarios.join(","), &url, "--seconds=0.05", "--mib=1", "--json"])
            .output()
            .unwrap();
        assert!(output.status.success(), "{scheme}: {}", String::from_utf8_lossy(&output.stderr));
        let reports =
            serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
        assert_eq!(
            reports.filter(|it| it.as_ref().unwrap()["count"].as_u64() > Some(0)).count(),
            scenarios.len()
        );
        eventually("its queues are gone", || broker.api("queues") == json!([]));
    }
}

#[test]
fn a_bad_frame_ends_only_its_own_connection() {
    let broker = start(&[]);
    let admin = Http::user(&broker, "guest");
    admin.add_user("other", "");
    for speaker in Speaker::ALL {
        let mut bystander = call(&broker, speaker, "other");
        for greeting in [Vec::new(), speaker.greeting(Login::GUEST)] {
            let mut stream = Client::bare(broker.address(speaker.listener())).unwrap().stream;
            stream
                .write_all(&[&greeting[..], b"\xff\xff\xff\xff\xff\xff\n\xff\n"].concat())
                .unwrap();
            stream.read_to_end(&mut Vec::new()).unwrap();
        }
        assert!(bystander.deliver(3), "{speaker:?}");
    }
}
