//! What a capture records.

use std::sync::{Arc, Mutex};

use crate::driver::abi::{Handle, Table};
use crate::driver::status::Status;
use crate::engine::Task;
use crate::os::lock;

pub static GRAPHS: Table<Arc<Mutex<Graph>>> = Table::new();

/// Makes a node's task, once for each launch.
pub type Work = Arc<dyn Fn() -> Task + Send + Sync>;

#[derive(Clone)]
pub struct Node {
    pub work: Work,
    /// The nodes that it depends on, which all come earlier.
    pub after: Vec<usize>,
}

#[derive(Clone, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// The users' objects that it keeps alive.
    pub objects: Vec<Arc<dyn Send + Sync>>,
}

impl Graph {
    /// Whether every node is one of `ends`, or comes before one.
    pub fn all_lead_to(&self, ends: &[usize]) -> bool {
        let mut leads = vec![false; self.nodes.len()];
        ends.iter().for_each(|&end| leads[end] = true);
        self.nodes.iter().enumerate().rev().all(|(index, node)| {
            node.after.iter().for_each(|&earlier| leads[earlier] = true);
            leads[index]
        })
    }
}

/// Events may remember the capture, so its contents are dropped here and not with the last `Arc`.
pub fn destroy(graph: Handle) -> Status {
    let contents = std::mem::take(&mut *lock(&*GRAPHS.remove(graph)?));
    drop(contents);
    Ok(())
}
