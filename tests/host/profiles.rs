//! The trace, and the ranges for NVTX.

use std::path::Path;
use std::process::Command;
use std::{env, fs, thread};

use nvshmem::{
    Atomic, Channel, Compare, Field, Grid, Leaf, Outcome, Pe, PeId, StarForest, Sum,
    UnevenExchange, Update,
};
use serde_json::Value;

use crate::graphs::capture;
use crate::support::processes::{only, room_for};
use crate::support::{A_WHILE, delay};

const WORK: &str = "PROFILED_WORK";
const ODD_NAME: &str = "a \"thread\"\\\n\u{e9}";

/// Is the job if this process is one of its PEs. Otherwise starts it, and gives its status and output.
fn run(
    test: &str,
    variables: &[(&str, &Path)],
    jobs: fn(&nvshmem::Job) -> Outcome,
) -> (bool, String) {
    if env::var_os(WORK).is_some() {
        let job = nvshmem::Job::new().pes(3).emulate_without_gpu(true).launch().unwrap();
        jobs(&job).unwrap();
        std::process::exit(0);
    }
    let (_turn, mut command) = (room_for(3), Command::new(env::current_exe().unwrap()));
    let output = command.args(only(test)).env(WORK, "1").envs(variables.to_vec()).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.success(), text)
}

/// Sends 1,608 bytes to the next PE and 124 to the previous, and PE 0 broadcasts 2,000.
fn traffic(pe: &Pe) -> Outcome {
    let (q, next, signals) = (pe.on(pe.stream())?, pe.next(), pe.signals(1)?);
    let (src, dst, word) = (pe.zeros::<u8>(2000)?, pe.zeros::<u8>(2000)?, pe.zeros::<u64>(1)?);
    delay(pe, PeId::new(0));
    delay(pe, PeId::new(0));
    q.put_signal(dst.slice(..1000)?.at(next), src.slice(..1000)?, signals.get(0)?, Update::Set(1))?;
    q.wait_signal(signals.get(0)?, Compare::Eq, 1)?;
    q.atomic(word.at(next), Atomic::add(1))?;
    let named = thread::Builder::new().name(ODD_NAME.into());
    thread::scope(|scope| {
        let get = || pe.get(&mut [0; 100], src.slice(..100)?.at(next));
        named.spawn_scoped(scope, get).unwrap().join().unwrap()
    })?;

    let mut batch = pe.batch();
    batch.put(dst.slice(1000..1200)?.at(next), src.slice(..200)?)?;
    q.run_once(&batch)?;
    let plan = batch.prepare()?;
    let graph = capture(&q, || Ok(q.run(&plan)?))?;
    graph.launch()?;
    graph.launch()?;
    q.put(dst.slice(1200..1376)?.at(next), src.slice(..176)?)?;
    q.all_reduce(pe.world(), Sum, dst.slice(..24)?, src.slice(..24)?)?;
    q.broadcast(pe.world(), &dst, &src, PeId::new(0))?;
    Ok(q.wait()?)
}

fn patterns(pe: &Pe) -> Outcome {
    let (q, rows, counts) = (pe.on(pe.stream())?, pe.zeros::<u8>(30)?, pe.zeros::<u32>(3)?);
    let channel = Channel::new(pe, pe.world(), Some(pe.next()), 30, 1)?;
    channel.send(&q, &rows)?;
    channel.receive(&q, &rows)?;
    let forest =
        StarForest::new(pe, pe.world(), 5, &[Leaf { index: 1, owner: pe.next(), root: 0 }])?;
    forest.start_forward(&q, &rows, &rows)?.finish()?;
    forest.backward(&q, Sum, &rows, &rows)?;
    let field = Field::<u8, 1>::new(pe, &Grid::new(pe.world(), [30], [0])?)?;
    field.get(&q, &rows, std::array::from_fn(|_| 0..30))?;
    UnevenExchange::new(pe, pe.world())?.all_to_all_v(&q, field.view(), &rows, 2, &counts)?;
    // More than the megabyte in which a PE's part travels.
    (0..10_000).try_for_each(|_| q.put(rows.slice(..0)?.at(pe.id()), rows.slice(..0)?))?;
    Ok(q.wait()?)
}

fn events(file: &Path) -> Vec<Value> {
    let mut trace: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    serde_json::from_value(trace["traceEvents"].take()).unwrap()
}

/// The calls of one PE with that name, on the tracks of a "thread" or a "stream".
fn calls<'a>(events: &'a [Value], pe: usize, kind: &str, name: &str) -> Vec<&'a Value> {
    let own = || events.iter().filter(|event| event["pid"] == pe + 1);
    let is_kind = |it: &&Value| it["args"]["name"].as_str().is_some_and(|it| it.starts_with(kind));
    let tracks = Vec::from_iter(own().filter(is_kind).map(|track| &track["tid"]));
    own().filter(|event| event["name"] == name && tracks.contains(&&event["tid"])).collect()
}

