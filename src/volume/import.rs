//! `arneb volume import`

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use arneb_settings::value::count;
use arneb_volume::import::{Backend, Import};
use arneb_volume::{DatabaseUrl, Name};
use indicatif::{ProgressBar, ProgressStyle};

use super::Storage;
use super::cinder_conf::{self, CinderConf, DEFAULT};
use super::options::Options;
use crate::advice::wrong_setting;

/// Each with the option of `cinder.conf` that gives its default limit
const QUOTAS: [(&str, &str); 7] = [
    ("volumes", "quota_volumes"),
    ("snapshots", "quota_snapshots"),
    ("gigabytes", "quota_gigabytes"),
    ("backups", "quota_backups"),
    ("backup_gigabytes", "quota_backup_gigabytes"),
    ("groups", "quota_groups"),
    ("per_volume_gigabytes", "per_volume_size_limit"),
];
const REPORT_SECONDS_DEFAULT: u64 = 10;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    #[command(flatten)]
    cinder_conf: cinder_conf::Args,
    /// The data directory of `arneb up`, whose DIR/volume.db gets the rows
    #[arg(long, value_name = "DIR", default_value = "arneb-data")]
    data_dir: PathBuf,
    /// The database that gets them instead: postgresql://USER:PASSWORD@HOST/NAME, or sqlite:PATH
    #[arg(id = "volume.database", long = "database", value_name = "URL")]
    database: Option<String>,
    /// Take the volumes of a backend on another machine, without seeing their disks; repeat it for several
    #[arg(long, value_name = "HOST@BACKEND")]
    unchecked: Vec<String>,
    /// Only check, which may be done while Cinder runs
    #[arg(long)]
    dry_run: bool,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let database = args
        .database
        .as_deref()
        .map(str::parse::<DatabaseUrl>)
        .transpose()
        .map_err(wrong_setting)?;
    let import = args
        .cinder_conf
        .read_required()
        .and_then(|conf| read(args, &conf))
        .map_err(wrong_setting)?;

    let bar = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len}")?);
    let checked = import.check(&|stage, done, total| {
        bar.set_message(stage);
        bar.set_length(total);
        bar.set_position(done);
    })?;
    let counts = checked.counts();
    if !args.dry_run {
        bar.set_style(ProgressStyle::with_template("{msg} {spinner}")?);
        bar.enable_steady_tick(Duration::from_millis(100));
        bar.set_message("making sure that Cinder is stopped");
        checked.confirm_stopped()?;
        bar.set_message("writing");
        let database = database.map_or_else(|| in_data_dir(args), Ok)?;
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(checked.commit(&database))?;
    }
    bar.finish_and_clear();

    let mut out = io::stdout().lock();
    writeln!(out, "{}", if args.dry_run { "Everything can be imported:" } else { "Imported:" })?;
    Ok(counts
        .iter()
        .try_for_each(|(kind, count)| writeln!(out, "{count:>9} {}", kind.escape_debug()))?)
}

fn read(args: &Args, conf: &CinderConf) -> Result<Import> {
    let defaults = Options::Conf(conf, vec![DEFAULT]);
    let url =
        conf.get("database", "connection")?.context("cinder.conf has no [database] connection")?;
    let host: Name = defaults.text("host")?.unwrap_or_else(cinder_conf::machine_name).parse()?;
    let open = |it: super::backend::Backend| {
        let driver = it.driver.open(&args.data_dir, &it.name, 0)?;
        Ok(Backend {
            host: it.cluster.or(it.host).unwrap_or(host.clone()),
            name: it.name,
            zone: it.zone,
            driver,
        })
    };
    let backends =
        Storage::default().of_cinder(conf)?.into_iter().map(open).collect::<Result<_>>()?;
    let mut default_quotas = BTreeMap::new();
    for (resource, option) in QUOTAS {
        default_quotas.extend(
            defaults
                .parsed(option, str::parse::<i32>)?
                .map(|limit| (resource.into(), limit.into())),
        );
    }
    let seconds =
        defaults.parsed("report_interval", count(1..=3600_u64))?.unwrap_or(REPORT_SECONDS_DEFAULT);
    Ok(Import {
        url,
        backends,
        unchecked: args.unchecked.clone(),
        default_quotas,
        report_interval: Duration::from_secs(seconds),
    })
}

fn in_data_dir(Args { data_dir, .. }: &Args) -> Result<DatabaseUrl> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(data_dir)
        .with_context(|| format!("cannot make {}", data_dir.display()))?;
    Ok(DatabaseUrl::sqlite(data_dir.join(super::DATABASE_FILE)))
}
