//! The calls of one running kernel.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::names::{Function, Operation};
use super::request::{Answer, DONE, Later, Request};
use super::{collective, query, transfer, watch};
use crate::library::Job;
use crate::ptx::{Call, Group, Refusal, Reply};
use crate::races::{Class, Effect, Fence, note};
use crate::report;

pub struct Calls {
    /// If the kernel's module has the library's state.
    job: Option<Arc<Job>>,
    /// By the block, and the first of the threads that wait.
    pending: HashMap<(u64, u32), Later>,
    watches_elsewhere: bool,
}

impl Calls {
    pub fn new(job: Option<Arc<Job>>) -> Self {
        Self { job, pending: HashMap::new(), watches_elsewhere: false }
    }

    pub fn take_watches_elsewhere(&mut self) -> bool {
        std::mem::take(&mut self.watches_elsewhere)
    }

    /// What went to a near peer was loads and stores, which end with the kernel.
    pub async fn finish(self) {
        if let Some(job) = self.job {
            job.transport.finish_stores().await;
        }
    }

    /// `whereabouts` says where the call stands, if it fails.
    pub fn answer(
        &mut self,
        function: Function,
        call: &mut Call,
        whereabouts: impl Fn(&Call) -> String,
    ) -> Result<Reply, Refusal> {
        let refusal = |problem: &str| Refusal {
            culprit: 0,
            message: format!("{}: {problem}", function.name),
        };
        let job = self
            .job
            .as_ref()
            .ok_or_else(|| refusal("the module was not given to nvshmemx_cumodule_init"))?;
        if !call.again {
            check_alike(function, call)?;
        }
        let (key, watches_elsewhere) = ((call.block, call.threads[0]), &mut self.watches_elsewhere);
        let mut request =
            Request { job, function, call, private_output: Vec::new(), watches_elsewhere };
        let reply = report::within(&|| whereabouts(call), || {
            let mut later = match self
                .pending
                .remove(&key)
                .map_or_else(|| start(&mut request), Answer::Later)
            {
                Answer::Now(reply) => return reply,
                Answer::Later(later) => later,
            };
            match later.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(ending) => {
                    ending.output.inspect(|(address, bytes)| request.write(*address, bytes));
                    ending.reply
                }
                Poll::Pending => {
                    self.pending.insert(key, later);
                    Reply::Pending
                }
            }
        });
        for (address, bytes) in request.private_output {
            call.write(0, address as u64, &bytes).map_err(|problem| refusal(&problem))?;
        }
        Ok(reply)
    }
}

/// The library shares the work of a group among all the threads that it should have.
fn check_alike(function: Function, call: &Call) -> Result<(), Refusal> {
    let (name, have) = (function.name, call.threads.len());
    let (group, need) = match function.group {
        Group::Thread => return Ok(()),
        Group::Warp => ("warp", call.block_size().min(32) as usize),
        Group::Block => ("block", call.block_size() as usize),
    };
    if have != need {
        let message =
            format!("{name} is called by {have} threads, and needs all {need} of the {group}");
        return Err(Refusal { culprit: 0, message });
    }
    let count = call.site(0).program().imports()[call.import].parameters.len();
    for (member, index) in (1..have).flat_map(|member| (0..count).map(move |index| (member, index)))
    {
        let [first, own] = [0, member].map(|member| call.argument(member, index));
        if first != own {
            let message = format!(
                "argument {} of {name} is {own:#x} here and {first:#x} in the first thread; the \
                 whole {group} must pass the same",
                index + 1
            );
            return Err(Refusal { culprit: member, message });
        }
    }
    Ok(())
}

fn start(request: &mut Request) -> Answer {
    let job = || Arc::clone(request.job);
    match request.function.operation {
        Operation::Query(which) => Answer::Now(query::answer(request, which)),
        Operation::Transfer { get, nbi, signal } => transfer::contiguous(request, get, nbi, signal),
        Operation::Strided { get } => transfer::strided(request, get),
        Operation::PutValue => transfer::put_value(request),
        Operation::GetValue => transfer::get_value(request),
        Operation::Atomic { kind, fetch } => transfer::atomic(request, kind, fetch),
        Operation::Signal => transfer::signal(request),
        Operation::CountedPut => transfer::counted_put(request),
        Operation::CountedReset => {
            let word = request.symmetric(0, 8);
            word.note(Class::Transfer, Effect::Write);
            word.update(|_| 0);
            Answer::Now(DONE)
        }
        Operation::CountedWait | Operation::SignalFetch | Operation::SignalWait => {
            watch::signal(request)
        }
        Operation::Watch { blocks, which, vector } => {
            watch::elements(request, blocks, which, vector)
        }
        Operation::Fence => {
            let job = job();
            note::fence(Fence::Order);
            Answer::after(async move { job.transport.fence().await })
        }
        Operation::Quiet | Operation::Flush => {
            let job = job();
            note::fence(Fence::Quiet);
            Answer::after(async move { job.transport.quiet().await })
        }
        Operation::Barrier { complete, all } => collective::barrier(request, complete, all),
        Operation::Collective(kind) => collective::data(request, kind),
    }
}
