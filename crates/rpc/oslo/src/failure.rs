use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{DecodeError, json};

/// A Rust type that stands for a Python exception class
///
/// It converts into a [`Failure`], so `?` raises it in a handler, and [`Failure::downcast`] catches
/// it in a caller. Its `Display` is the exception's message and first argument, and a struct's
/// named fields are its `kwargs`: the convention of Nova's and Cinder's exceptions.
///
/// ```
/// use arneb_oslo::{Exception, Failure};
///
/// #[derive(Debug, thiserror::Error, serde::Serialize, serde::Deserialize)]
/// #[error("Volume {volume_id} could not be found.")]
/// struct VolumeNotFound {
///     volume_id: String,
/// }
///
/// impl Exception for VolumeNotFound {
///     const MODULE: &str = "cinder.exception";
///     const CLASS: &str = "VolumeNotFound";
/// }
///
/// let failure = Failure::from(VolumeNotFound { volume_id: "v1".into() });
/// assert_eq!(failure.to_string(), "VolumeNotFound: Volume v1 could not be found.");
/// assert_eq!(failure.downcast::<VolumeNotFound>().unwrap().volume_id, "v1");
/// ```
pub trait Exception: fmt::Display + Serialize + DeserializeOwned {
    /// The class's module. A Python caller rebuilds the exception if this is `builtins` or one of
    /// its `allowed_remote_exmods`, and raises `RemoteError` otherwise.
    const MODULE: &'static str;
    /// The class's name
    const CLASS: &'static str;
}

/// A Python exception, as it travels in a reply
///
/// [`Exception`] gives it a Rust type, and [`exceptions`](crate::exceptions) has the common ones.
#[derive(Clone, PartialEq)]
pub struct Failure(Box<Wire>);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, expecting = "a JSON object")]
struct Wire {
    class: String,
    module: String,
    message: String,
    tb: Vec<String>,
    args: Vec<Value>,
    /// Whatever the exception's `kwargs` attribute holds, which is nearly always an object
    kwargs: Value,
}

impl Failure {
    /// Returns the failure that Python rebuilds as `module.class(message)`
    pub fn new(module: &str, class: &str, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self(Box::new(Wire {
            class: class.into(),
            module: module.into(),
            args: vec![message.as_str().into()],
            message,
            tb: Vec::new(),
            kwargs: Map::new().into(),
        }))
    }

    /// Returns the name of the exception's class
    pub fn class(&self) -> &str {
        &self.0.class
    }

    /// Returns the module of the exception's class
    pub fn module(&self) -> &str {
        &self.0.module
    }

    /// Returns the exception's text
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Returns the pieces of Python's traceback, each with its line ends; Rust servers send none
    pub fn traceback(&self) -> &[String] {
        &self.0.tb
    }

    /// Returns the exception's positional arguments
    pub fn args(&self) -> &[Value] {
        &self.0.args
    }

    /// Returns one of the exception's keyword arguments, such as Cinder's HTTP `code`
    pub fn kwarg(&self, name: &str) -> Option<&Value> {
        self.0.kwargs.get(name)
    }

    /// Tells whether this is exactly the class `E`; the wire doesn't name base classes
    pub fn is<E: Exception>(&self) -> bool {
        self.class() == E::CLASS && self.module() == E::MODULE
    }

    /// Returns the exception as an `E`, if it [is](Self::is) one and has `E`'s fields
    ///
    /// A struct with named fields is filled from `kwargs`, and a wrapper of one string from the message.
    pub fn downcast<E: Exception>(&self) -> Option<E> {
        if !self.is::<E>() {
            return None;
        }
        [&self.0.kwargs, &self.message().into(), &Value::Null]
            .into_iter()
            .find_map(|form| E::deserialize(form).ok())
    }

    pub(crate) fn encode(&self) -> String {
        json::to_text(&self.0)
    }

    pub(crate) fn decode(text: &str) -> Result<Self, DecodeError> {
        json::from_python("failure", text).map(Self)
    }
}

impl<E: Exception> From<E> for Failure {
    fn from(exception: E) -> Self {
        let mut failure = Self::new(E::MODULE, E::CLASS, &exception);
        if let Ok(fields @ Value::Object(_)) = serde_json::to_value(&exception) {
            failure.0.kwargs = fields;
        }
        failure
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.class(), self.message())
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Failure")
            .field("module", &self.module())
            .field("class", &self.class())
            .field("message", &self.message())
            .finish_non_exhaustive()
    }
}

impl std::error::Error for Failure {}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::exceptions::{TypeError, ValueError};

    #[test]
    fn a_builtin_has_the_arguments_that_python_rebuilds_it_from() {
        let failure = Failure::from(ValueError("too big".into()));
        let expected = json!({
            "class": "ValueError", "module": "builtins", "message": "too big",
            "tb": [], "args": ["too big"], "kwargs": {},
        });
        assert_eq!(serde_json::from_str::<Value>(&failure.encode()).unwrap(), expected);
        assert_eq!(failure.downcast(), Some(ValueError("too big".into())));
        assert_eq!(failure.downcast::<TypeError>(), None);
    }

    #[test]
    fn a_python_failure_is_passed_on_whole() {
        let sent = json!({
            "class": "OverQuota", "module": "shop.errors", "message": "no room",
            "tb": ["Traceback\n"], "args": ["no room", 3], "kwargs": {"code": 413, "pass": "secret"},
        });
        let failure = Failure::decode(&sent.to_string()).unwrap();
        assert_eq!(failure.kwarg("code"), Some(&json!(413)));
        assert_eq!(serde_json::from_str::<Value>(&failure.encode()).unwrap(), sent);
        assert!(!format!("{failure:?} {failure}").contains("secret"));
    }
}
