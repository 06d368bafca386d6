//! `arneb rpc`

mod listen;

use std::io::{self, Read, Write};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use arneb_rpc::{Client, Context, Error, Json, Target, Transport, Version};
use serde_json::json;
use tokio::time::{Instant, timeout};

use listen::Listen;

/// Beyond any message that a broker takes by default
const ARGS_BYTES_MAX: u64 = 64 << 20;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    #[command(flatten)]
    Send(Traffic),
    #[command(flatten)]
    Ask(arneb_ctl::Question),
}

#[derive(clap::Subcommand)]
pub(crate) enum Traffic {
    /// Run a method on one server, and print its result as JSON
    Call {
        #[command(flatten)]
        request: Request,
        /// Ask for keep-alives, and give up after this much silence
        #[arg(long, value_name = "SECS", value_parser = seconds)]
        call_monitor: Option<Duration>,
    },
    /// Have one server run a method, without waiting for it
    Cast(Request),
    /// Have every server of a topic run a method
    #[command(mut_arg("server", |arg| arg.hide(true)))]
    Fanout(Request),
    /// Check that a server answers
    Ping(Destination),
    /// Print notifications, without taking them from other listeners
    Listen(Listen),
}

#[derive(clap::Args)]
pub(crate) struct Common {
    /// The broker, as oslo.messaging's transport_url
    #[arg(
        long,
        env = "TRANSPORT_URL",
        hide_env_values = true,
        default_value = "rabbit://127.0.0.1:5672"
    )]
    url: String,
    /// The service's control_exchange, such as nova
    #[arg(long, default_value = "openstack")]
    exchange: String,
    /// Print only JSON, also for a remote exception
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(crate) struct Destination {
    /// Such as cinder-scheduler or compute
    topic: String,
    /// One server of the topic, usually a host's name
    #[arg(long)]
    server: Option<String>,
    /// The time for everything, connecting included
    #[arg(long, value_name = "SECS", default_value = "60", value_parser = seconds)]
    timeout: Duration,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub(crate) struct Request {
    #[command(flatten)]
    to: Destination,
    /// The method's name
    method: String,
    /// Its keyword arguments, as a JSON object; - reads them from standard input
    #[arg(value_name = "ARGS_JSON", default_value = "{}")]
    args: String,
    /// The interface version to ask for, such as 3.0
    #[arg(long)]
    version: Option<Version>,
    /// The interface's namespace
    #[arg(long)]
    namespace: Option<String>,
    /// The request context, as a JSON object; it gets a request_id if it has none
    #[arg(
        long,
        value_name = "JSON",
        env = "RPC_CONTEXT",
        hide_env_values = true,
        default_value = "{}"
    )]
    context: String,
}

pub(crate) fn run(command: Traffic) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        match command {
            Traffic::Call { request, call_monitor } => request.call(call_monitor).await,
            Traffic::Cast(request) => request.cast(false).await,
            Traffic::Fanout(request) => request.cast(true).await,
            Traffic::Ping(destination) => destination.ping().await,
            Traffic::Listen(listen) => listen.run().await,
        }
    })
}

impl Destination {
    /// Connects, runs `request` in the time that is left, and leaves no reply queue behind
    async fn with_client<T>(
        &self,
        mut target: Target,
        request: impl AsyncFnOnce(Client) -> T,
    ) -> Result<T> {
        let started = Instant::now();
        let connected = timeout(self.timeout, self.common.connect()).await;
        let transport = connected.context("timed out connecting to the broker")??;
        // Whole milliseconds keep an error's text readable.
        let spent = Duration::from_millis(started.elapsed().as_millis() as u64);
        target.server.clone_from(&self.server);
        let outcome = request(
            Client::new(&transport, target).with_timeout(self.timeout.saturating_sub(spent)),
        )
        .await;
        transport.close().await;
        Ok(outcome)
    }

    async fn ping(&self) -> Result<()> {
        let ping = async |client: Client| client.ping(&Context::new()).await;
        let milliseconds =
            self.with_client(Target::new(&self.topic), ping).await??.as_micros() as f64 / 1e3;
        print(match self.common.json {
            true => {
                json!({"topic": self.topic, "server": self.server, "ms": milliseconds}).to_string()
            }
            false => format!(
                "pong from {} in {milliseconds} ms",
                self.server.as_ref().unwrap_or(&self.topic)
            ),
        })
    }
}

impl Request {
    async fn call(&self, monitor: Option<Duration>) -> Result<()> {
        let (target, context, args) = (self.target(), self.context()?, self.args()?);
        let call = async |client: Client| {
            client
                .with_call_monitor(monitor.unwrap_or_default())
                .call::<Json>(&context, &self.method, &args)
                .await
        };
        match self.to.with_client(target, call).await? {
            Ok(result) => print(result.text()),
            Err(Error::Remote(failure)) => {
                let (module, class, message) =
                    (failure.module(), failure.class(), failure.message());
                let traceback = failure.traceback();
                if self.to.common.json {
                    let error = json!({"module": module, "class": class, "message": message, "traceback": traceback});
                    print(json!({"error": error}))?;
                }
                Err(anyhow!(printable(format!("{failure}\n{}", traceback.concat()).trim_end())))
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn cast(&self, fanout: bool) -> Result<()> {
        anyhow::ensure!(
            !fanout || self.to.server.is_none(),
            "a fanout goes to every server: leave out --server"
        );
        let (mut target, context, args) = (self.target(), self.context()?, self.args()?);
        target.fanout = fanout;
        let cast = async |client: Client| client.cast(&context, &self.method, &args).await;
        self.to.with_client(target, cast).await??;
        if self.to.common.json {
            print(json!({"request_id": context.request_id()}))
        } else {
            Ok(())
        }
    }

    fn target(&self) -> Target {
        let mut target = Target::new(&self.to.topic);
        (target.version, target.namespace) = (self.version, self.namespace.clone());
        target
    }

    fn context(&self) -> Result<Context> {
        let given: Json = serde_json::from_str(&self.context).context("--context is not JSON")?;
        let given: Context = given.parse().context("--context must be a JSON object")?;
        Ok(given
            .iter()
            .fold(Context::new(), |context, (key, value)| context.with(key, value.clone())))
    }

    fn args(&self) -> Result<arneb_rpc::Args> {
        let text = match self.args.as_str() {
            "-" => io::read_to_string(io::stdin().take(ARGS_BYTES_MAX + 1))
                .context("cannot read ARGS_JSON")?,
            text => text.into(),
        };
        anyhow::ensure!(text.len() as u64 <= ARGS_BYTES_MAX, "ARGS_JSON is over 64 MiB");
        let args: Json = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .context("ARGS_JSON is not JSON")?;
        Ok(arneb_rpc::Args::new(&args)?)
    }
}

impl Common {
    async fn connect(&self) -> Result<Transport> {
        Ok(Transport::connect(&self.url).await?.with_exchange(&self.exchange))
    }
}

/// Keeps a peer's text from steering the terminal
fn printable(text: &str) -> String {
    text.replace(|it: char| it.is_control() && it != '\n', " ")
}

fn print(line: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let positive = text.parse().ok().filter(|seconds| *seconds > 0.0);
    positive
        .and_then(|it| Duration::try_from_secs_f64(it).ok())
        .ok_or("must be a number of seconds above 0")
}
