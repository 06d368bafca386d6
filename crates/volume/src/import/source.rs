//! Cinder's database, read as text and in one read-only transaction.

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use mysql::prelude::Queryable;
use mysql::{ClientIdentity, OptsBuilder, SslOpts};
use percent_encoding::percent_decode_str;
use rusqlite::OpenFlags;
use url::Url;

use super::Error;
use crate::DatabaseUrl;
use crate::db::Outsider;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(120);
/// The others that a URL of Cinder's may have are for Python's client
const POSTGRES_PARAMETERS: [&str; 4] = ["host", "port", "sslmode", "sslrootcert"];

pub(super) type Texts = Vec<Option<String>>;

pub(super) enum Source {
    Mysql(mysql::Conn),
    Postgres(Outsider),
    Sqlite(rusqlite::Connection),
}

impl Source {
    pub(super) fn open(url: &str) -> Result<Self, Error> {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        match scheme.split('+').next() {
            Some("mysql" | "mariadb") => open_mysql(rest),
            Some("postgresql" | "postgres") => open_postgres(rest),
            Some("sqlite") => {
                let path = rest.strip_prefix('/').unwrap_or(rest);
                let connection =
                    rusqlite::Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
                        .map_err(failed)?;
                connection.execute_batch("BEGIN").map_err(failed)?;
                Ok(Self::Sqlite(connection))
            }
            _ => Err(failed("its URL must begin with mysql, postgresql or sqlite")),
        }
    }

    pub(super) fn select(
        &mut self,
        table: &str,
        columns: &[&str],
        condition: &str,
    ) -> Result<Vec<Texts>, Error> {
        let (quote, text) = if let Self::Mysql(_) = self { ('`', "CHAR") } else { ('"', "TEXT") };
        let list = Vec::from_iter(
            columns.iter().map(|it| format!("CAST(t.{quote}{it}{quote} AS {text})")),
        )
        .join(", ");
        let sql = format!("SELECT {list} FROM {quote}{table}{quote} AS t WHERE {condition}");
        match self {
            Self::Mysql(connection) => {
                let texts = |row: mysql::Row| {
                    row.unwrap()
                        .into_iter()
                        .map(mysql::from_value_opt)
                        .collect::<Result<Texts, _>>()
                };
                let rows = connection.query_map(sql, texts).map_err(failed)?;
                rows.into_iter()
                    .collect::<Result<_, _>>()
                    .map_err(|_| failed(format!("{table} has text that is not UTF-8")))
            }
            Self::Postgres(connection) => connection.texts(&sql).map_err(failed),
            Self::Sqlite(connection) => {
                let mut statement = connection.prepare(&sql).map_err(failed)?;
                let rows = statement
                    .query_map([], |row| (0..columns.len()).map(|at| row.get(at)).collect());
                rows.and_then(Iterator::collect).map_err(failed)
            }
        }
    }
}

fn open_mysql(rest: &str) -> Result<Source, Error> {
    let url = Url::parse(&format!("mysql://{rest}"))
        .map_err(|error| failed(format!("its URL: {error}")))?;
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let parameter =
        |name| url.query_pairs().find(|(key, _)| key == name).map(|(_, it)| it.into_owned());
    let path = |name| parameter(name).map(PathBuf::from);
    let identity =
        path("ssl_cert").zip(path("ssl_key")).map(|(chain, key)| ClientIdentity::new(chain, key));
    let has_tls = url.query_pairs().any(|(key, _)| key.starts_with("ssl_"));
    let tls = has_tls.then(|| {
        SslOpts::default().with_root_cert_path(path("ssl_ca")).with_client_identity(identity)
    });
    let options = OptsBuilder::new()
        .ip_or_hostname(url.host_str().map(|it| it.trim_matches(['[', ']'])))
        .tcp_port(url.port().unwrap_or(3306))
        .socket(parameter("unix_socket"))
        .prefer_socket(false)
        .user(Some(decode(url.username())))
        .pass(url.password().map(decode))
        .db_name(Some(decode(url.path().trim_start_matches('/'))))
        .ssl_opts(tls)
        .tcp_connect_timeout(Some(CONNECT_TIMEOUT))
        .read_timeout(Some(READ_TIMEOUT))
        .init(vec![
            "SET NAMES utf8mb4",
            "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
            "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
        ]);
    mysql::Conn::new(options).map(Source::Mysql).map_err(failed)
}

fn open_postgres(rest: &str) -> Result<Source, Error> {
    let (login, place) = rest.split_at(rest.rfind('@').unwrap_or(0));
    let (place, query) = place.split_once('?').unwrap_or((place, ""));
    let is_known =
        |it: &&str| it.split_once('=').is_some_and(|(key, _)| POSTGRES_PARAMETERS.contains(&key));
    let query = Vec::from_iter(query.split('&').filter(is_known)).join("&");
    let url: DatabaseUrl =
        format!("postgresql://{login}{place}?{query}").parse().map_err(failed)?;
    Outsider::connect(&url).map(Source::Postgres).map_err(failed)
}

fn failed(cause: impl Display) -> Error {
    Error::Source(cause.to_string())
}
