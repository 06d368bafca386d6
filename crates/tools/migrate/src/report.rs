//! What a run says: its progress on standard error, and its findings.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arneb_ctl::Escaped;

use crate::source::Queue;

const PROGRESS_EVERY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Progress {
    pub(crate) moved: AtomicU64,
    pub(crate) copied: AtomicU64,
    /// The jobs that have not ended
    pub(crate) pending: AtomicU64,
}

impl Progress {
    pub(crate) fn add_messages(&self, queue: &Queue, count: u64) {
        if queue.is_stream() { &self.copied } else { &self.moved }.fetch_add(count, Relaxed);
    }

    /// Prints a line now and then, until it is dropped
    pub(crate) async fn show(&self, waiting_count: u64) -> ! {
        let mut before = 0;
        loop {
            tokio::time::sleep(PROGRESS_EVERY).await;
            let [moved, copied, pending] =
                [&self.moved, &self.copied, &self.pending].map(|it| it.load(Relaxed));
            let rate = (moved + copied - before) / PROGRESS_EVERY.as_secs();
            before = moved + copied;
            let (all, pending) = (waiting_count.max(moved), Many(pending, "queue"));
            eprintln!(
                "moved {moved} of {all} messages, copied {copied} from streams, {rate}/s, {pending} to go"
            );
        }
    }
}

/// A number with its noun
pub(crate) struct Many(pub(crate) u64, pub(crate) &'static str);

impl Display for Many {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0, self.1.strip_suffix('y')) {
            (1, _) => write!(f, "1 {}", self.1),
            (count, Some(stem)) => write!(f, "{count} {stem}ies"),
            (count, None) => write!(f, "{count} {}s", self.1),
        }
    }
}

impl Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "'{}' in vhost '{}'", self.name, self.vhost)
    }
}

/// The first few of `items`, and how many more there are; `None` if there is none
pub(crate) fn some_of(mut items: impl Iterator<Item = impl Display>) -> Option<String> {
    const SHOWN_MAX: usize = 5;
    let shown = Vec::from_iter(items.by_ref().take(SHOWN_MAX).map(|it| it.to_string())).join(", ");
    match items.count() {
        _ if shown.is_empty() => None,
        0 => Some(shown),
        more => Some(format!("{shown} and {more} more")),
    }
}

/// Standard output, on which no broker's text can drive a terminal
pub(crate) struct Report<'a>(pub(crate) &'a mut dyn Write);

impl Report<'_> {
    pub(crate) fn say(&mut self, line: impl Display) -> io::Result<()> {
        writeln!(self.0, "{}", Escaped(&line.to_string()))?;
        self.0.flush()
    }

    pub(crate) fn list(&mut self, label: &str, lines: &[String]) -> io::Result<()> {
        lines.iter().try_for_each(|line| self.say(format_args!("{label}: {line}")))
    }
}
