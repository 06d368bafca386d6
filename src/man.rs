//! `arneb man`

use std::fs;
use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};
use arneb_ctl::Tool;
use clap::{Command, CommandFactory};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder to write them into
    folder: PathBuf,
}

pub(crate) fn run(Args { folder }: Args) -> Result<()> {
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    for (name, text) in pages()? {
        let path = folder.join(name);
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// The file name and the text of each page
fn pages() -> io::Result<Vec<(String, Vec<u8>)>> {
    let arneb = crate::Cli::command().disable_help_subcommand(true);
    let mut index = Vec::new();
    man(arneb.clone(), "1").render(&mut index)?;
    let mut pages = vec![("arneb.1".to_owned(), index)];
    for command in arneb.get_subcommands().filter(|it| !it.is_hide_set()) {
        let name = command.get_name();
        let command = command.clone().display_name(format!("arneb-{name}"));
        pages.push(page(command.bin_name(format!("arneb {name}")), "1")?);
    }
    for tool in Tool::ALL {
        pages.push(page(tool.command(), "8")?);
    }
    pages.push(page(crate::rabbitmq::Server::manual(), "8")?);
    Ok(pages)
}

fn man(command: Command, section: &str) -> Man {
    Man::new(command).section(section).source(concat!("Arneb ", env!("CARGO_PKG_VERSION")))
}

/// One page for a command and all its verbs, where clap_mangen would make a page of each
fn page(command: Command, section: &str) -> io::Result<(String, Vec<u8>)> {
    let (man, mut text) = (man(command.clone(), section), Vec::new());
    man.render_title(&mut text)?;
    man.render_name_section(&mut text)?;
    man.render_synopsis_section(&mut text)?;
    man.render_description_section(&mut text)?;
    man.render_options_section(&mut text)?;
    if command.has_subcommands() {
        Roff::new().control("SH", ["COMMANDS"]).to_writer(&mut text)?;
    }
    for verb in command.get_subcommands().filter(|it| !it.is_hide_set()) {
        describe(verb.clone().disable_help_flag(true), &mut text)?;
    }
    Ok((man.get_filename(), text))
}

fn describe(mut verb: Command, text: &mut Vec<u8>) -> io::Result<()> {
    let usage = verb.render_usage().to_string();
    let mut roff = Roff::new();
    roff.control("TP", []).text([bold(usage.trim_start_matches("Usage: "))]);
    for paragraph in [verb.get_about(), verb.get_after_help()].into_iter().flatten() {
        roff.text([roman(paragraph.to_string())]).control("br", []);
    }
    roff.control("RS", []).to_writer(text)?;
    let mut options = Vec::new();
    let verb = verb.mut_args(|it| if it.get_help().is_none() { it.hide(true) } else { it });
    Man::new(verb).render_options_section(&mut options)?;
    let lines = options.split_inclusive(|&byte| byte == b'\n');
    text.extend(lines.filter(|line| !line.starts_with(b".SH")).flatten());
    Roff::new().control("RE", []).to_writer(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_command_has_a_page_with_its_verbs_and_their_flags() {
        let pages = pages().unwrap();
        for (name, words) in [
            ("arneb.1", r"arneb\-broker(1)"),
            ("arneb-broker.1", r"\-\-data\-dir"),
            ("arneb-ctl.1", r"\-\-to\-queue"),
            ("rabbitmq-server.8", "rabbitmq.conf"),
            ("rabbitmqctl.8", "stop_app"),
            ("rabbitmq-plugins.8", r"\-\-offline"),
        ] {
            let (_, text) = pages.iter().find(|page| page.0 == name).expect(name);
            assert!(String::from_utf8_lossy(text).contains(words), "{name} lacks {words}");
        }
    }
}
