//! What each computational instruction does to its operands' bits.
//!
//! Where PTX leaves a result open, it is the H100's. Approximate instructions are rounded correctly.

mod float;
mod integer;
mod soft;
mod table;

pub use float::truth;
pub use table::{Opcode, Row, atomic, find};
