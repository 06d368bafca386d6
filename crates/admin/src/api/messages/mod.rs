//! Messages over HTTP.

pub(super) mod moving;
pub(super) mod publishing;
pub(super) mod reading;

use std::sync::Arc;
use std::task::Waker;

use arneb_broker::{Broker, Host};
use arneb_core::{ChannelKey, ConnectionKey};

use crate::error::{Error, Result};

/// A channel that lasts for one request. However that ends, what it still holds is requeued
struct Visit {
    host: Arc<Host>,
    connection: ConnectionKey,
    channel: ChannelKey,
}

impl Visit {
    fn new(host: Arc<Host>) -> Self {
        let mut turn = host.turn();
        let connection = turn.connect(Waker::noop().clone());
        let channel = turn.open_channel(connection, 1);
        drop(turn);
        Self { host, connection, channel }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.host.turn().disconnect(self.connection);
    }
}

fn check_alarms(broker: &Broker) -> Result<()> {
    broker.alarms().reason().map_or(Ok(()), |reason| Err(Error::Alarm(reason)))
}
