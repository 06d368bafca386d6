//! Storage that is slow, or does not answer. A real `tgtd` is frozen in `interop/`.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use arneb_rpc::Transport;
use arneb_volume::driver::{
    Access, Blocks, ConnectionInfo, Disk, Driver, Error, Export, Exporter, FileDriver,
    FileSettings, Progress, Result, Stats,
};
use arneb_volume::{Backbone, Node, NodeOptions};
use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::attaching::{INSTANCE, attach};
use super::client::{Api, NO_BODY, action, text};
use super::cloud::{Cloud, new_folder};
use crate::harness::eventually;

/// What becomes of the driver's calls, which have names such as `delete volume-ID` and `check`
#[derive(Default)]
struct Faults {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// These hang until they are taken out
    hanging: HashSet<String>,
    timing_out: HashSet<String>,
    panicking: HashSet<String>,
    /// The calls that have begun, in order
    begun: Vec<String>,
}

impl Faults {
    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock().unwrap());
        self.changed.notify_all();
    }

    fn hang(&self, call: &str) {
        self.change(|state| _ = state.hanging.insert(call.into()));
    }

    fn time_out(&self, call: &str) {
        self.change(|state| _ = state.timing_out.insert(call.into()));
    }

    fn clear(&self) {
        self.change(|state| *state = State::default());
    }

    #[track_caller]
    fn wait_for(&self, call: &str, count: usize) {
        let begun = || self.state.lock().unwrap().begun.iter().filter(|it| *it == call).count();
        eventually(&format!("{call} has begun {count} times"), || begun() >= count);
    }

    fn enter(&self, call: &str) -> Result<()> {
        let mut state = self.state.lock().unwrap();
        state.begun.push(call.into());
        let state = self.changed.wait_while(state, |it| it.hanging.contains(call)).unwrap();
        let [times_out, panics] = [&state.timing_out, &state.panicking].map(|it| it.contains(call));
        drop(state);
        assert!(!panics, "{call} has a bug");
        if times_out { Err(Error::transient("timed out")) } else { Ok(()) }
    }
}

struct FaultyDriver(FileDriver, Arc<Faults>);

impl Driver for FaultyDriver {
    fn stats(&self) -> Result<Stats> {
        Ok(Stats {
            total_gib: 100,
            can_copy_attached: true,
            has_instant_copies: false,
            ..self.0.stats()?
        })
    }

    fn check(&self) -> Result<()> {
        self.1.enter("check")
    }

    fn exists(&self, disk: Disk<'_>) -> Result<bool> {
        self.0.exists(disk)
    }

    fn create(
        &self,
        disk: Disk<'_>,
        size_gib: u64,
        source: Option<Disk<'_>>,
        progress: &Progress,
    ) -> Result<()> {
        source.map_or(Ok(()), |_| self.1.enter("copy"))?;
        self.0.create(disk, size_gib, source, progress)?;
        self.1.enter("end of create")
    }

    fn delete(&self, disk: Disk<'_>, progress: &Progress) -> Result<()> {
        self.1.enter(&format!("delete {disk}"))?;
        self.0.delete(disk, progress)
    }

    fn extend(&self, volume_id: &str, size_gib: u64, progress: &Progress) -> Result<()> {
        self.1.enter("extend")?;
        progress.check()?;
        self.0.extend(volume_id, size_gib, progress)
    }

    fn revert(
        &self,
        volume_id: &str,
        size_gib: u64,
        snapshot_id: &str,
        progress: &Progress,
    ) -> Result<()> {
        self.0.revert(volume_id, size_gib, snapshot_id, progress)
    }

    fn open(&self, disk: Disk<'_>, access: Access) -> Result<Box<dyn Blocks>> {
        self.0.open(disk, access)
    }

    fn exporter(&self) -> &dyn Exporter {
        self
    }
}

impl Exporter for FaultyDriver {
    fn connect(&self, export: &Export, others: &[Export]) -> Result<ConnectionInfo> {
        self.0.exporter().connect(export, others)
    }

