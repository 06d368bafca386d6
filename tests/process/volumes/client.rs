//! A client of the Block Storage API.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::{Request, Response};

use crate::harness::eventually;

pub(super) const NO_BODY: Value = Value::Null;
const UNFINISHED: &[&str] = &[
    "backing-up",
    "restoring-backup",
    "creating",
    "downloading",
    "uploading",
    "deleting",
    "extending",
    "reverting",
    "restoring",
    "retyping",
];

#[derive(Clone)]
pub(super) struct Api {
    /// Changes when the API is started again
    address: Arc<Mutex<String>>,
    headers: Vec<(&'static str, String)>,
    agent: Agent,
}

impl Api {
    /// An administrator of the project `demo`, at the latest version
    pub(super) fn at(address: Arc<Mutex<String>>) -> Self {
        let agent = Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
        Self { address, headers: Vec::new(), agent }
            .with_header("content-type", "application/json")
            .with_token("me:demo")
            .with_version("latest")
    }

    pub(super) fn with_header(&self, name: &'static str, value: &str) -> Self {
        let mut other = self.clone();
        other.headers.retain(|(known, _)| *known != name);
        other.headers.push((name, value.into()));
        other
    }

    pub(super) fn with_token(&self, token: &str) -> Self {
        self.with_header("x-auth-token", token)
    }

    pub(super) fn with_version(&self, version: &str) -> Self {
        self.with_header("openstack-api-version", &format!("volume {version}"))
    }

    pub(super) fn url(&self) -> String {
        format!("http://{}/v3", self.address.lock().unwrap())
    }

    /// `line` is a method and a path, such as `GET /volumes`
    pub(super) fn exchange(&self, line: &str, body: &str) -> Result<Response<Value>, ureq::Error> {
        let (method, path) = line.split_once(' ').unwrap();
        let mut request = Request::builder().method(method).uri(self.url() + path);
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        let (head, mut body) = self.agent.run(request.body(body).unwrap())?.into_parts();
        let bytes = body.read_to_vec()?;
        let json = if bytes.is_empty() { NO_BODY } else { serde_json::from_slice(&bytes).unwrap() };
        Ok(Response::from_parts(head, json))
    }

    pub(super) fn try_send(&self, line: &str, body: Value) -> Result<(u16, Value), ureq::Error> {
        let text = if body.is_null() { String::new() } else { body.to_string() };
        self.exchange(line, &text).map(|reply| (reply.status().as_u16(), reply.into_body()))
    }

    #[track_caller]
    pub(super) fn send(&self, line: &str, body: Value) -> (u16, Value) {
        self.try_send(line, body).unwrap()
    }

    #[track_caller]
    pub(super) fn must(&self, status: u16, line: &str, body: Value) -> Value {
        let (answered, reply) = self.send(line, body.clone());
        assert_eq!(answered, status, "{line} {body} got {reply}");
        reply
    }

    #[track_caller]
    pub(super) fn get(&self, path: &str) -> Value {
        self.must(200, &format!("GET {path}"), NO_BODY)
    }

    /// Returns the message of a refusal, whose body must be as Cinder's
    #[track_caller]
    pub(super) fn refusal(&self, status: u16, line: &str, body: Value) -> String {
        let key = match status {
            400 => "badRequest",
            401 => "unauthorized",
            403 => "forbidden",
            404 => "itemNotFound",
            409 => "conflictingRequest",
            413 => "overLimit",
            501 => "notImplemented",
            503 => "serviceUnavailable",
            _ => "computeFault",
        };
        let fault = &self.must(status, line, body)[key];
        assert_eq!(fault["code"], status);
        text(&fault["message"])
    }

    /// Returns every project's records, such as `volumes`
    #[track_caller]
    pub(super) fn all(&self, collection: &str) -> Vec<Value> {
        items(&self.get(&format!("/{collection}/detail?all_tenants=1"))[collection])
    }

