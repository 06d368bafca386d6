use arneb_rpc::Timestamp;

use crate::db::{Result, Tx, record, text_enum};

text_enum! {
    enum CacheState {
        /// The operation `filler_id` is writing it
        Filling = "filling",
        Ready = "ready",
        /// Nobody uses it any more, and its disk is to be deleted
        Evicted = "evicted",
    }
}

record! {
    /// An image's disk, which a backend keeps so that further volumes are clones of it
    ///
    /// The row exists for as long as the disk might. It belongs to no project, and no request can
    /// name it: a volume is made from it only after Glance has shown the image to that very user.
    #[table("cached_images", on_change = claim_room)]
    struct CachedImage {
        /// The driver knows the disk as the volume of this id
        id: String,
        backend: String,
        image_id: String,
        /// See [`ImageSource::version`](super::ImageSource::version)
        version: String,
        size_gib: i64,
        state: CacheState,
        filler_id: String,
        used_at: Timestamp,
    }
}

/// The disk takes room in its pool like any volume
fn claim_room(tx: &Tx, before: Option<&CachedImage>, after: Option<&CachedImage>) -> Result<()> {
    let (sign, entry) = match (before, after) {
        (None, Some(entry)) => (1, entry),
        (Some(entry), None) => (-1, entry),
        _ => return Ok(()),
    };
    let sql = "UPDATE services SET claimed_gib = claimed_gib + ?1 \
               WHERE host = ?2 AND program = 'cinder-volume'";
    tx.execute(sql, &[&(sign * entry.size_gib), &entry.backend])
}
