//! For tests that start processes themselves.

use std::process::Command;
use std::time::Duration;

use nvshmem::{Config, Outcome, UniqueId};
use nvshmem_launch::{
    Emulate, Launch, Member, Output, Phase, Pretend, Reservation, Target, Transcript,
};

/// What jobs run on here, and on a GPU the test's turn at it.
pub fn room_for(pes: usize) -> (Target, Option<Reservation>) {
    room(Emulate::WithoutGpu, pes)
}

fn room(emulate: Emulate, pes: usize) -> (Target, Option<Reservation>) {
    let target = Target::choose(emulate, Pretend::default()).unwrap();
    let is_gpu = matches!(target, Target::Gpus(_));
    (target, is_gpu.then(|| Reservation::for_test(pes).unwrap()))
}

/// The arguments that make this binary run one test, given by its path within the crate.
pub fn only(test: &str) -> [&str; 4] {
    [test, "--exact", "--include-ignored", "--nocapture"]
}

/// Runs a command that must succeed, and returns its output.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{command:?}: {}\n{out}\n{err}", output.status);
    out
}

/// A process that has been given a rank, and in which the library has not started.
pub struct Process {
    member: std::sync::Arc<Member>,
    pub rank: usize,
    pub size: usize,
}

impl Process {
    /// A new id, which is the same in every process.
    pub fn share_id(&self) -> nvshmem::Result<UniqueId> {
        if self.rank > 0 {
            return UniqueId::from_bytes(&self.member.receive_id());
        }
        UniqueId::new(&Config::new()).inspect(|id| self.member.send_id(id.as_bytes()))
    }
}

/// Runs `body` in two processes, each of which runs `test` again.
pub fn in_two_processes(test: &str, body: fn(&Process) -> Outcome) {
    in_two(Emulate::WithoutGpu, test, body);
}

/// The same, for what only the emulator can bring about at will.
pub fn in_two_emulated_processes(test: &str, body: fn(&Process) -> Outcome) {
    in_two(Emulate::Always, test, body);
}

fn in_two(emulate: Emulate, test: &str, body: fn(&Process) -> Outcome) {
    if let Some((rank, size)) = Member::place().unwrap() {
        let process = Process { member: Member::connect(|| None).unwrap(), rank, size };
        process.member.enter(Phase::Starting);
        body(&process).unwrap();
        return process.member.enter(Phase::Finished);
    }
    let ((target, _turn), transcript) = (room(emulate, 2), Transcript::default());
    let launch = Launch {
        output: Output::Collected(transcript.clone()),
        input: false,
        timeout: Some(Duration::from_secs(40)),
        must_join: true,
        ..Launch::new(2, target)
    };
    let outcome = launch.run(|| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(only(test));
        command
    });
    if let Err(error) = outcome {
        panic!("{error}\n-- PE 0 --{}\n-- PE 1 --{}", transcript.of(0), transcript.of(1));
    }
}
