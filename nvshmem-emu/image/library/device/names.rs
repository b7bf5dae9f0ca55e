//! Reads what a device function does from its name. There are some three thousand.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::number::{Element, Operator};
use crate::os::lock;
use crate::ptx::Group;

#[derive(Clone, Copy, Debug)]
pub struct Function {
    pub name: &'static str,
    pub group: Group,
    pub operation: Operation,
    /// `U8` where the name has no type.
    pub element: Element,
    /// The bytes of what it counts.
    pub size: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Query(Query),
    Transfer {
        get: bool,
        nbi: bool,
        signal: bool,
    },
    Strided {
        get: bool,
    },
    PutValue,
    GetValue,
    Atomic {
        kind: Atomic,
        fetch: bool,
    },
    Signal,
    /// A put that adds its length to a counter.
    CountedPut,
    CountedReset,
    CountedWait,
    SignalFetch,
    SignalWait,
    Watch {
        blocks: bool,
        which: Which,
        vector: bool,
    },
    Fence,
    Quiet,
    /// It frees the sources of puts.
    Flush,
    Barrier {
        complete: bool,
        all: bool,
    },
    Collective(Collective),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Query {
    MyPe,
    Pes,
    Version,
    VendorVersion,
    Name,
    Pointer,
    MulticastPointer,
    Rank,
    TeamSize,
    Translate,
    Exit,
    RegionIsActive,
    /// Advice on speed, which changes no result.
    Hint,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Atomic {
    Fetch,
    Set,
    CompareSwap,
    Increment,
    Combine(Operator),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Which {
    One,
    All,
    Any,
    Some,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Collective {
    Broadcast,
    AllGather,
    AllToAll,
    AllReduce(Operator),
    ReduceScatter(Operator),
}

fn element(word: &str) -> Option<Element> {
    use Element::*;
    Some(match word {
        "bfloat16" => Bf16,
        "half" => F16,
        "float" => F32,
        "double" => F64,
        "double2" => Located,
        "char" => Element::CHAR,
        "schar" | "int8" => I8,
        "short" | "int16" => I16,
        "int" | "int32" => I32,
        "long" | "longlong" | "int64" | "ptrdiff" => I64,
        "uchar" | "uint8" => U8,
        "ushort" | "uint16" => U16,
        "uint" | "uint32" => U32,
        "ulong" | "ulonglong" | "uint64" | "size" => U64,
        _ => return None,
    })
}

fn operator(word: &str) -> Option<Operator> {
    use Operator::*;
    Some(match word {
        "sum" | "add" => Sum,
        "prod" => Product,
        "min" => Min,
        "max" | "maxloc" => Max,
        "and" => And,
        "or" => Or,
        "xor" => Xor,
        _ => return None,
    })
}

fn atomic(words: &[&str]) -> Option<Operation> {
    let (kind, fetch) = match words {
        ["fetch"] => (Atomic::Fetch, true),
        ["set"] => (Atomic::Set, false),
        ["swap"] => (Atomic::Set, true),
        ["compare", "swap"] => (Atomic::CompareSwap, true),
        ["inc"] | ["fetch", "inc"] => (Atomic::Increment, words.len() == 2),
        [how] | ["fetch", how] => (Atomic::Combine(operator(how)?), words.len() == 2),
        _ => return None,
    };
    Some(Operation::Atomic { kind, fetch })
}

fn watch(blocks: bool, words: &[&str]) -> Option<Operation> {
    let (words, vector) = words.strip_suffix(&["vector"]).map_or((words, false), |it| (it, true));
    let which = match words {
        [] => Which::One,
        ["all"] => Which::All,
        ["any"] => Which::Any,
        ["some"] => Which::Some,
        _ => return None,
    };
    Some(Operation::Watch { blocks, which, vector })
}

fn operation(words: &[&str]) -> Option<Operation> {
    use Operation::*;
    use {self::Collective as C, self::Query as Q};
    Some(match words {
        ["my", "pe"] => Query(Q::MyPe),
        ["n", "pes"] => Query(Q::Pes),
        ["info", "get", "version"] => Query(Q::Version),
        ["vendor", "get", "version", "info"] => Query(Q::VendorVersion),
        ["info", "get", "name"] => Query(Q::Name),
        ["ptr"] => Query(Q::Pointer),
        ["mc", "ptr"] => Query(Q::MulticastPointer),
        ["team", "my", "pe"] => Query(Q::Rank),
        ["team", "n", "pes"] => Query(Q::TeamSize),
        ["team", "translate", "pe"] => Query(Q::Translate),
        ["global", "exit"] => Query(Q::Exit),
        ["region", "is", "active"] => Query(Q::RegionIsActive),
        ["region", "start" | "stop"] | ["ask" | "give" | "release", "smem"] => Query(Q::Hint),
        [verb @ ("put" | "get"), rest @ ..]
            if matches!(rest, [] | ["nbi"] | ["signal"] | ["signal", "nbi"]) =>
        {
            Transfer {
                get: *verb == "get",
                nbi: rest.contains(&"nbi"),
                signal: rest.contains(&"signal"),
            }
        }
        [verb @ ("iput" | "iget")] => Strided { get: *verb == "iget" },
        ["p"] => PutValue,
        ["g"] => GetValue,
        ["atomic", rest @ ..] => atomic(rest)?,
        ["signal", "op"] => Signal,
        ["put", "signal", "counted", "nbi"] => CountedPut,
        ["signal", "counted", "reset"] => CountedReset,
        ["signal", "counted", "wait", "until"] => CountedWait,
        ["signal", "fetch"] | ["signal", "counted", "load"] => SignalFetch,
        ["signal", "wait", "until"] => SignalWait,
        ["wait", "until", rest @ ..] => watch(true, rest)?,
        ["test", rest @ ..] => watch(false, rest)?,
        ["fence"] => Fence,
        ["quiet"] => Quiet,
        ["flush"] => Flush,
        ["barrier"] => Barrier { complete: true, all: false },
        ["barrier", "all"] => Barrier { complete: true, all: true },
        ["team", "sync"] => Barrier { complete: false, all: false },
        ["sync", "all"] => Barrier { complete: false, all: true },
        ["broadcast"] => Collective(C::Broadcast),
        ["fcollect"] => Collective(C::AllGather),
        ["alltoall"] => Collective(C::AllToAll),
        [how, "reduce"] => Collective(C::AllReduce(operator(how)?)),
        [how, "reducescatter"] => Collective(C::ReduceScatter(operator(how)?)),
        _ => return None,
    })
}

fn parse(name: &str) -> Option<Function> {
    let mut words: Vec<_> = name.split('_').collect();
    if !matches!(words.remove(0), "nvshmem" | "nvshmemx") {
        return None;
    }
    let group = match words.pop_if(|last| matches!(*last, "warp" | "block")) {
        Some("warp") => Group::Warp,
        Some(_) => Group::Block,
        None => Group::Thread,
    };
    // The queue pair, which such a call takes last, only spreads the load.
    let words = words.strip_prefix(&["qp"]).unwrap_or(&words);
    let (first, rest) = words.split_first()?;
    let (element, size, words) = match element(first) {
        Some(element) => (element, element.size(), rest.to_vec()),
        None => {
            let verb = first.trim_end_matches(|c: char| c.is_ascii_digit());
            let size = first[verb.len()..].parse().map_or(1, |bits: usize| bits / 8);
            let verb = verb.strip_suffix("mem").unwrap_or(verb);
            (Element::U8, size, [&[verb], rest].concat())
        }
    };
    let operation = operation(&words)?;
    Some(Function { name: name.to_owned().leak(), group, operation, element, size })
}

impl Function {
    pub fn named(name: &str) -> Option<Self> {
        static KNOWN: Mutex<BTreeMap<&str, Function>> = Mutex::new(BTreeMap::new());
        let mut known = lock(&KNOWN);
        known
            .get(name)
            .copied()
            .or_else(|| parse(name).inspect(|new| _ = known.insert(new.name, *new)))
    }
}
