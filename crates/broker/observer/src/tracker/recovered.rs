//! Calls that were published before the broker began to serve.
//!
//! Their callers are unknown, so they have no hop. But each keeps a server busy until it is answered.

use std::sync::Arc;

use arneb_core::{Message, Party};

use super::Tracker;
use crate::VhostId;
use crate::glance::{Glance, glance};

/// Each takes about 250 bytes at most
const COUNT_MAX: usize = 1024;

pub(super) struct RecoveredCall {
    pub(super) server: Arc<Party>,
    /// Whether it counts among its server's running calls
    is_running: bool,
}

impl Tracker {
    pub(super) fn handle_recovered(
        &mut self,
        vhost_id: VhostId,
        message: &Message,
        to: &Arc<Party>,
    ) {
        let body = self.plain_body(message);
        let Some(Some(Glance::Request(request))) = body.as_deref().map(glance) else { return };
        // An earlier delivery of it has been given back.
        self.handle_recovered_reply(vhost_id, &request.msg_id, true);
        if !request.msg_id.is_empty() && self.recovered.len() < COUNT_MAX {
            self.parties.meet(to).running_count += 1;
            let call = RecoveredCall { server: to.clone(), is_running: true };
            self.recovered.insert((vhost_id, (*request.msg_id).into()), call);
        }
    }

    /// Returns its server, if it was a recovered call. That tries again unless the reply `is_routed`
    pub(super) fn handle_recovered_reply(
        &mut self,
        vhost_id: VhostId,
        msg_id: &str,
        is_routed: bool,
    ) -> Option<Arc<Party>> {
        let key = (vhost_id, msg_id.into());
        let RecoveredCall { server, is_running } = self.recovered.remove(&key)?;
        let known = self.parties.meet(&server);
        known.running_count = known.running_count.saturating_sub(is_running.into());
        if !is_routed {
            self.recovered.insert(key, RecoveredCall { server: server.clone(), is_running: false });
        }
        Some(server)
    }
}
