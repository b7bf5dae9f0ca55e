// The device functions that the nvshmem-device crate calls, linked only with kernels written in
// Rust. Arguments are scalars of 32 or 64 bits, on whose passing rustc and nvcc agree. Rust has
// checked them.
#include "shims/calls.cuh"

using namespace nvshmem_rs;
using namespace nvshmem_rs::shim;

#define SHIM(result, name) extern "C" __device__ result nvshmem_rs_device_##name

namespace {

NVSHMEM_RS_INLINE Remote<char> remote(char* address, size_t bytes, int pe) {
    return Span<char>(address, bytes).at(pe);
}

__device__ struct {
    unsigned claimed;
    char file[256];
    char text[256];
} failure;

// Copies as much of a Rust string's end as fits, and terminates it.
template <size_t Size>
NVSHMEM_RS_INLINE void copy_text(char (&to)[Size], const char* text, uint32_t length) {
    const uint32_t count = length < Size ? length : Size - 1;
#pragma unroll 1
    for (uint32_t i = 0; i < count; ++i) to[i] = text[length - count + i];
    to[count] = 0;
}

template <class T>
NVSHMEM_RS_INLINE size_t watch(Watch kind, void* address, size_t count, Compare how, T value) {
    const Span<T> span(static_cast<T*>(address), count);
    switch (kind) {
        case Watch::WaitAll: wait_until(span, how, value); return 1;
        case Watch::WaitAny: return wait_until_any(span, how, value);
        case Watch::TestAll: return test(span, how, value);
        default: return test_any(span, how, value);
    }
}

}  // namespace

// Prints `text` through `format`, or three numbers if `text` is null, then traps. Every kernel can
// reach this, so it keeps its strings in global memory and needs few registers.
SHIM(void, fail)(const char* file, uint32_t file_length, uint32_t line, const char* format,
                 const char* text, uint32_t text_length, uint64_t a, uint64_t b, uint64_t c) {
    // One thread reports. A trap from any other would cut it short.
    while (atomicExch(&failure.claimed, 1) != 0) __nanosleep(1000000);
    copy_text(failure.file, file, file_length);
    copy_text(failure.text, text, text_length);
    printf(format, my_pe(), failure.file, line, text != nullptr ? uint64_t(failure.text) : a, b, c);
    __trap();
}

SHIM(int, my_pe)() { return my_pe(); }
SHIM(int, n_pes)() { return n_pes(); }
SHIM(int, team_size)(int team) { return TeamHandle(team).size(); }
SHIM(int, team_rank)(int team) { return TeamHandle(team).rank(); }
SHIM(int, team_pe)(int team, int rank) { return TeamHandle(team).pe(rank); }
SHIM(int, team_rank_of)(int team, int pe) { return TeamHandle(team).rank_of(pe); }
SHIM(char*, peer_pointer)(char* address, int pe) { return remote(address, 0, pe).peer_pointer(); }
SHIM(void, fence)() { fence(); }
SHIM(void, quiet)() { quiet(); }

SHIM(void, put_word)(char* dst, uint64_t word, uint32_t bytes, int pe) {
    store_word(uint64_t(dst), word, bytes, pe);
}

SHIM(uint64_t, get_word)(char* src, uint32_t bytes, int pe) {
    switch (bytes) {
        case 1: return detail::get_word(reinterpret_cast<uint8_t*>(src), pe);
        case 2: return detail::get_word(reinterpret_cast<uint16_t*>(src), pe);
        case 4: return detail::get_word(reinterpret_cast<uint32_t*>(src), pe);
        default: return detail::get_word(reinterpret_cast<uint64_t*>(src), pe);
    }
}

SHIM(uint64_t, atomic)(AtomicKind kind, uint32_t fetch, void* target, uint32_t bytes,
                       uint64_t operand, uint64_t expected, int pe) {
    if (bytes == 4) {
        return atomic<uint32_t>(kind, fetch, static_cast<uint32_t*>(target), operand, expected, pe);
    }
    return atomic<uint64_t>(kind, fetch, static_cast<uint64_t*>(target), operand, expected, pe);
}

SHIM(void, signal)(uint64_t* word, int op, uint64_t value, int pe) {
    signal(SignalSpan(word, 1).at(pe), 0, Update{op, value});
}

SHIM(uint64_t, fetch_signal)(uint64_t* word) { return fetch_signal(SignalSpan(word, 1), 0); }

SHIM(void, wait_signal)(uint64_t* word, Compare how, uint64_t value) {
    wait_signal(SignalSpan(word, 1), 0, how, value);
}

SHIM(size_t, watch)(Watch kind, Element element, void* at, size_t n, Compare how, uint64_t value) {
    switch (element) {
        case Element::I16: return watch<int16_t>(kind, at, n, how, value);
        case Element::I32: return watch<int32_t>(kind, at, n, how, value);
        case Element::I64: return watch<int64_t>(kind, at, n, how, value);
        case Element::U16: return watch<uint16_t>(kind, at, n, how, value);
        case Element::U32: return watch<uint32_t>(kind, at, n, how, value);
        default: return watch<uint64_t>(kind, at, n, how, value);
    }
}

// A function for each operation and scope, so that a kernel pays registers only for what it calls.
#define PUT(name, suffix, S)                                                  \
    SHIM(void, name##_##suffix)(char* dst, char* src, size_t bytes, int pe) { \
        name<S>(remote(dst, bytes, pe), src);                                 \
    }
#define GET(name, suffix, S)                                                  \
    SHIM(void, name##_##suffix)(char* dst, char* src, size_t bytes, int pe) { \
        name<S>(dst, remote(src, bytes, pe));                                 \
    }
#define PUT_SIGNAL(name, suffix, S)                                                         \
    SHIM(void, name##_##suffix)(char* dst, char* src, size_t bytes, int pe, uint64_t* word, \
                                int op, uint64_t value) {                                   \
        name<S>(remote(dst, bytes, pe), src, SignalSpan(word, 1), 0, Update{op, value});    \
    }
#define SCOPED(suffix, S)                                                                         \
    PUT(put, suffix, S)                                                                           \
    PUT(put_nbi, suffix, S)                                                                       \
    GET(get, suffix, S)                                                                           \
    GET(get_nbi, suffix, S)                                                                       \
    PUT_SIGNAL(put_signal, suffix, S)                                                             \
    PUT_SIGNAL(put_signal_nbi, suffix, S)                                                         \
    SHIM(void, barrier_##suffix)(int team) { barrier<S>(TeamHandle(team)); }                      \
    SHIM(void, sync_##suffix)(int team) { sync<S>(TeamHandle(team)); }                            \
    SHIM(void, collective_##suffix)(int team, CollectiveKind kind, uint64_t dst, uint64_t src,    \
                                    size_t bytes, Element element, Operator op, uint32_t root) {  \
        collective<S>(TeamHandle(team), Collective{dst, src, bytes, kind, element, op, root});    \
    }
SCOPED(thread, Thread)
SCOPED(warp, Warp)
SCOPED(block, Block)
