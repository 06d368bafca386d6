//! Images in Glance.
//!
//! The service acts as the user, so that Glance's policy decides what that user may have. The
//! service's own token goes beside the user's, and keeps it good after its expiry. If Glance refuses
//! the user's token later on, an operation that was accepted with it goes on as the service.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use hyper::http::request::Builder;
use hyper::{Method, Request, Response, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::{AsSendBody, Body, SendBody};

use super::account::Session;
use super::http::{self, Peer, TIMEOUT, Tokens};
use super::seal::Seal;
use super::{PeerError, SealedToken, Token};
use crate::model::Image;

const GLANCE: &str = "Glance";
/// Glance answers an upload only once its store has all the bytes
const UPLOAD_ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
const LOCATIONS_MAX: usize = 16;

pub(crate) struct Glance {
    peer: Peer,
    /// Of the service's own account, where `peer` may have another
    session: Option<Arc<Session>>,
    seal: Arc<Seal>,
}

/// The tokens with which Glance has just shown an image
pub(crate) struct Pass {
    image_id: String,
    tokens: Tokens,
}

#[derive(Deserialize)]
struct Images {
    images: Vec<Image>,
}

impl Glance {
    pub(super) fn new(peer: Peer, session: Option<Arc<Session>>, seal: Arc<Seal>) -> Self {
        Self { peer, session, seal }
    }

    pub(crate) fn seal(&self, token: &Token, image_id: &str) -> SealedToken {
        self.seal.close(token, image_id)
    }

    /// Returns the image with this id, or else up to two with this name, of those that the user sees
    pub(crate) fn find(&self, id_or_name: &str, user: &Token) -> Result<Vec<Image>, PeerError> {
        let tokens = self.as_user(user)?;
        // Nova's older clients send the image's URL.
        let id = id_or_name.rsplit('/').next().and_then(|id| uuid::Uuid::try_parse(id).ok());
        if let Some(id) = id
            && let Some(image) = self.show(&id.to_string(), &tokens)?
        {
            return Ok(vec![image]);
        }
        let name = utf8_percent_encode(id_or_name, NON_ALPHANUMERIC);
        let request = self.request(Method::GET, &format!("?limit=2&name={name}"), &tokens)?;
        let response = self.peer.found(self.peer.send(request, None)?)?;
        let Images { mut images } = http::read_json(GLANCE, response)?;
        images.retain(|image| image.name.as_deref() == Some(id_or_name));
        Ok(images)
    }

    /// Makes an image that has no data yet, in the user's project
    pub(crate) fn create(&self, fields: &Value, user: &Token) -> Result<Image, PeerError> {
        let request = self.request(Method::POST, "", &self.as_user(user)?)?;
        http::read_json(GLANCE, self.peer.found(self.peer.send(request, Some(fields))?)?)
    }

    /// Returns an operation's image as it is now, or `None` if it has been deleted
    pub(crate) fn revisit(
        &self,
        image_id: &str,
        user: &SealedToken,
    ) -> Result<Option<(Image, Pass)>, PeerError> {
        let visit = |tokens: Tokens| {
            let image = self.show(image_id, &tokens)?;
            Ok(image.map(|image| (image, Pass { image_id: image_id.into(), tokens })))
        };
        match self.seal.open(user, image_id).map(|user| visit(self.as_user(&user)?)) {
            None | Some(Err(PeerError::Refused(_, StatusCode::UNAUTHORIZED))) => {
                visit(self.peer.as_service()?)
            }
            Some(outcome) => outcome,
        }
    }

    /// Returns where Glance keeps the image. Only a service is told, unless Glance shows everybody.
    pub(crate) fn locations(&self, image: &Image) -> Result<Vec<String>, PeerError> {
        let path = format!("/{}/locations", image.id);
        let request = self.request(Method::GET, &path, &self.peer.as_service()?)?;
        let told = match self.peer.send(request, None).and_then(|it| self.peer.found(it)) {
            Ok(response) => http::read_json(GLANCE, response)?,
            Err(PeerError::Refused(..)) => Value::Null,
            Err(error) => return Err(error),
        };
        let listed = [&told, &image.locations].into_iter().filter_map(Value::as_array).flatten();
        let urls = listed.filter_map(|it| it["url"].as_str()).chain(image.direct_url.as_deref());
        Ok(urls.take(LOCATIONS_MAX).map(String::from).collect())
    }

    /// Returns the image's bytes, and the offset at which they begin: `offset`, or else 0
    pub(crate) fn download(
        &self,
        pass: &Pass,
        offset: u64,
    ) -> Result<(impl Read + use<>, u64), PeerError> {
        let get = |range: Option<String>| {
            let path = format!("/{}/file", pass.image_id);
            let request = self.request(Method::GET, &path, &pass.tokens)?;
            let request = range.iter().fold(request, |request, it| request.header("range", it));
            self.stream(request.body(()), TIMEOUT)
        };
        let response = match get((offset > 0).then(|| format!("bytes={offset}-"))) {
            // Some stores have no ranges, such as Ceph's.
            Err(PeerError::Refused(..)) if offset > 0 => get(None)?,
            outcome => outcome?,
        };
        let start = match response.status() {
            StatusCode::OK => 0,
            StatusCode::PARTIAL_CONTENT => offset,
            status => return Err(PeerError::Refused(GLANCE, status)),
        };
        Ok((response.into_body().into_reader(), start))
    }

    pub(crate) fn upload(
        &self,
        pass: &Pass,
        store: Option<&str>,
        size_bytes: u64,
        bytes: &mut dyn Read,
    ) -> Result<(), PeerError> {
        let request = self
            .request(Method::PUT, &format!("/{}/file", pass.image_id), &pass.tokens)?
            .header("content-type", "application/octet-stream")
            .header("content-length", size_bytes)
            .header("x-openstack-image-size", size_bytes);
        let request =
            store.iter().fold(request, |it, store| it.header("x-image-meta-store", *store));
        self.stream(request.body(SendBody::from_reader(bytes)), UPLOAD_ANSWER_TIMEOUT).map(drop)
    }

    /// Deletes an image that the service made, even a protected one. It may be gone already.
    pub(crate) fn delete(&self, image_id: &str, user: &SealedToken) -> Result<(), PeerError> {
        let Some((image, pass)) = self.revisit(image_id, user)? else { return Ok(()) };
        let request = |method| self.request(method, &format!("/{image_id}"), &pass.tokens);
        if image.protected {
            let patch = json!([{"op": "replace", "path": "/protected", "value": false}]);
            let kind = "application/openstack-images-v2.1-json-patch";
            self.peer.send(request(Method::PATCH)?.header("content-type", kind), Some(&patch))?;
        }
        self.peer.send(request(Method::DELETE)?, None).map(drop)
    }

    fn show(&self, image_id: &str, tokens: &Tokens) -> Result<Option<Image>, PeerError> {
        let request = self.request(Method::GET, &format!("/{image_id}"), tokens)?;
        match self.peer.send(request, None) {
            Ok(response) if response.status() == StatusCode::NOT_FOUND => Ok(None),
            Ok(response) => http::read_json(GLANCE, response).map(Some),
            Err(error) => {
                if let (PeerError::Refused(..), Some(session)) = (&error, &self.session) {
                    session.forget();
                }
                Err(error)
            }
        }
    }

    fn as_user(&self, user: &Token) -> Result<Tokens, PeerError> {
        let voucher = self.session.as_ref().map(|session| session.voucher()).transpose()?;
        Ok(Tokens { user: Some(user.clone()), service: voucher.flatten() })
    }

    /// `path` follows `/v2/images`
    fn request(&self, method: Method, path: &str, tokens: &Tokens) -> Result<Builder, PeerError> {
        let url = format!("{}/v2/images{path}", self.peer.url()?.trim_end_matches("/v2"));
        Ok(self.peer.request(method, &url, tokens))
    }

    /// Makes a call that may take any time, as long as bytes keep moving
    fn stream(
        &self,
        request: hyper::http::Result<Request<impl AsSendBody>>,
        read_timeout: Duration,
    ) -> Result<Response<Body>, PeerError> {
        let request = request.map_err(|_| PeerError::Refused(GLANCE, StatusCode::BAD_REQUEST))?;
        let config = self.peer.agent.configure_request(request).timeout_global(None);
        let config = config.timeout_resolve(Some(TIMEOUT)).timeout_connect(Some(TIMEOUT));
        let config = config.timeout_per_read(Some(read_timeout)).timeout_per_write(Some(TIMEOUT));
        self.peer.found(self.peer.run(config.build())?)
    }
}
