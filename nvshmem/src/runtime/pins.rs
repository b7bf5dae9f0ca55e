//! What keeps the heap mapped: handles, and the captured graphs that own handles.

use std::any::Any;
use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};

use cudarc::driver::sys;

use super::driver::Capture;
use super::mutex::lock;
use crate::error::Result;

/// Keeps shut-down from unmapping the heap.
#[derive(Debug)]
pub(crate) struct HeapHold(&'static AtomicUsize);

impl Drop for HeapHold {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

/// What one graph keeps alive. The driver drops it on a thread that must not call CUDA, which holds
/// because dropping one of our handles only retires it.
#[derive(Debug)]
pub(crate) struct Pins {
    /// The id of the graph's capture.
    pub capture: u64,
    held: Mutex<HashMap<usize, Arc<dyn Any + Send + Sync>>>,
    _heap: HeapHold,
}

impl Pins {
    pub fn add<T: Any + Send + Sync>(&self, handle: &Arc<T>) {
        lock(&self.held).entry(Arc::as_ptr(handle) as usize).or_insert_with(|| handle.clone());
    }
}

#[derive(Debug, Default)]
pub(crate) struct HeapUsers {
    holds: AtomicUsize,
    /// The pins of every live graph, by the id of its capture.
    graphs: Mutex<HashMap<u64, Weak<Pins>>>,
}

impl HeapUsers {
    pub fn hold(&'static self) -> HeapHold {
        self.holds.fetch_add(1, SeqCst);
        HeapHold(&self.holds)
    }

    pub fn any(&self) -> bool {
        self.holds.load(SeqCst) > 0
    }

    /// The pins of a capture, which its graph is given when they are first asked for.
    #[cold]
    pub fn graph(&'static self, capture: Capture) -> Result<Arc<Pins>> {
        let mut graphs = lock(&self.graphs);
        if let Some(pins) = graphs.get(&capture.id).and_then(Weak::upgrade) {
            return Ok(pins);
        }
        graphs.retain(|_, pins| pins.strong_count() > 0);

        unsafe extern "C" fn release(pins: *mut c_void) {
            // SAFETY: this is the reference that was leaked below, and the driver calls once.
            drop(unsafe { Arc::from_raw(pins.cast::<Pins>()) });
        }
        let pins =
            Arc::new(Pins { capture: capture.id, held: Mutex::default(), _heap: self.hold() });
        let leaked = Arc::into_raw(pins.clone()).cast_mut().cast();
        let mut object = std::ptr::null_mut();
        let no_sync = sys::CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
        let hand_over = sys::CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE as u32;
        // SAFETY: the object owns the leaked reference, and the graph, which is live while its
        // capture is under way, takes over our one reference to the object.
        unsafe {
            sys::cuUserObjectCreate(&mut object, leaked, Some(release), 1, no_sync).result()?;
            sys::cuGraphRetainUserObject(capture.graph, object, 1, hand_over).result()?;
        }
        graphs.insert(capture.id, Arc::downgrade(&pins));
        Ok(pins)
    }
}
