use std::time::Duration;

use arneb_oslo::{Context, Json, Notification, Priority, envelope};
use futures_util::future::join_all;
use serde::Serialize;

use super::DEFAULT_TOPIC;
use crate::client::DEFAULT_TIMEOUT;
use crate::deadline::Deadline;
use crate::transport::Route;
use crate::{Error, Transport};

/// Sends notifications, on its transport's exchange
///
/// Each waits in the queue `TOPIC.PRIORITY` until a listener takes it, so they pile up where nobody
/// listens. The context is [redacted](Context::redacted): a listener never gets a token.
#[derive(Clone, Debug)]
pub struct Notifier {
    transport: Transport,
    publisher_id: String,
    topics: Vec<String>,
    has_envelope: bool,
    timeout: Duration,
}

impl Notifier {
    /// Returns a notifier for the topic `notifications`. By convention `publisher_id` is `SERVICE.HOST`.
    pub fn new(transport: &Transport, publisher_id: impl Into<String>) -> Self {
        Self {
            transport: transport.clone(),
            publisher_id: publisher_id.into(),
            topics: vec![DEFAULT_TOPIC.into()],
            has_envelope: true,
            timeout: DEFAULT_TIMEOUT,
        }
    }

    /// Sends each notification to every one of these topics
    #[must_use]
    pub fn with_topics(&self, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { topics: topics.into_iter().map(Into::into).collect(), ..self.clone() }
    }

    /// Sends under another name
    #[must_use]
    pub fn with_publisher_id(&self, publisher_id: impl Into<String>) -> Self {
        Self { publisher_id: publisher_id.into(), ..self.clone() }
    }

    /// Sets the time for connecting and publishing: 60 seconds by default
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Sends bare JSON, as the driver `messaging` does, and not the envelope of `messagingv2`
    #[must_use]
    pub fn without_envelope(&self) -> Self {
        Self { has_envelope: false, ..self.clone() }
    }

    /// Sends a notification, and returns once the broker has it
    ///
    /// As in Python, a topic that fails keeps it from no other. The first failure is returned.
    pub async fn notify(
        &self,
        context: &Context,
        priority: Priority,
        event_type: &str,
        payload: &(impl Serialize + ?Sized),
    ) -> Result<(), Error> {
        let deadline = Deadline::after(self.timeout);
        let mut notification =
            Notification::new(context.clone(), priority, event_type, Json::new(payload)?);
        notification.publisher_id = Some(self.publisher_id.clone());
        let sends = self.topics.iter().map(|topic| {
            // A listener of two topics must not take the second copy for a duplicate.
            notification.unique_id = Some(arneb_oslo::new_id());
            self.send(topic, priority, notification.encode(), deadline)
        });
        join_all(sends).await.into_iter().collect()
    }

    async fn send(
        &self,
        topic: &str,
        priority: Priority,
        payload: String,
        deadline: Deadline,
    ) -> Result<(), Error> {
        let transport = &self.transport;
        let address =
            transport.topology().topic(transport.exchange(), topic, Some(priority.as_str()))?;
        let body = if self.has_envelope { envelope::seal(&payload) } else { payload.into() };
        transport.publish(Route::Notification(&address), body, deadline).await
    }

    /// Sends a notification of [`Priority::Info`]
    pub async fn info(
        &self,
        context: &Context,
        event_type: &str,
        payload: &(impl Serialize + ?Sized),
    ) -> Result<(), Error> {
        self.notify(context, Priority::Info, event_type, payload).await
    }

    /// Sends a notification of [`Priority::Error`]
    pub async fn error(
        &self,
        context: &Context,
        event_type: &str,
        payload: &(impl Serialize + ?Sized),
    ) -> Result<(), Error> {
        self.notify(context, Priority::Error, event_type, payload).await
    }
}
