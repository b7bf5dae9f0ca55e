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

// A pack that is aligned as Rust's `[u32; 4]` is.
struct Words {
    uint32_t at[4];
};

template <class T>
NVSHMEM_RS_INLINE T from_bits(uint64_t bits) {
    return detail::bit_cast<T>(detail::Word<sizeof(T)>(bits));
}

__device__ struct {
    unsigned claimed;
    char file[256];
    char text[256];
} failure;

// Lets one thread through, to report. A trap from any other would cut it short.
NVSHMEM_RS_INLINE void claim_failure() {
    while (atomicExch(&failure.claimed, 1) != 0) __nanosleep(1000000);
}

// Copies as much of a Rust string's end as fits, and terminates it.
template <size_t Size>
NVSHMEM_RS_INLINE void copy_text(char (&to)[Size], const char* text, uint32_t length) {
    const uint32_t count = length < Size ? length : Size - 1;
#pragma unroll 1
    for (uint32_t i = 0; i < count; ++i) to[i] = text[length - count + i];
    to[count] = 0;
}

// Calls `visit(T{})` with the type of a watched integer.
template <class Visit>
NVSHMEM_RS_INLINE size_t with_watched(Element element, Visit visit) {
    switch (element) {
        case Element::I16: return visit(int16_t{});
        case Element::I32: return visit(int32_t{});
        case Element::I64: return visit(int64_t{});
        case Element::U16: return visit(uint16_t{});
        case Element::U32: return visit(uint32_t{});
        default: return visit(uint64_t{});
    }
}

template <class Watched>
NVSHMEM_RS_INLINE size_t run(Watch kind, Watched watched) {
    switch (kind) {
        case Watch::WaitAll: watched.wait_until_all(); return 1;
        case Watch::WaitAny: return watched.wait_until_any();
        case Watch::TestAll: return watched.test_all();
        default: return watched.test_any();
    }
}

template <class Watched>
NVSHMEM_RS_INLINE size_t run(Watch kind, Watched watched, size_t* indices) {
    if (kind == Watch::WaitSome) return watched.wait_until_some(indices);
    return kind == Watch::TestSome ? watched.test_some(indices) : run(kind, watched);
}

}  // namespace

// `Module::load` sets it to what `codes::Refused` describes.
__constant__ uint32_t nvshmem_rs_refused;

// Prints `text` through `format`, or three numbers if `text` is null, then traps. Every kernel can
// reach this, so it keeps its strings in global memory and needs few registers.
SHIM(void, fail)(const char* file, uint32_t file_length, uint32_t line, const char* format,
                 const char* text, uint32_t text_length, uint64_t a, uint64_t b, uint64_t c) {
    claim_failure();
    copy_text(failure.file, file, file_length);
    copy_text(failure.text, text, text_length);
    printf(format, my_pe(), failure.file, line, text != nullptr ? uint64_t(failure.text) : a, b, c);
    __trap();
}

SHIM(void, global_exit)(int status) {
    claim_failure();
    global_exit(status);
}

SHIM(char*, dynamic_shared)() {
    extern __shared__ __align__(16) char nvshmem_rs_dynamic[];
    return nvshmem_rs_dynamic;
}

SHIM(uint32_t, refused)() { return nvshmem_rs_refused; }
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
    return with_watched(element, [&](auto zero) {
        using T = decltype(zero);
        return run(kind, watch(Span<T>(static_cast<T*>(at), n), how, T(value)));
    });
}

SHIM(size_t, watch_set)(Watch kind, Element element, void* at, size_t n, Compare how,
                        uint64_t value, void* values, const int* status, size_t* indices) {
    return with_watched(element, [&](auto zero) {
        using T = decltype(zero);
        const Span<T> span(static_cast<T*>(at), n);
        if (values == nullptr) return run(kind, watch(span, how, T(value)).skip(status), indices);
        return run(kind, watch_each(span, how, static_cast<T*>(values)).skip(status), indices);
    });
}

SHIM(void, multicast_store)(int team, detail::Pack* dst, uint64_t low, uint64_t high) {
    detail::store_on_all(TeamHandle(team), dst, detail::bit_cast<detail::Pack>(ulonglong2{low, high}));
}

SHIM(void, multicast_load)(int team, detail::Pack* src, Element element, Operator op, Words* out) {
    using detail::Pack;
    const auto at_once = [&](const Pack* all, Pack& total) {
        bool done = false;
        dispatch(element, op, [&](auto zero, auto how) {
            done = detail::multimem_load<decltype(how), decltype(zero)>(all, total);
        });
        return done;
    };
    const auto combine = [&](Pack a, Pack b) { return combine_packs(a, b, element, op); };
    *out = detail::bit_cast<Words>(detail::load_from_all(TeamHandle(team), src, at_once, combine));
}

// A function of floats, on their bits.
#define MATHS(name, T, parameters, ...)                                           \
    SHIM(uint64_t, name##_##T) parameters {                                       \
        const auto number = [](uint64_t bits) { return from_bits<T>(bits); };     \
        return detail::bits<T>(name(__VA_ARGS__));                                \
    }
#define UNARY(name)                              \
    MATHS(name, float, (uint64_t x), number(x)) \
    MATHS(name, double, (uint64_t x), number(x))
#define BINARY(name)                                                    \
    MATHS(name, float, (uint64_t x, uint64_t y), number(x), number(y)) \
    MATHS(name, double, (uint64_t x, uint64_t y), number(x), number(y))
UNARY(exp)
UNARY(exp2)
UNARY(log)
UNARY(log2)
UNARY(sin)
UNARY(cos)
UNARY(tanh)
UNARY(erf)
BINARY(pow)
BINARY(atan2)

#if NVSHMEM_RS_HAS_3_7
SHIM(void, flush_thread)() { flush<Thread>(); }
SHIM(void, flush_warp)() { flush<Warp>(); }
SHIM(void, flush_block)() { flush<Block>(); }

SHIM(uint64_t, add_float)(Element element, uint32_t fetch, void* word, uint64_t operand, int pe) {
    const auto add = [&](auto zero) -> uint64_t {
        using T = decltype(zero);
        const Remote<T> target = Span<T>(static_cast<T*>(word), 1).at(pe);
        if (fetch) return detail::bits(atomic_fetch_add(target, 0, from_bits<T>(operand)));
        atomic_add(target, 0, from_bits<T>(operand));
        return 0;
    };
    return element == Element::F16 ? add(__half{}) : element == Element::F32 ? add(0.f) : add(0.);
}
#endif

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
    SHIM(void, collective_maxloc_##suffix)(int team, char* dst, char* src, size_t bytes) {        \
        detail::all_reduce_bytes<S>(TeamHandle(team), dst, src, bytes, detail::KeepGreater{});    \
    }                                                                                             \
    SHIM(void, collective_##suffix)(int team, CollectiveKind kind, uint64_t dst, uint64_t src,    \
                                    size_t bytes, Element element, Operator op, uint32_t root) {  \
        collective<S>(TeamHandle(team), Collective{dst, src, bytes, kind, element, op, root});    \
    }
SCOPED(thread, Thread)
SCOPED(warp, Warp)
SCOPED(block, Block)
