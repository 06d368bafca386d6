//! Sends Nova, Glance and Barbican what the service owes them. Any API may send any follow-up.

use std::time::Duration;

use arneb_rpc::{Context, Timestamp};
use tokio::task::JoinSet;
use tracing::warn;

use crate::db::{Database, Result, Tx};
use crate::model::{Duty, FollowUp, KeyUse, Message, Volume};
use crate::peers::{PeerError, Peers};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const SENDS_AT_ONCE: usize = 32;
/// How long other APIs leave a follow-up to the one that is sending it
const LEASE: Duration = Duration::from_secs(45);
const RETRY_DELAY_MIN: Duration = Duration::from_secs(1);
const RETRY_DELAY_MAX: Duration = Duration::from_secs(30);
/// How long a peer may be out of reach before a follow-up is given up
const PATIENCE: Duration = Duration::from_secs(24 * 3600);

/// Runs until it is dropped
pub(super) async fn keep_sending(database: Database, peers: Peers) {
    let mut sends = JoinSet::new();
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        while sends.try_join_next().is_some() {}
        // A database that is down is in the log already, and the next round asks again.
        for follow_up in take_due(&database, SENDS_AT_ONCE - sends.len()).await.unwrap_or_default()
        {
            sends.spawn(send(database.clone(), peers.clone(), follow_up));
        }
    }
}

async fn take_due(database: &Database, count_max: usize) -> Result<Vec<FollowUp>> {
    let due = move |tx: &Tx| {
        let clauses = "WHERE due_at <= ?1 ORDER BY due_at LIMIT ?2";
        tx.select::<FollowUp>(clauses, &[&Timestamp::now(), &(count_max as i64)])
    };
    // Most rounds find nothing, and should not queue for the writer.
    if database.read(due).await?.is_empty() {
        return Ok(Vec::new());
    }
    let take = move |tx: &Tx| {
        let mut taken = Vec::new();
        for mut follow_up in due(tx)? {
            let later = |delay| Timestamp(Timestamp::now().0 + delay);
            match is_owed(tx, &follow_up)? {
                Some(false) => tx.delete::<FollowUp>(&follow_up.id)?,
                None => tx.update(&FollowUp { due_at: later(RETRY_DELAY_MIN), ..follow_up })?,
                Some(true) => {
                    (follow_up.attempts, follow_up.due_at) = (follow_up.attempts + 1, later(LEASE));
                    tx.update(&follow_up)?;
                    taken.push(follow_up);
                }
            }
        }
        Ok(taken)
    };
    database.write(take).await
}

/// Returns `None` if that is not known yet
fn is_owed(tx: &Tx, follow_up: &FollowUp) -> Result<Option<bool>> {
    Ok(match &follow_up.duty {
        Duty::DeleteKey { key_id, .. } => match KeyUse::of(tx, key_id)? {
            KeyUse::Undecided => None,
            known => Some(known == KeyUse::Unused),
        },
        Duty::SwapVolume { target_id, .. } => Some(awaits_swap(tx, target_id)?),
        Duty::TellNova { .. } | Duty::DeleteImage { .. } => Some(true),
    })
}

/// Nova attaches a target as its first step, so one that is attached has been asked for already
fn awaits_swap(tx: &Tx, target_id: &str) -> Result<bool> {
    match tx.find::<Volume>(target_id)? {
        Some(target) if target.is_migrating() => Ok(!target.is_attached(tx)?),
        _ => Ok(false),
    }
}

async fn send(database: Database, peers: Peers, follow_up: FollowUp) {
    let volume_id = follow_up.volume_id.clone();
    let outcome = match follow_up.duty.clone() {
        Duty::TellNova { server_id, event } => {
            peers.ask_nova(move |nova| nova.send_event(&server_id, &volume_id, event)).await
        }
        Duty::DeleteImage { image_id, token } => {
            peers.ask_glance(move |glance| glance.delete(&image_id, &token)).await
        }
        Duty::SwapVolume { server_id, target_id } => {
            peers.ask_nova(move |nova| nova.swap_volume(&server_id, &volume_id, &target_id)).await
        }
        Duty::DeleteKey { key_id, token } => {
            peers.ask_barbican(move |barbican| barbican.delete(&key_id, &token)).await
        }
    };
    if let Err(error) = database.write(move |tx| record(tx, follow_up, outcome)).await {
        warn!(%error, "a follow-up was not recorded, and will be sent again");
    }
}

fn record(tx: &Tx, mut follow_up: FollowUp, outcome: Result<(), PeerError>) -> Result<()> {
    let Err(error) = outcome else { return tx.delete::<FollowUp>(&follow_up.id) };
    let age = (Timestamp::now().0 - follow_up.created_at.0).to_std().unwrap_or_default();
    // After a 401 the service logs in again.
    let is_stale_login = matches!(error, PeerError::Refused(_, hyper::StatusCode::UNAUTHORIZED))
        && follow_up.attempts == 1;
    let goes_on = is_stale_login || (matches!(error, PeerError::Unavailable(..)) && age < PATIENCE);
    if !goes_on || (follow_up.attempts == 1 && !is_stale_login) {
        warn!(volume_id = follow_up.volume_id, %error, goes_on, "a follow-up failed");
        tx.insert(&Message::follow_up_failed(&follow_up, &error.to_string(), goes_on))?;
    }
    if !goes_on {
        if let Duty::SwapVolume { target_id, .. } = &follow_up.duty
            && awaits_swap(tx, target_id)?
        {
            tx.get::<Volume>(&follow_up.volume_id)?.abandon_migration(tx, &Context::new())?;
        }
        return tx.delete::<FollowUp>(&follow_up.id);
    }
    let delay = (age / 4).clamp(RETRY_DELAY_MIN, RETRY_DELAY_MAX);
    follow_up.due_at = Timestamp(Timestamp::now().0 + delay);
    tx.update(&follow_up)
}
