//! Barriers and data collectives in a kernel.

use std::sync::Arc;

use super::names::{Collective, Function};
use super::request::{Answer, Request};
use crate::library::collective::BARRIER;
use crate::library::exchange::Pattern;
use crate::library::faults::Issuer;
use crate::library::team::WORLD;

pub fn barrier(request: &mut Request, complete: bool, all: bool) -> Answer {
    let team =
        request.job.teams.get(request.function.name, if all { WORLD } else { request.int(0) });
    Answer::after(Arc::clone(request.job).barrier(team, complete, BARRIER))
}

pub fn data(request: &mut Request, kind: Collective) -> Answer {
    let Function { name, element, size, .. } = request.function;
    let pattern = match kind {
        Collective::Broadcast => Pattern::Broadcast { root: request.int(4) as usize },
        Collective::AllGather => Pattern::AllGather,
        Collective::AllToAll => Pattern::AllToAll,
        Collective::AllReduce(how) => Pattern::AllReduce(element, how),
        Collective::ReduceScatter(how) => Pattern::ReduceScatter(element, how),
    };
    let operands = [1, 2, 3].map(|index| request.size(index));
    let collective =
        request.job.collective(name, pattern, size, request.int(0), operands, Issuer::Kernel);
    Answer::after(collective.run())
}
