//! The Rust end of the repository's `rpc` suites. `interop/rpc/peers.py` lists its commands.

use std::sync::Arc;
use std::time::Duration;

use arneb_rpc::exceptions::ValueError;
use arneb_rpc::notify::{Listener, Notification, Notifier, Verdict};
use arneb_rpc::{
    BoxError, Client, Context, Endpoint, Error, Exception, Failure, Field, FieldTimestamp,
    Incoming, Json, Server, Target, Transport, Version, Versioned, VersionedObject,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{Mutex, mpsc};

type Output = mpsc::UnboundedSender<String>;

#[derive(Deserialize)]
struct Command {
    id: u64,
    verb: String,
    #[serde(default)]
    topic: String,
    server: Option<String>,
    #[serde(default)]
    fanout: bool,
    version: Option<Version>,
    namespace: Option<String>,
    #[serde(default)]
    method: String,
    #[serde(default)]
    args: Json,
    #[serde(default)]
    context: Context,
    timeout: Option<f64>,
    monitor: Option<f64>,
    concurrency: Option<u16>,
    ack_deadline: Option<f64>,
    priority: Option<String>,
    #[serde(default)]
    bare: bool,
    pool: Option<String>,
    batch: Option<u16>,
    #[serde(default)]
    requeue_first: bool,
}

#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
#[error("Disk {disk} could not be found.")]
struct DiskNotFound {
    disk: String,
    code: u16,
}

impl Exception for DiskNotFound {
    const MODULE: &str = "interop.rpc.shared";
    const CLASS: &str = "DiskNotFound";
}

#[derive(Serialize, Deserialize)]
struct Disk {
    size: u32,
    created_at: FieldTimestamp,
    #[serde(default, skip_serializing_if = "Field::is_unset")]
    label: Field<Option<String>>,
}

impl VersionedObject for Disk {
    const NAME: &str = "Disk";
    const NAMESPACE: &str = "interop";
    const VERSION: Version = Version::new(1, 2);
}

arneb_rpc::interface! {
    #[rpc(client = MainClient, version = "1.2")]
    trait Main {
        call fn echo(value: Json) -> Json;
        call fn context() -> Context;
        call fn work(name: String, seconds: f64) -> String;
        call fn fail(message: String);
        call fn find(disk: String);
        call fn grow(disk: Versioned<Disk>) -> Versioned<Disk>;
    }
}

struct Node {
    name: String,
    events: Output,
}

impl Main for Node {
    async fn echo(&self, _: &Incoming, value: Json) -> Result<Json, Failure> {
        Ok(value)
    }

    async fn context(&self, incoming: &Incoming) -> Result<Context, Failure> {
        Ok(Context::clone(incoming))
    }

    async fn work(
        &self,
        incoming: &Incoming,
        name: String,
        seconds: f64,
    ) -> Result<String, Failure> {
        let redelivered = incoming.is_redelivered();
        let event = |event| json!({"event": event, "name": name, "server": self.name, "redelivered": redelivered});
        _ = self.events.send(event("started").to_string());
        tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
        _ = self.events.send(event("finished").to_string());
        Ok(self.name.clone())
    }

    async fn fail(&self, _: &Incoming, message: String) -> Result<(), Failure> {
        Err(ValueError(message).into())
    }

    async fn find(&self, _: &Incoming, disk: String) -> Result<(), Failure> {
        Err(DiskNotFound { disk, code: 404 }.into())
    }

    async fn grow(
        &self,
        _: &Incoming,
        mut disk: Versioned<Disk>,
    ) -> Result<Versioned<Disk>, Failure> {
        disk.data.size += 1;
        disk.changes.push("size".into());
        Ok(disk)
    }
}

struct Peer {
    transport: Transport,
    output: Output,
    servers: Mutex<Vec<Server>>,
    listeners: Mutex<Vec<Listener>>,
}

impl Peer {
    async fn obey(&self, command: &Command) -> Result<Json, BoxError> {
        let Command { context, method, args, .. } = command;
        match command.verb.as_str() {
            "call" => return Ok(self.client(command).call(context, method, args).await?),
            "cast" => self.client(command).cast(context, method, args).await?,
            "serve" => self.serve(command).await?,
            "listen" => self.listen(command).await?,
            "notify" => {
                let notifier =
                    Notifier::new(&self.transport, "peer.host").with_topics([&command.topic]);
                let notifier = if command.bare { notifier.without_envelope() } else { notifier };
                let priority = command.priority.as_deref().unwrap_or("info").parse()?;
                notifier.notify(context, priority, method, args).await?;
            }
            "stop" => {
                for server in self.servers.lock().await.drain(..) {
                    server.stop().await;
                }
            }
            other => return Err(format!("unknown verb {other}").into()),
        }
        Ok(Json::default())
    }

    fn client(&self, command: &Command) -> Client {
        let mut target = Target::new(&command.topic);
        (target.server, target.fanout) = (command.server.clone(), command.fanout);
        (target.version, target.namespace) = (command.version, command.namespace.clone());
        Client::new(&self.transport, target)
            .with_timeout(Duration::from_secs_f64(command.timeout.unwrap_or(30.0)))
            .with_call_monitor(Duration::from_secs_f64(command.monitor.unwrap_or(0.0)))
    }

    async fn serve(&self, command: &Command) -> Result<(), Error> {
        let name = command.server.clone().unwrap_or_default();
        let which = |version, answer: &'static str| {
            Endpoint::new(version).method("which", move |_, _: Json| async move { Ok(answer) })
        };
        let mut server = Server::builder(&self.transport, &command.topic, &name)
            .endpoint(Arc::new(Node { name, events: self.output.clone() }).endpoint())
            .endpoint(which(Version::new(2, 1), "second"))
            .endpoint(which(Version::new(1, 0), "admin").namespace("admin"))
            .concurrency(command.concurrency.unwrap_or(64));
        if let Some(seconds) = command.ack_deadline {
            server = server.ack_deadline(Duration::from_secs_f64(seconds));
        }
        let server = server.start().await?;
        self.servers.lock().await.push(server);
        Ok(())
    }

    async fn listen(&self, command: &Command) -> Result<(), BoxError> {
        let mut listener = Listener::builder(&self.transport)
            .topics([&command.topic])
            .priorities(["info".parse()?, "error".parse()?])
            .requeue_delay(Duration::ZERO);
        if let Some(pool) = &command.pool {
            listener = listener.pool(pool);
        }
        let (events, pool) = (self.output.clone(), command.pool.clone());
        let requeue = std::sync::atomic::AtomicBool::new(command.requeue_first);
        let handler = move |batch: Vec<Notification>| {
            let batch: Vec<_> = batch.iter().map(describe).collect();
            _ = events.send(json!({"event": "notified", "pool": pool, "batch": batch}).to_string());
            let requeue = requeue.swap(false, std::sync::atomic::Ordering::Relaxed);
            std::future::ready(if requeue { Verdict::Requeue } else { Verdict::Handled })
        };
        let listener = listener
            .start_batched(command.batch.unwrap_or(1), Duration::from_secs(10), handler)
            .await?;
        self.listeners.lock().await.push(listener);
        Ok(())
    }
}

