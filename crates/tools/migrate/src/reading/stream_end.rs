//! Finds where a stream ends, which neither AMQP nor the management API tells.

use std::sync::Arc;
use std::time::Duration;

use arneb_amqp_client::{Connection, Fault};
use tokio::sync::watch;
use tokio::time::timeout;

use super::count;
use super::feed::{STALL, consume, stalled};

/// A stream that has given nothing for this long, while its broker answers, is empty
const EMPTY_AFTER: Duration = Duration::from_millis(400);

/// Returns one more than the offset of a stream's last message, or zero if it has none
///
/// A consumer that starts at `last` gets the last chunk, which RabbitMQ sends in one piece. So once
/// a message has come, the answer to any request comes after the chunk's last.
pub(crate) async fn find_stream_end(source: &Connection, stream: &str) -> Result<u64, Fault> {
    let (channel, (sender, mut end)) = (source.open_channel().await?, watch::channel(0));
    channel.deliver_to(Arc::new(move |mut delivery| {
        if let Some(offset) = delivery.stream_offset() {
            sender.send_replace(offset.unsigned_abs() + 1);
        }
        delivery.ack();
    }));
    // No chunk has more messages than this prefetch.
    consume(&channel, stream, u16::MAX, Some("last".into())).await?;
    // This count is seconds old, so only if it is above zero does it prove anything.
    let has_messages = count(&channel, stream).await?.messages > 0;
    _ = timeout(if has_messages { STALL } else { EMPTY_AFTER }, end.wait_for(|&end| end > 0)).await;
    // The first answer comes after a message that was only late, and the second after its chunk.
    for _ in 0..2 {
        count(&channel, stream).await?;
    }
    match *end.borrow() {
        0 if has_messages => Err(stalled()),
        end => Ok(end),
    }
}
