//! One end of a link: a channel to this broker or to another, behind one set of operations.

mod local;
mod remote;

use std::borrow::Cow;

use arneb_amqp::{Properties, TableBuf};
use arneb_auth::Principal;
use arneb_core::{ConsumerSpec, ExchangeSpec, QueueSpec};
use arneb_engine::{Engine, Request};

use crate::definition::Uri;
use crate::error::Error;
use crate::link::Link;
use local::Local;
use remote::Remote;

pub(crate) enum End {
    Local(Box<Local>),
    Remote(Remote),
}

/// A message that has been delivered to a link, and is not yet acknowledged
pub(crate) enum Parcel {
    Local(arneb_core::Delivery),
    Remote(arneb_amqp_client::Delivery),
}

/// A message as it is to be published
pub(crate) struct Outgoing<'a> {
    pub(crate) exchange: &'a [u8],
    pub(crate) routing_key: &'a [u8],
    pub(crate) properties: Cow<'a, [u8]>,
    pub(crate) body: &'a [u8],
}

/// Calls the method of the same name on either
macro_rules! either {
    ($end:expr, $it:ident => $call:expr) => {
        match $end {
            End::Local($it) => $call,
            End::Remote($it) => $call,
        }
    };
}

impl End {
    pub(crate) async fn open(link: &Link, uri: &Uri) -> Result<Self, Error> {
        match &uri.host {
            Some(host) => Remote::open(uri, host, &link.key.to_string()).await.map(Self::Remote),
            None => Self::local(&link.engine, local::principal(link, uri)?, &uri.vhost).await,
        }
    }

    pub(crate) async fn local(engine: &Engine, who: Principal, vhost: &str) -> Result<Self, Error> {
        Ok(Self::Local(Local::open(engine, who, vhost).await?.into()))
    }

    /// Another channel to the same place
    pub(crate) async fn sibling(&self) -> Result<Self, Error> {
        match self {
            Self::Local(local) => Ok(Self::Local(local.sibling().await?.into())),
            Self::Remote(remote) => remote.sibling().await.map(Self::Remote),
        }
    }

    pub(crate) fn cluster_name(&self) -> String {
        either!(self, it => it.cluster_name())
    }

    /// Completes if the connection to another broker is lost, even while nothing is asked of it
    pub(crate) fn lost(&self) -> impl Future<Output = Error> + use<> {
        let connection =
            if let Self::Remote(it) = self { Some(it.connection().clone()) } else { None };
        async move {
            match connection {
                Some(connection) => connection.ended().await.into(),
                None => std::future::pending().await,
            }
        }
    }

    /// Sends all before it waits for any. Returns the ready messages of the last queue that was asked for
    pub(crate) async fn ask(&mut self, requests: Vec<Request>) -> Result<u64, Error> {
        either!(self, it => it.ask(requests).await)
    }

    /// Makes a passive declare, and returns what [`Self::ask`] does, or `None` if there is no such thing
    pub(crate) async fn find(&mut self, check: Request) -> Result<Option<u64>, Error> {
        match self.ask(vec![check]).await {
            Err(error) if error.is_not_found() => {
                either!(self, it => it.reopen().await).map(|()| None)
            }
            found => found.map(Some),
        }
    }

    /// Declares a queue unless there is one of that name, however that is. Returns its ready messages
    pub(crate) async fn ensure_queue(&mut self, spec: QueueSpec) -> Result<u64, Error> {
        match self.find(Request::CheckQueue { name: spec.name.clone() }).await? {
            Some(count) => Ok(count),
            None => self.ask(vec![Request::DeclareQueue { spec, server_named: false }]).await,
        }
    }

    /// As [`Self::ensure_queue`]
    pub(crate) async fn ensure_exchange(&mut self, spec: ExchangeSpec) -> Result<(), Error> {
        if self.find(Request::CheckExchange { name: spec.name.clone() }).await?.is_none() {
            self.ask(vec![Request::DeclareExchange(spec)]).await?;
        }
        Ok(())
    }

    /// Declares a queue that goes with this end, and returns its name
    pub(crate) async fn temporary_queue(&mut self) -> Result<Box<str>, Error> {
        either!(self, it => it.temporary_queue().await)
    }

    /// Waits for about one batch of what its consumer has been given. Cancel safe
    pub(crate) async fn receive(&mut self) -> Result<Vec<Parcel>, Error> {
        either!(self, it => it.receive().await)
    }

    /// For the oldest that are not yet acknowledged
    pub(crate) fn acknowledge(&mut self, parcels: &mut [Parcel]) {
        either!(self, it => it.acknowledge(parcels))
    }

    /// Says for each whether it is confirmed. If `mandatory`, one that reaches no queue is an error
    pub(crate) async fn publish(
        &mut self,
        messages: &[Outgoing<'_>],
        mandatory: bool,
    ) -> Result<Vec<bool>, Error> {
        either!(self, it => it.publish(messages, mandatory).await)
    }

    /// Has all that is not acknowledged taken back at once
    pub(crate) fn abandon(&mut self) {
        if let Self::Remote(remote) = self {
            remote.abandon();
        }
    }

    /// Waits until the acknowledgements so far have been taken
    pub(crate) async fn close(self) -> Result<(), Error> {
        either!(self, it => it.close().await)
    }
}

/// A consumer that acknowledges
pub(crate) fn consumer(queue: &str, tag: &str, arguments: TableBuf) -> ConsumerSpec {
    ConsumerSpec {
        tag: tag.into(),
        queue: queue.into(),
        no_ack: false,
        exclusive: false,
        arguments,
    }
}

impl Parcel {
    /// As it came
    pub(crate) fn outgoing(&self) -> Outgoing<'_> {
        let (exchange, routing_key, properties, body) = match self {
            Self::Local(arneb_core::Delivery { message: it, .. }) => {
                (it.exchange(), it.short_routing_key(), it.encoded_properties(), it.body())
            }
            Self::Remote(it) => {
                (it.exchange(), it.routing_key(), it.encoded_properties(), it.body())
            }
        };
        Outgoing { exchange, routing_key, properties: properties.into(), body }
    }

    pub(crate) fn properties(&self) -> Result<Properties<'_>, Error> {
        match self {
            Self::Local(it) => Ok(it.message.properties()),
            Self::Remote(it) => it.properties().ok_or(Error::Malformed),
        }
    }

    pub(crate) fn is_redelivered(&self) -> bool {
        match self {
            Self::Local(it) => it.redelivered,
            Self::Remote(it) => it.redelivered,
        }
    }
}
