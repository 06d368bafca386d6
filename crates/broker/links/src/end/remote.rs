//! An end at another broker: a channel of an AMQP connection.

use std::sync::Arc;
use std::time::Duration;

use arneb_amqp::{Method, Table, Value};
use arneb_amqp_client::{
    Answer, Batched, Confirm, Connection, Delivery, Fault, Login, Mechanism, OwnedChannel,
};
use arneb_core::{Binding, Destination, QueueSpec};
use arneb_engine::Request;
use arneb_mover::{Address, BATCH_BYTES};
use arneb_net::{Authorities, ClientTls, Descriptors, Identity, Permit, TlsError};
use tokio::sync::mpsc;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;

use super::{Outgoing, Parcel};
use crate::definition::Uri;
use crate::error::Error;

/// For TCP, TLS and the login together
const TIMEOUT_MS_DEFAULT: u64 = 10_000;
/// That of RabbitMQ's links
const HEARTBEAT_SECONDS_DEFAULT: u16 = 10;

pub(crate) struct Remote {
    /// Dropped first, so that what is in `deliveries` is not given back one by one
    channel: OwnedChannel,
    deliveries: mpsc::UnboundedReceiver<Delivery>,
    socket: Arc<Socket>,
}

/// Dropping it closes the connection
struct Socket {
    _driver: JoinSet<Fault>,
    _descriptor: Permit,
}

impl Remote {
    pub(super) async fn open(
        uri: &Uri,
        (host, port): &(String, u16),
        name: &str,
    ) -> Result<Self, Error> {
        let fail = |cause: &dyn ToString| Error::Unreachable {
            uri: uri.to_string(),
            cause: cause.to_string(),
        };
        let descriptor = Descriptors::of_process().take_for_dialling();
        let descriptor = descriptor.ok_or_else(|| fail(&"the limit of open files is reached"))?;
        let mut address = Address::new(host, *port);
        if uri.has_tls {
            let files = uri.clone();
            let tls = spawn_blocking(move || load_tls(&files)).await.map_err(|it| fail(&it))?;
            address = address.with_tls(tls.map_err(|it| fail(&it))?, uri.server_name.as_deref());
        }
        let (user, password) = uri.remote_login();
        let login = Login {
            mechanism: if uri.logs_in_by_certificate {
                Mechanism::External
            } else {
                Mechanism::Plain
            },
            product: "Arneb",
            connection_name: name,
            heartbeat_seconds: uri.heartbeat_seconds.unwrap_or(HEARTBEAT_SECONDS_DEFAULT),
            ..Login::new(user, password, &uri.vhost)
        };
        let limit = Duration::from_millis(uri.timeout_ms.unwrap_or(TIMEOUT_MS_DEFAULT));
        let opened =
            timeout(limit, address.open(&login)).await.map_err(|_| fail(&"it does not answer"))?;
        let (connection, driving) = opened.map_err(|it| fail(&it))?;
        let socket = Socket { _driver: JoinSet::from_iter([driving]), _descriptor: descriptor };
        Self::on(&connection, socket.into()).await
    }

    async fn on(connection: &Connection, socket: Arc<Socket>) -> Result<Self, Error> {
        let channel = connection.open_confirming_channel().await?;
        let (sink, deliveries) = mpsc::unbounded_channel();
        channel.deliver_to(Arc::new(move |delivery| _ = sink.send(delivery)));
        Ok(Self { channel, deliveries, socket })
    }

    pub(super) fn connection(&self) -> &Connection {
        self.channel.connection()
    }

    pub(super) async fn sibling(&self) -> Result<Self, Error> {
        Self::on(self.connection(), self.socket.clone()).await
    }

    pub(super) async fn reopen(&mut self) -> Result<(), Error> {
        *self = self.sibling().await?;
        Ok(())
    }

    pub(super) fn cluster_name(&self) -> String {
        let name = self.connection().server_properties().get("cluster_name");
        name.and_then(Value::as_str).unwrap_or("unknown").into()
    }

    pub(super) async fn ask(&mut self, requests: Vec<Request>) -> Result<u64, Error> {
        let mut count = 0;
        for answer in Vec::from_iter(requests.iter().map(|it| self.channel.request(method(it)))) {
            if let Answer::Queue { message_count, .. } = answer.await? {
                count = message_count.into();
            }
        }
        Ok(count)
    }

    pub(super) async fn temporary_queue(&mut self) -> Result<Box<str>, Error> {
        let spec = QueueSpec { exclusive: true, ..QueueSpec::default() };
        let declare = Request::DeclareQueue { spec, server_named: true };
        match self.channel.request(method(&declare)).await? {
            Answer::Queue { name, .. } => Ok(name.into()),
            _ => Err(Fault::Lost("a declare was answered with no queue".into()).into()),
        }
    }

