//! Streams, captures and graphs, without the calls that export them.

pub mod capture;
pub mod graph;
pub mod stream;
