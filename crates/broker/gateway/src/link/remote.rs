//! A proxy's side of its two windows.

use std::sync::atomic::Ordering::Relaxed;

use arneb_engine::{Command, Traffic};

use super::{Line, Mail, SocketProgress, Status, ToLeader, UNTOLD_BYTES_MAX};
use crate::feeder::{Source, weigh};
use crate::login::Application;
use crate::proxy::SMALL_WINDOW_BYTES;
use crate::transcript::Transcript;

/// How far a client's commands may be ahead of its agent. It fills 200 MB/s at a round trip of 5 ms
const WINDOW_BYTES: u64 = 1 << 20;
/// The leader closes a client that holds scarce memory and makes no progress, so it must hear of any
const UNTOLD_TRAFFIC_BYTES_MAX: u64 = 64 << 10;

/// A client at a leader that is another node
pub(crate) struct Remote {
    line: Line,
    /// The weight of all commands that were sent
    sent_bytes: u64,
    /// The agent's last
    status: Status,
    read_bytes: u64,
    told: SocketProgress,
    has_socket: bool,
}

impl Remote {
    /// Commands may follow at once. They are dropped if the application is refused
    pub(crate) fn open(mut line: Line, application: &Application) -> Self {
        line.send(&ToLeader::Open(application.clone().into()));
        Self {
            line,
            sent_bytes: 0,
            status: Status::default(),
            read_bytes: 0,
            told: SocketProgress::default(),
            has_socket: true,
        }
    }

    pub(crate) fn take_mail(&self) -> Vec<Mail> {
        self.line.take_mail()
    }

    pub(crate) fn handle_status(&mut self, status: Status) {
        self.status = status;
    }

    pub(crate) fn handle_hangup(&mut self) {
        if std::mem::take(&mut self.has_socket) {
            self.line.send(&ToLeader::HangUp);
        }
    }

    /// Notes that nearly all events so far are on the wire to the client
    pub(crate) fn handle_room(&mut self) {
        self.read_bytes = self.status.sent_bytes;
    }

    /// The least that its commands hold on their way, or in the agent's queue
    pub(crate) fn untaken_bytes(&self) -> u64 {
        (self.sent_bytes - self.status.taken_bytes).saturating_sub(UNTOLD_BYTES_MAX)
    }

    /// Sends as many commands as the window allows. The proxy is woken when more may follow
    pub(crate) fn send(
        &mut self,
        transcript: &mut Transcript,
        traffic: &Traffic,
        is_memory_short: bool,
    ) {
        let progress = SocketProgress {
            read_bytes: self.read_bytes,
            received_bytes: traffic.received_bytes.load(Relaxed),
            sent_bytes: traffic.sent_bytes.load(Relaxed),
        };
        let must_tell = progress.read_bytes - self.told.read_bytes >= UNTOLD_BYTES_MAX
            || progress.sent_bytes - self.told.sent_bytes >= UNTOLD_TRAFFIC_BYTES_MAX;
        let window_bytes = if is_memory_short { SMALL_WINDOW_BYTES } else { WINDOW_BYTES };
        let sent_bytes_max = self.status.taken_bytes + window_bytes;
        if !(must_tell || transcript.has_next() && self.sent_bytes < sent_bytes_max) {
            return;
        }
        self.line.send_with(|frame, len_max| {
            while let Some(command) = transcript
                .take_if(|_: &Command| frame.len() < len_max && self.sent_bytes < sent_bytes_max)
            {
                self.sent_bytes += weigh(&command);
                frame.push(&ToLeader::Command(command));
            }
            if must_tell || frame.len() > 0 {
                frame.push(&ToLeader::Progress(progress));
                self.told = progress;
            }
        });
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.line.send(&ToLeader::Leave);
    }
}
