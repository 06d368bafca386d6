use std::ffi::OsStr;
use std::io;
use std::time::Duration;

use subprocess::{Exec, Redirection};

use super::{Error, Result};

/// Runs a program and returns its output. If it outlasts `timeout` it is killed, and the error is
/// transient.
///
/// Every user of the machine can read the arguments, so none may be a secret.
pub(crate) fn run(
    program: &str,
    arguments: &[&dyn AsRef<OsStr>],
    timeout: Duration,
) -> Result<String> {
    let mut child = Exec::cmd(program)
        .args(arguments.iter().map(|argument| argument.as_ref()))
        .env("LC_ALL", "C")
        .stdin(Redirection::Null)
        .stdout(Redirection::Pipe)
        .stderr(Redirection::Pipe)
        .start()
        .map_err(|error| Error::failed(format!("cannot run {program}: {error}")))?;
    let outputs = child.communicate().and_then(|it| it.limit_time(timeout).read_string());
    let (output, complaint) = outputs.map_err(|error| {
        _ = child.kill();
        io::Error::new(error.kind(), format!("no answer from {program}: {error}"))
    })?;
    if !child.wait()?.success() {
        return Err(Error::failed(format!("{program} failed: {}", complaint.trim())));
    }
    Ok(output)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn program_that_outlasts_its_deadline_is_worth_another_try_and_one_that_fails_is_not() {
        assert!(run("sleep", &[&"600"], Duration::from_millis(1)).unwrap_err().is_transient());
        let failure = run("sh", &[&"-c", &"echo no >&2; false"], Duration::from_secs(60));
        assert!(matches!(failure, Err(Error::Failed(it)) if it.to_string() == "sh failed: no"));
    }
}
