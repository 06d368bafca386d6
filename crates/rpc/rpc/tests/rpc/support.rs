use std::sync::Arc;
use std::time::Duration;

use arneb_rpc::exceptions::ValueError;
use arneb_rpc::{Client, Context, Failure, Incoming, Server, ServerBuilder, Target, Transport};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

pub(crate) const TOPIC: &str = "shop";
pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

arneb_rpc::interface! {
    #[rpc(client = ShopClient, version = "1.2")]
    pub(crate) trait Shop {
        call fn echo(value: Value) -> Value;
        /// Returns the server's name
        call fn work(job: u32, time: Duration) -> String;
        cast fn start_work(job: u32, time: Duration);
        call fn context() -> Context;
        /// Returns the version that was asked for
        #[since = "1.2"]
        call fn describe(r#type: String, colour: Option<String>) -> String;
        call fn fail(message: String);
        call fn panic();
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Started {
    pub(crate) job: u32,
    pub(crate) server: String,
    pub(crate) redelivered: bool,
}

struct Clerk {
    name: String,
    started: mpsc::UnboundedSender<Started>,
}

impl Shop for Clerk {
    async fn echo(&self, _: &Incoming, value: Value) -> Result<Value, Failure> {
        Ok(value)
    }

    async fn work(&self, incoming: &Incoming, job: u32, time: Duration) -> Result<String, Failure> {
        _ = self.started.send(Started {
            job,
            server: self.name.clone(),
            redelivered: incoming.is_redelivered(),
        });
        sleep(time).await;
        Ok(self.name.clone())
    }

    async fn start_work(
        &self,
        incoming: &Incoming,
        job: u32,
        time: Duration,
    ) -> Result<(), Failure> {
        self.work(incoming, job, time).await.map(drop)
    }

    async fn context(&self, incoming: &Incoming) -> Result<Context, Failure> {
        Ok(Context::clone(incoming))
    }

    async fn describe(
        &self,
        incoming: &Incoming,
        r#type: String,
        colour: Option<String>,
    ) -> Result<String, Failure> {
        Ok(format!("{} {type} {colour:?}", incoming.version(), type = r#type))
    }

    async fn fail(&self, _: &Incoming, message: String) -> Result<(), Failure> {
        Err(ValueError(message).into())
    }

    async fn panic(&self, _: &Incoming) -> Result<(), Failure> {
        panic!("on purpose")
    }
}

/// A client, and the jobs that any of its servers have started
pub(crate) struct World {
    pub(crate) transport: Transport,
    pub(crate) shop: ShopClient,
    pub(crate) context: Context,
    pub(crate) started: Log<Started>,
}

impl World {
    pub(crate) fn in_memory() -> Self {
        Self::on(Transport::in_memory())
    }

    pub(crate) fn on(transport: Transport) -> Self {
        let shop = ShopClient::new(Client::new(&transport, Target::new(TOPIC)));
        Self { transport, shop, context: Context::new(), started: Log::new() }
    }

    pub(crate) fn server_on(&self, transport: &Transport, name: &str) -> ServerBuilder {
        let clerk = Clerk { name: name.into(), started: self.started.writer() };
        Server::builder(transport, TOPIC, name).endpoint(Arc::new(clerk).endpoint())
    }

    pub(crate) fn server(&self, name: &str) -> ServerBuilder {
        self.server_on(&self.transport, name)
    }

    pub(crate) async fn serve(&self, name: &str, concurrency: u16) -> Server {
        self.server(name).concurrency(concurrency).start().await.unwrap()
    }

    pub(crate) async fn cast(&self, job: u32, time: Duration) {
        self.shop.start_work(&self.context, job, time).await.unwrap();
    }
}

/// What handlers report to a test
pub(crate) struct Log<T> {
    writer: mpsc::UnboundedSender<T>,
    entries: mpsc::UnboundedReceiver<T>,
}

impl<T> Log<T> {
    pub(crate) fn new() -> Self {
        let (writer, entries) = mpsc::unbounded_channel();
        Self { writer, entries }
    }

    pub(crate) fn writer(&self) -> mpsc::UnboundedSender<T> {
        self.writer.clone()
    }

    pub(crate) async fn next(&mut self) -> T {
        timeout(120 * SECOND, self.entries.recv()).await.expect("nothing happened").unwrap()
    }

    /// Returns what has been reported so far
    pub(crate) fn take(&mut self) -> Vec<T> {
        std::iter::from_fn(|| self.entries.try_recv().ok()).collect()
    }

    /// Lets a paused clock run, and returns what has been reported by then
    pub(crate) async fn after(&mut self, time: Duration) -> Vec<T> {
        sleep(time).await;
        self.take()
    }
}

pub(crate) fn jobs(started: &[Started]) -> Vec<u32> {
    started.iter().map(|started| started.job).collect()
}
