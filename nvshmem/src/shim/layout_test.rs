//! Has nvcc check that C++ gives every shared type and code the layout and the value that Rust does.

use std::mem::offset_of;
use std::process::Command;

use half::{bf16, f16};
use nvshmem_device::{Compare, PeId, SignalSpan, Span, TeamHandle, Update, codes};

use super::abi::*;

fn size_of_field<S, F>(_: fn(&S) -> &F) -> usize {
    size_of::<F>()
}

/// Conditions in C++, and the number of types that they cover.
#[derive(Default)]
struct Claims(Vec<String>, usize);

impl Claims {
    fn layout<T>(&mut self, name: &str) {
        self.0.push(format!("sizeof({name}) == {}", size_of::<T>()));
        self.0.push(format!("alignof({name}) == {}", align_of::<T>()));
    }

    fn value(&mut self, expression: impl std::fmt::Display, value: impl Into<i64>) {
        self.0.push(format!("int64_t({expression}) == {}", value.into()));
    }
}

/// The patterns are exhaustive, so a field or a variant cannot be left out.
macro_rules! claim {
    ($claims:ident, struct $type:ident: $($field:ident)+) => {
        let _ = |$type { $($field: _),+ }: $type| ();
        $claims.1 += 1;
        $claims.layout::<$type>(stringify!($type));
        $(
            let (name, field) = (stringify!($type), stringify!($field).replace("operator", "op"));
            $claims.value(format!("offsetof({name}, {field})"), offset_of!($type, $field) as u32);
            $claims.value(format!("sizeof({name}::{field})"), size_of_field(|it: &$type| &it.$field) as u32);
        )+
    };
    ($claims:ident, enum $type:ident: $($variant:ident)+) => {
        let _ = |it: $type| match it { $($type::$variant => ()),+ };
        $claims.1 += 1;
        $claims.layout::<$type>(stringify!($type));
        $($claims.value(concat!(stringify!($type), "::", stringify!($variant)), $type::$variant as u32);)+
    };
    ($claims:ident, const $($name:ident)+) => { $($claims.value(stringify!($name), $name as u32);)+ };
}

