//! `arneb volume import`. The suite `volume-takeover` of `interop/` runs it on a real Cinder and Ceph.

use std::fs::{self, File};
use std::process::Output;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde_json::json;
use tempfile::TempDir;

use super::client::{NO_BODY, assert_says, text};
use super::cloud::{Cloud, GIB, new_database, new_folder};
use super::data::{assert_holds, write};
use crate::harness::arneb;

const CINDER: &str = include_str!("cinder.sql");

fn id(number: u8) -> String {
    format!("00000000-0000-4000-8000-{number:012}")
}

/// A Cinder's database and `cinder.conf`, on PostgreSQL if the environment names one
struct Cinder {
    folder: TempDir,
    url: String,
}

impl Cinder {
    fn with(changes: &str) -> Self {
        let folder = new_folder();
        let url = match std::env::var("ARNEB_TEST_POSTGRES") {
            Ok(server) => new_database(&server, &format!("cinder_{:016x}", fastrand::u64(..))),
            Err(_) => format!("sqlite:///{}", folder.path().join("cinder.db").display()),
        };
        let written = url.replace("postgresql:", "postgresql+psycopg2:");
        let conf = format!(
            "[DEFAULT]\nreport_interval = 1\nquota_groups = 3\n[database]\nconnection = {written}"
        );
        fs::write(folder.path().join("cinder.conf"), conf).unwrap();
        let cinder = Self { folder, url };
        cinder.run(&format!("{CINDER}{changes}"));
        cinder
    }

    fn run(&self, sql: &str) {
        match self.url.strip_prefix("sqlite:///") {
            Some(path) => {
                let connection = rusqlite::Connection::open(path).unwrap();
                connection
                    .execute_batch(&format!("PRAGMA journal_mode = WAL; BEGIN; {sql}; COMMIT"))
                    .unwrap();
            }
            None => postgres::Client::connect(&self.url, postgres::NoTls)
                .unwrap()
                .batch_execute(sql)
                .unwrap(),
        }
    }

    fn import(&self, flags: &[&str]) -> Output {
        arneb()
            .current_dir(&self.folder)
            .args(["volume", "import", "--cinder-conf=cinder.conf"])
            .args(flags)
            .output()
            .unwrap()
    }

    #[track_caller]
    fn refusal(&self, flags: &[&str]) -> String {
        let output = self.import(flags);
        assert!(!output.status.success() && !self.folder.path().join("arneb-data").exists());
        String::from_utf8(output.stderr).unwrap()
    }
}

#[test]
fn everything_is_kept_and_the_storage_is_adopted_where_it_lies() {
    let cinder = Cinder::with("");
    let dry = cinder.import(&["--unchecked=old@a", "--dry-run"]);
    assert_says(str::from_utf8(&dry.stdout).unwrap(), " 2 volumes on old@a");
    assert!(!cinder.folder.path().join("arneb-data").exists());
    let imported = cinder.import(&["--unchecked=old@a"]);
    assert!(imported.status.success(), "{imported:?}");
    assert_says(
        str::from_utf8(&cinder.import(&["--unchecked=old@a"]).stderr).unwrap(),
        "not empty",
    );

    let storage = cinder.folder.path().join("arneb-data/volumes/a");
    fs::create_dir_all(&storage).unwrap();
    for (kind, number, gib) in [("volume", 11, 1), ("volume", 2, 2), ("snapshot", 4, 1)] {
        File::create(storage.join(format!("{kind}-{}", id(number))))
            .unwrap()
            .set_len(gib * GIB)
            .unwrap();
    }
    let cloud = Cloud::up_in(cinder.folder, &[("HOST", "old"), ("BACKEND", "a=10")]);
    let (api, volume) = (&cloud.api, cloud.api.volume(&id(1)));
    let fields =
        ["name", "status", "volume_type", "group_id", "created_at"].map(|key| text(&volume[key]));
    assert_eq!(fields, ["données 😀", "in-use", "gold_x", "team", "2020-02-03T04:05:06.000000"]);
    assert_eq!((&volume["metadata"], api.volume(&id(3))), (&json!({"owner": "Zoë"}), NO_BODY));
    assert_eq!(
        api.get("/attachments/held")["attachment"]["connection_info"]["device_path"],
        "/told"
    );
    assert_eq!(api.get("/qos-specs/slow")["qos_specs"]["specs"], json!({"read_iops_sec": "50"}));
    assert_eq!(api.get("/types/default")["volume_type"]["id"], "usual");
    let quota = &api.get("/os-quota-sets/demo?usage=true")["quota_set"];
    assert_eq!(quota["gigabytes_gold_x"], json!({"limit": 5, "in_use": 2, "reserved": 0}));
    assert_eq!([&quota["volumes"]["limit"], &quota["groups"]["limit"]], [7, 3]);

    api.must(202, "POST /volume-transfers/gift/accept", json!({"accept": {"auth_key": "sesame"}}));
    api.must(200, "DELETE /attachments/held", NO_BODY);
    write(&cloud, &id(1), b"kept");
    assert_holds(&cloud, &api.create(json!({"source_volid": id(1)})), b"kept", 1);
    api.delete("snapshot", &id(4));
    cloud.assert_in_order();
}

