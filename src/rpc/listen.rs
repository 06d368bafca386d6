//! `arneb rpc listen`

use std::io;

use anyhow::Result;
use arneb_rpc::notify::{DEFAULT_TOPIC, Listener, Notification, Priority, Verdict};
use arneb_rpc::service::Signals;
use tokio::sync::mpsc;
use tracing_subscriber::filter::LevelFilter;

use super::{Common, print};

#[derive(clap::Args)]
pub(crate) struct Listen {
    /// The notification topics
    #[arg(value_name = "TOPIC", default_value = DEFAULT_TOPIC)]
    topics: Vec<String>,
    /// Only these priorities, such as warn,error
    #[arg(long, value_delimiter = ',', default_values_t = Priority::ALL, hide_default_value = true)]
    priority: Vec<Priority>,
    /// Join this pool, whose queue goes on filling after the command has ended
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// Take the notifications from the senders' own queues, backlog included
    #[arg(long, conflicts_with = "pool")]
    consume: bool,
    #[command(flatten)]
    common: Common,
}

impl Listen {
    pub(super) async fn run(self) -> Result<()> {
        let mut signals = Signals::new()?;
        let transport = self.common.connect().await?;
        tracing_subscriber::fmt().with_max_level(LevelFilter::WARN).with_writer(io::stderr).init();
        let builder = Listener::builder(&transport).topics(self.topics).priorities(self.priority);
        let builder = match self.pool {
            Some(pool) => builder.pool(pool),
            None if self.consume => builder,
            None => builder.tap(),
        };
        // What could not be printed stays in its queue.
        let (failures, mut failure) = mpsc::unbounded_channel();
        let show = move |notification| {
            let printed = print(describe(&notification, self.common.json))
                .map_err(|error| failures.send(error));
            std::future::ready(if printed.is_ok() { Verdict::Handled } else { Verdict::Requeue })
        };
        let listener = tokio::select! {
            started = builder.start(show) => started?,
            () = signals.stop() => return Ok(()),
        };
        eprintln!("listening");
        let failure = tokio::select! {
            () = signals.stop() => None,
            failure = failure.recv() => failure,
        };
        listener.stop().await;
        transport.close().await;
        failure.map_or(Ok(()), Err)
    }
}

fn describe(notification: &Notification, as_json: bool) -> String {
    let Notification { timestamp, priority, publisher_id, event_type, payload, .. } = notification;
    let publisher_id = publisher_id.as_deref().unwrap_or("-");
    let line = match as_json {
        true => notification.encode(),
        false => format!("{timestamp} {priority} {publisher_id} {event_type} {}", payload.text()),
    };
    line.replace(char::is_control, " ")
}
