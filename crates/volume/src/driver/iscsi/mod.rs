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

/// RFC 3720's limit for an iSCSI name
const NAME_BYTES_MAX: usize = 223;

/// A target, and a CHAP account that may use it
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
        Self::given_to(export)
            .or_else(|| {
                neighbours(export, others).filter_map(Self::given_to).find(|it| it.iqn == iqn)
            })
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

/// Returns the other exports to the same initiator
fn neighbours<'a>(export: &'a Export, others: &'a [Export]) -> impl Iterator<Item = &'a Export> {
    others.iter().filter(|it| initiator(it) == initiator(export))
}

/// Cinder's name for a volume's target
fn volume_iqn(volume_id: &str) -> String {
    format!("iqn.2010-10.org.openstack:volume-{volume_id}")
}

/// Returns the connector's iSCSI name, if it is one. It becomes a folder's name, or an argument.
///
/// Such names ignore case, and LIO looks for an ACL under the one in lower case.
fn initiator(export: &Export) -> Option<String> {
    let name = export.connector.initiator.as_deref()?.to_ascii_lowercase();
    let is_valid = name.len() <= NAME_BYTES_MAX
        && ["iqn.", "eui.", "naa."].iter().any(|prefix| name.starts_with(prefix))
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".:_-".contains(&byte));
    is_valid.then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn initiator_cannot_leave_its_folder() {
        let is_taken = |name: &str| {
            let mut export = Export::default();
            export.connector.initiator = Some(name.into());
            initiator(&export).is_some()
        };
        assert!(is_taken("iqn.1993-08.org.debian:01:5f2b"));
        for bad in ["..", "iqn./../../x", "iqn.a b", "", &format!("iqn.{}", "a".repeat(220))] {
            assert!(!is_taken(bad), "{bad}");
        }
    }
}
