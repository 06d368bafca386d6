//! The verbs of `rabbitmq-plugins`, which edit the file `enabled_plugins`.

use std::collections::BTreeSet;
use std::path::Path;

use arneb_control::{Order, Phase};
use arneb_core::Pattern;
use arneb_rabbitmq_files::{EnabledPlugins, Environment, Plugin};
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::Context;
use super::survey::Survey;
use crate::Error;
use crate::cell::{elements, plain};
use crate::text::padded;

type Names = BTreeSet<String>;

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub(crate) enum Verb {
    /// List the plugins that Arneb stands in for, and any other that is enabled
    List(Choice),
    /// Enable plugins
    Enable(Selection),
    /// Disable plugins, and those that need them
    Disable(Selection),
    /// Enable these plugins, and disable all others
    Set {
        plugins: Vec<String>,
        #[command(flatten)]
        mode: Mode,
    },
    /// Print where the file is. The plugins are built in, and have no folder
    Directories {
        #[command(flatten)]
        mode: Mode,
    },
    /// Fail unless these plugins are enabled
    IsEnabled {
        #[arg(required = true)]
        plugins: Vec<String>,
        #[command(flatten)]
        mode: Mode,
    },
}

#[derive(Args)]
pub(crate) struct Choice {
    /// A regular expression for their names
    #[arg(default_value = ".*")]
    pattern: String,
    /// Only those that are enabled by name
    #[arg(short = 'E', long)]
    enabled: bool,
    /// Only those that are enabled, by name or as a dependency
    #[arg(short = 'e', long)]
    implicitly_enabled: bool,
    /// Print only their names
    #[arg(short, long, conflicts_with = "verbose")]
    minimal: bool,
    /// Print their dependencies too
    #[arg(short, long)]
    verbose: bool,
}

#[derive(Args)]
pub(crate) struct Selection {
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    plugins: Vec<String>,
    /// Every plugin
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    mode: Mode,
}

#[derive(Args, Clone, Copy)]
pub(crate) struct Mode {
    /// Use only the file, and leave a running node as it is
    #[arg(long, conflicts_with = "online")]
    offline: bool,
    /// Fail if the node is not running
    #[arg(long)]
    online: bool,
}

impl Verb {
    /// `version` is the release of RabbitMQ that Arneb answers as
    pub(crate) fn run(
        self,
        context: &mut Context<'_>,
        environment: &Environment,
        version: &str,
    ) -> Result<(), Error> {
        let (node, path) = (environment.node_name(), environment.enabled_plugins_file());
        let old = EnabledPlugins::read(&path)?;
        let (doing, plugins, names, mode) = match self {
            Self::List(choice) => return list(context, environment, &old, &choice, version),
            Self::Directories { mode } => {
                if mode.online {
                    context.node_name()?;
                }
                let path = path.to_string_lossy();
                let answer = json!({"enabled_plugins_file": path});
                return context.out.result(&format!("Enabled plugins file: {path}"), &answer);
            }
            Self::IsEnabled { plugins, mode } => {
                let enabled = if mode.offline { in_effect(&old) } else { running(context)? };
                return match plugins.iter().find(|&name| !enabled.contains(name)) {
                    Some(name) => Err(Error::Failed(format!("plugin {name} is not enabled"))),
                    None => context.out.passed(&format!("Enabled: {}", plugins.join(", "))),
                };
            }
            Self::Enable(Selection { mut plugins, all, mode }) => {
                plugins.extend(Plugin::ALL.iter().filter(|_| all).map(|it| it.name().to_owned()));
                let names = &old.names | &known(&plugins)?;
                ("Enabling", plugins, names, mode)
            }
            Self::Disable(Selection { plugins, all, mode }) => {
                let plugins = if all { old.names.iter().cloned().collect() } else { plugins };
                let stays = |name: &&String| {
                    !plugins.iter().any(|gone| gone == *name || dependencies(name).contains(gone))
                };
                let names = old.names.iter().filter(stays).cloned().collect();
                ("Disabling", plugins, names, mode)
            }
            Self::Set { plugins, mode } => {
                let names = known(&plugins)?;
                ("Enabling", plugins, names, mode)
            }
        };
        context.out.say(format!("{doing} plugins on node {node}:"));
        plugins.iter().for_each(|name| context.out.say(name));
        let new = EnabledPlugins { names };
        let is_online = apply(context, &path, &old, &new, mode)?;
        tell_change(context, &node.to_string(), &in_effect(&old), &in_effect(&new), is_online)
    }
}

fn known(names: &[String]) -> Result<Names, Error> {
    names.iter().map(|name| Ok(Plugin::named(name)?.name().to_owned())).collect()
}

fn dependencies(name: &str) -> Vec<String> {
    let needed = Plugin::named(name).map(Plugin::dependencies).unwrap_or_default();
    needed.iter().map(|plugin| plugin.name().to_owned()).collect()
}

/// The plugins that are named, with their dependencies
fn in_effect(enabled: &EnabledPlugins) -> Names {
    let needed = enabled.with_dependencies().into_iter().map(|plugin| plugin.name().to_owned());
    needed.chain(enabled.names.iter().cloned()).collect()
}