#[test]
fn each_row_that_cannot_be_taken_is_named_and_then_none_is() {
    let cinder = Cinder::with(&format!(
        "UPDATE snapshots SET status = 'creating';
         INSERT INTO volumes (id, project_id, status, migration_status, volume_type_id) VALUES
             ('{}', 'demo', 'extending', NULL, 'usual'), ('{}', 'demo', 'available', 'migrating', 'usual'),
             ('../up', 'demo', 'available', NULL, 'usual');
         INSERT INTO backups (id, project_id, volume_id, status, service, container) VALUES
             ('{}', 'demo', '{}', 'available', 'cinder.backup.drivers.gcs.GoogleBackupDriver', 'c')",
        id(6), id(7), id(8), id(1)
    ));
    let said = cinder.refusal(&[]);
    for part in [
        "7 of Cinder's rows cannot be taken".into(),
        format!("snapshots {}: it is creating", id(4)),
        format!("volumes {}: it is extending", id(6)),
        format!("volumes {}: a migration is under way", id(7)),
        "volumes ../up: its id is no UUID".into(),
        format!("backups {}: its driver is none of", id(8)),
        format!("volumes {}: its backend old@a is not among", id(2)),
    ] {
        assert_says(&said, &part);
    }
    cinder.run("UPDATE alembic_version SET version_num = 'later'");
    assert_says(&cinder.refusal(&[]), "schema is \"later\"");
}

#[test]
fn cinder_that_still_runs_is_not_imported() {
    let cinder = Cinder::with("");
    let report = || {
        cinder.run(&format!("UPDATE services SET updated_at = '{}'", arneb_rpc::Timestamp::now()))
    };
    report();
    let is_over = AtomicBool::new(false);
    let output = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                report()
            }
        });
        let output = cinder.import(&["--unchecked=old@a"]);
        is_over.store(true, Ordering::Relaxed);
        output
    });
    assert_says(
        str::from_utf8(&output.stderr).unwrap(),
        "cinder-volume on old@a has just reported",
    );
    assert!(cinder.import(&["--unchecked=old@a"]).status.success());
}

#[test]
fn wrong_database_is_named_without_its_password() {
    let cinder = Cinder::with("");
    for url in [
        "mysql+pymysql://u:hunter2@127.0.0.1:1/c",
        "postgresql://u:hunter2@127.0.0.1:1/c",
        "mysql://u:hunter2@[/",
        "oracle://u:hunter2@x",
    ] {
        fs::write(
            cinder.folder.path().join("cinder.conf"),
            format!("[database]\nconnection={url}"),
        )
        .unwrap();
        let said = cinder.refusal(&[]);
        assert!(
            said.contains("cannot read Cinder's database") && !said.contains("hunter2"),
            "{said}"
        );
    }
}
