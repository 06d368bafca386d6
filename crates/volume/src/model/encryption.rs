//! Encrypted types, and when a key may go.
//!
//! Only Barbican has a key. A volume's snapshots, clones and backups name the same one, and each
//! request that may end the last of them leaves a [`Duty::DeleteKey`](super::Duty::DeleteKey).

use arneb_rpc::Timestamp;

use crate::db::{Result, Tx, record};

/// The names under which os-brick has known LUKS 1
const LUKS_PROVIDERS: [&str; 4] = [
    "luks",
    "LuksEncryptor",
    "nova.volume.encryptors.luks.LuksEncryptor",
    "os_brick.encryptors.luks.LuksEncryptor",
];

record! {
    /// How the volumes of a type are encrypted
    #[table("encryptions")]
    struct Encryption {
        /// The type's
        id: String,
        encryption_id: String,
        provider: String,
        control_location: String,
        cipher: Option<String>,
        /// Of the key in Barbican, in bits
        key_size: Option<i64>,
        created_at: Timestamp,
        updated_at: Option<Timestamp>,
    }
}

impl Encryption {
    /// Returns the bits of a new volume's key, or else what the service cannot do
    pub(crate) fn key_bits(&self) -> Result<usize, &'static str> {
        if !LUKS_PROVIDERS.contains(&&*self.provider) {
            return Err("other providers of encryption than luks");
        } else if self.control_location != "front-end" {
            return Err("encryption whose control_location is back-end");
        } else if self.cipher.as_ref().is_some_and(|it| it != "aes-xts-plain64") {
            return Err("other ciphers than aes-xts-plain64");
        }
        match self.key_size.unwrap_or(256) {
            bits @ (128 | 192 | 256 | 512) => Ok(bits as usize),
            _ => Err("other key sizes than 128, 192, 256 and 512"),
        }
    }
}

/// Whether any volume, snapshot or backup needs a key
#[derive(PartialEq)]
pub(crate) enum KeyUse {
    Needed,
    /// All that name it are being deleted or overwritten, which may yet fail
    Undecided,
    Unused,
}

impl KeyUse {
    pub(crate) fn of(tx: &Tx, key_id: &str) -> Result<Self> {
        let sql = "SELECT status FROM volumes WHERE encryption_key_id = ?1 \
                   UNION SELECT status FROM snapshots WHERE encryption_key_id = ?1 \
                   UNION SELECT status FROM backups WHERE encryption_key_id = ?1";
        let statuses: Vec<String> = tx.column(sql, &[&key_id])?;
        let may_let_go = |status: &String| status == "deleting" || status == "restoring-backup";
        Ok(if statuses.is_empty() {
            Self::Unused
        } else if statuses.iter().all(may_let_go) {
            Self::Undecided
        } else {
            Self::Needed
        })
    }
}
