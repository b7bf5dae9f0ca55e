//! The launches of graphs, and the users' objects that they keep alive.

use std::ffi::c_uint;
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::Duration;

use super::work::graph::{self, GRAPHS, Graph};
use super::work::stream::Queued;
use super::{Error, Handle, Out, Status, Table, new_handle, stream, valid};
use crate::engine;
use crate::os::lock;
use crate::races::{Actor, Doer, Marked, Point};

static EXECUTABLES: Table<Arc<Executable>> = Table::new();
static OBJECTS: Table<Weak<UserObject>> = Table::new();

struct Executable {
    graph: Graph,
    /// Who runs each node, if not the stream. A node's actor is that of one that it depends on,
    /// unless a sibling has taken it.
    actors: Vec<Option<Arc<Actor>>>,
    /// Launches of one executable graph never overlap.
    last_launch: Mutex<Option<Queued>>,
}

impl Executable {
    fn new(graph: Graph) -> Self {
        let (mut actors, mut continued) = (Vec::<Option<_>>::new(), vec![false; graph.nodes.len()]);
        for node in &graph.nodes {
            actors.push(match node.after.iter().find(|&&earlier| !continued[earlier]) {
                Some(&earlier) => {
                    continued[earlier] = true;
                    actors[earlier].clone()
                }
                None => (!actors.is_empty()).then(Actor::new),
            });
        }
        Self { graph, actors, last_launch: Mutex::default() }
    }

    /// Runs each node as soon as those before it are done, so that one branch can wait for another.
    fn launch(self: Arc<Self>) -> impl Future<Output = ()> {
        let mut tasks: Vec<_> = self.graph.nodes.iter().map(|node| Some((node.work)())).collect();
        let previous = lock(&self.last_launch).clone();
        async move {
            if let Some(previous) = previous {
                previous.reached().await;
            }
            let stream = Doer::current().unit;
            let start = Point::after(Marked::Progress(stream));
            let mut ends = vec![None; tasks.len()];
            let mut started = vec![false; tasks.len()];
            engine::until(|| {
                for (index, node) in self.graph.nodes.iter().enumerate() {
                    if tasks[index].is_none() || node.after.iter().any(|&it| ends[it].is_none()) {
                        continue;
                    }
                    let unit = self.actors[index].as_ref().map_or(stream, |actor| actor.unit());
                    Doer::of(unit).does(|| {
                        if !std::mem::replace(&mut started[index], true) {
                            let before = node.after.iter().flat_map(|&earlier| &ends[earlier]);
                            before.chain([&start]).for_each(Point::follow);
                        }
                        if tasks[index].take_if(engine::poll).is_some() {
                            ends[index] = Some(Point::after(Marked::Progress(unit)));
                        }
                    });
                }
                tasks.iter().all(Option::is_none)
            })
            .await;
            ends.iter().flatten().for_each(Point::follow);
        }
    }
}

struct UserObject {
    handle: Handle,
    data: usize,
    destroy: extern "C" fn(usize),
    /// One for each reference that the program holds.
    held: Mutex<Vec<Arc<Self>>>,
}

impl UserObject {
    fn find(handle: Handle) -> Status<Arc<Self>> {
        OBJECTS.get(handle)?.upgrade().ok_or(Error::INVALID_HANDLE)
    }

    fn retain(self: &Arc<Self>, count: c_uint) -> Status {
        lock(&self.held).extend((0..count).map(|_| Arc::clone(self)));
        valid(count > 0)
    }

    fn release(&self, count: c_uint) -> Status {
        let mut held = lock(&self.held);
        let left = held.len().checked_sub(count as usize).ok_or(Error::INVALID_VALUE)?;
        held.truncate(left);
        Ok(())
    }
}

impl Drop for UserObject {
    /// The destructor runs on another thread, as the driver's does. Waiting a little for it keeps
    /// a busy machine from making it far later than on a GPU.
    fn drop(&mut self) {
        let _ = OBJECTS.remove(self.handle);
        let (destroy, data) = (self.destroy, self.data);
        let (running, ended) = mpsc::channel::<()>();
        engine::spawn("cuda-callback", move || {
            destroy(data);
            drop(running);
        });
        let _ = ended.recv_timeout(Duration::from_millis(100));
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphDestroy(graph: Handle) -> Status {
    graph::destroy(graph)
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithFlags(out: Out<Handle>, graph: Handle, _flags: u64) -> Status {
    let graph = lock(&*GRAPHS.get(graph)?).clone();
    out.give(EXECUTABLES.add(Arc::new(Executable::new(graph))))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecDestroy(executable: Handle) -> Status {
    EXECUTABLES.remove(executable).map(drop)
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphUpload(executable: Handle, stream: Handle) -> Status {
    stream::find(stream)?;
    EXECUTABLES.get(executable).map(drop)
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch(executable: Handle, stream: Handle) -> Status {
    let (executable, stream) = (EXECUTABLES.get(executable)?, stream::find(stream)?);
    if let Some(branch) = &*lock(&stream.seat.branch) {
        return Err(branch.spoil(Error::STREAM_CAPTURE_UNSUPPORTED));
    }
    let launched = Arc::clone(&executable);
    stream.submit(move || launched.launch())?;
    *lock(&executable.last_launch) = Some(stream.end());
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuUserObjectCreate(
    object: Out<Handle>,
    data: usize,
    destroy: Option<extern "C" fn(usize)>,
    count: c_uint,
    flags: c_uint,
) -> Status {
    const NO_DESTRUCTOR_SYNC: c_uint = 1;
    valid(count > 0 && flags == NO_DESTRUCTOR_SYNC)?;
    let (handle, destroy) = (new_handle(), destroy.ok_or(Error::INVALID_VALUE)?);
    let created = Arc::new(UserObject { handle, data, destroy, held: Mutex::default() });
    OBJECTS.insert(handle, Arc::downgrade(&created));
    created.retain(count)?;
    object.give(handle)
}

#[unsafe(no_mangle)]
extern "C" fn cuUserObjectRetain(object: Handle, count: c_uint) -> Status {
    UserObject::find(object)?.retain(count)
}

#[unsafe(no_mangle)]
extern "C" fn cuUserObjectRelease(object: Handle, count: c_uint) -> Status {
    UserObject::find(object)?.release(count)
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphRetainUserObject(
    graph: Handle,
    object: Handle,
    count: c_uint,
    flags: c_uint,
) -> Status {
    const MOVE: c_uint = 1;
    valid(count > 0)?;
    let (graph, object) = (GRAPHS.get(graph)?, UserObject::find(object)?);
    if flags & MOVE != 0 {
        object.release(count)?;
    }
    lock(&graph).objects.push(object);
    Ok(())
}