    #[track_caller]
    pub(super) fn begin_create(&self, fields: Value) -> String {
        text(&self.must(202, "POST /volumes", json!({"volume": fields}))["volume"]["id"])
    }

    /// Returns the id of a new volume, once it is available
    #[track_caller]
    pub(super) fn create(&self, fields: Value) -> String {
        let id = self.begin_create(fields);
        assert_eq!(self.volume(&id)["status"], "available");
        id
    }

    /// Returns the user message of a create that is accepted and then fails
    #[track_caller]
    pub(super) fn failure_to_create(&self, fields: Value) -> String {
        let id = self.begin_create(fields);
        assert_eq!(self.volume(&id)["status"], "error");
        self.message_about(&id)
    }

    #[track_caller]
    pub(super) fn message_about(&self, id: &str) -> String {
        text(&self.get(&format!("/messages?resource_uuid={id}"))["messages"][0]["user_message"])
    }

    #[track_caller]
    pub(super) fn begin_snapshot(&self, volume_id: &str) -> String {
        let body = json!({"snapshot": {"volume_id": volume_id}});
        text(&self.must(202, "POST /snapshots", body)["snapshot"]["id"])
    }

    #[track_caller]
    pub(super) fn take_snapshot(&self, volume_id: &str) -> String {
        let id = self.begin_snapshot(volume_id);
        assert_eq!(self.settled("snapshot", &id)["status"], "available");
        id
    }

    /// Deletes a volume or a snapshot, and waits until it is gone
    #[track_caller]
    pub(super) fn delete(&self, kind: &str, id: &str) {
        self.must(202, &format!("DELETE /{kind}s/{id}?cascade=true"), NO_BODY);
        assert_eq!(self.settled(kind, id), Value::Null);
    }

    /// Returns the volume once an action that is accepted has finished
    #[track_caller]
    pub(super) fn act(&self, id: &str, body: Value) -> Value {
        self.must(202, &action(id), body);
        self.volume(id)
    }

    #[track_caller]
    pub(super) fn volume(&self, id: &str) -> Value {
        self.settled("volume", id)
    }

    /// Waits until nothing is under way on a volume or a snapshot. It is null if it is gone.
    #[track_caller]
    pub(super) fn settled(&self, kind: &str, id: &str) -> Value {
        let mut record = Value::Null;
        eventually(&format!("{kind} {id} has settled"), || {
            let (status, mut reply) = self.send(&format!("GET /{kind}s/{id}"), NO_BODY);
            assert!(matches!(status, 200 | 404), "{reply}");
            record = reply[kind].take();
            !is_unfinished(&record)
        });
        record
    }

    #[track_caller]
    pub(super) fn create_type(&self, name: &str, extra_specs: Value) {
        let body = json!({"volume_type": {"name": name, "extra_specs": extra_specs}});
        self.must(200, "POST /types", body);
    }

    #[track_caller]
    pub(super) fn set_quota(&self, limits: Value) {
        self.must(200, "PUT /os-quota-sets/demo", json!({"quota_set": limits}));
    }

    #[track_caller]
    pub(super) fn lift_quota(&self) {
        self.set_quota(json!({"volumes": -1, "snapshots": -1, "gigabytes": -1}));
    }
}

pub(super) fn action(volume_id: &str) -> String {
    format!("POST /volumes/{volume_id}/action")
}

pub(super) fn is_unfinished(record: &Value) -> bool {
    UNFINISHED.iter().any(|status| record["status"] == *status)
        || record["migration_status"] == "migrating"
}

#[track_caller]
pub(super) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text")).into()
}

#[track_caller]
pub(super) fn items(value: &Value) -> Vec<Value> {
    value.as_array().unwrap_or_else(|| panic!("{value} is no list")).clone()
}

#[track_caller]
pub(super) fn assert_says(message: &str, part: &str) {
    assert!(message.contains(part), "{message:?} lacks {part:?}");
}
