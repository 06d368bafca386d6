//! Streams in memory that take their time, and that a partition holds up as TCP's would be.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf, duplex, split};
use tokio::sync::watch;
use tokio::time::sleep;

use super::runtime::{NOBODY, spawn_for};
use crate::link::{Dial, Link, Lookup, OPEN_TIMEOUT, within};
use crate::{Address, Cluster, Stream};

const BUFFER_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Network {
    /// By the numbers of their machines
    pub(super) listening: Mutex<BTreeMap<u16, Cluster>>,
    /// The machine that has each socket. Any other socket's is the one whose number is its port
    pub(super) machines: Mutex<BTreeMap<SocketAddr, u16>>,
    /// The name service
    pub(super) names: Mutex<BTreeMap<Address, Vec<SocketAddr>>>,
    /// The machines that take connections and say nothing
    pub(super) silent: Mutex<BTreeSet<u16>>,
    /// From which node nothing gets to which
    pub(super) cuts: watch::Sender<BTreeSet<(u16, u16)>>,
}

pub(super) struct Dialer {
    pub(super) network: Arc<Network>,
    pub(super) from: u16,
}

impl Network {
    async fn travel(&self, from: u16, to: u16) {
        sleep(Duration::from_millis(fastrand::u64(..3))).await;
        _ = self.cuts.subscribe().wait_for(|cuts| !cuts.contains(&(from, to))).await;
    }

    fn carry(
        self: &Arc<Self>,
        (from, to): (u16, u16),
        mut input: ReadHalf<DuplexStream>,
        mut output: WriteHalf<DuplexStream>,
    ) {
        let network = self.clone();
        spawn_for(NOBODY, async move {
            let mut buffer = vec![0; BUFFER_BYTES];
            loop {
                let len = input.read(&mut buffer).await.unwrap_or(0);
                network.travel(from, to).await;
                if len == 0 || output.write_all(&buffer[..len]).await.is_err() {
                    _ = output.shutdown().await;
                    return;
                }
            }
        });
    }
}

impl Dial for Dialer {
    fn look_up(&self, address: &Address) -> Lookup {
        let sockets = self.network.names.lock().unwrap().get(address).cloned();
        Box::pin(std::future::ready(sockets.ok_or_else(|| io::Error::other("no such name"))))
    }

    fn dial(&self, socket: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            let (network, from) = (&self.network, self.from);
            let to =
                network.machines.lock().unwrap().get(&socket).copied().unwrap_or(socket.port());
            let connect = async {
                network.travel(from, to).await;
                network.travel(to, from).await;
                Ok(())
            };
            within(OPEN_TIMEOUT, connect).await?;
            if network.silent.lock().unwrap().contains(&to) {
                sleep(OPEN_TIMEOUT).await;
                return Err(Link::silence());
            }
            let target = network.listening.lock().unwrap().get(&to).cloned();
            let target = target.ok_or(io::ErrorKind::ConnectionRefused)?;
            let ((near, near_wire), (mut far, far_wire)) =
                (duplex(BUFFER_BYTES), duplex(BUFFER_BYTES));
            let ((from_near, to_near), (from_far, to_far)) = (split(near_wire), split(far_wire));
            network.carry((from, to), from_near, to_far);
            network.carry((to, from), from_far, to_near);
            spawn_for(to, async move {
                if let Ok(greeting) = target.admit(&mut far).await {
                    _ = target.answer(Box::new(far), greeting).await;
                }
            });
            Ok(Box::new(super::replication::lengthen(near)) as Box<dyn Stream>)
        })
    }
}