fn describe(notification: &Notification) -> Value {
    json!({
        "priority": notification.priority.as_str(),
        "publisher_id": notification.publisher_id,
        "event_type": notification.event_type,
        "payload": notification.payload,
        "context": notification.context,
        "timestamp": notification.timestamp.to_notification_form(),
    })
}

/// Names an error as `peer.py` does
fn raised(error: &BoxError) -> Value {
    match error.downcast_ref::<Error>() {
        Some(remote) if let Some(ValueError(text)) = remote.downcast() => {
            json!({"type": "ValueError", "text": text})
        }
        Some(remote) if let Some(missing) = remote.downcast::<DiskNotFound>() => {
            json!({"type": "DiskNotFound", "text": format!("{} {}", missing.disk, missing.code)})
        }
        Some(Error::Remote(failure)) => json!({"type": failure.class(), "text": failure.message()}),
        Some(Error::Timeout { .. }) => {
            json!({"type": "MessagingTimeout", "text": error.to_string()})
        }
        Some(Error::Unroutable { .. }) => json!({"type": "Unroutable", "text": error.to_string()}),
        _ => json!({"type": "Other", "text": error.to_string()}),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt().init();
    let [_, socket, url, exchange] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: interop-peer SOCKET TRANSPORT_URL EXCHANGE".into());
    };
    let (commands, mut socket) = UnixStream::connect(socket).await?.into_split();
    let mut commands = BufReader::new(commands).lines();
    let (output, mut lines) = mpsc::unbounded_channel();
    let transport = Transport::new(url)?.with_exchange(exchange);
    let peer = Arc::new(Peer {
        transport,
        output,
        servers: Mutex::default(),
        listeners: Mutex::default(),
    });
    loop {
        tokio::select! {
            Some(line) = lines.recv() => socket.write_all(format!("{line}\n").as_bytes()).await?,
            line = commands.next_line() => {
                let Some(line) = line? else { return Ok(()) };
                let (peer, command) = (Arc::clone(&peer), serde_json::from_str::<Command>(&line)?);
                tokio::spawn(async move {
                    peer.output.send(match peer.obey(&command).await {
                        Ok(result) => format!(r#"{{"id": {}, "result": {}}}"#, command.id, result.text()),
                        Err(error) => json!({"id": command.id, "raised": raised(&error)}).to_string(),
                    })
                });
            }
        }
    }
}
