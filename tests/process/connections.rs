use std::io::{Read, Write};

use arneb_amqp::{HEARTBEAT, Method, PROTOCOL_HEADER, Table, Value};
use arneb_testing::{Client, Failure, Letter, Login};

use crate::frames::announcement;
use crate::harness::{Broker, arneb};

fn refusal(broker: &Broker, login: Login<'_>) -> String {
    Client::connect_as(broker.amqp, login).err().expect("the login is refused").to_string()
}

#[test]
fn plain_and_amqplain_check_the_password() {
    let broker = Broker::start();
    for mechanism in ["PLAIN", "AMQPLAIN"] {
        Client::connect_as(broker.amqp, Login { mechanism, ..Login::default() }).unwrap().close();
        let text = refusal(&broker, Login { mechanism, password: "hunter2", ..Login::default() });
        assert!(text.contains(&format!(
            "403: ACCESS_REFUSED - Login was refused using authentication mechanism {mechanism}"
        )));
        assert!(!broker.process.wait_for_log("login refused").contains("hunter2"));
    }
    assert!(
        refusal(&broker, Login { vhost: "nova", ..Login::default() })
            .ends_with("530: NOT_ALLOWED - vhost nova not found")
    );
}

#[test]
fn it_listens_on_loopback_unless_told_otherwise() {
    let help =
        String::from_utf8(arneb().args(["broker", "--help"]).output().unwrap().stdout).unwrap();
    assert!(help.contains("127.0.0.1:5672") && help.contains("127.0.0.1:15672"), "{help}");
}

#[test]
fn it_offers_rabbitmqs_capabilities_and_tuning() {
    let broker = Broker::start();
    let mut client = Client::bare(broker.amqp).unwrap();
    let start = client.greet().unwrap();
    let Method::ConnectionStart { server_properties, .. } = start.method() else {
        panic!("{start:?}")
    };
    let Some(Value::Table(capabilities)) = server_properties.get("capabilities") else {
        panic!("{start:?}")
    };
    assert_eq!(capabilities.iter().filter(|&(_, value)| value == Value::Bool(true)).count(), 9);

    let client_properties = Table::default();
    let tune = client.must(Method::ConnectionStartOk {
        client_properties,
        mechanism: "PLAIN",
        response: b"\0guest\0guest",
        locale: "",
    });
    assert_eq!(
        tune.method(),
        Method::ConnectionTune { channel_max: 2047, frame_max: 131_072, heartbeat: 60 }
    );
}

#[test]
fn tuning_past_the_offer_closes_the_socket() {
    let broker = Broker::start();
    for (channel_max, frame_max) in [(0, 8192), (2048, 8192), (1, 0), (1, 4095), (1, 131_073)] {
        let refused =
            Client::connect_as(broker.amqp, Login { channel_max, frame_max, ..Login::default() });
        assert!(
            matches!(refused, Err(Failure::Io(_))),
            "{channel_max} channels and frames of {frame_max}"
        );
    }
}

#[test]
fn another_protocol_is_told_which_one_this_is() {
    let broker = Broker::start();
    let mut stream = Client::bare(broker.amqp).unwrap().stream;
    stream.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).unwrap();
    assert_eq!(answer, PROTOCOL_HEADER);
}

#[test]
fn a_client_may_greet_with_the_header_of_0_9() {
    let broker = Broker::start();
    let mut client = Client::bare(broker.amqp).unwrap();
    client.stream.write_all(b"AMQP\x01\x01\x00\x09").unwrap();
    assert_eq!(client.event().unwrap().method().name(), "connection.start");
}

#[test]
fn a_stalled_handshake_is_dropped() {
    let broker = Broker::start_with(&["--handshake-timeout", "1s"]);
    let mut client = Client::bare(broker.amqp).unwrap();
    client.greet().unwrap();
    assert_eq!(client.stream.read(&mut [0]).unwrap(), 0);
    broker.process.wait_for_log("the handshake took too long");
}

#[test]
fn channels_are_many_and_limited() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.queue("q", &[]);
    for number in 2..=2047 {
        client.open_channel(number).unwrap();
        client.fill("q", &["m"]);
    }
    assert_eq!(client.count("q"), Some(2046));
    let text = client.open_channel(2048).unwrap_err().to_string();
    assert!(
        text.starts_with(
            "channel 0 closed with 530: NOT_ALLOWED - number of channels opened (2047)"
        ),
        "{text}"
    );
}

#[test]
fn a_client_that_closes_is_answered_until_it_hangs_up() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.channel = 0;
    for _ in 0..2 {
        client.must(Method::ConnectionClose { code: 200, text: b"", class: 0, method: 0 });
    }
}

#[test]
fn a_wrong_request_closes_its_own_channel_only() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.queue("q", &[]);
    client.consume("q", "c", &[]);
    client.open_channel(2).unwrap();
    client
        .try_publish([
            Letter::to("q", "before"),
            Letter::to("q", "x").via("nowhere"),
            Letter::to("q", "after"),
        ])
        .unwrap();
    assert_eq!(client.delivery().text(), "before");
    assert_eq!(client.channel_error(), "NOT_FOUND - no exchange 'nowhere' in vhost '/'");

    client.fill("q", &["again"]);
    assert_eq!(client.delivery().text(), "again");
}

#[test]
fn a_silent_client_is_dropped_and_its_messages_return() {
    let broker = Broker::start();
    let mut silent =
        Client::connect_as(broker.amqp, Login { heartbeat: 1, ..Login::default() }).unwrap();
    silent.queue("q", &[]);
    silent.fill("q", &["m"]);
    silent.get("q").unwrap();
    let mut other = broker.client();
    other.consume("q", "c", &[]);

    assert!(other.delivery().is_redelivered());
    assert!(matches!(silent.event(), Err(Failure::Io(_))));
    assert!(silent.heartbeat_count >= 1);
}

#[test]
fn a_client_that_only_publishes_gets_heartbeats_too() {
    let broker = Broker::start();
    let mut client =
        Client::connect_as(broker.amqp, Login { heartbeat: 1, ..Login::default() }).unwrap();
    let mut stream = client.stream.try_clone().unwrap();
    let flood = announcement(1, 0).repeat(10_000);
    let mut heard = [0; 8];
    std::thread::scope(|scope| {
        let listening = scope.spawn(|| client.stream.read_exact(&mut heard).unwrap());
        while !listening.is_finished() {
            stream.write_all(&flood).unwrap();
        }
    });
    assert_eq!(heard, HEARTBEAT);
}

#[test]
fn heartbeats_keep_an_idle_connection_open() {
    let broker = Broker::start();
    let mut client =
        Client::connect_as(broker.amqp, Login { heartbeat: 1, ..Login::default() }).unwrap();
    for _ in 0..4 {
        let mut heartbeat = [0; 8];
        client.stream.read_exact(&mut heartbeat).unwrap();
        assert_eq!(heartbeat, HEARTBEAT);
        client.stream.write_all(&HEARTBEAT).unwrap();
    }
    assert_eq!(client.count("q"), None);
}
