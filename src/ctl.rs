//! `arneb ctl`

use std::io::{self, BufWriter, ErrorKind, Write};
use std::process::ExitCode;

use arneb_ctl::{Ctl, Error};

/// Reports its own errors, since scripts tell them apart by `rabbitmqctl`'s exit statuses
pub(crate) fn run(ctl: Ctl) -> ExitCode {
    let mut out = BufWriter::new(io::stdout().lock());
    let result = ctl.run(&mut out);
    match result.and(out.flush().map_err(Error::Output)) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader, such as `head`, has seen enough.
        Err(Error::Output(error)) if error.kind() == ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("arneb: {error}");
            error.exit_status().into()
        }
    }
}
