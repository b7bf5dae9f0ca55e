//! Many transfers as one kernel.

mod entries;
mod plan;

pub use self::entries::Batch;
pub use self::plan::Plan;
