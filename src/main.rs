//! The `arneb` command.

use clap::Parser;

/// OpenStack's messaging stack in one binary
#[derive(Parser)]
#[command(version)]
struct Cli {}

fn main() {
    Cli::parse();
}
