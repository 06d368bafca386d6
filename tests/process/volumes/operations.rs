//! Operations that take long: their progress, and how they are resumed and cancelled.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::json;

use super::attaching::{INSTANCE, attach};
use super::client::{NO_BODY, action, assert_says};
use super::cloud::{Cloud, NODE};
use crate::harness::eventually;

const MIB: u64 = 1 << 20;
/// The source has 64 KiB at the start of each, so a copy takes 8 s
const PIECE_COUNT: u64 = 32;
const PIECE_SPACING: u64 = 32 * MIB;
static PIECE: [u8; 64 << 10] = [7; _];

/// A clone that is being copied
struct SlowCopy {
    cloud: Cloud,
    id: String,
    partial: PathBuf,
}

impl SlowCopy {
    /// Returns `None` on a file system whose copies are instant
    fn begin() -> Option<Self> {
        let cloud = Cloud::apart(&[("BACKEND", "a=10 volume_copy_bps_limit=262144")]);
        if cloud.has_instant_copies() {
            return None;
        }
        let source = cloud.api.create(json!({"size": 1}));
        let file = File::options().write(true).open(cloud.file_of(&source)).unwrap();
        (0..PIECE_COUNT).for_each(|n| file.write_all_at(&PIECE, n * PIECE_SPACING).unwrap());
        let id = cloud.api.begin_create(json!({"source_volid": source}));
        let partial = cloud.backend_folder("a").join(format!("volume-{id}.partial"));
        let copy = Self { cloud, id, partial };
        copy.wait_for_piece(0);
        Some(copy)
    }

    fn wait_for_piece(&self, number: u64) {
        eventually("the copy has come so far", || first_byte(&self.partial, number) == Some(7));
    }
}

fn first_byte(path: &PathBuf, piece: u64) -> Option<u8> {
    let mut byte = [0];
    File::open(path).ok()?.read_exact_at(&mut byte, piece * PIECE_SPACING).ok()?;
    Some(byte[0])
}

#[test]
fn copy_resumes_from_its_checkpoint_after_a_kill_and_after_a_stop() {
    let Some(mut copy) = SlowCopy::begin() else { return };
    // A checkpoint is saved every 2 s, and this piece has its turn after 3 s.
    copy.wait_for_piece(12);
    copy.cloud.parts[NODE].kill();
    // A copy that started again would undo this.
    File::options().write(true).open(&copy.partial).unwrap().write_all_at(&[9], 0).unwrap();
    copy.cloud.parts[NODE].start_again();
    copy.wait_for_piece(16);
    assert!(copy.cloud.parts[NODE].process.stop_with(Signal::TERM).success());
    assert!(copy.partial.exists(), "the stop waited for the copy");
    copy.cloud.parts[NODE].start_again();

    let file = copy.cloud.file_of(&copy.id);
    assert_eq!(first_byte(&file, 0), Some(9));
    assert!((1..PIECE_COUNT).all(|piece| first_byte(&file, piece) == Some(7)));
    copy.cloud.assert_in_order();
}

#[test]
fn delete_cancels_a_copy_which_held_up_no_attach() {
    let Some(SlowCopy { cloud, id, partial }) = SlowCopy::begin() else { return };
    attach(&cloud.api, &cloud.api.create(json!({"size": 1})), INSTANCE);
    // The name outlasts the delete, and shows how far the copy came.
    let witness = cloud.backend_folder("a").with_file_name("witness");
    std::fs::hard_link(&partial, &witness).unwrap();
    cloud.api.must(202, &format!("DELETE /volumes/{id}?force=true"), NO_BODY);

    assert!(cloud.api.volume(&id).is_null());
    assert_eq!(first_byte(&witness, PIECE_COUNT - 1), Some(0));
    cloud.assert_in_order();
}

#[test]
fn reset_cancels_a_copy_and_frees_its_room() {
    let Some(SlowCopy { cloud, id, partial }) = SlowCopy::begin() else { return };
    cloud.api.must(202, &action(&id), json!({"os-reset_status": {"status": "error"}}));
    eventually("the copy has stopped", || !partial.exists());
    assert!(!partial.with_extension("").exists());
    assert_eq!(cloud.api.volume(&id)["status"], "error");
}

#[test]
fn connector_of_another_machine_is_refused_a_local_connection_with_the_cure() {
    let cloud = Cloud::start();
    let (api, id) = (&cloud.api, cloud.api.create(json!({"size": 1})));
    let from =
        |ip| json!({"attachment": {"volume_uuid": id, "connector": {"host": "c1", "ip": ip}}});
    // An address for documentation, which no machine has.
    assert_says(&api.refusal(400, "POST /attachments", from("203.0.113.7")), "--iscsi-portal");
    assert_says(&api.message_about(&id), "another machine");
    eventually("the attach is undone", || api.volume(&id)["status"] == "available");
    api.must(200, "POST /attachments", from("127.0.0.1"));
}
