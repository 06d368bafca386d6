//! What a handler needs to know from Glance or Nova.
//!
//! A handler runs inside a transaction, which must never wait for a peer. So it fails with a
//! [`Question`], which undoes what it has written. The server gets the [`Answer`] and runs the
//! handler again, and all its checks are made anew.

use std::time::Duration;

use arneb_rpc::Timestamp;
use hyper::StatusCode;
use serde_json::Value;

use super::call::Request;
use super::fault::{Fault, Result};
use crate::db::Database;
use crate::model::{Duty, FollowUp, Image, Volume, new_id};
use crate::peers::{PeerError, Peers, SealedToken};

/// Longer than it can take to make an image and to begin its upload
const UNCLAIMED_IMAGE_LIFE: Duration = Duration::from_secs(120);

pub(super) enum Question {
    /// Which image has this id or name?
    Image(String),
    /// Will Glance make an image with these fields, for this volume?
    NewImage(Box<Volume>, Value),
    /// By which attachment does this server hold this volume?
    Attachment { server_id: String, volume_id: String },
}

pub(super) enum Answer {
    Image(Image, SealedToken),
    /// The follow-up deletes the image, unless the handler takes it back
    NewImage {
        image: Image,
        token: SealedToken,
        follow_up_id: String,
    },
    Attachment {
        server_id: String,
        attachment_id: Option<String>,
    },
}

impl Question {
    pub(super) async fn ask(self, request: &Request, database: &Database) -> Result<Answer> {
        let (peers, user) = (&request.settings.peers, request.token.clone());
        match self {
            Self::Image(reference) => find_image(peers, request, reference).await,
            Self::NewImage(volume, fields) => new_image(request, database, &volume, fields).await,
            Self::Attachment { server_id, volume_id } => {
                let asked = server_id.clone();
                let held = peers.ask_nova(move |nova| nova.attachment_of(&asked, &volume_id, user));
                match held.await {
                    Ok(attachment_id) => Ok(Answer::Attachment { server_id, attachment_id }),
                    Err(error @ PeerError::Unavailable(..)) => Err(Fault::unavailable(format!(
                        "The server {server_id} may still be using the volume, and {error}."
                    ))),
                    Err(error) => Err(Fault::conflict(format!(
                        "The server {server_id} may still be using the volume, and {error}. \
                         Detach it with the Compute API."
                    ))),
                }
            }
        }
    }
}

async fn find_image(peers: &Peers, request: &Request, reference: String) -> Result<Answer> {
    let user = request.token.clone();
    let found = peers.ask_glance(move |glance| {
        let images = glance.find(&reference, &user)?.into_iter();
        Ok(Vec::from_iter(images.map(|image| (glance.seal(&user, &image.id), image))))
    });
    let mut found = match found.await {
        Err(PeerError::Refused(_, StatusCode::FORBIDDEN | StatusCode::BAD_REQUEST)) => Vec::new(),
        outcome => outcome.map_err(glance_fault)?,
    };
    match (found.pop(), found.is_empty()) {
        (Some((token, image)), true) => Ok(Answer::Image(image, token)),
        (Some(_), false) => Err(Fault::conflict("Several images have that name; use an id.")),
        (None, _) => {
            Err(Fault::bad_request("Invalid image identifier or unable to access requested image."))
        }
    }
}

/// The image's deletion is recorded before the image is made, so that neither a crash nor an
/// answer that never comes leaves it behind
async fn new_image(
    request: &Request,
    database: &Database,
    volume: &Volume,
    mut fields: Value,
) -> Result<Answer> {
    let (peers, user, image_id) = (&request.settings.peers, request.token.clone(), new_id());
    fields["id"] = image_id.as_str().into();
    let (owner, id) = (user.clone(), image_id.clone());
    let token = peers.ask_glance(move |glance| Ok(glance.seal(&owner, &id))).await;
    let token = token.map_err(glance_fault)?;
    let duty = Duty::DeleteImage { image_id, token: token.clone() };
    let due_at = Timestamp(Timestamp::now().0 + UNCLAIMED_IMAGE_LIFE);
    let follow_up = FollowUp { due_at, ..FollowUp::new(duty, volume, &request.context) };
    let follow_up_id = follow_up.id.clone();
    database.write(move |tx| tx.insert(&follow_up)).await?;

    match peers.ask_glance(move |glance| glance.create(&fields, &user)).await {
        Ok(image) => Ok(Answer::NewImage { image, token, follow_up_id }),
        Err(error @ PeerError::Unavailable(..)) => Err(glance_fault(error)),
        Err(refusal) => {
            database.write(move |tx| tx.delete::<FollowUp>(&follow_up_id)).await?;
            Err(glance_fault(refusal))
        }
    }
}

fn glance_fault(error: PeerError) -> Fault {
    match error {
        PeerError::Unknown(_) => Fault::bad_request(format!(
            "This needs images, and {error}. Its operator can give it an account whose catalog \
             has one, or --glance."
        )),
        PeerError::Refused(
            _,
            status @ (StatusCode::BAD_REQUEST
            | StatusCode::FORBIDDEN
            | StatusCode::PAYLOAD_TOO_LARGE),
        ) => Fault::new(status, format!("The image was not made: {error}.")),
        _ => Fault::unavailable(format!("This needs images, and {error}.")),
    }
}
