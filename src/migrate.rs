//! `arneb migrate`

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::sync::Arc;

use arneb_migrate::{Error, FROM_VARIABLE, Migrate, TO_VARIABLE};

use crate::interrupt;

pub(crate) fn run(migrate: Migrate) -> ExitCode {
    let flag = Arc::default();
    let starting = hide_urls(&migrate).and_then(|()| interrupt::watch(&flag));
    match starting.map_err(Error::Runtime).and_then(|()| migrate.run(flag, &mut io::stdout())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("arneb: {error}");
            error.exit_status().into()
        }
    }
}

/// Any user can read a command line, and a run may take hours. So if that has the URLs with their
/// passwords, the process starts afresh with them in its environment
fn hide_urls(migrate: &Migrate) -> io::Result<()> {
    let line = Vec::from_iter(std::env::args_os());
    let rest = without_urls(&line);
    if rest.len() == line.len() {
        return Ok(());
    }
    let mut command = Command::new(std::env::current_exe()?);
    command.env(FROM_VARIABLE, &migrate.from).env(TO_VARIABLE, &migrate.to);
    Err(command.arg0(rest[0]).args(&rest[1..]).exec())
}

fn without_urls(line: &[OsString]) -> Vec<&OsString> {
    let (mut words, mut rest) = (line.iter(), Vec::new());
    while let Some(word) = words.next() {
        match word.to_str().unwrap_or_default() {
            "--from" | "--to" => _ = words.next(),
            joined if joined.starts_with("--from=") || joined.starts_with("--to=") => {}
            _ => rest.push(word),
        }
    }
    rest
}
