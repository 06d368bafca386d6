//! Runs every task of every node on one thread, in virtual time and in an order that a seed decides.
//!
//! tokio keeps the time, but its scheduler and its channels draw on randomness of their own. So the
//! tasks that are ready form a set here, and the order in which they were woken does not count.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::future::BoxFuture;
use openraft::{AsyncRuntime, TokioRuntime};
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::sync::oneshot;

/// Whose task it is: the number of a node, or this for the test's own
pub(super) const NOBODY: u16 = 0;

#[derive(Default)]
struct Tasks {
    /// `None` while it is being polled
    by_id: BTreeMap<u64, (u16, Option<BoxFuture<'static, ()>>)>,
    last_id: u64,
    current_owner: u16,
    ready: Arc<Ready>,
}

#[derive(Default)]
struct Ready(Mutex<(BTreeSet<u64>, Option<Waker>)>);

struct TaskWaker(u64, Arc<Ready>);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        let (ids, executor) = &mut *self.1.0.lock().unwrap();
        ids.insert(self.0);
        executor.take().into_iter().for_each(Waker::wake);
    }
}

thread_local! {
    static TASKS: RefCell<Tasks> = RefCell::default();
}

pub(super) fn spawn_for(owner: u16, task: impl Future<Output = ()> + Send + 'static) {
    TASKS.with_borrow_mut(|tasks| {
        tasks.last_id += 1;
        tasks.by_id.insert(tasks.last_id, (owner, Some(Box::pin(task))));
        Arc::new(TaskWaker(tasks.last_id, tasks.ready.clone())).wake();
    });
}

pub(super) fn kill(is_doomed: impl Fn(u16) -> bool) {
    let doomed =
        |tasks: &mut Tasks| tasks.by_id.extract_if(.., |_, (owner, _)| is_doomed(*owner)).collect();
    // A task may spawn another as it is dropped, so not while the map is borrowed.
    drop::<Vec<_>>(TASKS.with_borrow_mut(doomed));
}

/// Its randomness is `fastrand`'s for this thread, which the test seeds
#[derive(Debug)]
pub(crate) struct Runtime(tokio::runtime::Runtime);

impl Runtime {
    /// Lets all tasks run until `main` is done
    pub(super) fn run_until<T>(&self, main: impl Future<Output = T>) -> T {
        const MAIN: u64 = 0;
        let (mut main, ready) = (pin!(main), TASKS.with_borrow(|tasks| tasks.ready.clone()));
        ready.0.lock().unwrap().0.insert(MAIN);
        let executor = poll_fn(|cx| {
            loop {
                let id = {
                    let (ids, executor) = &mut *ready.0.lock().unwrap();
                    let Some(&id) = fastrand::choice(ids.iter()) else {
                        *executor = Some(cx.waker().clone());
                        return Poll::Pending;
                    };
                    ids.remove(&id);
                    id
                };
                let waker = Waker::from(Arc::new(TaskWaker(id, ready.clone())));
                let cx = &mut Context::from_waker(&waker);
                if id != MAIN {
                    poll_task(id, cx);
                } else if let Poll::Ready(output) = main.as_mut().poll(cx) {
                    return Poll::Ready(output);
                }
            }
        });
        self.0.block_on(tokio::task::coop::unconstrained(executor))
    }
}

fn poll_task(id: u64, cx: &mut Context<'_>) {
    let take = |tasks: &mut Tasks| {
        let (owner, task) = tasks.by_id.get_mut(&id)?;
        tasks.current_owner = *owner;
        task.take()
    };
    let Some(mut task) = TASKS.with_borrow_mut(take) else { return };
    let is_done = task.as_mut().poll(cx).is_ready();
    let _ended = TASKS.with_borrow_mut(|tasks| {
        tasks.current_owner = NOBODY;
        match tasks.by_id.get_mut(&id).filter(|_| !is_done) {
            Some((_, place)) => place.replace(task),
            None => {
                tasks.by_id.remove(&id);
                Some(task)
            }
        }
    });
}

impl Drop for Runtime {
    fn drop(&mut self) {
        kill(|_| true);
        TASKS.take();
    }
}

type Tokio = TokioRuntime;

impl AsyncRuntime for Runtime {
    type JoinError = oneshot::error::RecvError;
    type JoinHandle<T: Send + 'static> = oneshot::Receiver<T>;
    type Sleep = <Tokio as AsyncRuntime>::Sleep;
    type Instant = <Tokio as AsyncRuntime>::Instant;
    type TimeoutError = <Tokio as AsyncRuntime>::TimeoutError;
    type Timeout<R, T: Future<Output = R> + Send> = <Tokio as AsyncRuntime>::Timeout<R, T>;
    type ThreadLocalRng = StdRng;
    type Mpsc = <Tokio as AsyncRuntime>::Mpsc;
    type Watch = <Tokio as AsyncRuntime>::Watch;
    type Oneshot = <Tokio as AsyncRuntime>::Oneshot;
    type Mutex<T: Send + 'static> = <Tokio as AsyncRuntime>::Mutex<T>;

    fn spawn<T: Future<Output: Send + 'static> + Send + 'static>(
        task: T,
    ) -> Self::JoinHandle<T::Output> {
        let (done, handle) = oneshot::channel();
        spawn_for(TASKS.with_borrow(|tasks| tasks.current_owner), async {
            _ = done.send(task.await)
        });
        handle
    }

    async fn spawn_blocking<F: FnOnce() -> T + Send + 'static, T: Send + 'static>(
        work: F,
    ) -> io::Result<T> {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..3))).await;
        Ok(work())
    }

    fn sleep(duration: Duration) -> Self::Sleep {
        Tokio::sleep(duration)
    }

    fn sleep_until(deadline: Self::Instant) -> Self::Sleep {
        Tokio::sleep_until(deadline)
    }

    fn timeout<R, F: Future<Output = R> + Send>(
        duration: Duration,
        work: F,
    ) -> Self::Timeout<R, F> {
        Tokio::timeout(duration, work)
    }

    fn timeout_at<R, F: Future<Output = R> + Send>(
        deadline: Self::Instant,
        work: F,
    ) -> Self::Timeout<R, F> {
        Tokio::timeout_at(deadline, work)
    }

    /// A panic ends the test instead
    fn is_panic(_: &Self::JoinError) -> bool {
        false
    }

    fn thread_rng() -> StdRng {
        StdRng::seed_from_u64(fastrand::u64(..))
    }

    fn new(_threads: usize) -> Self {
        Self(
            tokio::runtime::Builder::new_current_thread()
                .enable_time()
                .start_paused(true)
                .build()
                .unwrap(),
        )
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, main: F) -> T {
        self.run_until(main)
    }
}
