//! Starting a job, and the little that every PE needs.

use std::ffi::{c_int, c_void};
use std::hash::{BuildHasher, RandomState};
use std::io::{Read, pipe};
use std::panic::Location;
use std::process::{self, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, thread};

use cudarc::driver::{CudaContext, CudaStream, DeviceRepr, result};
use nvshmem_emu::Emulator;
use nvshmem_sys::*;

pub const WORLD: c_int = 0;
pub const SET: c_int = 9;
pub const ADD: c_int = 10;
pub const AT_LEAST: c_int = 5;

/// Tells a process its rank, the job's size and id, and the line of the job that it is part of.
const ROLE: &str = "NVSHMEM_RS_EMU_TEST_ROLE";
/// Not 0, with which a process that found no test to run would end.
const FINISHED: i32 = 42;
const DEADLINE: Duration = Duration::from_secs(120);

pub struct Job {
    pes: usize,
    variables: Vec<(&'static str, String)>,
}

pub fn job(pes: usize) -> Job {
    Job { pes, variables: Vec::new() }
}

impl Job {
    pub fn set(mut self, name: &'static str, value: impl ToString) -> Self {
        self.variables.push((name, value.to_string()));
        self
    }

    pub fn nodes(self, nodes: usize) -> Self {
        self.set(nvshmem_emu::NODES, nodes)
    }

    #[track_caller]
    pub fn passes(self, body: impl FnOnce(&Pe)) {
        if let Some((passed, output)) = self.run(body) {
            assert!(passed, "{output}");
        }
    }

    #[track_caller]
    pub fn fails_with(self, message: &str, body: impl FnOnce(&Pe)) {
        if let Some((passed, output)) = self.run(body) {
            assert!(!passed && output.contains(message), "expected {message:?} in:\n{output}");
        }
    }

    /// In a PE, it runs the body if this is that PE's job. Otherwise it starts the job.
    #[track_caller]
    fn run(self, body: impl FnOnce(&Pe)) -> Option<(bool, String)> {
        let line = Location::caller().line();
        let Ok(role) = env::var(ROLE) else { return Some(self.start(line)) };
        let role: Vec<u64> = role.split(' ').map(|part| part.parse().unwrap()).collect();
        if role[3] == u64::from(line) {
            body(&Pe::start(role[0] as c_int, role[1] as c_int, role[2]));
            unsafe { nvshmemx_hostlib_finalize() };
            process::exit(FINISHED);
        }
        None
    }

    fn start(self, line: u32) -> (bool, String) {
        let emulator = Emulator::new().unwrap();
        let (mut reader, writer) = pipe().unwrap();
        let id = RandomState::new().hash_one(());
        let start = |rank| {
            let mut command = Command::new(env::current_exe().unwrap());
            command.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
            emulator.preload(&mut command).env_remove(nvshmem_emu::NODES);
            command.env_remove("NVSHMEM_RS_MACHINE").env_remove("NVSHMEM_REMOTE_TRANSPORT");
            command.env_remove(nvshmem_emu::NO_MPS).envs(self.variables.clone());
            command.env(ROLE, format!("{rank} {} {id} {line}", self.pes));
            command.stdout(Stdio::null()).stderr(writer.try_clone().unwrap()).spawn().unwrap()
        };
        let mut pes: Vec<_> = (0..self.pes).map(start).collect();
        drop(writer);
        let output = thread::spawn(move || {
            let mut output = String::new();
            reader.read_to_string(&mut output).map(|_| output).unwrap()
        });

        let began = Instant::now();
        let passed = loop {
            let ended: Vec<_> = pes.iter_mut().filter_map(|pe| pe.try_wait().unwrap()).collect();
            if ended.iter().any(|status| status.code() != Some(FINISHED))
                || began.elapsed() > DEADLINE
            {
                break false;
            } else if ended.len() == pes.len() {
                break true;
            }
            thread::sleep(Duration::from_millis(5));
        };
        for pe in &mut pes {
            pe.kill().and_then(|()| pe.wait()).unwrap();
        }
        (passed, format!("{}(seed {})", output.join().unwrap(), emulator.seed()))
    }
}

/// Starts the library, and returns its status.
pub fn init(rank: c_int, size: c_int, id: &nvshmemx_uniqueid_t) -> c_int {
    let mut attributes = NVSHMEMX_INIT_ATTR_INITIALIZER;
    unsafe {
        nvshmemx_set_attr_uniqueid_args(rank, size, id, &mut attributes);
        nvshmemx_hostlib_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID as _, &mut attributes)
    }
}

pub struct Pe {
    pub me: c_int,
    pub size: c_int,
    pub next: c_int,
    pub previous: c_int,
    pub context: Arc<CudaContext>,
    pub stream: Arc<CudaStream>,
    /// The stream, as the library takes it.
    pub raw: cudaStream_t,
}

impl Pe {
    fn start(me: c_int, size: c_int, id: u64) -> Self {
        assert!(nvshmem_emu::is_loaded());
        let context = CudaContext::new(0).unwrap();
        unsafe { context.disable_event_tracking() };
        let stream = context.new_stream().unwrap();
        let mut unique = NVSHMEMX_UNIQUEID_INITIALIZER;
        unique.internal[..8].copy_from_slice(&id.to_ne_bytes().map(|byte| byte as _));
        assert_eq!(init(me, size, &unique), 0);
        let (next, previous) = ((me + 1) % size, (me + size - 1) % size);
        Self { me, size, next, previous, context, raw: stream.cu_stream().cast(), stream }
    }

    /// Symmetric memory that holds `values` on every PE by the time that any returns.
    pub fn share<T: DeviceRepr>(&self, values: &[T]) -> *mut T {
        let memory = unsafe { nvshmem_malloc(size_of_val(values)) }.cast();
        self.write(memory, values);
        self.wait();
        unsafe { nvshmem_barrier_all() };
        memory
    }

    pub fn write<T: DeviceRepr>(&self, to: *mut T, values: &[T]) {
        unsafe { result::memcpy_htod_async(to as _, values, self.stream.cu_stream()) }.unwrap();
    }

    pub fn read<T: DeviceRepr + Default + Clone>(&self, from: *const T, len: usize) -> Vec<T> {
        let mut values = vec![T::default(); len];
        unsafe { result::memcpy_dtoh_async(&mut values, from as _, self.stream.cu_stream()) }
            .unwrap();
        values
    }

    /// Device memory that is not symmetric.
    pub fn private(&self, bytes: usize) -> *mut c_void {
        unsafe { result::malloc_sync(bytes) }.unwrap() as _
    }

    pub fn barrier(&self) {
        unsafe { nvshmemx_barrier_all_on_stream(self.raw) };
    }

    pub fn wait(&self) {
        self.stream.synchronize().unwrap();
    }
}
