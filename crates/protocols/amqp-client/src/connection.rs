//! What a connection's users share with the task that drives its socket.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arneb_amqp::{Method, ReplyCode, Table, TableBuf};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, SetOnce, watch};

use crate::channel::ChannelState;
use crate::{Channel, Fault, OwnedChannel, Tuning};

/// Bounds what piles up in front of a broker that has stopped reading
const UNCONFIRMED_MAX: usize = 1024;

/// A handle to one open connection. Nothing moves unless a task runs its [`Driver`](crate::Driver).
#[derive(Clone)]
pub struct Connection(pub(crate) Arc<Shared>);

/// The right to one publish, from [`Connection::reserve`]. At most 1,024 are out at once
pub struct Permit {
    _share: OwnedSemaphorePermit,
}

pub(crate) struct Shared {
    pub(crate) tuning: Tuning,
    server_properties: TableBuf,
    state: Mutex<State>,
    /// The size of the deliveries that have not been dropped
    held_bytes: AtomicUsize,
    released: Notify,
    pub(crate) output_ready: Notify,
    /// The output holds only frames that can wait for the next write
    pub(crate) output_deferred: Notify,
    /// The broker's reason, while it blocks publishers
    pub(crate) blocked: watch::Sender<Option<String>>,
    unconfirmed: Arc<Semaphore>,
    /// Set under the state's lock
    ended: SetOnce<Fault>,
}

#[derive(Default)]
pub(crate) struct State {
    /// Whole frames that wait to be written
    pub(crate) output: Vec<u8>,
    /// A closing channel stays here, and keeps its number, until the broker has confirmed the close
    pub(crate) channels: HashMap<u16, ChannelState>,
    last_channel: u16,
}

impl Connection {
    pub(crate) fn new(tuning: Tuning, server_properties: TableBuf) -> Self {
        Self(Arc::new(Shared {
            tuning,
            server_properties,
            state: Mutex::default(),
            held_bytes: AtomicUsize::new(0),
            released: Notify::new(),
            output_ready: Notify::new(),
            output_deferred: Notify::new(),
            blocked: watch::Sender::new(None),
            unconfirmed: Arc::new(Semaphore::new(UNCONFIRMED_MAX)),
            ended: SetOnce::new(),
        }))
    }

    /// Whether it has yet to end
    pub fn is_open(&self) -> bool {
        !self.0.ended.initialized()
    }

    /// What the broker said of itself at the login
    pub fn server_properties(&self) -> Table<'_> {
        self.0.server_properties.as_table()
    }

    /// Returns the broker's reason, if it blocks publishers now
    pub fn blocked(&self) -> Option<String> {
        self.0.blocked.borrow().clone()
    }

    /// Opens a channel, for requests and for consuming
    pub async fn open_channel(&self) -> Result<OwnedChannel, Fault> {
        let channel = self.allocate_channel()?;
        channel.request(Method::ChannelOpen).await?;
        Ok(channel)
    }

    /// Opens a channel on which the broker confirms each [publish](Channel::publish)
    pub async fn open_confirming_channel(&self) -> Result<OwnedChannel, Fault> {
        let channel = self.open_channel().await?;
        channel.request(Method::ConfirmSelect { no_wait: false }).await?;
        Ok(channel)
    }

    pub(crate) fn allocate_channel(&self) -> Result<OwnedChannel, Fault> {
        let mut state = self.state();
        if let Some(fault) = self.0.ended.get() {
            return Err(fault.clone());
        }
        let last = state.last_channel;
        let id = (last..self.0.tuning.channel_max)
            .chain(0..last)
            .map(|id| id + 1)
            .find(|id| !state.channels.contains_key(id))
            .ok_or_else(|| Fault::refused(ReplyCode::NotAllowed as u16, b"no channel is free"))?;
        state.last_channel = id;
        let channel = state.channels.entry(id).or_default().handle(self, id);
        Ok(OwnedChannel(channel))
    }

    /// Waits until the broker takes publishes, and returns the right to one
    ///
    /// A message that waits here, and not in the socket, is never sent if its sender gives up.
    pub async fn reserve(&self) -> Permit {
        let permit = Arc::clone(&self.0.unconfirmed).acquire_owned().await;
        if self.0.blocked.borrow().is_some() {
            _ = self.0.blocked.subscribe().wait_for(Option::is_none).await;
        }
        Permit { _share: permit.expect("the semaphore is never closed") }
    }

    /// Says goodbye, and waits until the broker has too
    ///
    /// What is delivered meanwhile could not be acknowledged, so it is left for the broker to requeue.
    pub async fn close(&self) {
        let sinks: Vec<_> = self.state().channels.values_mut().map(|it| it.sink.take()).collect();
        // Outside the lock, which the deliveries that a sink owns take as they drop.
        drop(sinks);
        self.send(0, Method::ConnectionClose { code: 200, text: b"", class: 0, method: 0 });
        self.ended().await;
    }

    /// Waits until the connection is of no more use
    pub async fn ended(&self) -> Fault {
        self.0.ended.wait().await.clone()
    }

    /// Ignores poisoning, since the lock is also taken in `Drop`, where a second panic would abort
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn send(&self, channel: u16, method: Method<'_>) {
        method.encode_frame(channel, &mut self.state().output);
        self.0.output_ready.notify_one();
    }

    pub(crate) fn hold(&self, bytes: usize) {
        self.0.held_bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    pub(crate) fn release(&self, bytes: usize) {
        self.0.held_bytes.fetch_sub(bytes, Ordering::Relaxed);
        self.0.released.notify_one();
    }

    pub(crate) fn holds_more_than(&self, bytes: usize) -> bool {
        self.0.held_bytes.load(Ordering::Relaxed) > bytes
    }

    /// For the driver alone, since a release wakes only one task
    pub(crate) async fn holds_at_most(&self, bytes: usize) {
        while self.holds_more_than(bytes) {
            self.0.released.notified().await;
        }
    }

    /// Returns a channel that is open, and not closing
    pub(crate) fn channel(&self, id: u16) -> Option<Channel> {
        self.state().channels.get(&id).map(|state| state.handle(self, id)).filter(Channel::is_open)
    }

    /// Fails every operation, present and future; only the first fault counts
    pub(crate) fn end(&self, fault: &Fault) {
        let mut state = self.state();
        _ = self.0.ended.set(fault.clone());
        let mut channels = std::mem::take(&mut state.channels);
        channels.values_mut().for_each(|channel| channel.end(fault));
        // A sink may own deliveries, which take the lock as they drop.
        drop(state);
        self.0.blocked.send_replace(None);
    }
}
