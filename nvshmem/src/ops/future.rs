//! Awaits a completion on any executor.

use std::future::Future;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use nvshmem_launch::Context as _;

use super::Completion;
use crate::error::{Result, refused_by_system};
use crate::runtime::lock;

/// A [`Completion`] that is being awaited. It ends with what [`Completion::wait`] would return.
///
/// It needs no particular executor. While it is pending, a thread of its own sleeps and looks by turns,
/// which adds at most an eighth to the wait, and wakes the task once. Dropping it ends that thread, and
/// cancels no work.
///
/// ```
/// # nvshmem::Job::new().pes(2).emulate_without_gpu(true).run(|pe| {
/// # fn block_on<F: Future>(future: F) -> F::Output {
/// #     let (mut future, mut task) = (Box::pin(future), std::task::Context::from_waker(std::task::Waker::noop()));
/// #     loop { if let std::task::Poll::Ready(output) = future.as_mut().poll(&mut task) { break output } std::thread::yield_now() }
/// # }
/// let (q, copy) = (pe.on(pe.stream())?, pe.zeros::<usize>(1)?);
/// let mine = pe.from_slice(&[pe.id().index()])?;
/// block_on(async {
///     q.get_nbi(&copy, mine.at(pe.next()))?;
///     q.completion()?.within(std::time::Duration::from_secs(60)).await
/// })?;
/// assert_eq!(q.to_vec(&copy)?, [pe.next().index()]);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Debug)]
#[must_use = "a future does nothing unless it is awaited"]
pub struct CompletionFuture {
    completion: Arc<Completion>,
    limit: Option<Duration>,
    /// Once the thread has started, which ends when this is dropped.
    shared: Option<Arc<Mutex<Shared>>>,
}

#[derive(Debug)]
struct Shared {
    waker: Waker,
    outcome: Option<Result<()>>,
}

impl Completion {
    /// Awaits it for at most `limit` from the first poll, instead of for
    /// [`Config::timeout`](crate::Config::timeout).
    pub fn within(self, limit: Duration) -> CompletionFuture {
        CompletionFuture { limit: Some(limit), ..self.into_future() }
    }
}

impl IntoFuture for Completion {
    type Output = Result<()>;
    type IntoFuture = CompletionFuture;

    fn into_future(self) -> CompletionFuture {
        let limit = self.runtime.settings.timeout;
        CompletionFuture { completion: Arc::new(self), limit, shared: None }
    }
}

impl CompletionFuture {
    fn start(&mut self, waker: Waker) -> Result<()> {
        let shared = Arc::new(Mutex::new(Shared { waker, outcome: None }));
        let (completion, limit, awaiter) =
            (self.completion.clone(), self.limit, Arc::downgrade(&shared));
        let watch = move || {
            let outcome = completion.poll_for(limit, || awaiter.strong_count() == 0);
            if let Some(shared) = awaiter.upgrade() {
                let mut shared = lock(&shared);
                shared.outcome = Some(outcome);
                let waker = shared.waker.clone();
                drop(shared);
                waker.wake();
            }
        };
        let thread = std::thread::Builder::new().name("nvshmem-await".into());
        thread.spawn(watch).cannot("start a thread").map_err(refused_by_system)?;
        self.shared = Some(shared);
        Ok(())
    }
}

impl Future for CompletionFuture {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        match &self.shared {
            None if self.completion.is_complete()? => return Poll::Ready(Ok(())),
            None => self.start(context.waker().clone())?,
            Some(shared) => {
                let mut shared = lock(shared);
                if let Some(outcome) = shared.outcome.clone() {
                    return Poll::Ready(outcome);
                }
                shared.waker.clone_from(context.waker());
            }
        }
        Poll::Pending
    }
}
