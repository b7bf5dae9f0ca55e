//! What the device header lets through the compiler, and what it costs. No GPU is needed.

use nvshmem::{CudaSource, Error};
use object::{Object, ObjectSection};

const OPENING: &str = "#include <nvshmem_rs.cuh>\nusing namespace nvshmem_rs;\n";

fn log_of(source: &CudaSource) -> String {
    match source.compile(90) {
        Err(Error::Compile { log, .. }) => log,
        other => panic!("expected a compiler's error, not {:?}", other.map(|cubin| cubin.len())),
    }
}

#[test]
fn a_wrong_scope_or_type_does_not_compile() {
    let right = "put<Block>(floats.at(0), floats);";
    let wrong = [
        "put<int>(ints.at(0), ints);",
        "put(ints.at(0), ints);",
        "put<Block>(floats.at(0), ints);",
        "put<Block>(floats.at(0), ints.data());",
        "put<Block>(floats, floats);",
        "put<Warp>(Span<const int>(ints).at(0), ints);",
        "get<Warp>(ints.at(0), ints.at(0));",
        "put_signal<Warp>(ints.at(0), ints, ints, 0, Update::set(1));",
        "atomic_add<Block>(ints.at(0), 0, 1);",
        "atomic_add(floats.at(0), 0, 1);",
        "atomic_swap(bytes.at(0), 0, 1);",
        "quiet<int>();",
        "wait_until<Block>(ints, Compare::Eq, 1);",
        "wait_until(floats, Compare::Eq, 1);",
        "all_reduce<Block>(TeamHandle::world(), Xor{}, floats, floats);",
        "all_reduce<Block>(TeamHandle::world(), Sum{}, floats, ints);",
        "barrier<Block>(0);",
    ];
    // Line 4 is right, and each line from 5 on is one of the wrong ones.
    let kernel = "__global__ void k(Span<int> ints, Span<float> floats, Span<int8_t> bytes) {";
    let log =
        log_of(&CudaSource::new(format!("{OPENING}{kernel}\n{right}\n{}\n}}", wrong.join("\n"))));
    let blamed = |line: usize| {
        log.contains(&format!("source.cu({line}): error"))
            || log.contains(&format!("line {line} of source.cu"))
    };
    assert!(!blamed(4), "{log}");
    for (line, call) in (5..).zip(wrong) {
        assert!(blamed(line), "`{call}` compiled:\n{log}");
    }
}

#[test]
fn typed_calls_are_no_longer_than_raw_ones() {
    let pairs = [
        ("put<Block>(a.at(pe), b);", "nvshmemx_int_put_block(a.data(), b.data(), a.size(), pe);"),
        (
            "get_nbi<Warp>(a, b.at(pe));",
            "nvshmemx_int_get_nbi_warp(a.data(), b.data(), b.size(), pe);",
        ),
        ("put_value(a.at(pe), 3, b[0]);", "nvshmem_int_p(a.data() + 3, *b.data(), pe);"),
        (
            "b[0] = atomic_fetch_add(a.at(pe), 0, 2);",
            "*b.data() = nvshmem_int_atomic_fetch_add(a.data(), 2, pe);",
        ),
        (
            "wait_until(a.element(0), Compare::Ge, pe);",
            "nvshmem_int_wait_until(a.data(), NVSHMEM_CMP_GE, pe);",
        ),
        ("barrier<Block>(TeamHandle(pe));", "nvshmemx_barrier_block(pe);"),
        (
            "put_signal<Block>(a.at(pe), b, s, 0, Update::add(1));",
            "nvshmemx_int_put_signal_block(a.data(), b.data(), a.size(), s.data(), 1, NVSHMEM_SIGNAL_ADD, pe);",
        ),
    ];
    let mut text = String::from(OPENING);
    for (i, (typed, raw)) in pairs.iter().enumerate() {
        for (name, call) in [("typed", typed), ("raw", raw)] {
            let parameters = "Span<int> a, Span<int> b, SignalSpan s, int pe";
            text += &format!("extern \"C\" __global__ void {name}{i}({parameters}) {{ {call} }}\n");
        }
    }
    let cubin = CudaSource::new(text).compile(90).unwrap_or_else(|error| panic!("{error}"));
    let cubin = object::File::parse(&*cubin).unwrap();
    let size = |name: String| cubin.section_by_name(&format!(".text.{name}")).unwrap().size();
    for (i, (call, _)) in pairs.iter().enumerate() {
        let (typed, raw) = (size(format!("typed{i}")), size(format!("raw{i}")));
        assert!(typed <= raw, "`{call}` takes {typed} bytes of code, and the raw call {raw}");
    }
}

#[test]
fn the_compiler_and_the_linker_say_what_is_wrong() {
    assert!(
        log_of(&CudaSource::new("__global__ void k() { oops; }")).contains("\"oops\" is undefined")
    );
    let undefined = "extern \"C\" __device__ void absent(); __global__ void k() { absent(); }";
    assert!(log_of(&CudaSource::new(undefined)).contains("Undefined reference to 'absent'"));
    assert!(log_of(&CudaSource::new("").flag("--no-such-option")).contains("--no-such-option"));
    assert!(log_of(&CudaSource::new("\0")).contains("nul byte"));
}

#[test]
fn definitions_and_include_folders_reach_the_compiler() {
    let dir = tempfile::Builder::new().prefix("with space").tempdir().unwrap();
    std::fs::write(dir.path().join("mine.h"), "static_assert(PAIR == 7 && BARE == 1);").unwrap();
    let source = CudaSource::new("#include <mine.h>\n__global__ void k() {}").include(dir.path());
    let source = source.define("BARE", None);
    assert!(source.clone().define("PAIR", "(3 + 4)").compile(90).is_ok());
    assert!(log_of(&source.define("PAIR", "8")).contains("static assertion failed"));
}
