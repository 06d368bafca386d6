//! A node's control socket or cluster port, as the local administrator.

use std::sync::OnceLock;
use std::time::Duration;

use arneb_control::{Endpoint, NODE_PATH, NodeStatus, Order, Stream};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::{Method, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::json;

use super::call::{Answer, Call, DOCUMENT_BYTES_MAX};
use crate::Error;

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Control {
    /// In the order in which they are tried, or why one cannot be
    endpoints: Vec<Result<Endpoint, String>>,
    /// What the node on a cluster port must be called, since a machine may have several nodes
    name: Option<String>,
    /// The first that answered, so that all requests of a verb go to one node
    found: OnceLock<Endpoint>,
    timeout: Option<Duration>,
}

impl Control {
    pub(crate) fn new(endpoints: Vec<Result<Endpoint, String>>, timeout: Option<Duration>) -> Self {
        Self { endpoints, name: None, found: OnceLock::new(), timeout }
    }

    pub(crate) fn named(self, name: String) -> Self {
        Self { name: Some(name), ..self }
    }

    pub(crate) fn status(&self) -> Result<NodeStatus, Error> {
        self.send(Call::get(NODE_PATH))?.parse()
    }

    /// Returns when the node has carried it out
    pub(crate) fn order(&self, order: &Order) -> Result<(), Error> {
        let body = json!(order).to_string().into();
        match self.send(Call { method: Method::POST, body, ..Call::get(NODE_PATH) }) {
            Err(Error::Refused { status: 409, reason }) => Err(Error::Failed(reason)),
            answer => answer.map(drop),
        }
    }

    /// Whether the node has answered on its socket
    pub(crate) fn is_on_this_machine(&self) -> bool {
        matches!(self.found.get(), Some(Endpoint::Socket(_)))
    }

    pub(super) fn send(&self, call: Call<'_>) -> Result<Answer, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| Error::Failed(format!("cannot connect: {error}")))?;
        let answering = async { send(self.find().await?, call).await };
        let patience = self.timeout.unwrap_or(Duration::MAX);
        let answer = runtime.block_on(async { tokio::time::timeout(patience, answering).await });
        // To drop it would wait for a name service that hangs.
        runtime.shutdown_background();
        answer.unwrap_or_else(|_| Err(Error::too_slow("the node")))
    }

    async fn find(&self) -> Result<&Endpoint, Error> {
        if let Some(found) = self.found.get() {
            return Ok(found);
        }
        let mut reasons = Vec::new();
        for endpoint in &self.endpoints {
            match endpoint {
                Ok(endpoint) => match self.probe(endpoint).await {
                    Ok(()) => return Ok(self.found.get_or_init(|| endpoint.clone())),
                    Err(error) => reasons.push(error.to_string()),
                },
                Err(reason) => reasons.push(reason.clone()),
            }
        }
        let reasons = reasons.join("; ");
        Err(Error::Unreachable(match &self.name {
            Some(name) => format!("unable to perform an operation on node '{name}': {reasons}"),
            None => reasons,
        }))
    }

    async fn probe(&self, endpoint: &Endpoint) -> Result<(), Error> {
        let NodeStatus { name, .. } = send(endpoint, Call::get(NODE_PATH)).await?.parse()?;
        match (endpoint, &self.name) {
            (Endpoint::Remote { .. }, Some(wanted)) if name != *wanted => {
                Err(Error::Unreachable(format!("the node at {endpoint} is {name}, not {wanted}")))
            }
            _ => Ok(()),
        }
    }
}

async fn send(endpoint: &Endpoint, call: Call<'_>) -> Result<Answer, Error> {
    let stream = endpoint.connect().await.map_err(|it| Error::Unreachable(it.to_string()))?;
    match exchange(stream, call).await {
        Ok((status, body)) => Answer::judge(endpoint.to_string(), status, body),
        Err(cause) => Err(Error::Unreachable(format!("no answer from {endpoint}: {cause}"))),
    }
}

async fn exchange(
    stream: Box<dyn Stream>,
    call: Call<'_>,
) -> Result<(StatusCode, Vec<u8>), Failure> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    // It ends with the runtime, and its errors are those of the request.
    tokio::spawn(connection);
    let request =
        call.head("").header("host", "localhost").body(Full::new(Bytes::from(call.body)))?;
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body = Limited::new(body, DOCUMENT_BYTES_MAX as usize).collect().await?;
    Ok((head.status, body.to_bytes().into()))
}
