//! Starts the service, and checks that its files and its books agree.
//!
//! With these variables, each test runs the three parts apart, on a database and a vhost of its own:
//!
//! | Variable | Example |
//! |---|---|
//! | `ARNEB_TEST_POSTGRES` | `postgresql://USER:PASSWORD@127.0.0.1:5432` |
//! | `ARNEB_TEST_AMQP`, `ARNEB_TEST_MANAGEMENT` | `127.0.0.1:5672`, `127.0.0.1:15672`, with guest/guest |

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::{env, fs};

use arneb_testing::{Client, Login};
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::client::{Api, is_unfinished, items, text};
use crate::harness::{Broker, Process, address_in, arneb, eventually};

pub(super) const GIB: u64 = 1 << 30;
/// Where [`Cloud::apart`] has them among its parts
pub(super) const SCHEDULER: usize = 1;
pub(super) const NODE: usize = 2;

/// Variables, each without its `ARNEB_VOLUME_`. A part ignores those that are not its own.
pub(super) type Settings<'a> = &'a [(&'a str, &'a str)];

pub(super) struct Part {
    pub(super) process: Process,
    command: Command,
    ready_line: String,
    api_address: Arc<Mutex<String>>,
}

impl Part {
    pub(super) fn start(mut command: Command) -> Self {
        let process = Process::spawn(&mut command);
        let mut part =
            Self { process, command, ready_line: String::new(), api_address: Arc::default() };
        part.wait_until_ready();
        part
    }

    pub(super) fn api(&self) -> Api {
        Api::at(Arc::clone(&self.api_address))
    }

    pub(super) fn address(&self, protocol: &str) -> SocketAddr {
        address_in(&self.ready_line, protocol)
    }

    pub(super) fn kill(&mut self) {
        self.process.stop_with(Signal::KILL);
    }

    pub(super) fn stop(&mut self) {
        assert!(self.process.stop_with(Signal::TERM).success());
    }

    pub(super) fn start_again(&mut self) {
        self.process = Process::spawn(&mut self.command);
        self.wait_until_ready();
    }

    fn wait_until_ready(&mut self) {
        self.ready_line = self.process.wait_for_log("INFO ready");
        if self.ready_line.contains("volume_api=") {
            *self.api_address.lock().unwrap() = self.address("volume_api").to_string();
        }
    }
}

/// The fields are dropped in this order
pub(super) struct Cloud {
    pub(super) api: Api,
    pub(super) parts: Vec<Part>,
    /// The broker of parts that run apart, unless the environment names one
    pub(super) broker: Option<Broker>,
    amqp: SocketAddr,
    vhost: String,
    pub(super) database: String,
    folder: TempDir,
}

impl Cloud {
    pub(super) fn start() -> Self {
        Self::start_with(&[("BACKEND", "a=1000")])
    }

    /// Starts `arneb up`, unless the environment names a database
    pub(super) fn start_with(settings: Settings) -> Self {
        if env::var_os("ARNEB_TEST_POSTGRES").is_some() {
            return Self::apart(settings);
        }
        Self::up_in(new_folder(), settings)
    }

    pub(super) fn up_in(folder: TempDir, settings: Settings) -> Self {
        let mut command = up(&folder, settings);
        command.stdout(Stdio::null());
        let part = Part::start(command);
        let (api, amqp, vhost) = (part.api(), part.address("amqp"), "volume".into());
        Self { api, parts: vec![part], broker: None, amqp, vhost, database: String::new(), folder }
    }

    /// Starts an API, a scheduler and a node
    pub(super) fn apart(settings: Settings) -> Self {
        Self::api_alone(settings).with_workers(settings)
    }

    /// The same, on a broker that the test may kill
    pub(super) fn on_own_broker(settings: Settings) -> Self {
        Self::api_on(None, settings).with_workers(settings)
    }

    pub(super) fn api_alone(settings: Settings) -> Self {
        Self::api_on(env::var("ARNEB_TEST_AMQP").ok(), settings)
    }

    fn with_workers(mut self, settings: Settings) -> Self {
        self.add("scheduler", settings);
        self.add("node", settings);
        self
    }

    fn api_on(amqp: Option<String>, settings: Settings) -> Self {
        let (folder, name) = (new_folder(), format!("test_{:016x}", fastrand::u64(..)));
        let (broker, amqp, vhost) = match amqp {
            Some(address) => (None, address.parse().unwrap(), new_vhost(&name)),
            None => {
                let broker = Broker::start();
                let address = broker.amqp;
                (Some(broker), address, "/".into())
            }
        };
        let database = match env::var("ARNEB_TEST_POSTGRES") {
            Ok(server) => new_database(&server, &name),
            Err(_) => format!("sqlite:{}", folder.path().join("volume.db").display()),
        };
        let api = Api::at(Arc::default());
        let mut cloud = Self { api, parts: Vec::new(), broker, amqp, vhost, database, folder };
        cloud.api = cloud.add("api", settings).api();
        cloud
    }

    /// Starts `arneb volume KIND`
    pub(super) fn add(&mut self, kind: &str, settings: Settings) -> &Part {
        let part = Part::start(self.command(kind, settings));
        self.parts.push_mut(part)
    }

    pub(super) fn command(&self, kind: &str, settings: Settings) -> Command {
        let url = self.transport_url();
        let shared = [("URL", &*url), ("DATABASE", &self.database), ("HOST", "arneb")];
        let mut command = command_in(&self.folder, &[&shared, settings].concat());
        command.args(["volume", kind]);
        command
    }

