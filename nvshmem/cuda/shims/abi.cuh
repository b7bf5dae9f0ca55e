// The arguments of the crate's own kernels. src/shim/abi/ says what each field means.
#pragma once

#include "../nvshmem_rs/base.cuh"

namespace nvshmem_rs::shim {

struct Transfer {
    uint64_t dst;
    uint64_t src;
    uint64_t rows;
    uint64_t row_bytes;
    uint64_t dst_pitch;
    uint64_t src_pitch;
    uint64_t signal;
    uint64_t signal_value;
    int32_t signal_op;
    int32_t pe;
    uint32_t get;
    uint32_t complete;
    uint32_t fence;
};

struct CopyRows {
    uint64_t dst;
    uint64_t src;
    uint64_t rows;
    uint64_t row_bytes;
    uint64_t dst_pitch;
    uint64_t src_pitch;
    uint32_t fence;
};

enum class AtomicKind : uint32_t { Fetch, Swap, CompareSwap, Add, And, Or, Xor, Store, AddFloat };

struct AtomicCall {
    uint64_t target;
    uint64_t old;
    uint64_t operand;
    uint64_t expected;
    AtomicKind kind;
    uint32_t bytes;
    int32_t pe;
    uint32_t fence;
};

struct SignalCall {
    uint64_t signal;
    uint64_t value;
    int32_t op;  // `operator` in Rust
    int32_t pe;
    uint32_t fence;
    uint32_t complete;
};

enum class Element : uint32_t { I8, I16, I32, I64, U8, U16, U32, U64, F16, Bf16, F32, F64 };
enum class Operator : uint32_t {
    Sum,
    Product,
    Min,
    Max,
    And,
    Or,
    Xor,
    Average,
    MinLocated,
    MaxLocated,
};

enum class CollectiveKind : uint32_t {
    Barrier,
    Sync,
    Broadcast,
    AllGather,
    AllToAll,
    AllReduce,
    ReduceScatter,
    Reduce,
    Gather,
    Scatter,
    InclusiveScan,
    ExclusiveScan,
};

struct Collective {
    uint64_t dst;
    uint64_t src;
    uint64_t bytes;
    CollectiveKind kind;
    Element element;
    Operator op;  // `operator` in Rust
    uint32_t root;
};

struct ScopedCollective {
    Collective call;
    int32_t team;
};

enum class Finish : uint32_t { Result, ToIntegers, FromIntegers };

struct Fold {
    Collective call;
    uint64_t pitch;
    uint64_t identity;
    uint32_t parts;
    uint32_t members;
    Finish finish;
};

constexpr size_t MAX_DIRECT_MEMBERS = 32;
constexpr size_t DIRECT_THREADS = 512;
constexpr size_t WORD_THREADS = 256;
constexpr size_t DIGEST_BITS = 62;

struct SequenceState {
    uint64_t never;
    uint32_t broken;
    uint32_t blocks;
};

struct PeerRecord {
    uint64_t greetings[2];
    uint64_t sent;
    uint64_t received;
};

struct Difference {
    uint64_t ours;
    uint64_t theirs;
    uint64_t pe;
};

struct Greeting {
    uint64_t state;
    uint64_t difference;
    uint64_t digest;
    int32_t pe;
    uint32_t fence;
};

struct Gate {
    Greeting greeting;
    uint32_t turns;
    uint32_t holds;
    int32_t to[MAX_DIRECT_MEMBERS];
    int32_t from[MAX_DIRECT_MEMBERS];
};

struct Member {
    uint64_t offset;
    int32_t pe;
    uint32_t slot;
};

struct Ranks {
    uint32_t first;
    uint32_t end;
};

struct Flow {
    uint64_t src_pitch;
    uint64_t dst_pitch;
    uint64_t identity;
    uint32_t part_bytes;
    Ranks to;
    Ranks from;
    Ranks served;
    Ranks collected;
    uint32_t folds;
    uint32_t shared;
};

struct DirectCollective {
    Collective call;
    Greeting greeting;
    Flow flow;
    uint64_t slots;
    uint32_t slot_bytes;
    uint32_t area;
    uint32_t area_bytes;
    uint32_t rank;
    uint32_t size;
    uint32_t greets;
    uint32_t waits_first;
    Member members[MAX_DIRECT_MEMBERS];
};

enum class PieceKind : uint16_t { Copy, Put, Get, SignalSet, SignalAdd };

struct Piece {
    uint64_t dst;
    uint64_t src;
    int32_t pe;
    uint16_t bytes;
    PieceKind kind;
};

struct BatchCall {
    uint64_t pieces;
    uint32_t transfers;
    uint32_t signals;
    uint32_t networked;
    uint32_t posts_signals;
    uint32_t fence;
};

// What `nvshmem_rs_device_watch` does for a kernel in Rust.
enum class Watch : uint32_t { WaitAll, WaitAny, TestAll, TestAny, WaitSome, TestSome };

}  // namespace nvshmem_rs::shim