    pub(super) async fn receive(&mut self) -> Result<Vec<Parcel>, Error> {
        let mut next = tokio::select! {
            biased;
            fault = self.channel.ended() => return Err(fault.into()),
            Some(delivery) = self.deliveries.recv() => Some(delivery),
        };
        let (mut parcels, mut bytes) = (Vec::new(), 0);
        while let Some(delivery) = next {
            bytes += delivery.size();
            parcels.push(Parcel::Remote(delivery));
            next = (bytes < BATCH_BYTES).then(|| self.deliveries.try_recv().ok()).flatten();
        }
        Ok(parcels)
    }

    pub(super) fn acknowledge(&mut self, parcels: &mut [Parcel]) {
        Delivery::ack_oldest(parcels.iter_mut().filter_map(|parcel| match parcel {
            Parcel::Remote(delivery) => Some(delivery),
            Parcel::Local(_) => None,
        }));
    }

    pub(super) async fn publish(
        &mut self,
        messages: &[Outgoing<'_>],
        mandatory: bool,
    ) -> Result<Vec<bool>, Error> {
        let batch = Vec::from_iter(messages.iter().map(|it| Batched {
            exchange: it.exchange,
            routing_key: it.routing_key,
            properties: &it.properties,
            body: it.body,
        }));
        let confirms = self.channel.publish_batch(batch, mandatory).await?;
        if confirms.contains(&Confirm::Returned) {
            return Err(Error::Returned);
        }
        Ok(confirms.into_iter().map(|it| it == Confirm::Accepted).collect())
    }

    pub(super) fn abandon(&mut self) {
        self.channel.close("the link has failed");
    }

    pub(super) async fn close(self) -> Result<(), Error> {
        self.connection().close().await;
        Ok(())
    }
}

/// This blocks
fn load_tls(uri: &Uri) -> Result<ClientTls, TlsError> {
    let load =
        |certificate| Identity::load(certificate, uri.key_file.as_deref().unwrap_or(certificate));
    let identity = uri.certificate_file.as_deref().map(load).transpose()?;
    Ok(ClientTls { identity, ..ClientTls::new(Authorities::load(uri.ca_file.as_deref())?) })
}

/// AMQP's form of the requests that a link makes
fn method(request: &Request) -> Method<'_> {
    let no_wait = false;
    match *request {
        Request::SetPrefetch { count: prefetch_count, shared: global } => {
            Method::BasicQos { prefetch_size: 0, prefetch_count, global }
        }
        Request::Consume(ref spec) => Method::BasicConsume {
            queue: &spec.queue,
            consumer_tag: &spec.tag,
            no_local: false,
            no_ack: spec.no_ack,
            exclusive: spec.exclusive,
            no_wait,
            arguments: spec.arguments.as_table(),
        },
        Request::Cancel { ref tag } => Method::BasicCancel { consumer_tag: tag, no_wait },
        Request::CheckQueue { ref name } => Method::QueueDeclare {
            queue: name,
            passive: true,
            durable: false,
            exclusive: false,
            auto_delete: false,
            no_wait,
            arguments: Table::default(),
        },
        Request::DeclareQueue { ref spec, .. } => Method::QueueDeclare {
            queue: &spec.name,
            passive: false,
            durable: spec.durable,
            exclusive: spec.exclusive,
            auto_delete: spec.auto_delete,
            no_wait,
            arguments: spec.arguments.as_table(),
        },
        Request::DeleteQueue { ref name, if_unused, if_empty } => {
            Method::QueueDelete { queue: name, if_unused, if_empty, no_wait }
        }
        Request::CheckExchange { ref name } => Method::ExchangeDeclare {
            exchange: name,
            kind: "direct",
            passive: true,
            durable: false,
            auto_delete: false,
            internal: false,
            no_wait,
            arguments: Table::default(),
        },
        Request::DeclareExchange(ref spec) => Method::ExchangeDeclare {
            exchange: &spec.name,
            kind: &spec.kind,
            passive: false,
            durable: spec.durable,
            auto_delete: spec.auto_delete,
            internal: spec.internal,
            no_wait,
            arguments: spec.arguments.as_table(),
        },
        Request::DeleteExchange { ref name, if_unused } => {
            Method::ExchangeDelete { exchange: name, if_unused, no_wait }
        }
        Request::Bind(ref binding) => binding_method(binding, true),
        Request::Unbind(ref binding) => binding_method(binding, false),
        _ => unreachable!("a link makes no other request"),
    }
}

fn binding_method(binding: &Binding, binds: bool) -> Method<'_> {
    let (source, routing_key) = (&*binding.source, &*binding.routing_key);
    let (arguments, no_wait) = (binding.arguments.as_table(), false);
    match (&binding.destination, binds) {
        (Destination::Queue(queue), true) => {
            Method::QueueBind { queue, exchange: source, routing_key, no_wait, arguments }
        }
        (Destination::Queue(queue), false) => {
            Method::QueueUnbind { queue, exchange: source, routing_key, arguments }
        }
        (Destination::Exchange(destination), true) => {
            Method::ExchangeBind { destination, source, routing_key, no_wait, arguments }
        }
        (Destination::Exchange(destination), false) => {
            Method::ExchangeUnbind { destination, source, routing_key, no_wait, arguments }
        }
    }
}