    pub(super) fn transport_url(&self) -> String {
        format!("rabbit://guest:guest@{}/{}", self.amqp, self.vhost.trim_matches('/'))
    }

    /// Returns a client of the service's vhost
    pub(super) fn amqp(&self) -> Client {
        Client::connect_as(self.amqp, Login { vhost: &self.vhost, ..Login::default() }).unwrap()
    }

    pub(super) fn has_instant_copies(&self) -> bool {
        let pools = self.api.get("/scheduler-stats/get_pools?detail=true");
        pools["pools"][0]["capabilities"]["online_copy_support"] == true
    }

    pub(super) fn backend_folder(&self, backend: &str) -> PathBuf {
        self.folder.path().join("arneb-data/volumes").join(backend)
    }

    pub(super) fn file_of(&self, volume_id: &str) -> PathBuf {
        let volume = self.api.volume(volume_id);
        self.backend_folder(&backend_of(&volume).unwrap())
            .join(format!("volume-{}", disk_id(&volume)))
    }

    /// Waits for all that is under way, and then compares the lists with the files, the quota's
    /// usage and the pools' figures
    #[track_caller]
    pub(super) fn assert_in_order(&self) {
        let lists = || [self.api.all("volumes"), self.api.all("snapshots")];
        eventually("all is finished", || !lists().iter().flatten().any(is_unfinished));
        let [volumes, snapshots] = lists();

        let usage = &self.api.get("/os-quota-sets/demo?usage=true")["quota_set"];
        assert_eq!(usage["volumes"]["in_use"], volumes.len());
        assert_eq!(usage["snapshots"]["in_use"], snapshots.len());
        let gigabytes: u64 = volumes.iter().chain(&snapshots).map(size_of).sum();
        assert_eq!(usage["gigabytes"]["in_use"], gigabytes);
        assert_eq!(usage["gigabytes"]["reserved"], 0);

        let mut expected = BTreeMap::<_, BTreeMap<_, _>>::new();
        let volume_of = |it: &Value| volumes.iter().find(|volume| volume["id"] == it["volume_id"]);
        let records = volumes.iter().map(|it| ("volume", it, it));
        let records =
            records.chain(snapshots.iter().map(|it| ("snapshot", it, volume_of(it).unwrap())));
        for (kind, record, volume) in records.filter(|(_, it, _)| it["status"] != "error") {
            let files = expected.entry(backend_of(volume).unwrap()).or_default();
            files.insert(format!("{kind}-{}", disk_id(record)), size_of(record) * GIB);
        }
        for pool in items(&self.api.get("/scheduler-stats/get_pools?detail=true")["pools"]) {
            let (figures, backend) =
                (&pool["capabilities"], text(&pool["capabilities"]["pool_name"]));
            let files = self.files_in(&backend);
            assert_eq!(files, expected.remove(&backend).unwrap_or_default());
            let gib = files.values().sum::<u64>() / GIB;
            assert_eq!(figures["allocated_capacity_gb"], gib);
            let [total, ratio] = ["total_capacity_gb", "max_over_subscription_ratio"]
                .map(|key| figures[key].as_f64().unwrap());
            assert!(gib as f64 <= total * ratio, "{backend} is overfilled");
        }
        assert_eq!(expected, BTreeMap::new(), "these are in no pool");
    }

    /// Returns the length of each file
    fn files_in(&self, backend: &str) -> BTreeMap<String, u64> {
        let entries = fs::read_dir(self.backend_folder(backend)).unwrap().map(Result::unwrap);
        entries
            .map(|it| (it.file_name().into_string().unwrap(), it.metadata().unwrap().len()))
            .collect()
    }
}

pub(super) fn new_folder() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// `arneb up` on free ports
pub(super) fn up(folder: &TempDir, settings: Settings) -> Command {
    let mut command = command_in(folder, settings);
    command.args(["up", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]);
    command
}

pub(super) fn backend_of(volume: &Value) -> Option<String> {
    Some(volume["os-vol-host-attr:host"].as_str()?.split_once('#')?.1.into())
}

fn disk_id(record: &Value) -> String {
    record["os-vol-mig-status-attr:name_id"]
        .as_str()
        .map_or_else(|| text(&record["id"]), String::from)
}

fn size_of(record: &Value) -> u64 {
    record["size"].as_u64().unwrap()
}

fn command_in(folder: &TempDir, settings: Settings) -> Command {
    let mut command = arneb();
    command.current_dir(folder).env("ARNEB_VOLUME_API", "127.0.0.1:0");
    command.envs(settings.iter().map(|(name, value)| (format!("ARNEB_VOLUME_{name}"), value)));
    command
}

fn new_vhost(name: &str) -> String {
    let address = env::var("ARNEB_TEST_MANAGEMENT").unwrap();
    let request = ureq::put(format!("http://guest:guest@{address}/api/vhosts/{name}"));
    request.config().proxy(None).build().content_type("application/json").send("{}").unwrap();
    name.into()
}

pub(super) fn new_database(server: &str, name: &str) -> String {
    let mut client =
        postgres::Client::connect(&format!("{server}/postgres"), postgres::NoTls).unwrap();
    client.batch_execute(&format!("CREATE DATABASE {name}")).unwrap();
    format!("{server}/{name}")
}
