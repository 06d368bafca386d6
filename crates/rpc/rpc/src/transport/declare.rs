//! Declaring exchanges and queues, and getting past what peers and dead hosts have left behind.

use std::time::Duration;

use arneb_amqp::{Method, Table};
use arneb_amqp_client::{Connection, Fault};
use tokio::time::sleep;
use tracing::warn;

use super::topology::{Address, Exchange, Queue, QueueKind};

/// Far longer than a running queue takes to answer
const STRANDED_AFTER: Duration = Duration::from_secs(2);

impl Exchange {
    /// Declares the exchange. Services in different modes may share one, so either durability will do.
    pub(super) async fn declare(&self, connection: &Connection) -> Result<(), Fault> {
        let declare = |durable| Method::ExchangeDeclare {
            exchange: &self.name,
            kind: self.kind,
            passive: false,
            durable,
            auto_delete: self.auto_delete,
            internal: false,
            no_wait: false,
            arguments: Table::default(),
        };
        match attempt(connection, declare(self.durable)).await {
            Err(fault) if durability_differs(&fault) => {
                attempt(connection, declare(!self.durable)).await
            }
            declared => declared,
        }
    }
}

impl Queue {
    /// Declares the queue, its exchanges and its bindings
    pub(super) async fn declare(&self, connection: &Connection) -> Result<(), Fault> {
        let declare = |durable| Method::QueueDeclare {
            queue: &self.name,
            passive: false,
            durable,
            exclusive: false,
            auto_delete: self.auto_delete,
            no_wait: false,
            arguments: self.arguments.as_table(),
        };
        let declared = tokio::select! {
            biased;
            declared = attempt(connection, declare(self.durable)) => declared,
            () = self.prove_stranded(connection), if !self.durable => {
                warn!(queue = self.name, "replacing a queue that went down with its host");
                attempt(connection, self.delete(false)).await?;
                attempt(connection, declare(false)).await
            }
        };
        match declared {
            Err(fault)
                if durability_differs(&fault)
                    && self.durable
                    && self.kind == QueueKind::Classic =>
            {
                warn!(
                    queue = self.name,
                    "a peer declared the queue as not durable, and so it stays"
                );
                attempt(connection, declare(false)).await?;
            }
            declared => declared?,
        }
        for Address { exchange, key } in &self.bindings {
            exchange.declare(connection).await?;
            let bind = Method::QueueBind {
                queue: &self.name,
                exchange: &exchange.name,
                routing_key: key,
                no_wait: false,
                arguments: Table::default(),
            };
            attempt(connection, bind).await?;
        }
        Ok(())
    }

    /// Returns if a declaration that is under way must be waiting for a dead host
    ///
    /// RabbitMQ 4.2 keeps the name of a queue that is not durable after its host has died, and lets
    /// a declaration of it hang for a minute. It answers a conditional deletion of it at once,
    /// though. A queue that is merely busy would have answered the declaration first.
    async fn prove_stranded(&self, connection: &Connection) {
        sleep(STRANDED_AFTER).await;
        _ = attempt(connection, self.delete(true)).await;
        sleep(STRANDED_AFTER).await;
    }

    pub(super) fn delete(&self, if_idle: bool) -> Method<'_> {
        Method::QueueDelete {
            queue: &self.name,
            if_unused: if_idle,
            if_empty: if_idle,
            no_wait: false,
        }
    }
}

/// Uses a channel of its own, since a refusal closes the channel
async fn attempt(connection: &Connection, method: Method<'_>) -> Result<(), Fault> {
    connection.open_channel().await?.request(method).await.map(drop)
}

fn durability_differs(fault: &Fault) -> bool {
    matches!(fault, Fault::Refused { text, .. } if text.contains("inequivalent arg 'durable'"))
}
