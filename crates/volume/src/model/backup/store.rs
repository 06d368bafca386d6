use super::Backup;
use crate::db::{Result, Tx, record};
use crate::model::{Program, Service};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StoreKind {
    Folder,
    S3,
    Swift,
    Ceph,
}

impl StoreKind {
    /// Reads the name of a Cinder driver's class, or that of its module, which older rows hold
    pub(crate) fn of_service(service: &str) -> Option<Self> {
        match service.strip_prefix("cinder.backup.drivers.")?.split('.').next()? {
            "posix" | "nfs" | "glusterfs" => Some(Self::Folder),
            "s3" => Some(Self::S3),
            "swift" => Some(Self::Swift),
            "ceph" => Some(Self::Ceph),
            _ => None,
        }
    }
}

record! {
    /// The store in which one host keeps the backups of one backend
    #[table("reachable_stores")]
    struct ReachableStore {
        /// See [`ReachableStore::id_of`]
        id: String,
        backend: String,
        /// That of its `cinder-backup` service
        host: String,
        /// The class of Cinder's driver for it
        service: String,
        /// None in a folder, where each backup then gets a container of its own
        default_container: Option<String>,
        /// Whether it is in the node's data folder, which no other host reaches
        is_local: bool,
        /// Whether it is reached with the user's token
        needs_token: bool,
    }
}

impl Backup {
    pub(crate) fn kind(&self) -> Option<StoreKind> {
        StoreKind::of_service(&self.service)
    }
}

impl ReachableStore {
    pub(crate) fn id_of(backend: &str, host: &str) -> String {
        format!("{backend} {host}")
    }

    /// Returns those whose service is enabled, each with that service. Those that are up come first.
    pub(crate) fn enabled(tx: &Tx) -> Result<Vec<(Self, Service)>> {
        let mut enabled = Vec::new();
        for store in tx.select::<Self>("ORDER BY id", &[])? {
            let service = Service::find(tx, Program::Backup, &store.host)?;
            enabled.extend(service.filter(|it| !it.is_disabled).map(|service| (store, service)));
        }
        enabled.sort_by_key(|(_, service)| !service.is_up());
        Ok(enabled)
    }

    /// Returns the enabled ones that hold a backup
    pub(crate) fn holding(tx: &Tx, backup: &Backup) -> Result<Vec<Self>> {
        let stores = Self::enabled(tx)?.into_iter().map(|(store, _)| store);
        Ok(stores.filter(|store| store.holds(backup)).collect())
    }

    pub(crate) fn holds(&self, backup: &Backup) -> bool {
        StoreKind::of_service(&self.service) == backup.kind()
            && backup.host.as_ref().is_none_or(|host| *host == self.host)
    }
}
