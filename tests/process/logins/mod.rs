//! Logins with tokens and at a web service. The suite `ldap` of `interop/` has a real directory.

mod http;
mod oauth2;

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::{fs, thread};

use arneb_testing::{Client, Failure, Login};

use crate::harness::Broker;

/// Serves GETs. `answer` is given each one's path and query
fn serve(answer: impl Fn(&str) -> String + Send + Sync + 'static) -> SocketAddr {
    let (listener, answer) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(answer));
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let answer = answer.clone();
            thread::spawn(move || {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
                let body = answer(head.first()?.split(' ').nth(1)?);
                write!(
                    stream,
                    "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                    body.len()
                )
                .ok()
            });
        }
    });
    address
}

fn start(logins: &str) -> Broker {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("logins.conf");
    fs::write(&file, logins).unwrap();
    Broker::start_with(&["--logins", file.to_str().unwrap()])
}

fn log_in(broker: &Broker, user: &str, password: &str) -> Result<Client, Failure> {
    Client::connect_as(broker.amqp, Login { user, password, ..Login::default() })
}
