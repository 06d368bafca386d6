//! Has `sh` run `rabbitmq-env.conf`, as RabbitMQ does, since the file may use all of the shell.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use arneb_settings::{Origin, read_text};

use super::Variables;
use crate::Error;

const DEADLINE: Duration = Duration::from_secs(10);
const OUTPUT_BYTES_MAX: u64 = 4 << 20;

/// The text comes by a pipe, since it has lost its CRs and may hold a password
const SCRIPT: &str = r"set -a; . /dev/stdin >/dev/null; printf '\0'; command -p env -0";

/// Returns the variables as the file leaves them
///
/// A command that fails is passed over, as in RabbitMQ. A syntax error is an error.
pub(super) fn source(path: &Path, variables: &Variables) -> Result<Variables, Error> {
    let file = Origin::File(path.into());
    let output = run(read_text(path)?, variables)
        .map_err(|error| file.error(format!("/bin/sh cannot run it: {error}")))?;
    let mut parts = output.split(|&byte| byte == 0);
    let complaints = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let variables = Variables::from_iter(parts.filter_map(|entry| {
        let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
        Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
    }));
    if variables.is_empty() {
        // The shell's own words may quote a password, so only their line number is used.
        let line = complaints.lines().rev().find_map(|complaint| {
            complaint.split([' ', ':']).take(4).find_map(|word| word.parse().ok())
        });
        let origin = line.map_or(file, |line| Origin::Line(path.into(), line));
        return Err(origin.error("the shell stops here; `sh -n` on the file shows a syntax error"));
    }
    Ok(variables)
}

fn run(text: String, variables: &Variables) -> io::Result<Vec<u8>> {
    let (input, mut feed) = io::pipe()?;
    let (output, sink) = io::pipe()?;
    let mut shell = Command::new("/bin/sh")
        .args(["-c", SCRIPT])
        .env_clear()
        .envs(variables)
        .stdin(input)
        .stdout(Stdio::from(sink.try_clone()?))
        .stderr(sink)
        .spawn()?;
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || feed.write_all(text.as_bytes()));
    thread::spawn(move || {
        let mut bytes = Vec::new();
        _ = sender.send(output.take(OUTPUT_BYTES_MAX).read_to_end(&mut bytes).map(|_| bytes));
    });
    let output = receiver.recv_timeout(DEADLINE);
    shell.kill()?;
    shell.wait()?;
    output.map_err(|_| io::Error::other("it has not ended in 10 s"))?
}
