//! The accept loop, which gives each connection a task and sees all of them out.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::Endpoints;

/// A source of connections: a [`Listener`](crate::Listener), or those that another node passes on
pub trait Accept: Send + 'static {
    /// The bytes of one connection
    type Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static;

    /// Waits for the next connection. Must be cancel safe
    fn accept(&mut self) -> impl Future<Output = (Self::Stream, Endpoints)> + Send;

    /// While this many of its connections are open, the next ones wait
    fn connection_count_max(&self) -> usize {
        usize::MAX
    }
}

/// Accepts from any number of sources, and owns the tasks of their connections
///
/// Dropping it cuts every connection, as a crash would.
#[derive(Default)]
pub struct Acceptor {
    /// One for each source, which owns that source's connections
    loops: JoinSet<()>,
    /// `None` until the stop, and then how long the connections have left
    grace: watch::Sender<Option<Duration>>,
    /// Rung to close the sources. Each loop holds a receiver until it has closed its own
    closing: watch::Sender<()>,
}

impl Acceptor {
    /// Runs `serve` for each connection of `source` from now on, in a task of its own
    ///
    /// The tasks run on the tokio runtime that this is called in.
    pub fn serve<A: Accept, F: Future<Output = ()> + Send + 'static>(
        &mut self,
        mut source: A,
        serve: impl Fn(A::Stream, Endpoints) -> F + Send + 'static,
    ) {
        let (mut stop, mut closing) = (self.stop_signal(), self.closing.subscribe());
        self.loops.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let has_room = connections.len() < source.connection_count_max();
                tokio::select! {
                    (stream, endpoints) = source.accept(), if has_room => {
                        connections.spawn(serve(stream, endpoints));
                    }
                    Some(_) = connections.join_next() => {}
                    _ = closing.changed() => break,
                }
            }
            drop((source, closing));
            tokio::select! {
                () = async { while connections.join_next().await.is_some() {} } => {}
                () = async { tokio::time::sleep(stop.wait().await).await } => {}
            }
            connections.shutdown().await;
        });
    }

    /// Closes the listeners, and lets their connections go on. Others can be served afterwards
    pub async fn stop_accepting(&mut self) {
        self.closing.send_replace(());
        self.closing.closed().await;
        while self.loops.try_join_next().is_some() {}
    }

    /// Closes the listeners, gives the connections `grace` to end, and then cuts the rest
    ///
    /// An HTTP connection ends once it has no request under way. When this returns, no task is left.
    pub async fn stop(self, grace: Duration) {
        self.closing.send_replace(());
        self.grace.send_replace(Some(grace));
        self.loops.join_all().await;
    }

    pub(super) fn stop_signal(&self) -> StopSignal {
        StopSignal(self.grace.subscribe())
    }
}

/// Tells a task that its [`Acceptor`] stops
#[derive(Clone)]
pub(super) struct StopSignal(watch::Receiver<Option<Duration>>);

impl StopSignal {
    /// Waits for the stop, and returns how long the connections have left. Cancel safe
    pub(super) async fn wait(&mut self) -> Duration {
        self.0.wait_for(Option::is_some).await.ok().and_then(|grace| *grace).unwrap_or_default()
    }
}
