//! Collectives over a team.

mod arguments;
mod blocking;

mod direct;
mod issue;
mod library;
mod queued;
mod reductions;