#[test]
fn a_trace_has_every_pes_calls_and_counts_their_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("run.json");
    fs::write(&file, "an earlier trace ".repeat(100_000)).unwrap();
    let typed = format!(" {}\n", file.display());
    let test = "profiles::a_trace_has_every_pes_calls_and_counts_their_bytes";
    let (passed, output) = run(test, &[("NVSHMEM_RS_TRACE", typed.as_ref())], |job| {
        Ok(job.run(traffic).and_then(|()| job.run(patterns))?)
    });
    let words = output.split_whitespace().collect::<Vec<_>>().join(" ");
    let table = "PE 0 PE 1 PE 2 PE 0 0 3608 2124 PE 1 124 0 1608 PE 2 1608 124 0 A captured";
    assert!(passed && words.contains(table), "{output}");

    let [first, second] = [file, folder.path().join("run.2.json")].map(|file| events(&file));
    for (events, name, what) in [
        (&first, "put_signal", "1000 B to PE 2"),
        (&first, "get", "100 B from PE 2"),
        (&first, "run", "200 B to PE 2"),
        (&first, "all_reduce", "24 B among 3 PEs"),
        (&second, "Channel::send", "30 B to PE 2"),
        (&second, "StarForest::start_forward", "5 B to PE 0"),
        (&second, "StarForest::backward", "5 B to PE 2"),
        (&second, "Field::get", "30 B with 3 PEs"),
        (&second, "all_to_all_v", "rows of 2 B among 3 PEs"),
    ] {
        let [call] = calls(events, 1, "thread", name)[..] else { panic!("not one `{name}`") };
        assert_eq!(call["args"]["what"], what);
        assert!(call["args"]["at"].as_str().unwrap().starts_with(file!()), "{call}");
    }
    assert!(first.iter().any(|it| it["args"]["name"] == format!("thread {ODD_NAME}")));
    assert!(calls(&second, 2, "thread", "put").len() > 10_000);

    // PE 1 can get past its wait only after PE 0, which is late, has begun to send.
    let time = |call: &Value, key: &str| call[key].as_f64().unwrap();
    let sent = time(calls(&first, 0, "thread", "put_signal")[0], "ts");
    let on_stream = calls(&first, 1, "stream", "wait_signal");
    assert_eq!(on_stream.is_empty(), output.contains("emulator"), "only a GPU keeps time");
    for wait in on_stream.into_iter().chain(calls(&first, 1, "thread", "wait")) {
        assert!(time(wait, "ts") + time(wait, "dur") > sent - 100.0, "{wait} ends before {sent}");
    }
    assert!(sent > A_WHILE.as_micros() as f64);
}

#[test]
fn a_trace_that_cannot_be_written_is_reported() {
    let test = "profiles::a_trace_that_cannot_be_written_is_reported";
    for (file, passes, text) in [
        ("/no/such/folder", false, "Set NVSHMEM_RS_TRACE to a file in a folder that exists"),
        ("/dev/full", true, "cannot write the trace to \"/dev/full\": No space left"),
        ("/dev/null", true, "the trace is in /dev/null"),
    ] {
        let variables = [("NVSHMEM_RS_TRACE", Path::new(file))];
        let (passed, output) = run(test, &variables, |job| Ok(job.run(|_| Ok(()))?));
        assert!(passed == passes && output.contains(text), "{file}: {output}");
    }
}

#[cfg(feature = "nvtx")]
#[test]
fn a_tool_sees_each_call_as_a_range_with_its_size_and_peer() {
    let folder = tempfile::tempdir().unwrap();
    let (source, tool) = (folder.path().join("tool.c"), folder.path().join("tool.so"));
    fs::write(&source, include_str!("nvtx_tool.c")).unwrap();
    let mut cc = Command::new("cc");
    crate::support::processes::output_of(
        cc.args(["-shared", "-fPIC", "-o"]).args([&tool, &source]),
    );

    let test = "profiles::a_tool_sees_each_call_as_a_range_with_its_size_and_peer";
    let (passed, output) =
        run(test, &[("NVTX_INJECTION64_PATH", &tool)], |job| Ok(job.run(traffic)?));
    for (range, pes) in [
        ("0: put_signal (0)", 3),
        ("1: put_signal 1000 B to PE 2 (1000)", 1),
        ("1: get 100 B from PE 0 (100)", 1),
        ("1: broadcast 2000 B among 3 PEs (2000)", 3),
        ("0: finalize (0)", 3),
    ] {
        let count = output.matches(&format!("nvshmem-rs {range}\n")).count();
        assert!(passed && count == pes, "{count} of {range} in:\n{output}");
    }
}
