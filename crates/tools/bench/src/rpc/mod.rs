//! The RPC benchmark: an echo server, and a client that measures it and checks every answer.
//!
//! The server is `server1` of the topic `demo` on the exchange `openstack`, at version 1.0, with the
//! methods `echo(value)`, `fail(message)`, `sleep(seconds)` and `casts_handled()`. Either role can be
//! played by oslo.messaging instead. Each role runs on one thread.

mod client;
mod server;

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use arneb_rpc::Transport;
use clap::ValueEnum;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

const URL_VARIABLE: &str = "TRANSPORT_URL";

arneb_rpc::interface! {
    #[rpc(client = DemoClient, version = "1.0")]
    trait Demo {
        call fn echo(value: Value) -> Value;
        call fn fail(message: String);
        call fn sleep(seconds: f64) -> f64;
        call fn casts_handled() -> u64;
    }
}

/// The flags of `arneb bench rpc`
#[derive(clap::Args)]
#[group(skip)]
pub struct Settings {
    /// The broker, as oslo.messaging's transport_url
    #[arg(long, env = URL_VARIABLE, hide_env_values = true, default_value = "rabbit://127.0.0.1:5672")]
    url: String,
    /// Which part to play
    #[arg(long, value_enum, default_value_t = Role::Both)]
    role: Role,
    /// Options to add to the URL. The modes declare the same names differently: use a fresh vhost for each
    #[arg(long, value_enum, default_value_t = Mode::Default)]
    mode: Mode,
    /// Callers in the concurrent phase
    #[arg(long, default_value_t = 32, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: u16,
    /// The length of each phase of calls
    #[arg(long, default_value_t = 5.0, value_name = "S", value_parser = seconds)]
    seconds: f64,
    /// The server's topic
    #[arg(long, default_value = "demo")]
    topic: String,
    /// The server's name
    #[arg(long, default_value = "server1")]
    server: String,
    /// For a client: the server's process on this machine, to report its CPU and memory
    #[arg(long, value_name = "PID")]
    server_pid: Option<u32>,
    /// Print JSON, which this benchmark always does
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Role {
    /// Start a server in a process of its own, and measure it
    Both,
    /// Print `ready`, and serve until SIGTERM or SIGINT
    Server,
    /// Measure whatever serves the topic
    Client,
    /// Make only the checks that come before measuring
    Check,
}

#[derive(Clone, Copy, ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    /// None
    Default,
    /// Durable queues
    Durable,
    /// Quorum queues and streams
    Quorum,
}

/// Why the benchmark gave no figures
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A request failed
    #[error(transparent)]
    Rpc(#[from] arneb_rpc::Error),
    /// The server's answer is not what was asked for
    #[error("wrong answer: {0}")]
    Wrong(String),
    /// The server's process could not be started or watched, or the output not written
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Plays the role, and writes `ready`, the figures or `{"error": ...}` as one line
pub fn run(settings: &Settings, out: &mut impl Write) -> Result<(), Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let transport = Transport::connect(&settings.url_with_mode()).await?;
        let outcome = play(settings, &transport, out).await;
        transport.close().await;
        outcome
    });
    if let Err(error) = &outcome {
        writeln!(out, "{}", json!({"error": error.to_string()}))?;
    }
    outcome
}

async fn play(
    settings: &Settings,
    transport: &Transport,
    out: &mut impl Write,
) -> Result<(), Error> {
    let child = match settings.role {
        Role::Server => return server::serve(settings, transport, out).await,
        Role::Both => Some(ServerProcess::start(settings)?),
        Role::Client | Role::Check => None,
    };
    let server_pid = child.as_ref().map(|child| child.0.id()).or(settings.server_pid);
    Ok(writeln!(out, "{}", client::measure(settings, transport, server_pid).await?)?)
}

impl Settings {
    fn url_with_mode(&self) -> String {
        let options = match self.mode {
            Mode::Default => "",
            Mode::Durable => "amqp_durable_queues=1",
            Mode::Quorum => {
                "rabbit_quorum_queue=1&rabbit_transient_quorum_queue=1&rabbit_stream_fanout=1\
                 &rabbit_qos_prefetch_count=50"
            }
        };
        format!("{}{}{options}", self.url, if self.url.contains('?') { '&' } else { '?' })
    }
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|it| (0.001..=86_400.0).contains(it))
        .ok_or("must be from 0.001 to 86400")
}

/// This program again, as the server; stopped when dropped
struct ServerProcess(Child);

impl ServerProcess {
    fn start(settings: &Settings) -> io::Result<Self> {
        let child = Command::new(std::env::current_exe()?)
            .args(["bench", "rpc", "--role=server"])
            .args([format!("--topic={}", settings.topic), format!("--server={}", settings.server)])
            .env(URL_VARIABLE, settings.url_with_mode())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut server = Self(child);
        let mut line = String::new();
        BufReader::new(server.0.stdout.as_mut().expect("it is piped")).read_line(&mut line)?;
        if line == "ready\n" {
            Ok(server)
        } else {
            Err(io::Error::other("the server did not start"))
        }
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
        _ = self.0.wait();
    }
}