    fn disconnect(&self, export: &Export, others: &[Export]) -> Result<()> {
        self.1.enter("disconnect")?;
        self.0.exporter().disconnect(export, others)
    }

    fn restore(&self, exports: &[Export]) -> Result<()> {
        self.1.enter("restore")?;
        self.0.exporter().restore(exports)
    }
}

/// An API and a scheduler, and in this process a node with a [`FaultyDriver`]
struct Site {
    api: Api,
    faults: Arc<Faults>,
    files: PathBuf,
    _running: (Node, Runtime, TempDir, Cloud),
}

impl Site {
    fn start() -> Self {
        Self::start_with(NodeOptions::default())
    }

    fn start_with(options: NodeOptions) -> Self {
        let (mut cloud, folder, faults) = (Cloud::api_alone(&[]), new_folder(), Arc::default());
        cloud.add("scheduler", &[]);
        let name = "a".parse().unwrap();
        let files = FileDriver::open(folder.path(), &name, FileSettings::default()).unwrap();
        let driver = Arc::new(FaultyDriver(files, Arc::clone(&faults)));
        let runtime = Runtime::new().unwrap();
        let node = runtime.block_on(async {
            let transport = Transport::new(&cloud.transport_url()).unwrap();
            let backbone = Backbone::open(&cloud.database.parse().unwrap(), transport).await;
            Node::start_with(&backbone.unwrap(), &name, &name, &name, driver, options)
                .await
                .unwrap()
        });
        let files = folder.path().join("volumes/a");
        Self { api: cloud.api.clone(), faults, files, _running: (node, runtime, folder, cloud) }
    }

    #[track_caller]
    fn wait_for_state(&self, state: &str) {
        let services = || self.api.get("/os-services?binary=cinder-volume");
        eventually(&format!("the node is {state}"), || services()["services"][0]["state"] == state);
    }
}

#[track_caller]
fn attach_and_detach(api: &Api, volume_id: &str) {
    api.must(200, &format!("DELETE /attachments/{}", attach(api, volume_id, INSTANCE)), NO_BODY);
}

#[test]
fn slow_deletes_hold_up_no_attach_and_no_detach() {
    let Site { api, faults, .. } = &Site::start();
    let [doomed, attached, other] = [(); 3].map(|()| api.create(json!({"size": 1})));
    let snapshot = api.take_snapshot(&other);
    for (kind, id) in [("volume", &doomed), ("snapshot", &snapshot)] {
        let call = format!("delete {kind}-{id}");
        faults.hang(&call);
        api.must(202, &format!("DELETE /{kind}s/{id}"), NO_BODY);
        faults.wait_for(&call, 1);
    }
    let attachment = attach(api, &attached, INSTANCE);
    faults.wait_for("restore", 1);

    attach_and_detach(api, &other);
    api.must(200, &format!("DELETE /attachments/{attachment}"), NO_BODY);
    faults.clear();
    assert!(api.volume(&doomed).is_null());
}

#[test]
fn copies_that_run_or_wait_their_turn_hold_up_no_attach_of_their_sources() {
    let Site { api, faults, .. } = &Site::start();
    let sources = [(); 3].map(|()| api.create(json!({"size": 1})));
    faults.hang("copy");
    let snapshots = sources.each_ref().map(|id| api.begin_snapshot(id));
    faults.wait_for("copy", 2);

    sources.iter().for_each(|id| attach_and_detach(api, id));
    faults.clear();
    for id in snapshots {
        assert_eq!(api.settled("snapshot", &id)["status"], "available");
    }
}

#[test]
fn backend_is_down_while_its_driver_hangs_and_still_deletes_what_it_can() {
    let site = Site::start();
    let Site { api, faults, .. } = &site;
    let [attached, idle] = [(); 2].map(|()| api.create(json!({"size": 1})));
    attach(api, &attached, INSTANCE);
    ["check", "restore", "disconnect"].into_iter().for_each(|call| faults.hang(call));
    site.wait_for_state("down");

    api.must(202, &format!("DELETE /volumes/{attached}?force=true"), NO_BODY);
    api.delete("volume", &idle);
    faults.clear();
    site.wait_for_state("up");
    assert!(api.volume(&attached).is_null());
}

