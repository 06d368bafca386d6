//! The five calls of Swift that a backup needs.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Mutex;

use hyper::{Method, Request, StatusCode};
use serde::Deserialize;
use ureq::Agent;

use super::SwiftSettings;
use super::http::{self, Answer, Upload};
use super::objects::{Body, Objects};
use crate::driver::{Error, Result};
use crate::model::backup::Backup;
use crate::peers::{PeerError, SwiftAuth, SwiftPass};
use crate::{Peers, lock};

pub(super) struct Swift {
    auth: SwiftAuth,
    agent: Agent,
    default_container: String,
    storage_policy: Option<String>,
}

pub(super) struct Container<'a> {
    swift: &'a Swift,
    name: String,
    /// The backup whose request is under way, which has the user's token
    subject: Backup,
    /// None until the first call, and after Swift has refused it
    pass: Mutex<Option<SwiftPass>>,
}

#[derive(Deserialize)]
struct Listed {
    name: String,
    bytes: u64,
}

impl Swift {
    pub(super) fn new(settings: SwiftSettings, peers: &Peers) -> Result<Self, crate::Error> {
        let agent = http::agent(settings.ca_file.as_deref())?;
        let auth = SwiftAuth::new(&settings, peers, &agent)?;
        let SwiftSettings { container: default_container, storage_policy, .. } = settings;
        Ok(Self { auth, agent, default_container, storage_policy })
    }

    pub(super) fn default_container(&self) -> &str {
        &self.default_container
    }

    pub(super) fn needs_token(&self) -> bool {
        self.auth.needs_token()
    }

    pub(super) fn container(&self, name: String, subject: &Backup) -> Container<'_> {
        Container { swift: self, name, subject: subject.clone(), pass: Mutex::default() }
    }
}

impl Container<'_> {
    fn pass(&self) -> Result<SwiftPass> {
        let mut pass = lock(&self.pass);
        if let Some(pass) = &*pass {
            return Ok(pass.clone());
        }
        let Backup { id, project_id, token, .. } = &self.subject;
        match self.swift.auth.log_in(project_id, token.as_ref(), id) {
            Ok(new) => Ok(pass.insert(new).clone()),
            Err(error @ PeerError::Unavailable(..)) => Err(Error::transient(error)),
            Err(error) => Err(Error::Refused(format!("The backup store is closed: {error}."))),
        }
    }

    fn send(
        &self,
        method: Method,
        object: Option<&str>,
        query: &str,
        body: Option<Body>,
    ) -> Result<Answer> {
        let upload = body.map(Upload::of).transpose()?;
        let request = || {
            let pass = self.pass()?;
            let request = pass.request(
                Request::builder().method(&method),
                &(http::path(&self.name, object) + query),
            );
            Ok(match (&upload, object, &self.swift.storage_policy) {
                (Some(upload), Some(_), _) => request.header("etag", hex::encode(upload.md5)),
                (Some(_), None, Some(policy)) => request.header("x-storage-policy", policy),
                _ => request,
            })
        };
        match http::send(&self.swift.agent, request, upload.as_ref()) {
            // A token has expired. Swift may say so by hanging up on a large put.
            Ok(answer) if answer.status() == StatusCode::UNAUTHORIZED => {}
            Err(Error::Transient(_)) if upload.is_some() => {}
            outcome => return outcome,
        }
        *lock(&self.pass) = None;
        self.swift.auth.forget();
        http::send(&self.swift.agent, request, upload.as_ref())
    }
}

impl Objects for Container<'_> {
    fn make_container(&self) -> Result<()> {
        if http::found(self.send(Method::HEAD, None, "", None)?)?.is_some() {
            return Ok(());
        }
        http::stored(self.send(Method::PUT, None, "", Some(&|| Box::new(&b""[..])))?, &self.name)
    }

    fn list(&self, prefix: &str) -> Result<BTreeMap<String, u64>> {
        let mut lengths = BTreeMap::<String, u64>::new();
        loop {
            let marker = http::escape(lengths.keys().next_back().map_or("", |last| last));
            let query = format!("?format=json&prefix={}&marker={marker}", http::escape(prefix));
            let answer = http::found(self.send(Method::GET, None, &query, None)?)?;
            let Some(answer) = answer.filter(|it| it.status() != StatusCode::NO_CONTENT) else {
                return Ok(lengths);
            };
            let page: Vec<Listed> =
                serde_json::from_str(&http::page(answer)?).map_err(Error::failed)?;
            let count = lengths.len();
            lengths.extend(page.into_iter().map(|object| (object.name, object.bytes)));
            if lengths.len() == count {
                return Ok(lengths);
            }
        }
    }

    fn get(&self, name: &str) -> Result<Option<Box<dyn Read>>> {
        Ok(http::found(self.send(Method::GET, Some(name), "", None)?)?.map(http::reader))
    }

    fn put(&self, name: &str, body: Body) -> Result<()> {
        http::stored(self.send(Method::PUT, Some(name), "", Some(body))?, &self.name)
    }

    fn delete(&self, name: &str) -> Result<()> {
        http::found(self.send(Method::DELETE, Some(name), "", None)?).map(drop)
    }
}
