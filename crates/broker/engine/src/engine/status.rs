//! What the broker has of memory, disk and sockets, and what has run short.

use std::sync::atomic::Ordering::Relaxed;

use arneb_core::Millis;
use arneb_net::Descriptors;
use serde::{Deserialize, Serialize};

use crate::{AlarmLimits, Alarms, Engine, TurnTimes, machine};

/// The broker's resources, now
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Status {
    /// When it started
    pub started_at: Millis,
    /// What has run short on this node
    pub alarms: Alarms,
    /// The process's resident memory, less mapped files
    pub memory_bytes: u64,
    /// The memory limit
    pub memory_bytes_max: u64,
    /// The memory that messages take
    pub message_bytes: u64,
    /// The room on the data folder's disk
    pub disk_free_bytes: u64,
    /// Where the disk alarm is raised
    pub disk_free_bytes_min: u64,
    /// Open sockets, of every protocol
    pub socket_count: u64,
    /// The most sockets that the file descriptor limit leaves room for
    pub socket_count_max: u64,
    /// The file descriptor limit
    pub descriptors_max: u64,
    /// AMQP connections that are open
    pub connection_count: u64,
    /// AMQP connections ever opened
    pub connections_opened: u64,
    /// Syncs of the journal
    pub journal_sync_count: u64,
    /// What those made durable
    pub journal_bytes: u64,
}

impl Engine {
    /// Its resources, now
    pub fn status(&self) -> Status {
        let (pressure, log, descriptors) =
            (&self.shared().pressure, &self.shared().log, Descriptors::of_process());
        let (connection_count, connections_opened) = {
            let roster = self.roster();
            (roster.len() as u64, roster.opened_count)
        };
        let moved = *pressure.moved_limits.lock();
        Status {
            started_at: self.0.started_at,
            alarms: pressure.alarms(),
            memory_bytes: machine::resident_bytes().unwrap_or(0),
            memory_bytes_max: moved.memory_bytes_max.unwrap_or(pressure.budget.limit_bytes),
            message_bytes: pressure.message_bytes(),
            disk_free_bytes: pressure.disk_free_bytes.load(Relaxed),
            disk_free_bytes_min: moved
                .disk_free_bytes_min
                .unwrap_or(self.config().disk_free_bytes_min),
            socket_count: descriptors.socket_count(),
            socket_count_max: descriptors.socket_count_max(),
            descriptors_max: descriptors.max(),
            connection_count,
            connections_opened,
            journal_sync_count: log.sync_count.load(Relaxed),
            journal_bytes: log.synced_bytes.load(Relaxed),
        }
    }

    /// How long its turns have taken
    pub fn turn_times(&self) -> TurnTimes {
        self.shared().turn_timer.times()
    }

    /// What blocks publishers: what has run short here, or on another node of the cluster
    pub fn alarms(&self) -> Alarms {
        self.shared().pressure.all_alarms()
    }

    /// Moves the alarms, from the monitor's next look on
    pub fn set_alarm_limits(&self, limits: AlarmLimits) {
        *self.shared().pressure.moved_limits.lock() = limits;
    }

    /// Tells a leader's engine what has run short on the other nodes
    pub fn set_others_alarms(&self, alarms: Alarms) {
        self.shared().pressure.set_others_alarms(alarms);
    }

    /// Whether the file descriptor limit leaves room for another AMQP connection
    pub fn has_room_for_clients(&self) -> bool {
        let descriptors = Descriptors::of_process();
        descriptors.socket_count() < descriptors.client_count_max()
    }
}
