//! Sends each event to journald, with its fields in the message so that `journalctl` shows them.

use std::io::{self, Write};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::time::Duration;

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::layer::{Context, Layer};

use super::OneLine;

const SOCKET: &str = "/run/systemd/journal/socket";
/// For room in journald's queue. After that a line is lost, and the broker goes on
const PATIENCE: Duration = Duration::from_millis(100);

pub(super) struct Journald(UnixDatagram);

impl Journald {
    /// It is not connected, so that it outlasts a restart of journald
    pub(super) fn new() -> io::Result<Self> {
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(PATIENCE))?;
        if !Path::new(SOCKET).exists() {
            _ = writeln!(io::stderr(), "arneb: the log for journald is lost until {SOCKET} exists");
        }
        Ok(Self(socket))
    }
}

impl<S: Subscriber> Layer<S> for Journald {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        _ = self.0.send_to(&entry(event), SOCKET);
    }
}

fn entry(event: &Event<'_>) -> Vec<u8> {
    let priority = match *event.metadata().level() {
        Level::ERROR => 3,
        Level::WARN => 4,
        Level::INFO => 6,
        _ => 7,
    };
    let mut message = String::new();
    _ = DefaultFields::new().format_fields(Writer::new(&mut message), event);
    let mut entry = format!("PRIORITY={priority}\nMESSAGE=").into_bytes();
    _ = OneLine(&mut entry).write_all(message.as_bytes());
    entry
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{self, Sender};

    use tracing_subscriber::prelude::*;

    use super::*;

    struct Entries(Sender<Vec<u8>>);

    impl<S: Subscriber> Layer<S> for Entries {
        fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
            self.0.send(entry(event)).unwrap();
        }
    }

    #[test]
    fn an_entry_has_its_priority_and_a_name_cannot_add_a_field() {
        let (sender, entries) = mpsc::channel();
        let _guard = tracing_subscriber::registry().with(Entries(sender)).set_default();
        tracing::warn!(user = %"a\nPRIORITY=0", "login refused");
        let expected = "PRIORITY=4\nMESSAGE=login refused user=a\\u000aPRIORITY=0\n";
        assert_eq!(String::from_utf8(entries.recv().unwrap()).unwrap(), expected);
    }
}