#[test]
fn rust_and_cpp_agree_on_every_layout_and_code() {
    use codes::Watch;
    let mut claims = Claims::default();
    claim!(claims, struct Transfer: dst src rows row_bytes dst_pitch src_pitch signal signal_value
        signal_op pe get complete fence);
    claim!(claims, struct CopyRows: dst src rows row_bytes dst_pitch src_pitch fence);
    claim!(claims, struct AtomicCall: target old operand expected kind bytes pe fence);
    claim!(claims, struct SignalCall: signal value operator pe fence complete);
    claim!(claims, struct Collective: dst src bytes kind element operator root);
    claim!(claims, struct ScopedCollective: call team);
    claim!(claims, struct Member: offset pe slot);
    claim!(claims, struct Fold: call pitch identity parts members finish);
    claim!(claims, struct SequenceState: never broken blocks);
    claim!(claims, struct PeerRecord: greetings sent received);
    claim!(claims, struct Difference: ours theirs pe);
    claim!(claims, struct Greeting: state difference digest pe fence);
    claim!(claims, struct Gate: greeting turns holds to from);
    claim!(claims, struct Flow: src_pitch dst_pitch identity part_bytes to from served collected
        folds shared);
    claim!(claims, struct Ranks: first end);
    claim!(claims, struct DirectCollective: call greeting flow slots slot_bytes area area_bytes rank
        size greets waits_first members);
    claim!(claims, enum Finish: Result ToIntegers FromIntegers);
    claim!(claims, struct Piece: dst src pe bytes kind);
    claim!(claims, struct BatchCall: pieces transfers signals networked posts_signals fence);
    claim!(claims, enum AtomicKind: Fetch Swap CompareSwap Add And Or Xor Store AddFloat);
    claim!(claims, enum CollectiveKind: Barrier Sync Broadcast AllGather AllToAll AllReduce
        ReduceScatter Reduce Gather Scatter InclusiveScan ExclusiveScan);
    claim!(claims, enum Watch: WaitAll WaitAny TestAll TestAny WaitSome TestSome);
    claim!(claims, enum Element: I8 I16 I32 I64 U8 U16 U32 U64 F16 Bf16 F32 F64);
    claim!(claims, enum Operator: Sum Product Min Max And Or Xor Average MinLocated MaxLocated);
    claim!(claims, enum PieceKind: Copy Put Get SignalSet SignalAdd);
    claim!(claims, enum FaultCode: None Differs Counts Index Room Slot);
    claim!(claims, struct Fault: value limit pe code);
    claim!(claims, struct Step: dst src bytes offset count own theirs lead blocks fault slots slot pe
        sends);
    claim!(claims, struct CopyBox: dst src offset row_bytes counts dst_pitches src_pitches pe);
    claim!(claims, struct CopyBoxes: boxes count get fence);
    claim!(claims, struct Route: offset end shift pe rank);
    claim!(claims, struct Progress: calls planned sent_blocks done_blocks);
    claim!(claims, struct Rows: dst src row_bytes indices routes progress fault route_count rank
        networked first_phase second_phase);
    claim!(claims, struct ForestCall: rows areas area_bytes targets starts sources target_count
        element operator);
    claim!(claims, struct UnevenCall: rows counts received dst_rows src_rows most gathers digest);
    claim!(claims, const UNMAPPED MOST_BOXES MAX_DIRECT_MEMBERS DIRECT_THREADS WORD_THREADS DIGEST_BITS);
    let declared = include_str!("../../cuda/shims/abi.cuh").lines();
    let declared = declared.chain(include_str!("../../cuda/shims/pattern_abi.cuh").lines());
    let declared = declared.filter(|line| line.starts_with("struct ") || line.starts_with("enum "));
    assert_eq!(claims.1, declared.count(), "a type of abi.cuh is not checked");

    claims.layout::<Span<f32>>("Span<float>");
    claims.layout::<SignalSpan>("SignalSpan");
    claims.layout::<TeamHandle>("TeamHandle");
    claims.layout::<PeId>("int");
    claims.value("NVSHMEM_SIGNAL_SET", Update::Set(0).as_raw().0);
    claims.value("NVSHMEM_SIGNAL_ADD", Update::Add(0).as_raw().0);
    for how in [Compare::Eq, Compare::Ne, Compare::Gt, Compare::Le, Compare::Lt, Compare::Ge] {
        claims.value(format!("Compare::{how:?}"), how.as_raw());
    }

    use codes::ChannelWord::*;
    for word in [Arrived, Taken, Credit, Sent, Length, To, From] {
        claims.value(format!("Channel<int>::{word:?}"), word as u32);
    }

    let mut source =
        String::from("#include <nvshmem_rs/channel.cuh>\n#include <shims/pattern_abi.cuh>\n");
    source += "#include <nvshmem_rs.cuh>\n";
    source += "using namespace nvshmem_rs;\nusing namespace nvshmem_rs::shim;\n";
    source.extend(claims.0.iter().map(|claim| format!("static_assert({claim}, \"{claim}\");\n")));
    let (sdk, dir) = (nvshmem_build::Sdk::survey().choose().unwrap(), tempfile::tempdir().unwrap());
    std::fs::write(dir.path().join("layouts.cu"), source).unwrap();
    let mut nvcc = Command::new(sdk.toolkit().nvcc());
    nvcc.args(["-std=c++17", "-ptx", "-arch=sm_80", "-DNVSHMEM_HOSTLIB_ONLY", "layouts.cu", "-I"]);
    nvcc.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/cuda"))
        .arg("-I")
        .arg(sdk.nvshmem().include_dir());
    let output = nvcc.current_dir(dir.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn every_number_and_operator_has_the_code_of_its_name() {
    use nvshmem_device::{And, Max, Min, Or, Product, Sum, Xor};
    macro_rules! names {
        ($($type:ty),*) => { $(
            assert_eq!(format!("{:?}", Element::of::<$type>()).to_lowercase(), stringify!($type));
            assert_eq!(Element::of::<$type>().size(), size_of::<$type>() as u64);
        )* };
    }
    names!(i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64);
    assert_eq!([Element::of::<isize>(), Element::of::<usize>()], [Element::I64, Element::U64]);
    macro_rules! operators {
        ($($name:ident),*) => { $(assert_eq!(Operator::of::<u8, $name>(), Operator::$name);)* };
    }
    operators!(Sum, Product, Min, Max, And, Or, Xor);
}
