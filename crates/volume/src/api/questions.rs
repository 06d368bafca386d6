//! What a handler needs to know from another service, or from another part of this one.
//!
//! A handler runs inside a transaction, which must never wait for a peer. So it fails with a
//! [`Question`], which undoes what it has written. The server gets the [`Answer`] and runs the
//! handler again, and all its checks are made anew.

use std::time::Duration;

use arneb_rpc::Timestamp;
use hyper::StatusCode;
use serde_json::Value;
use tokio::task::JoinSet;

use super::call::Request;
use super::fault::{Fault, Result};
use crate::Backbone;
use crate::db::Database;
use crate::driver::Stored;
use crate::model::{Duty, FollowUp, Image, Program, Service, Volume, new_id};
use crate::peers::{PeerError, Peers, SealedToken};
use crate::rpc::{NodeClient, SchedulerClient};

/// Longer than it can take to make an image or a key, and to run the handler again
const UNCLAIMED_LIFE: Duration = Duration::from_secs(120);

const INVENTORY_TIMEOUT: Duration = Duration::from_secs(60);
const LOG_LEVEL_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) enum Question {
    /// Which image has this id or name?
    Image(String),
    /// Will Glance make an image with these fields, for this volume?
    NewImage(Box<Volume>, Value),
    /// By which attachment does this server hold this volume?
    Attachment { server_id: String, volume_id: String },
    /// Will Barbican keep a new key of so many bits?
    NewKey(usize),
    /// What does this backend's storage hold, or hold under this name?
    Inventory { backend: String, only: Option<String> },
    /// How much do these services log, and with `of_api` this process, once any `level` is set?
    LogLevels { services: Vec<Service>, of_api: bool, level: Option<String> },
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
    Inventory(Vec<Stored>),
    /// The binary, the host and the level of each that has answered
    LogLevels(Vec<[String; 3]>),
}

impl Question {
    /// Whether the handler has had such an answer already, and so has met other rows this time
    pub(super) fn is_late(&self, request: &Request) -> bool {
        match self {
            Self::NewKey(_) => request.new_key_id.get().is_some(),
            _ => request.answer.get().is_some(),
        }
    }

    /// Leaves the answer in `request`
    pub(super) async fn ask(self, request: &Request, backbone: &Backbone) -> Result<()> {
        let (peers, user, database) =
            (&request.settings.peers, request.token.clone(), &backbone.database);
        let answer = match self {
            Self::NewKey(bits) => {
                _ = request.new_key_id.set(new_key(request, database, bits).await?);
                return Ok(());
            }
            Self::Inventory { backend, only } => {
                let node =
                    NodeClient::of(&backbone.transport, &backend).with_timeout(INVENTORY_TIMEOUT);
                let found = node.inventory(&request.context, only).await;
                found.map(Answer::Inventory).map_err(|error| {
                    Fault::unavailable(format!("{backend} did not list its storage: {error}"))
                })
            }
            Self::LogLevels { services, of_api, level } => {
                Ok(log_levels(request, backbone, services, of_api, level).await)
            }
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
        };
        _ = request.answer.set(answer?);
        Ok(())
    }
}

/// The key is deleted again unless a volume names it by then
async fn new_key(request: &Request, database: &Database, bits: usize) -> Result<String> {
    let (peers, user) = (&request.settings.peers, request.token.clone());
    let key_id =
        peers.ask_barbican(move |barbican| barbican.create(bits, user)).await.map_err(|error| {
            let message = format!("An encrypted volume needs a key, and {error}.");
            match error {
                PeerError::Unavailable(..) => Fault::unavailable(message),
                _ => Fault::bad_request(message),
            }
        })?;
    let duty = Duty::DeleteKey {
        token: peers.barbican().seal(&request.token, &key_id),
        key_id: key_id.clone(),
    };
    let follow_up = FollowUp::about(duty, "", &request.caller.project_id, &request.context);
    let due_at = Timestamp(Timestamp::now().0 + UNCLAIMED_LIFE);
    database.write(move |tx| tx.insert(&FollowUp { due_at, ..follow_up })).await?;
    Ok(key_id)
}

async fn log_levels(
    request: &Request,
    backbone: &Backbone,
    services: Vec<Service>,
    of_api: bool,
    level: Option<String>,
) -> Answer {
    let asks = services.into_iter().map(|Service { program, host, .. }| {
        let (transport, context, level) =
            (backbone.transport.clone(), request.context.clone(), level.clone());
        async move {
            let answer = if program == Program::Scheduler {
                SchedulerClient::any(&transport)
                    .with_server(&host)
                    .with_timeout(LOG_LEVEL_TIMEOUT)
                    .log_level(&context, level)
                    .await
            } else {
                NodeClient::of(&transport, &host)
                    .with_timeout(LOG_LEVEL_TIMEOUT)
                    .log_level(&context, level)
                    .await
            };
            Some([program.to_string(), host, answer.ok()?])
        }
    });
    let mut levels =
        Vec::from_iter(JoinSet::from_iter(asks).join_all().await.into_iter().flatten());
    if of_api {
        let host = rustix::system::uname().nodename().to_string_lossy().into();
        levels.push(["cinder-api".into(), host, backbone.log_level(level.as_deref())]);
    }
    levels.sort();
    Answer::LogLevels(levels)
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
    let due_at = Timestamp(Timestamp::now().0 + UNCLAIMED_LIFE);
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
