//! Erlang's flags: RabbitMQ's parameters among them, and how nodes are to reach each other.

use std::path::Path;

use arneb_settings::{Origin, read_text};

use super::{Mapper, Result};
use crate::Environment;
use crate::conf::Entry;
use crate::erlang::{self, Term, Value};
use crate::flags::Flag;

const PROTOCOLS: [&str; 4] = ["inet_tcp", "inet6_tcp", "inet_tls", "inet6_tls"];
const ALWAYS_TLS: &str =
    "Arneb's nodes always use TLS, and know each other by the cookie and not by certificates";
const NO_VERIFICATION: &str = "Arneb cannot check certificates between nodes, which always use TLS \
    and know each other by the cookie. Give them a long random cookie, and drop -proto_dist's TLS \
    or ask only for verify_none";

impl Mapper<'_> {
    pub(super) fn erlang_flags(&mut self, node: &Environment, command_line: &[String]) -> Result {
        let origin = Origin::Variable("the command line".into());
        let source = Entry { name: origin.to_string(), value: String::new(), origin };
        let given = Flag::all_of(command_line.iter().map(String::as_str), &source);
        if given.iter().any(|flag| flag.name == "-setcookie") {
            return Err(source.error("give the cookie in RABBITMQ_ERLANG_COOKIE or in its file"));
        }
        let flags = Vec::from_iter(node.erlang_flags()?.into_iter().chain(given));
        for flag in &flags {
            self.conf.underlay_flag(flag)?;
        }
        if let Some(flag) = flags.iter().find(|flag| flag.is_for_emulator()) {
            self.note(&flag.source, "flags that begin with + only tune Erlang");
        }
        self.distribution(&flags)
    }

    fn distribution(&mut self, flags: &[Flag]) -> Result {
        let mut has_tls = false;
        for flag in flags.iter().filter(|flag| flag.name == "-proto_dist") {
            let protocol = flag.value()?;
            if !PROTOCOLS.contains(&protocol) {
                let known = PROTOCOLS.join(", ");
                return Err(flag.source.error(format!("-proto_dist must be one of {known}")));
            }
            self.has_ipv6_peers |= protocol.starts_with("inet6");
            if protocol.ends_with("_tls") {
                has_tls = true;
                self.note(&flag.source, &format!("{protocol} is passed over, since {ALWAYS_TLS}"));
            }
        }
        for flag in flags.iter().filter(|flag| flag.name.starts_with("-ssl_dist_opt")) {
            // Without TLS, Erlang does not look at its options either.
            match &*flag.name {
                "-ssl_dist_optfile" if has_tls => check_option_file(Path::new(flag.value()?))?,
                "-ssl_dist_opt" if has_tls => check_options(flag)?,
                _ => {}
            }
            let name = flag.name.escape_debug();
            self.note(&flag.source, &format!("{name} is passed over, since {ALWAYS_TLS}"));
        }
        Ok(())
    }
}

/// `value` is empty if it is no atom
fn asks_for_verification(option: &str, value: &str) -> bool {
    match option {
        "verify" => value != "verify_none",
        "fail_if_no_peer_cert" | "crl_check" => value != "false",
        _ => option == "verify_fun",
    }
}

/// They are `server_OPTION VALUE` and `client_OPTION VALUE`
fn check_options(flag: &Flag) -> Result {
    for [name, value] in flag.pairs()? {
        let option = name.split_once('_').map_or("", |(_side, option)| option);
        if asks_for_verification(option, value) {
            return Err(flag.source.error(format!("-ssl_dist_opt {option}: {NO_VERIFICATION}")));
        }
    }
    Ok(())
}

/// It has `[{server, OPTIONS}, {client, OPTIONS}].`
fn check_option_file(path: &Path) -> Result {
    let at = |line| Origin::Line(path.into(), line);
    let term = erlang::parse(&read_text(path)?).map_err(|error| {
        at(error.line).error(format!("{error}, so it may ask for checks. {NO_VERIFICATION}"))
    })?;
    match term.as_ref().and_then(find_verification) {
        Some((line, option)) => Err(at(line).error_about(option, NO_VERIFICATION)),
        None => Ok(()),
    }
}

/// The line and the name of the first option that asks for it
fn find_verification(term: &Term) -> Option<(usize, &str)> {
    let (Value::List(items) | Value::Tuple(items)) = &term.value else { return None };
    if let [Term { value: Value::Atom(option), line }, value] = &items[..] {
        let value = if let Value::Atom(atom) = &value.value { atom } else { "" };
        if asks_for_verification(option, value) {
            return Some((*line, option));
        }
    }
    items.iter().find_map(find_verification)
}
