// The arguments of the crate's own kernels. src/shim/abi.rs says what each field means.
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
};
static_assert(sizeof(Transfer) == 80);

struct CopyRows {
    uint64_t dst;
    uint64_t src;
    uint64_t rows;
    uint64_t row_bytes;
    uint64_t dst_pitch;
    uint64_t src_pitch;
};
static_assert(sizeof(CopyRows) == 48);

enum class AtomicKind : uint32_t { Fetch, Swap, CompareSwap, Add, And, Or, Xor, Store };

struct AtomicCall {
    uint64_t target;
    uint64_t old;
    uint64_t operand;
    uint64_t expected;
    AtomicKind kind;
    uint32_t bytes;
    int32_t pe;
    uint32_t padding;
};
static_assert(sizeof(AtomicCall) == 48);

struct SignalCall {
    uint64_t signal;
    uint64_t value;
    int32_t op;  // `operator` in Rust
    int32_t pe;
    uint32_t fence;
    uint32_t complete;
};
static_assert(sizeof(SignalCall) == 32);

struct CopySignal {
    uint64_t dst;
    uint64_t src;
    uint64_t bytes;
    uint64_t finished;
    SignalCall signal;
};
static_assert(sizeof(CopySignal) == 64);

struct WaitCall {
    uint64_t elements;
    uint64_t len;
    uint64_t values;
    uint64_t value;
    int32_t compare;
    uint32_t element;
};
static_assert(sizeof(WaitCall) == 40);

enum class CollectiveKind : uint32_t {
    Barrier,
    Sync,
    Broadcast,
    AllGather,
    AllToAll,
    AllReduce,
    ReduceScatter,
};

struct Collective {
    uint64_t dst;
    uint64_t src;
    uint64_t bytes;
    CollectiveKind kind;
    uint32_t element;
    uint32_t op;  // `operator` in Rust
    uint32_t root;
};
static_assert(sizeof(Collective) == 40);

struct ScopedCollective {
    Collective call;
    int32_t team;
    uint32_t padding;
};
static_assert(sizeof(ScopedCollective) == 48);

constexpr size_t MAX_DIRECT_MEMBERS = 32;
constexpr size_t SMALL_BYTES = 4096;
constexpr size_t SMALL_TOTAL_BYTES = 32768;
constexpr size_t SLOT_HEADER_BYTES = 128;
constexpr size_t SLOT_BYTES = SLOT_HEADER_BYTES + 4 * SMALL_BYTES;

struct Member {
    uint64_t offset;
    int32_t pe;
    uint32_t slot;
};
static_assert(sizeof(Member) == 16);

struct DirectCollective {
    Collective call;
    uint64_t state;
    uint32_t rank;
    uint32_t size;
    uint32_t enter;
    uint32_t leave;
    Member members[MAX_DIRECT_MEMBERS];
};
static_assert(sizeof(DirectCollective) == 576);

enum class PieceKind : uint16_t { Copy, Put, Get, SignalSet, SignalAdd };

struct Piece {
    uint64_t dst;
    uint64_t src;
    int32_t pe;
    uint16_t bytes;
    PieceKind kind;
};
static_assert(sizeof(Piece) == 24);

struct BatchCall {
    uint64_t pieces;
    uint32_t transfers;
    uint32_t signals;
    uint32_t networked;
    uint32_t settle;
};
static_assert(sizeof(BatchCall) == 24);

}  // namespace nvshmem_rs::shim
