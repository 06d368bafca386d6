//! `arneb ctl`, RabbitMQ's names for it, and the commands of `arneb rpc` that use the management API

use std::env;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use arneb_ctl::{Ctl, Error, Question, Tool};
use arneb_engine::identity::PRODUCT_VERSION;

/// `EX_USAGE`, which RabbitMQ's commands give where clap gives 2
const USAGE: u8 = 64;

pub(crate) fn run(ctl: Ctl) -> ExitCode {
    print(|out| ctl.run(out).map(|()| ExitCode::SUCCESS), in_one_line)
}

/// The one of RabbitMQ's commands whose name this program was called by
pub(crate) fn invoked_tool() -> Option<Tool> {
    let program = PathBuf::from(env::args_os().next()?);
    Tool::ALL.into_iter().find(|tool| program.ends_with(tool.name()))
}

pub(crate) fn run_as(tool: Tool) -> ExitCode {
    match tool.parse(env::args_os().skip(1).collect()) {
        Ok(invocation) => {
            let format = invocation.error_format();
            print(|out| invocation.run(PRODUCT_VERSION, out).map(|()| ExitCode::SUCCESS), format)
        }
        // Or the help that was asked for.
        Err(error) => {
            _ = error.print();
            if error.use_stderr() { USAGE.into() } else { ExitCode::SUCCESS }
        }
    }
}

pub(crate) fn ask(question: Question) -> ExitCode {
    let code = |is_well| if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    print(|out| question.run(out).map(code), in_one_line)
}

fn in_one_line(error: &Error) -> String {
    format!("arneb: {error}")
}

/// Reports its own errors, since scripts tell them apart by `rabbitmqctl`'s exit statuses
fn print(
    command: impl FnOnce(&mut dyn Write) -> Result<ExitCode, Error>,
    format: fn(&Error) -> String,
) -> ExitCode {
    let mut out = BufWriter::new(io::stdout().lock());
    let result = command(&mut out);
    let flushed = out.flush().map_err(Error::Output);
    match result.and_then(|code| flushed.map(|()| code)) {
        Ok(code) => code,
        // The reader, such as `head`, has seen enough.
        Err(Error::Output(error)) if error.kind() == ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{}", format(&error));
            error.exit_status().into()
        }
    }
}
