//! Exports through an iSCSI target.

mod account;
mod lio;
mod tgt;

use std::net::SocketAddr;

use serde_json::json;

pub(super) use self::lio::Lio;
pub use self::tgt::Iscsi;
pub(super) use self::tgt::Tgt;
use super::{ConnectionInfo, Export};

/// A target, and a CHAP account that may use it
#[derive(PartialEq)]
struct Login {
    iqn: String,
    user: String,
    secret: String,
}

impl Login {
    /// Returns the login that `export` has been given, or else one to the target `iqn`
    ///
    /// An initiator has one session with a target, however many attachments use it. So these get
    /// the same account, which lasts until the last of them is closed.
    fn choose(export: &Export, others: &[Export], iqn: String) -> Self {
        let neighbours =
            others.iter().filter(|it| it.connector.initiator == export.connector.initiator);
        Self::given_to(export)
            .or_else(|| neighbours.filter_map(Self::given_to).find(|login| login.iqn == iqn))
            .unwrap_or_else(|| Self { iqn, user: export.id.clone(), secret: export.secret.clone() })
    }

    fn given_to(export: &Export) -> Option<Self> {
        let text = |key| Some(export.opened.as_ref()?.data.get(key)?.as_str()?.into());
        Some(Self {
            iqn: text("target_iqn")?,
            user: text("auth_username")?,
            secret: text("auth_password")?,
        })
    }

    /// Returns those of `exports` that use the same target
    fn sharers<'a>(&self, exports: &'a [Export]) -> Vec<(&'a Export, Self)> {
        let logins = exports.iter().filter_map(|export| Some((export, Self::given_to(export)?)));
        logins.filter(|(_, login)| login.iqn == self.iqn).collect()
    }

    fn into_info(self, portal: SocketAddr, lun: u8, can_discard: bool) -> ConnectionInfo {
        let data = json!({
            "target_portal": portal,
            "target_iqn": self.iqn,
            "target_lun": lun,
            "target_discovered": false,
            "auth_method": "CHAP",
            "auth_username": self.user,
            "auth_password": self.secret,
            "discard": can_discard,
        });
        ConnectionInfo { driver_volume_type: "iscsi".into(), data }
    }
}

/// Cinder's name for a volume's target
fn volume_iqn(volume_id: &str) -> String {
    format!("iqn.2010-10.org.openstack:volume-{volume_id}")
}
