//! The library's log lines, kept until a Python thread passes them to `logging`.

use std::cell::OnceCell;
use std::fmt::{Debug, Write};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::SystemTime;

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// Later lines are dropped while this many wait
const WAITING_LINES_MAX: usize = 1024;

/// Python's number for the level, the Unix time, and the text
pub(crate) type Line = (u8, f64, String);

thread_local! {
    /// Not a global, whose lock a fork could copy while it is held
    static LINES: OnceCell<SyncSender<Line>> = const { OnceCell::new() };
}

/// Returns a function for a thread to call, and the lines that the thread logs from then on
pub(crate) fn capture() -> (impl FnOnce() + Send, Receiver<Line>) {
    // The global belongs to this shared library alone. A forked child finds it set.
    if !tracing::dispatcher::has_been_set() {
        let subscriber = tracing_subscriber::registry().with(LevelFilter::INFO).with(Capture);
        _ = tracing::subscriber::set_global_default(subscriber);
    }
    let (sender, lines) = sync_channel(WAITING_LINES_MAX);
    (|| LINES.with(|cell| _ = cell.set(sender)), lines)
}

struct Capture;

impl<S: Subscriber> Layer<S> for Capture {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let level = match *event.metadata().level() {
            Level::ERROR => 40,
            Level::WARN => 30,
            _ => 20,
        };
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        let mut text = Text::default();
        event.record(&mut text);
        let line = (level, time, text.message + &text.fields);
        _ = LINES.try_with(|cell| cell.get().map(|lines| lines.try_send(line)));
    }
}

#[derive(Default)]
struct Text {
    message: String,
    fields: String,
}

impl Visit for Text {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        _ = match field.name() {
            "message" => write!(self.message, "{value:?}"),
            name => write!(self.fields, " {name}={value:?}"),
        };
    }
}
