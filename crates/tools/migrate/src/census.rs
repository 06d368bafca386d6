//! Counts each queue's messages and consumers over AMQP, since the API's counts are seconds old.

use arneb_amqp::ReplyCode;
use arneb_amqp_client::{Connection, Fault};

use crate::Error;
use crate::dial::{Dialer, hang_up};
use crate::reading::{Counts, count};
use crate::source::Queue;

/// How many questions are on their way at once
const WINDOW: usize = 256;

/// The queues of one vhost, each with its counts or with why it has none
pub(crate) type Census = Vec<(Queue, Result<Counts, Fault>)>;

/// Leaves out the exclusive queues, which only their owners may ask about, and those that have gone
pub(crate) async fn take(dialer: &Dialer, vhost: &str, queues: &[Queue]) -> Result<Census, Error> {
    let shared = Vec::from_iter(queues.iter().filter(|queue| !queue.exclusive));
    if shared.is_empty() {
        return Ok(Vec::new());
    }
    let connection = dialer.connect(vhost).await?;
    let census = ask(&connection, &shared).await;
    hang_up(connection).await;
    Ok(census?)
}

async fn ask(connection: &Connection, mut queues: &[&Queue]) -> Result<Census, Fault> {
    let (mut census, mut channel) = (Vec::new(), connection.open_channel().await?);
    while !queues.is_empty() {
        let window = queues.iter().take(WINDOW).map(|&queue| (queue, count(&channel, &queue.name)));
        for (queue, counting) in Vec::from_iter(window) {
            let counts = counting.await;
            let has_failed = counts.is_err();
            queues = &queues[1..];
            if !counts.as_ref().is_err_and(has_gone) {
                census.push((queue.clone(), counts));
            }
            // A refusal ends the channel, and with it the questions that came after.
            if has_failed {
                channel = connection.open_channel().await?;
                break;
            }
        }
    }
    Ok(census)
}

/// RabbitMQ gives the same code for a queue whose node is down, and that one still has its messages
fn has_gone(fault: &Fault) -> bool {
    matches!(fault, Fault::Refused { code, text }
        if *code == ReplyCode::NotFound as u16 && text.starts_with("NOT_FOUND - no queue"))
}
