//! What shovels and federation have to look at again, gathered until they ask.

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Poll, Waker};

use arneb_core::Destination;
use foldhash::HashSet;
use parking_lot::Mutex;

use crate::Engine;

/// All that has changed since the last bulletin
#[derive(Debug, Default)]
pub struct Bulletin {
    /// Whether users, vhosts, permissions or parameters have been edited
    pub has_edits: bool,
    /// Each with its vhost, as in [`arneb_core::Effects::federated`]
    pub federated: HashSet<(Arc<str>, Destination)>,
}

#[derive(Default)]
pub(crate) struct BulletinBoard {
    next: Mutex<(Bulletin, Option<Waker>)>,
    edit_count: AtomicU64,
}

impl BulletinBoard {
    pub(crate) fn post_edit(&self) {
        self.edit_count.fetch_add(1, SeqCst);
        self.post(|bulletin| bulletin.has_edits = true);
    }

    #[cold]
    pub(crate) fn post_federated(&self, vhost: &Arc<str>, names: Vec<Destination>) {
        self.post(|it| it.federated.extend(names.into_iter().map(|name| (vhost.clone(), name))));
    }

    fn post(&self, add: impl FnOnce(&mut Bulletin)) {
        let mut next = self.next.lock();
        add(&mut next.0);
        let reader = next.1.take();
        drop(next);
        reader.into_iter().for_each(Waker::wake);
    }
}

impl Engine {
    /// Waits until there is something to tell. It is for one task alone. Cancel safe
    pub async fn next_bulletin(&self) -> Bulletin {
        poll_fn(|cx| {
            let (bulletin, reader) = &mut *self.shared().bulletins.next.lock();
            if bulletin.has_edits || !bulletin.federated.is_empty() {
                return Poll::Ready(mem::take(bulletin));
            }
            *reader = Some(cx.waker().clone());
            Poll::Pending
        })
        .await
    }

    /// Rises with each edit of the directory, before that edit returns
    pub fn edit_count(&self) -> u64 {
        self.shared().bulletins.edit_count.load(SeqCst)
    }
}