fn running(context: &Context<'_>) -> Result<Names, Error> {
    let names = elements(&Survey::take(context)?.node()["enabled_plugins"]).map(plain).collect();
    Ok(in_effect(&EnabledPlugins { names }))
}

/// Writes the file, and returns whether a running broker has followed it
fn apply(
    context: &Context<'_>,
    path: &Path,
    old: &EnabledPlugins,
    new: &EnabledPlugins,
    mode: Mode,
) -> Result<bool, Error> {
    let control = context.api.control()?;
    let phase = match (!mode.offline).then(|| control.status()).transpose() {
        Ok(status) => status.map(|status| status.phase),
        Err(Error::Unreachable(why)) if mode.online => {
            return Err(Error::Usage(format!("--online needs a running node: {why}")));
        }
        Err(Error::Unreachable(_)) => None,
        Err(error) => return Err(error),
    };
    if phase.is_some() && !control.is_on_this_machine() {
        return Err(Error::Usage("run this on the node's own machine, which has its file".into()));
    }
    let write = |plugins: &EnabledPlugins| match new == old {
        true => Ok(()),
        false => (plugins.write(path))
            .map_err(|error| Error::File { path: path.to_owned(), reason: error.to_string() }),
    };
    write(new)?;
    let is_online = phase.is_some_and(|phase| phase != Phase::Stopped);
    if is_online && let Err(refusal) = control.order(&Order::ReloadListeners) {
        // Or the next start would fail for the same reason.
        write(old)?;
        return Err(refusal);
    }
    Ok(is_online)
}

fn tell_change(
    context: &mut Context<'_>,
    node: &str,
    old: &Names,
    new: &Names,
    is_online: bool,
) -> Result<(), Error> {
    let (enabled, disabled) = (new - old, old - new);
    if context.out.is_json() {
        let mode = if is_online { "online" } else { "offline" };
        let change = json!({"mode": mode, "set": new, "started": enabled, "stopped": disabled});
        return context.out.json(&json!([new, change]));
    }
    let listed = |done: &str, names: &Names| {
        let title = (!names.is_empty()).then(|| format!("The following plugins have been {done}:"));
        Vec::from_iter(title.into_iter().chain(names.iter().map(|name| format!("  {name}"))))
    };
    let mut lines = listed("configured", new);
    lines.push(format!("Applying plugin configuration to {node}..."));
    lines.extend([listed("enabled", &enabled), listed("disabled", &disabled)].concat());
    if old == new {
        lines.push("Plugin configuration unchanged.".to_owned());
    } else if !is_online {
        lines.push("Offline change; changes will take effect at broker restart.".to_owned());
    }
    lines.iter().try_for_each(|line| context.out.line(line))
}

fn list(
    context: &mut Context<'_>,
    environment: &Environment,
    enabled: &EnabledPlugins,
    choice: &Choice,
    version: &str,
) -> Result<(), Error> {
    let pattern = Pattern::new(&choice.pattern).map_err(|it| Error::Usage(it.to_string()))?;
    context.out.say(format!("Listing plugins with pattern \"{}\" ...", choice.pattern));
    let in_effect = in_effect(enabled);
    let mut names = match (choice.implicitly_enabled, choice.enabled) {
        (true, _) => in_effect.clone(),
        (false, true) => enabled.names.clone(),
        (false, false) => &in_effect | &Plugin::ALL.map(|it| it.name().to_owned()).into(),
    };
    names.retain(|name| pattern.is_match(name));
    if choice.minimal && !context.out.is_json() {
        return names.iter().try_for_each(|name| context.out.line(name));
    }
    let running = running(context).ok();
    let is_running = |name: &String| running.as_ref().is_some_and(|it| it.contains(name));
    let state = |name: &String| match (enabled.names.contains(name), in_effect.contains(name)) {
        (true, _) => ("enabled", 'E'),
        (false, true) => ("implicit", 'e'),
        (false, false) => ("not_enabled", ' '),
    };
    let version = |name: &str| if Plugin::named(name).is_ok() { version } else { "(missing)" };
    if context.out.is_json() {
        let plugins = names.iter().map(|name| {
            let (enabled, running) = (state(name).0, is_running(name));
            json!({"name": name, "enabled": enabled, "running": running, "version": version(name)})
        });
        let status = if running.is_some() { "running" } else { "node_down" };
        let plugins = Value::from_iter(plugins);
        return context
            .out
            .json(&json!({"status": status, "format": "normal", "plugins": plugins}));
    }
    let node = environment.node_name();
    context.out.say(" Configured: E = explicitly enabled; e = implicitly enabled");
    context.out.say(match running {
        Some(_) => format!(" | Status: * = running on {node}"),
        None => format!(" | Status: [failed to contact {node} - status not shown]"),
    });
    context.out.say(" |/");
    let width = names.iter().map(String::len).max().unwrap_or(0);
    for name in &names {
        let (mark, star) = (state(name).1, if is_running(name) { '*' } else { ' ' });
        context.out.line(&format!("[{mark}{star}] {} {}", padded(name, width), version(name)))?;
        if choice.verbose {
            context.out.line(&format!("     Dependencies: [{}]", dependencies(name).join(",")))?;
        }
    }
    Ok(())
}