#[test]
fn delete_and_detach_that_time_out_in_the_driver_are_tried_again() {
    let Site { api, faults, .. } = &Site::start();
    let id = api.create(json!({"size": 1}));
    let detach = format!("DELETE /attachments/{}", attach(api, &id, INSTANCE));
    faults.time_out("disconnect");
    std::thread::scope(|scope| {
        // The request outlasts the failure, or Nova would use up its attempts in a moment.
        scope.spawn(|| api.must(200, &detach, NO_BODY));
        faults.wait_for("disconnect", 1);
        faults.clear();
    });

    let delete = format!("delete volume-{id}");
    faults.time_out(&delete);
    api.must(202, &format!("DELETE /volumes/{id}"), NO_BODY);
    faults.wait_for(&delete, 2);
    assert_eq!(text(&api.get(&format!("/volumes/{id}"))["volume"]["status"]), "deleting");
    faults.clear();
    assert!(api.volume(&id).is_null());
}

#[test]
fn operation_that_meets_only_timeouts_is_given_up_with_a_message() {
    let options = NodeOptions { retry_patience: Some(Duration::ZERO), ..NodeOptions::default() };
    let Site { api, faults, .. } = &Site::start_with(options);
    let id = api.create(json!({"size": 1}));
    faults.time_out("extend");
    assert_eq!(api.act(&id, json!({"os-extend": {"new_size": 2}}))["status"], "error_extending");
    faults.wait_for("extend", 2);
    assert!(!api.message_about(&id).is_empty());
    assert_eq!(api.get("/os-quota-sets/demo?usage=true")["quota_set"]["gigabytes"]["reserved"], 0);
}

#[test]
fn call_that_hangs_is_left_behind_and_made_again() {
    let options =
        NodeOptions { silence_max: Some(Duration::from_secs(2)), ..NodeOptions::default() };
    let Site { api, faults, .. } = &Site::start_with(options);
    let id = api.create(json!({"size": 1}));
    faults.hang("extend");
    api.must(202, &action(&id), json!({"os-extend": {"new_size": 2}}));
    faults.wait_for("extend", 2);
    faults.clear();
    assert_eq!(api.volume(&id)["size"], 2);
}

#[test]
fn create_in_which_the_driver_panics_leaves_no_file() {
    let Site { api, faults, files, .. } = &Site::start();
    faults.change(|state| _ = state.panicking.insert("end of create".into()));
    api.failure_to_create(json!({"size": 1}));
    faults.wait_for("end of create", 1);
    assert_eq!(fs::read_dir(files).unwrap().count(), 0);
}

#[test]
fn stop_does_not_wait_for_a_copy_that_hangs_and_the_next_start_makes_it() {
    let mut cloud = Cloud::up_in(new_folder(), &[("BACKEND", "a=10")]);
    let (api, folder) = (cloud.api.clone(), cloud.backend_folder("a"));
    let snapshot = api.take_snapshot(&api.create(json!({"size": 1})));
    // A copy from a pipe lasts until the pipe has a writer.
    let (file, aside) = (folder.join(format!("snapshot-{snapshot}")), folder.join("aside"));
    fs::rename(&file, &aside).unwrap();
    mkfifoat(CWD, &file, Mode::RUSR | Mode::WUSR).unwrap();
    let copy = api.begin_create(json!({"snapshot_id": snapshot}));
    eventually("the copy has begun", || folder.join(format!("volume-{copy}.partial")).exists());

    let process = &mut cloud.parts[0].process;
    process.signal(Signal::TERM);
    eventually("it has stopped", || process.has_ended());
    assert!(process.wait().success());

    fs::rename(aside, file).unwrap();
    cloud.parts[0].start_again();
    assert_eq!(api.volume(&copy)["status"], "available");
    cloud.assert_in_order();
}
