//! Device addresses, and the memory behind them.
//!
//! A device address is a number above all that Linux maps, so the host faults if it follows one,
//! as on a GPU. Those outside the symmetric heap are never used twice.

mod place;
mod region;
mod rows;
pub mod segment;
mod share;

pub use place::Place;
pub use region::{Kind, Physical, Region, fresh_addresses};
pub use rows::Rows;
pub use share::{DEVICE_BYTES, Share};
