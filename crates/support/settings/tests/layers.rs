//! A small command, set by flags, variables and a file.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use arneb_settings::value::{OrNone, count, name, or_none};
use arneb_settings::{ConfigFile, complete};
use clap::{CommandFactory, Parser};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Debug, Parser)]
enum Cli {
    Serve(Serve),
    Other {
        #[arg(long)]
        port: Option<u16>,
    },
}

#[derive(Debug, clap::Args)]
struct Serve {
    #[command(flatten)]
    _config: ConfigFile,
    #[arg(long, default_value = "1", value_parser = count(1..=9000_u16))]
    port: u16,
    #[arg(long, default_value = "guest", value_delimiter = ',', value_parser = or_none(name))]
    local_users: Vec<OrNone<String>>,
    #[arg(long)]
    data_dir: Option<PathBuf>,
    #[arg(long, value_parser = ["text", "json"])]
    format: Option<String>,
    #[arg(id = "volume.thin", long = "thin")]
    is_thin: bool,
}

impl Serve {
    fn users(&self) -> Vec<&str> {
        self.local_users.iter().filter_map(|user| user.0.as_deref()).collect()
    }
}

/// The file's folder is called `DIR` in errors
fn parse(line: &str, variables: &[(&str, &str)], file: impl AsRef<[u8]>) -> Result<Cli, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.toml");
    fs::write(&path, file).unwrap();
    let environment = |wanted: &str| match variables.iter().find(|(name, _)| *name == wanted) {
        Some((_, value)) => Some(value.into()),
        None => (wanted == "ARNEB_CONFIG").then(|| path.clone().into()),
    };
    let line = ["arneb"].into_iter().chain(line.split_whitespace()).map(OsString::from).collect();
    match complete(Cli::command(), line, environment) {
        Ok(line) => Cli::try_parse_from(line).map_err(|error| error.to_string()),
        Err(error) => Err(error.to_string().replace(folder.path().to_str().unwrap(), "DIR")),
    }
}

fn serve(flags: &str, variables: &[(&str, &str)], file: &str) -> Serve {
    match parse(&format!("serve {flags}"), variables, file) {
        Ok(Cli::Serve(serve)) => serve,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file_which_beats_the_default() {
    assert_eq!(serve("--port 4", &[("ARNEB_PORT", "3")], "port = 2").port, 4);
    assert_eq!(serve("", &[("ARNEB_PORT", "3")], "port = 2").port, 3);
    assert_eq!(serve("", &[("ARNEB_PORT", "")], "port = 2").port, 2);
    assert_eq!(serve("", &[], "").port, 1);
}

#[test]
fn a_list_is_replaced_and_never_merged() {
    let (variables, file) = (&[("ARNEB_LOCAL_USERS", "c, d")], r#"local_users = ["a", "b"]"#);
    assert_eq!(serve("", &[], file).users(), ["a", "b"]);
    assert_eq!(serve("", variables, file).users(), ["c", "d"]);
    assert_eq!(serve("--local-users e --local-users f", variables, file).users(), ["e", "f"]);
    assert_eq!(serve("", &[], "local_users = 'a'").users(), ["a"]);
    assert_eq!(serve("", &[], "local_users = []").users(), [""; 0]);
}

#[test]
fn a_dot_in_an_id_makes_a_table() {
    assert!(serve("", &[], "[volume]\nthin = true").is_thin);
    assert!(!serve("", &[("ARNEB_VOLUME_THIN", "no")], "[volume]\nthin = true").is_thin);
}

#[test]
fn a_path_in_the_file_starts_from_the_files_folder() {
    let data_dir = serve("", &[], "data_dir = 'data'").data_dir.unwrap();
    assert!(data_dir.starts_with(std::env::temp_dir()) && data_dir.ends_with("data"));
    assert_eq!(serve("", &[], "data_dir = '/srv'").data_dir, Some("/srv".into()));
    assert_eq!(serve("--data-dir data", &[], "").data_dir, Some("data".into()));
}

#[test]
fn a_file_saved_on_windows_or_spelled_like_the_flags_means_the_same() {
    let serve = serve("", &[], "\u{feff}port = 5_672\r\nlocal-users = 'a' # ours\r\n");
    assert_eq!((serve.port, serve.users()), (5672, vec!["a"]));
}

#[test]
fn a_mistake_in_the_file_is_named_with_its_line_and_what_was_expected() {
    let keys = "port, local_users, data_dir, format, volume.thin";
    for (file, problem) in [
        ("\nport = 9001", "line 2: port: expected a number from 1 to 9000"),
        ("port = [1]", "line 1: port: expected one value, not this array"),
        ("format = 'xml'", "line 1: format: expected one of text, json"),
        ("data_dir = 7", "line 1: data_dir: expected a path in quotes, not this integer"),
        ("data_dir = ''", "line 1: data_dir: expected text that is not empty"),
        ("data_dir = '~'", "line 1: data_dir: expected a full path, since only a shell expands ~"),
        ("[volume]\nthin = 7", "line 2: volume.thin: expected true or false"),
        ("datadir = 'x'", "line 1: unknown key datadir; did you mean data_dir?"),
        ("[a]\ndata_dir = 'x'", "line 2: unknown key a.data_dir; did you mean data_dir?"),
        ("pass = 'secret'", &format!("line 1: unknown key pass; expected one of {keys}")),
        ("data_dir = 'a'\ndata-dir = 'b'", "line 2: data_dir is given twice"),
        ("port = 1\nport = 2", "line 2: not TOML: duplicate key"),
        (
            "local_users = [\n'a',\n'']",
            "line 3: local_users: expected a name of 1 to 255 bytes, or none",
        ),
        (
            "\n\nformat = json",
            "line 3: not TOML: string values must be quoted, expected literal string",
        ),
    ] {
        let error = parse("serve --port 1", &[], file).unwrap_err();
        assert_eq!(error, format!("DIR/a.toml, {problem}"));
    }
}

#[test]
fn a_file_that_cannot_be_read_says_why() {
    let error = |file: &[u8]| parse("serve", &[], file).unwrap_err();
    assert_eq!(error(&[b' '; 2 << 20]), "cannot read DIR/a.toml: it is larger than 1 MiB");
    assert!(error(b"\xff\xfep\0").contains("UTF-8"));
    let missing = parse("serve --config missing.toml", &[], "").unwrap_err();
    assert!(missing.starts_with("cannot read missing.toml: No such file"), "{missing}");
}

#[test]
fn a_mistake_in_a_variable_names_the_variable() {
    let error = parse("serve", &[("ARNEB_PORT", "x")], "").unwrap_err();
    assert_eq!(error, "ARNEB_PORT: expected a number from 1 to 9000");
}

#[test]
fn help_and_commands_without_a_file_take_no_notice_of_one() {
    let other = parse("other", &[("ARNEB_PORT", "3")], "not toml");
    assert!(matches!(other, Ok(Cli::Other { port: None })), "{other:?}");
    assert!(parse("serve --help", &[], "not toml").unwrap_err().contains("Usage:"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_file_is_used_or_refused_with_a_line(
        file in r#"((port|data_dir|local_users|\[volume\]|é) ?=? ?[-\[\]{}'"0-9a-c,.\\é]{0,6}\r?\n){0,4}"#,
    ) {
        if let Err(error) = parse("serve", &[], &file) {
            prop_assert!(error.starts_with("DIR/a.toml, line "), "{error}");
        }
    }
}
