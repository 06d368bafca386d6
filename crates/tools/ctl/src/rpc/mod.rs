//! The commands of `arneb rpc` that ask the broker's observer.

mod table;
mod top;

use std::io::{self, Read, Write};
use std::time::Duration;

use arneb_observer::{
    Coverage, Explanation, Finding, HopReport, Kind, PastedId, Span, find_id, find_request_id,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;
use crate::api::Api;
use crate::target::Target;
use crate::text::{Escaped, SafeJson};
use table::Table;

const TIMEOUT: Duration = Duration::from_secs(60);
/// Far beyond any traceback
const PASTED_BYTES_MAX: u64 = 1 << 20;
const LINE_WIDTH: usize = 100;

/// A question for the observer
#[derive(clap::Subcommand)]
pub enum Question {
    /// Explain what became of a call, such as one that timed out
    Why {
        /// The message ID or the whole log line; - reads it from standard input. A request's id is traced
        #[arg(value_name = "MSG_ID", required = true)]
        text: Vec<String>,
        /// Where to ask
        #[command(flatten)]
        source: Source,
    },
    /// List every hop of one request
    Trace {
        /// Such as req-9d3d48f1-…, or a log line that has it; - reads it from standard input
        #[arg(value_name = "REQUEST_ID", required = true)]
        text: Vec<String>,
        /// Where to ask
        #[command(flatten)]
        source: Source,
    },
    /// Show each method's rate, latency and errors: live on a terminal, and otherwise once
    Top(Source),
    /// Name the known faults with their cures, and exit with 1 if there are any
    Doctor(Source),
}

/// The flags that every question takes
#[derive(clap::Args)]
pub struct Source {
    #[command(flatten)]
    target: Target,
    /// Only this virtual host [default: all that the user may see]
    #[arg(short = 'p', long)]
    vhost: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Question {
    /// Writes the answer to `out`. Returns false if the doctor has found a fault
    pub fn run(self, out: &mut dyn Write) -> Result<bool, Error> {
        let missing = |what| Error::Usage(format!("there is no {what} in this text"));
        match self {
            Self::Why { text, source } => {
                let text = pasted(&text)?;
                let id = find_id(&text).ok_or_else(|| missing("message ID"))?;
                source.open()?.explain(out, id)?;
            }
            Self::Trace { text, source } => {
                let text = pasted(&text)?;
                let id = find_request_id(&text).ok_or_else(|| missing("request id"))?;
                source.open()?.explain(out, PastedId::Request(id))?;
            }
            Self::Top(source) => top::run(&source.open()?, out)?,
            Self::Doctor(source) => {
                let print = |out: &mut dyn Write, findings: &Vec<_>| print_findings(out, findings);
                return Ok(source.open()?.show(out, &["rpc", "doctor"], print)?.is_empty());
            }
        }
        Ok(true)
    }
}

fn pasted(words: &[String]) -> Result<String, Error> {
    if words != ["-"] {
        return Ok(words.join(" "));
    }
    let mut bytes = Vec::new();
    let read = io::stdin().take(PASTED_BYTES_MAX + 1).read_to_end(&mut bytes);
    match read.map_err(|error| Error::Usage(format!("cannot read standard input: {error}")))? as u64
    {
        ..=PASTED_BYTES_MAX => Ok(String::from_utf8_lossy(&bytes).into()),
        _ => Err(Error::Usage("the text is over 1 MiB: give the one line".into())),
    }
}

impl Source {
    fn open(self) -> Result<Asker, Error> {
        Ok(Asker { api: self.target.open(Some(TIMEOUT))?, source: self })
    }
}

struct Asker {
    api: Api,
    source: Source,
}

impl Asker {
    fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, Error> {
        let no_observer =
            || Error::Failed("this broker has no observer: only Arneb has one".into());
        match &self.source.vhost {
            None => self.api.at(path).get().map_err(Error::if_missing(no_observer())),
            Some(vhost) => (self.api.at(path).query("vhost", vhost).get())
                .map_err(Error::if_missing(Error::not_found("vhost", vhost))),
        }
    }

    fn explain(&self, out: &mut dyn Write, id: PastedId<'_>) -> Result<(), Error> {
        match id {
            PastedId::Call(id) => {
                self.show(out, &["rpc", "calls", id], print_explanation).map(drop)
            }
            PastedId::Request(id) => {
                let coverage = self.get(&["rpc"])?;
                let print = |out: &mut dyn Write, hops: &Vec<_>| print_trace(out, hops, &coverage);
                self.show(out, &["rpc", "requests", id], print).map(drop)
            }
        }
    }

    fn show<T: DeserializeOwned + Serialize>(
        &self,
        out: &mut dyn Write,
        path: &[&str],
        print: impl FnOnce(&mut dyn Write, &T) -> io::Result<()>,
    ) -> Result<T, Error> {
        let answer = self.get(path)?;
        match self.source.json {
            true => writeln!(out, "{}", SafeJson(&serde_json::json!(answer)))?,
            false => print(out, &answer)?,
        }
        Ok(answer)
    }
}

/// Writes text in lines that a terminal can show whole. The label's width indents all but the first
fn paragraph(out: &mut dyn Write, label: &str, text: &str) -> io::Result<()> {
    let (text, mut line) = (Escaped(text).to_string(), label.to_owned());
    for word in text.split(' ') {
        if line.len() > label.len() && line.len() + word.len() > LINE_WIDTH {
            writeln!(out, "{}", line.trim_end())?;
            line = " ".repeat(label.len());
        }
        line.extend([word, " "]);
    }
    writeln!(out, "{}", line.trim_end())
}

fn print_explanation(out: &mut dyn Write, why: &Explanation) -> io::Result<()> {
    writeln!(out, "{}: {}", why.verdict, Escaped(&why.summary))?;
    if let Some(call) = &why.call {
        let request =
            call.request_id.iter().map(|id| format!(", request {id}")).collect::<String>();
        let about =
            format!("Call {} at {} in vhost {}{request}", why.msg_id, call.sent_at, call.vhost);
        writeln!(out, "\n{}", Escaped(&about))?;
    }
    for step in &why.steps {
        writeln!(out, "{:>10}  {}", format!("+{}", Span(step.offset_ms)), Escaped(&step.what))?;
    }
    writeln!(out)?;
    paragraph(out, "Next: ", &why.advice)
}

fn print_trace(out: &mut dyn Write, hops: &[HopReport], coverage: &Coverage) -> io::Result<()> {
    let Some(first) = hops.first() else {
        let since = Escaped(&coverage.since);
        return writeln!(
            out,
            "No hop of this request is known. The broker remembers those since {since}."
        );
    };
    let mut table = Table::new([
        ">AT", "KIND", "METHOD", "TO", "SENDER", "RECEIVER", ">QUEUED", ">REPLY", "OUTCOME",
    ]);
    for hop in hops {
        let span = |ms: Option<f64>| ms.map_or("-".into(), |ms| Span(ms).to_string());
        let mut receiver = hop.receiver.as_ref().map_or("-".into(), ToString::to_string);
        receiver.extend((hop.receivers.len() > 1).then_some(" and others"));
        table.add([
            format!("+{}", Span(hop.offset_ms)),
            hop.kind.to_string(),
            hop.method.clone(),
            if hop.kind == Kind::Fanout { &hop.topic } else { &hop.routing_key }.clone(),
            hop.sender.to_string(),
            receiver,
            span(hop.queued_ms),
            span(hop.reply_ms),
            hop.outcome.clone(),
        ]);
    }
    writeln!(out, "The first hop was sent at {}.\n", Escaped(&first.sent_at))?;
    table.lines().iter().try_for_each(|line| writeln!(out, "{line}"))?;
    // These times sort as text.
    if coverage.last_gap_at.as_ref().is_some_and(|at| *at >= first.sent_at) {
        writeln!(out, "\nThe observer has missed some traffic since, so hops may be missing.")?;
    }
    Ok(())
}

fn print_findings(out: &mut dyn Write, findings: &[Finding]) -> io::Result<()> {
    for (index, finding) in findings.iter().enumerate() {
        let gap = if index == 0 { "" } else { "\n" };
        writeln!(out, "{gap}{} in vhost {}", finding.fault, Escaped(&finding.vhost))?;
        paragraph(out, "  ", &finding.summary)?;
        paragraph(out, "  Cure: ", &finding.cure)?;
    }
    Ok(())
}
