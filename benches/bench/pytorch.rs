//! PyTorch's all-reduce, in a Python process beside each PE.

use std::cell::RefCell;
use std::error::Error;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use nvshmem::Pe;

pub struct PyTorch {
    child: RefCell<Child>,
    answers: RefCell<BufReader<ChildStdout>>,
}

impl PyTorch {
    /// Collective. `None`, with a note, unless every PE's `python3` has PyTorch.
    pub fn start(pe: &Pe, largest: usize) -> Result<Option<Self>, Box<dyn Error>> {
        let probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))";
        let found =
            Command::new("python3").args(["-c", probe]).status().is_ok_and(|it| it.success());
        if pe.all_gather_value(pe.world(), u8::from(found))?.contains(&0) {
            eprintln!("note: python3 has no torch, so the rows of graphs have no peer");
            return Ok(None);
        }
        let first = pe.all_gather_value(pe.world(), std::process::id())?[0];
        let numbers = [pe.id().index(), pe.size(), pe.context().ordinal(), largest];
        let mut child = Command::new("python3")
            .args(["-c", include_str!("pytorch.py")])
            .args(numbers.map(|number| number.to_string()))
            .arg(std::env::temp_dir().join(format!("nvshmem-bench-{first}")))
            .envs([("TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES", "1"), ("GLOO_SOCKET_IFNAME", "lo")])
            // With more, MPS has no room for twice as many clients as PEs.
            .env("CUDA_DEVICE_MAX_CONNECTIONS", "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let answers = BufReader::new(child.stdout.take().expect("it is piped")).into();
        let this = Self { child: child.into(), answers };
        while this.answer()? != "ready" {}
        Ok(Some(this))
    }

    /// Collective. The microseconds of one sum, in a graph of so many `calls`.
    pub fn time(&self, algorithm: &str, bytes: usize, calls: usize) -> Result<f64, Box<dyn Error>> {
        let mut child = self.child.borrow_mut();
        writeln!(child.stdin.as_mut().expect("it is piped"), "{algorithm} {bytes} {calls}")?;
        Ok(self.answer()?.parse()?)
    }

    fn answer(&self) -> Result<String, Box<dyn Error>> {
        let mut line = String::new();
        match self.answers.borrow_mut().read_line(&mut line)? {
            0 => Err("PyTorch's process has ended; its error is above".into()),
            _ => Ok(line.trim().into()),
        }
    }
}

impl Drop for PyTorch {
    /// Waiting closes its input, which ends it.
    fn drop(&mut self) {
        _ = self.child.get_mut().wait();
    }
}
