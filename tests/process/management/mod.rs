//! The HTTP port: the management API, definitions, metrics and the console's defences.

mod access;
mod browsers;
mod ctl;
mod definitions;
mod first_user;
mod identity;
mod messages;
mod metrics;
mod migrating;
mod monitors;
mod objects;
mod rights;
mod rpc;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use arneb_testing::{Client, Failure, Login};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::harness::Broker;

const PASSWORD: &str = "guest";
/// Markup, quotes, a path, an escape sequence and a line of its own
const HOSTILE: &str = "<b>\"a\\\"/../%2F?#\u{1b}[2J\né";

/// A client of the HTTP port that sends these headers
#[derive(Clone)]
pub(crate) struct Http {
    address: SocketAddr,
    headers: String,
}

pub(crate) struct Answer {
    pub(crate) status: u16,
    head: String,
    pub(crate) text: String,
}

impl Answer {
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("{}{}", self.head, self.text))
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    #[track_caller]
    pub(crate) fn assert_refused(&self, status: u16, reason: &str) {
        assert_eq!(self.status, status, "{}", self.text);
        assert!(self.json()["reason"].as_str().unwrap().contains(reason), "{}", self.text);
    }
}

impl Http {
    pub(crate) fn anonymous(broker: &Broker) -> Self {
        Self { address: broker.http, headers: String::new() }
    }

    pub(crate) fn user(broker: &Broker, name: &str) -> Self {
        Self::anonymous(broker).as_user(name)
    }

    fn as_user(&self, name: &str) -> Self {
        let login = BASE64_STANDARD.encode(format!("{name}:{PASSWORD}"));
        self.with("authorization", &format!("Basic {login}"))
    }

    pub(crate) fn with(&self, header: &str, value: &str) -> Self {
        Self { headers: format!("{}{header}: {value}\r\n", self.headers), ..*self }
    }

    /// `request` is a method and a whole path
    fn send(&self, request: &str, body: &str) -> Answer {
        let mut stream = TcpStream::connect(self.address).unwrap();
        let length = if body.is_empty() {
            String::new()
        } else {
            format!("content-length: {}\r\n", body.len())
        };
        let request = format!("{request} HTTP/1.0\r\n{}{length}\r\n{body}", self.headers);
        stream.write_all(request.as_bytes()).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        let (head, text) = reply.split_once("\r\n\r\n").unwrap();
        Answer { status: head[9..12].parse().unwrap(), head: head.into(), text: text.into() }
    }

    /// `request` is a method and a path under `/api`
    pub(crate) fn call(&self, request: &str, body: Value) -> Answer {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.send(&request.replacen(' ', " /api/", 1), &body)
    }

    #[track_caller]
    pub(crate) fn must(&self, request: &str, body: Value) -> Answer {
        let answer = self.call(request, body);
        assert!(answer.status < 300, "{request}: {} {}", answer.status, answer.text);
        answer
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Value {
        self.must(&format!("GET {path}"), Value::Null).json()
    }

    #[track_caller]
    pub(crate) fn delete(&self, path: &str) {
        self.must(&format!("DELETE {path}"), Value::Null);
    }

    /// Adds a user who may do everything in `/`
    pub(crate) fn add_user(&self, name: &str, tags: &str) {
        self.must(&format!("PUT users/{name}"), json!({"password": PASSWORD, "tags": tags}));
        self.permit(name, [".*"; 3]);
    }

    pub(crate) fn permit(&self, user: &str, [configure, write, read]: [&str; 3]) {
        let rights = json!({"configure": configure, "write": write, "read": read});
        self.must(&format!("PUT permissions/%2F/{user}"), rights);
    }
}

/// A broker, and its administrator's clients
pub(crate) fn start() -> (Broker, Http, Client) {
    let broker = Broker::start();
    let (http, client) = (Http::user(&broker, "guest"), broker.client());
    (broker, http, client)
}

pub(crate) fn connect(broker: &Broker, user: &str) -> Result<Client, Failure> {
    Client::connect_as(broker.amqp, Login { user, password: PASSWORD, ..Login::default() })
}

fn escaped(name: &str) -> String {
    name.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

/// One field of each object of a list
pub(crate) fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}
