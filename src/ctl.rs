//! `arneb ctl`, and the commands of `arneb rpc` that use the management API too

use std::io::{self, BufWriter, ErrorKind, Write};
use std::process::ExitCode;

use arneb_ctl::{Ctl, Error, Question};

pub(crate) fn run(ctl: Ctl) -> ExitCode {
    print(|out| ctl.run(out).map(|()| ExitCode::SUCCESS))
}

pub(crate) fn ask(question: Question) -> ExitCode {
    print(|out| Ok(if question.run(out)? { ExitCode::SUCCESS } else { ExitCode::FAILURE }))
}

/// Reports its own errors, since scripts tell them apart by `rabbitmqctl`'s exit statuses
fn print(command: impl FnOnce(&mut dyn Write) -> Result<ExitCode, Error>) -> ExitCode {
    let mut out = BufWriter::new(io::stdout().lock());
    let result = command(&mut out);
    let flushed = out.flush().map_err(Error::Output);
    match result.and_then(|code| flushed.map(|()| code)) {
        Ok(code) => code,
        // The reader, such as `head`, has seen enough.
        Err(Error::Output(error)) if error.kind() == ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("arneb: {error}");
            error.exit_status().into()
        }
    }
}
