//! One path of the management API.

use hyper::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::call::{Answer, Call, JSON};
use super::{Api, Way};
use crate::Error;
use crate::text::Escaped;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// A path of the management API, with its query
pub struct Resource<'a> {
    api: &'a Api,
    path: &'a [&'a str],
    query: Vec<String>,
    reason: Option<String>,
}

impl<'a> Resource<'a> {
    pub(super) fn new(api: &'a Api, path: &'a [&'a str]) -> Self {
        Self { api, path, query: Vec::new(), reason: None }
    }

    /// Adds a parameter
    pub fn query(mut self, key: &str, value: impl ToString) -> Self {
        self.query.push(format!("{key}={}", utf8_percent_encode(&value.to_string(), RESERVED)));
        self
    }

    /// What a client is told when its connection is deleted
    pub(crate) fn reason(self, reason: &str) -> Self {
        Self { reason: Some(Escaped(reason).to_string()), ..self }
    }

    /// Reads it
    pub fn get<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.send(Method::GET, String::new())?.parse()
    }

    /// Returns `None` for a 404
    pub(crate) fn find(&self) -> Result<Option<Value>, Error> {
        match self.get() {
            Err(error) if error.is_missing() => Ok(None),
            result => result.map(Some),
        }
    }

    pub(crate) fn put(&self, body: &Value) -> Result<(), Error> {
        self.send(Method::PUT, body.to_string()).map(drop)
    }

    pub(crate) fn post(&self) -> Result<(), Error> {
        self.post_body(&Value::Object(Default::default()))
    }

    pub(crate) fn post_body(&self, body: &Value) -> Result<(), Error> {
        self.send(Method::POST, body.to_string()).map(drop)
    }

    /// Arneb names what it has skipped, and otherwise answers as RabbitMQ does, with no body
    pub fn post_for_warnings(&self, body: &Value) -> Result<Vec<String>, Error> {
        #[derive(Deserialize)]
        struct Outcome {
            warnings: Vec<String>,
        }
        match self.send(Method::POST, body.to_string())? {
            answer if answer.body.is_empty() => Ok(Vec::new()),
            answer => Ok(answer.parse::<Outcome>()?.warnings),
        }
    }

    /// Posts bytes that are not JSON, and reads the answer
    pub fn post_bytes<T: DeserializeOwned>(&self, body: Vec<u8>) -> Result<T, Error> {
        self.send_as(Method::POST, "application/octet-stream", body)?.parse()
    }

    /// Posts JSON, and reads the answer
    pub fn post_and_read<T: DeserializeOwned>(&self, body: &Value) -> Result<T, Error> {
        self.send(Method::POST, body.to_string())?.parse()
    }

    pub(crate) fn delete(&self) -> Result<(), Error> {
        self.send(Method::DELETE, String::new()).map(drop)
    }

    /// Returns whether it was there
    pub(crate) fn delete_if_present(&self) -> Result<bool, Error> {
        match self.delete() {
            Err(error) if error.is_missing() => Ok(false),
            result => result.map(|()| true),
        }
    }

    /// The path and the query
    fn target(&self) -> Result<String, Error> {
        let mut target = "/api".to_owned();
        for &segment in self.path {
            // RabbitMQ and proxies fold these away, even encoded, and would then act on something else.
            if let "" | "." | ".." = segment {
                return Err(Error::Usage(format!("the API cannot address the name {segment:?}")));
            }
            target.push('/');
            target.extend(utf8_percent_encode(segment, RESERVED));
        }
        let query = self.query.join("&");
        Ok(if query.is_empty() { target } else { format!("{target}?{query}") })
    }

    fn send(&self, method: Method, body: String) -> Result<Answer, Error> {
        self.send_as(method, JSON, body.into())
    }

    fn send_as(
        &self,
        method: Method,
        content_type: &'static str,
        body: Vec<u8>,
    ) -> Result<Answer, Error> {
        let (target, reason) = (self.target()?, self.reason.as_deref());
        let call = Call { method, target, reason, content_type, body };
        match self.api.way() {
            Way::Http(http) => http.send(call),
            Way::Control(control) => control.send(call),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn api() -> Api {
        Api::new("http://mq", None, None).unwrap()
    }

    #[test]
    fn names_are_encoded() {
        assert_eq!(
            api().at(&["queues", "/", "a b?#%.é"]).query("columns", "a,b").target().unwrap(),
            "/api/queues/%2F/a%20b%3F%23%25.%C3%A9?columns=a%2Cb"
        );
    }

    #[test]
    fn a_name_that_would_address_something_else_is_refused() {
        for name in ["", ".", ".."] {
            let target = api().at(&["queues", "/", name, "contents"]).target();
            assert!(matches!(target, Err(Error::Usage(_))));
        }
    }
}
