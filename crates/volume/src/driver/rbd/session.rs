//! The link to the cluster, and what its monitors know.

use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arneb_rbd::{Cluster, Login, Pool};
use serde_json::{Value, json};

use super::RbdSettings;
use super::family::if_found;
use crate::driver::{Error, Result};
use crate::lock;

/// For the login and for each request. A cluster takes about 20 s to find that an OSD has died.
const TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Session {
    settings: RbdSettings,
    /// None until the first call, and after the cluster has blocklisted this client
    pool: Mutex<Option<Arc<Pool>>>,
}

pub(super) struct Room {
    pub(super) free_bytes: u64,
    pub(super) used_bytes: u64,
}

impl Session {
    pub(super) fn new(settings: RbdSettings) -> Self {
        Self { settings, pool: Mutex::default() }
    }

    pub(super) fn pool(&self) -> Result<Arc<Pool>> {
        if let Some(pool) = &*lock(&self.pool) {
            return Ok(Arc::clone(pool));
        }
        // Not under the lock, or each caller would wait out the timeouts of those before it.
        let pool = self.connect()?;
        Ok(Arc::clone(lock(&self.pool).get_or_insert(pool)))
    }

    fn connect(&self) -> io::Result<Arc<Pool>> {
        let RbdSettings { pool, user, conf, keyring, cluster_name, .. } = &self.settings;
        let (user, conf, keyring) =
            (user.as_deref().unwrap_or("admin"), conf.as_deref(), keyring.as_deref());
        let explain =
            |what: String| move |it: io::Error| io::Error::new(it.kind(), format!("{what}: {it}"));
        let cluster =
            Cluster::connect(Login { cluster_name, user, conf, keyring, timeout: TIMEOUT });
        let advice =
            format!("cannot log in to Ceph as client.{user}; check ceph.conf and the keyring");
        let cluster = Arc::new(cluster.map_err(explain(advice))?);
        Pool::open(&cluster, pool).map_err(explain(format!("cannot open the pool {pool}")))
    }

    /// Asks an OSD. A node that was frozen while it held an image's lock finds itself blocklisted
    /// here, and logs in again.
    pub(super) fn check(&self) -> Result<()> {
        let probe = || Ok(if_found(self.pool()?.read_object("rbd_info")).map(drop)?);
        match probe() {
            Err(Error::Transient(error)) if error.kind() == ErrorKind::ConnectionAborted => {
                let ended = lock(&self.pool).take();
                drop(ended);
                probe()
            }
            outcome => outcome,
        }
    }

    pub(super) fn room(&self) -> Result<Room> {
        let name = &self.settings.pool;
        let usage = self.ask(json!({"prefix": "df"}))?;
        let quota = self.ask(json!({"prefix": "osd pool get-quota", "pool": name}))?;
        room_of(name, &usage, &quota)
            .ok_or_else(|| Error::transient(format!("Ceph has no figures for the pool {name}")))
    }

    /// Returns the host and the port of each
    pub(super) fn monitors(&self) -> Result<Vec<(String, String)>> {
        monitors_in(&self.ask(json!({"prefix": "mon dump"}))?)
            .ok_or_else(|| Error::failed("cannot read Ceph's list of monitors"))
    }

    fn ask(&self, mut command: Value) -> Result<Value> {
        command["format"] = "json".into();
        let answer = self.pool()?.cluster().ask_monitors(&command.to_string())?;
        serde_json::from_slice(&answer).map_err(Error::failed)
    }
}

fn room_of(pool: &str, usage: &Value, quota: &Value) -> Option<Room> {
    let figures = &usage["pools"].as_array()?.iter().find(|it| it["name"] == pool)?["stats"];
    let (used_bytes, free_bytes) = (figures["stored"].as_u64()?, figures["max_avail"].as_u64()?);
    let free_bytes = match quota["quota_max_bytes"].as_u64()? {
        0 => free_bytes,
        quota_bytes => free_bytes.min(quota_bytes.saturating_sub(used_bytes)),
    };
    Some(Room { free_bytes, used_bytes })
}

fn monitors_in(dump: &Value) -> Option<Vec<(String, String)>> {
    let monitor = |entry: &Value| {
        let (host, port) = entry["addr"].as_str()?.split('/').next()?.rsplit_once(':')?;
        Some((host.trim_matches(['[', ']']).into(), port.into()))
    };
    dump["mons"].as_array()?.iter().map(monitor).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quota_caps_the_free_room() {
        let usage = json!({"pools": [{"name": "v", "stats": {"stored": 30, "max_avail": 100}}]});
        let free =
            |quota| room_of("v", &usage, &json!({"quota_max_bytes": quota})).unwrap().free_bytes;
        assert_eq!([0, 20, 50, 500].map(free), [100, 0, 20, 100]);
    }

    #[test]
    fn monitor_at_an_ipv6_address_has_no_brackets() {
        let dump = json!({"mons": [{"addr": "10.0.0.1:6789/0"}, {"addr": "[fd00::1]:3300/0"}]});
        let expected = [("10.0.0.1", "6789"), ("fd00::1", "3300")];
        assert_eq!(
            monitors_in(&dump).unwrap(),
            expected.map(|(host, port)| (host.into(), port.into()))
        );
    }
}
