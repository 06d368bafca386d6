//! Moves messages out of a queue, or replays dead letters.

use arneb_core::{MoveTarget, Moved};
use arneb_engine::{Failure, Reply, Request, Visit};
use serde::Deserialize;
use serde_json::json;

use crate::caller::Caller;
use crate::error::Result;
use crate::forms::{Integer, Name};
use crate::request::{Json, Path, reply};

/// Unknown fields are refused: a misspelt `count` would move everything
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct MoveForm {
    count: Option<Integer<u64>>,
    to: To,
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = r#"expected "origin", or an object with "queue" or with "exchange""#)]
enum To {
    Queue { queue: Name },
    Exchange { exchange: Name, routing_key: Option<Name> },
    Origin(Origin),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Origin {
    Origin,
}

struct Transfer {
    visit: Visit,
    from: Name,
    to: MoveTarget,
    moved_count: u64,
}

pub(crate) async fn move_messages(
    caller: Caller,
    Path((vhost, from)): Path<(Name, Name)>,
    Json(form): Json<MoveForm>,
) -> Result {
    let to = match form.to {
        To::Queue { queue } => MoveTarget::Queue(queue.0),
        To::Exchange { exchange, routing_key } => MoveTarget::Exchange {
            name: exchange.as_exchange().into(),
            routing_key: routing_key.map(|key| key.0),
        },
        To::Origin(Origin::Origin) => MoveTarget::Origin,
    };
    let mut transfer = Transfer { visit: caller.visit(&vhost).await?, from, to, moved_count: 0 };
    let outcome = transfer.run(form.count.map_or(u64::MAX, |it| it.0)).await;
    let stopped = match outcome {
        Ok(Moved::Done | Moved::Empty) => None,
        Ok(Moved::NoDeadLetter) => Some("it is no dead letter, so it has no origin".into()),
        Ok(Moved::Unroutable) => Some("no queue would get it".into()),
        Ok(Moved::Refused) => Some("a queue that would get it is full".into()),
        Err(error) if transfer.moved_count == 0 => return Err(error.into()),
        Err(error) => Some(error.to_string()),
    };
    Ok(reply(&json!({ "moved": transfer.moved_count, "stopped": stopped })))
}

impl Transfer {
    /// Each batch is committed before the next begins, so a move cannot outrun the disk
    async fn run(&mut self, count_max: u64) -> Result<Moved, Failure> {
        // An empty batch checks the rights, before anything is told of the queues.
        self.move_batch(0).await?;
        // No more than are ready now, or a move that leads back to its queue would never end.
        let count_max = count_max.min(self.ready_count()?);
        while self.moved_count < count_max {
            match self.move_batch(count_max - self.moved_count).await? {
                Moved::Done => {}
                stop => return Ok(stop),
            }
        }
        Ok(Moved::Done)
    }

    /// Also checks that both ends exist, which an empty queue would leave unnoticed
    fn ready_count(&self) -> Result<u64, Failure> {
        let vhost = self.visit.vhost();
        match &self.to {
            MoveTarget::Queue(name) => drop(vhost.queue(name)?),
            MoveTarget::Exchange { name, .. } => drop(vhost.exchange(name)?),
            MoveTarget::Origin => {}
        }
        Ok(vhost.queue(&self.from)?.ready_count)
    }

    async fn move_batch(&mut self, count_max: u64) -> Result<Moved, Failure> {
        let request = Request::Move { from: self.from.0.clone(), to: self.to.clone(), count_max };
        let Reply::Moved(count, last) = self.visit.change(request).await? else {
            unreachable!("a move is answered with its count")
        };
        self.moved_count += count;
        last
    }
}
