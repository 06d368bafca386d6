//! The verbs that show the memory and disk alarms, and that move them.

use arneb_control::Order;
use arneb_rabbitmq_files::parse_size;
use clap::Subcommand;
use serde_json::{Value, json};

use super::Context;
use super::life::order;
use super::survey::{alarm_line, alarms, members};
use crate::Error;
use crate::cell::plain;

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub(crate) enum Verb {
    /// List the alarms of every node
    Alarms,
    /// Fail if any node has an alarm
    CheckAlarms,
    /// Fail if this node has an alarm
    CheckLocalAlarms,
    /// Move the disk alarm until the process ends
    SetDiskFreeLimit {
        /// A size such as 2GB, or the word mem_relative
        limit: String,
        /// After mem_relative: a multiple of the machine's memory
        factor: Option<String>,
    },
    /// Move the memory alarm until the process ends
    SetVmMemoryHighWatermark {
        /// A share of the machine's memory, from 0 to 1, or the word absolute
        share: String,
        /// After absolute: a size such as 2GB
        size: Option<String>,
    },
}

impl Verb {
    pub(super) fn run(self, context: &mut Context<'_>) -> Result<(), Error> {
        match self {
            Self::Alarms => {
                let (lines, details) = raised(context, false)?;
                match context.out.is_json() {
                    true => context.out.json(&details),
                    false if lines.is_empty() => context.out.passed(&all_clear(&details, false)),
                    false => lines.iter().try_for_each(|line| context.out.line(line)),
                }
            }
            Self::CheckAlarms => check(context, false),
            Self::CheckLocalAlarms => check(context, true),
            Self::SetDiskFreeLimit { limit, factor } => {
                let bytes = match (&*limit, factor) {
                    ("mem_relative", Some(factor)) => of_memory(context, &factor, f64::MAX)?,
                    (size, None) => bytes(size)?,
                    _ => return Err(Error::Usage("expected SIZE, or mem_relative FACTOR".into())),
                };
                order(context, Order::SetDiskFreeLimit { bytes }, |node| {
                    format!("Setting disk free limit on {node} to {bytes} bytes ...")
                })
            }
            Self::SetVmMemoryHighWatermark { share, size } => {
                let bytes = match (&*share, size) {
                    ("absolute", Some(size)) => bytes(&size)?,
                    (share, None) => of_memory(context, share, 1.0)?,
                    _ => return Err(Error::Usage("expected SHARE, or absolute SIZE".into())),
                };
                order(context, Order::SetMemoryLimit { bytes }, |node| {
                    format!("Setting memory threshold on {node} to {bytes} bytes ...")
                })
            }
        }
    }
}

fn check(context: &mut Context<'_>, is_local: bool) -> Result<(), Error> {
    let (lines, details) = raised(context, is_local)?;
    if !lines.is_empty() {
        return Err(Error::CheckFailed { message: lines.join("; "), details });
    }
    context.out.passed(&all_clear(&details, is_local))
}

fn all_clear(details: &Value, is_local: bool) -> String {
    let none = if is_local { "no local alarms" } else { "no alarms, local or clusterwide" };
    format!("Node {} reported {none}", plain(&details["node"]))
}

/// A line for each alarm, and the same as JSON
fn raised(context: &mut Context<'_>, is_local: bool) -> Result<(Vec<String>, Value), Error> {
    let node = context.node_name()?;
    let which = if is_local { "local" } else { "known" };
    context.out.say(format!("Asking node {node} to report any {which} resource alarms ..."));
    let mut alarms: Vec<_> = members(context)?.iter().flat_map(alarms).collect();
    alarms.retain(|alarm| !is_local || alarm["node"] == node);
    let lines = |is_own: bool| {
        Vec::from_iter(alarms.iter().filter(|it| (it["node"] == node) == is_own).map(alarm_line))
    };
    let (local, global) = (lines(true), lines(false));
    let details =
        json!({"result": "ok", "node": node, "alarms": alarms, "local": local, "global": global});
    Ok(([local, global].concat(), details))
}

fn bytes(size: &str) -> Result<u64, Error> {
    parse_size(size).ok_or_else(|| Error::BadValue(format!("{size:?} is not a size such as 2GB")))
}

fn of_memory(context: &Context<'_>, factor: &str, max: f64) -> Result<u64, Error> {
    let Some(factor) = factor.parse().ok().filter(|it| (0.0..=max).contains(it)) else {
        let range = if max == 1.0 { "from 0 to 1" } else { "of 0 or more" };
        return Err(Error::BadValue(format!("{factor:?} is not a number {range}")));
    };
    Ok((context.api.control()?.status()?.machine_memory_bytes as f64 * factor) as u64)
}
