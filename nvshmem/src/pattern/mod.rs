//! The patterns that applications would otherwise build from offsets, counters and signals.

mod allocator;
mod channel;
mod exchange;
mod field;
mod forest;
mod grid;
mod uneven;

pub use self::allocator::Allocator;
pub use self::channel::Channel;
pub use self::field::Field;
pub use self::forest::{Leaf, StarForest, StartedExchange};
pub use self::grid::Grid;
pub use self::uneven::UnevenExchange;
