//! The PROXY protocol, with each test as the load balancer.

use std::io::{Read, Write};
use std::net::SocketAddr;

use arneb_testing::{Client, Failure, Login};

use crate::harness::Broker;

pub(crate) const FROM_AFAR: &[u8] = b"PROXY TCP4 203.0.113.7 192.0.2.1 40000 5672\r\n";
pub(crate) const FROM_HERE: &[u8] = b"PROXY TCP4 127.0.0.1 127.0.0.1 40000 5672\r\n";
const FROM_AFAR_IN_VERSION_2: &[u8] =
    b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xcb\0\x71\x08\xc0\0\x02\x01\x9c\x41\x16\x28";

/// Logs in as guest
pub(crate) fn connect(address: SocketAddr, header: &[u8]) -> Result<Client, Failure> {
    let mut client = Client::bare(address)?;
    client.stream.write_all(header)?;
    client.log_in(Login::default())
}

#[test]
fn a_connection_is_listed_with_the_address_in_its_header() {
    let broker = Broker::start_with(&["--proxy-protocol", "--loopback-users=none"]);
    let _clients = [FROM_AFAR, FROM_AFAR_IN_VERSION_2].map(|it| connect(broker.amqp, it).unwrap());
    let connections = broker.api("connections");
    let names = Vec::from_iter(connections.as_array().unwrap().iter().map(|it| &it["name"]));
    assert_eq!(
        names,
        ["203.0.113.7:40000 -> 192.0.2.1:5672", "203.0.113.8:40001 -> 192.0.2.1:5672"]
    );
}

#[test]
fn a_client_that_a_header_names_as_remote_is_not_local() {
    let broker = Broker::start_with(&["--proxy-protocol"]);
    for header in [FROM_AFAR, FROM_AFAR_IN_VERSION_2, b"PROXY UNKNOWN\r\n"] {
        assert!(matches!(connect(broker.amqp, header), Err(Failure::Closed { code: 403, .. })));
    }
    assert!(connect(broker.amqp, FROM_HERE).is_ok());
}

#[test]
fn a_header_that_is_missing_wrong_or_late_closes_only_its_own_connection() {
    let broker = Broker::start_with(&["--proxy-protocol", "--handshake-timeout=2s"]);
    let mut late = Client::bare(broker.amqp).unwrap().stream;
    late.write_all(&FROM_HERE[..20]).unwrap();
    for header in [&b""[..], b"PROXY TCP4 not an address\r\n"] {
        assert!(matches!(connect(broker.amqp, header), Err(Failure::Io(_))));
    }
    assert_eq!(late.read(&mut [0]).unwrap(), 0);
    assert!(connect(broker.amqp, FROM_HERE).is_ok());
}

#[test]
fn no_header_is_believed_unless_the_setting_is_on() {
    assert!(connect(Broker::start().amqp, FROM_HERE).is_err());
}
