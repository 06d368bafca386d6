//! What the service has to do with Nova.

use hyper::{Method, StatusCode};
use serde_json::{Value, json};

use super::http::{self, Peer, Tokens};
use super::{PeerError, Token};
use crate::model::ServerEvent;

const NOVA: &str = "Nova";
const VERSION: &str = "openstack-api-version";

pub(crate) struct Nova(Peer);

impl Nova {
    pub(super) fn new(peer: Peer) -> Self {
        Self(peer)
    }

    pub(super) fn is_known(&self) -> bool {
        self.0.is_known()
    }

    /// Tells a server's host what has become of its volume
    pub(crate) fn send_event(
        &self,
        server_id: &str,
        volume_id: &str,
        event: ServerEvent,
    ) -> Result<(), PeerError> {
        let (name, status, version) = match event {
            ServerEvent::Extended => ("volume-extended", "completed", "compute 2.51"),
            ServerEvent::Reimaged => ("volume-reimaged", "completed", "compute 2.93"),
            ServerEvent::ReimageFailed => ("volume-reimaged", "failed", "compute 2.93"),
        };
        let event =
            json!({"name": name, "server_uuid": server_id, "tag": volume_id, "status": status});
        let url = format!("{}/os-server-external-events", self.0.url()?);
        let request =
            self.0.request(Method::POST, &url, &self.0.as_service()?).header(VERSION, version);
        let response = self.0.found(self.0.send(request, Some(&json!({"events": [event]})))?)?;
        // Under 207, each event has a status of its own.
        let code = http::read_json::<Value>(NOVA, response)?["events"][0]["code"].as_u64();
        match code.and_then(|code| StatusCode::from_u16(code.try_into().ok()?).ok()) {
            Some(StatusCode::OK) => Ok(()),
            Some(status) => Err(PeerError::Refused(NOVA, status)),
            None => Err(not_understood()),
        }
    }

    /// Has a server's host copy one volume to another and turn to that. Nova reports the end itself.
    pub(crate) fn swap_volume(
        &self,
        server_id: &str,
        volume_id: &str,
        target_id: &str,
    ) -> Result<(), PeerError> {
        let url =
            format!("{}/servers/{server_id}/os-volume_attachments/{volume_id}", self.0.url()?);
        let request = self.0.request(Method::PUT, &url, &self.0.as_service()?);
        let body = json!({"volumeAttachment": {"volumeId": target_id}});
        self.0.found(self.0.send(request, Some(&body))?).map(drop)
    }

    /// Returns the id of the attachment by which a server holds a volume, if it does
    pub(crate) fn attachment_of(
        &self,
        server_id: &str,
        volume_id: &str,
        user: Token,
    ) -> Result<Option<String>, PeerError> {
        let url =
            format!("{}/servers/{server_id}/os-volume_attachments/{volume_id}", self.0.url()?);
        let request = self.0.request(Method::GET, &url, &self.best_witness(user)?);
        let response = self.0.send(request.header(VERSION, "compute 2.89"), None)?;
        let (status, body) = (response.status(), http::read_json::<Value>(NOVA, response)?);
        match body["volumeAttachment"]["attachment_id"].as_str() {
            Some(id) => Ok(Some(id.into())),
            // A proxy's 404, or that of a wrong URL, says nothing about the server.
            None if status == StatusCode::NOT_FOUND && body["itemNotFound"].is_object() => Ok(None),
            None => Err(not_understood()),
        }
    }

    /// Nova hides other projects' servers from all but an administrator. To an account without that
    /// role every server would seem to be gone, so the user's own token is then used.
    fn best_witness(&self, user: Token) -> Result<Tokens, PeerError> {
        match &self.0.session {
            Some(session) if session.grant()?.has_role("admin") => self.0.as_service(),
            Some(session) => Ok(Tokens { user: Some(user), service: session.voucher()? }),
            None => Ok(Tokens { user: Some(user), service: None }),
        }
    }
}

fn not_understood() -> PeerError {
    PeerError::Unavailable(NOVA, "its answer was not understood".into())
}
