// Loads and stores of 16 bytes that reach every member of a team. Each is made by one thread, and
// neither synchronises. NVLink does it in one instruction where it can, and otherwise each member
// gets a put or a get.
#pragma once

#include "combine.cuh"
#include "transfer.cuh"

// The emulator, which is given the library's declarations alone, has no `multimem` instructions.
#if __CUDA_ARCH__ >= 900 && !defined(NVSHMEM_HOSTLIB_ONLY) && \
    __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1202
#define NVSHMEM_RS_MULTIMEM 1
#else
#define NVSHMEM_RS_MULTIMEM 0
#endif

namespace nvshmem_rs {

// As many elements as make 16 bytes.
template <class T>
struct alignas(16) Wide {
    static_assert(16 % sizeof(T) == 0, "a multicast moves 16 bytes");
    T at[16 / sizeof(T)];
};

namespace detail {

// Combines a pack of every member into `total`, and says whether there is an instruction for that.
template <class Op, class T>
NVSHMEM_RS_INLINE bool multimem_load(const Pack* from, Pack& total) {
#if NVSHMEM_RS_MULTIMEM
#define NVSHMEM_RS_LOAD(how, ...) \
    asm volatile("multimem.ld_reduce.relaxed.sys.global." how : __VA_ARGS__ : "memory")
#define NVSHMEM_RS_VECTOR(Type, Operator, how)                                             \
    if constexpr (is_same<T, Type> && is_same<Op, Operator>) {                             \
        NVSHMEM_RS_LOAD(how " {%0, %1, %2, %3}, [%4];", "=r"(total.x), "=r"(total.y),      \
                        "=r"(total.z), "=r"(total.w) : "l"(from));                         \
        return true;                                                                       \
    }
#define NVSHMEM_RS_WORDS(applies, Operator, how)                                           \
    if constexpr ((applies) && is_same<Op, Operator> && sizeof(T) >= 4) {                  \
        Wide<Word<sizeof(T)>> words;                                                       \
        const auto* word = reinterpret_cast<const Word<sizeof(T)>*>(from);                 \
        for (auto& to : words.at) {                                                        \
            if constexpr (sizeof(T) == 4) {                                                \
                NVSHMEM_RS_LOAD(how "32 %0, [%1];", "=r"(to) : "l"(word++));               \
            } else {                                                                       \
                NVSHMEM_RS_LOAD(how "64 %0, [%1];", "=l"(to) : "l"(word++));               \
            }                                                                              \
        }                                                                                  \
        total = bit_cast<Pack>(words);                                                     \
        return true;                                                                       \
    }
    constexpr bool is_unsigned = is_integer<T> && !cuda::std::is_signed<T>::value;
    // Its minimum and maximum of floats pass over a NaN.
    NVSHMEM_RS_VECTOR(float, Sum, "add.v4.f32")
    NVSHMEM_RS_VECTOR(__half, Sum, "add.acc::f32.v4.f16x2")
    NVSHMEM_RS_VECTOR(__nv_bfloat16, Sum, "add.acc::f32.v4.bf16x2")
    NVSHMEM_RS_WORDS((is_same<T, double>), Sum, "add.f")
    NVSHMEM_RS_WORDS(is_integer<T>, Sum, "add.u")
    NVSHMEM_RS_WORDS(is_unsigned, Min, "min.u")
    NVSHMEM_RS_WORDS(is_unsigned, Max, "max.u")
    NVSHMEM_RS_WORDS(is_integer<T> && !is_unsigned, Min, "min.s")
    NVSHMEM_RS_WORDS(is_integer<T> && !is_unsigned, Max, "max.s")
    NVSHMEM_RS_WORDS(is_integer<T>, And, "and.b")
    NVSHMEM_RS_WORDS(is_integer<T>, Or, "or.b")
    NVSHMEM_RS_WORDS(is_integer<T>, Xor, "xor.b")
#undef NVSHMEM_RS_WORDS
#undef NVSHMEM_RS_VECTOR
#undef NVSHMEM_RS_LOAD
#endif
    return false;
}

// The address through which `multimem` reaches a team's copies of a pack, or null.
NVSHMEM_RS_INLINE Pack* multicast_address(TeamHandle team, const Pack* pack) {
    return NVSHMEM_RS_MULTIMEM ? static_cast<Pack*>(nvshmemx_mc_ptr(team.raw(), pack)) : nullptr;
}

NVSHMEM_RS_INLINE void store_on_all(TeamHandle team, Pack* dst, Pack pack) {
#if NVSHMEM_RS_MULTIMEM
    if (Pack* const all = multicast_address(team, dst)) {
        asm volatile("multimem.st.relaxed.sys.global.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(all),
                     "r"(pack.x), "r"(pack.y), "r"(pack.z), "r"(pack.w)
                     : "memory");
        return;
    }
#endif
    for (int rank = 0; rank < team.size(); ++rank) {
        put_value(Span<Pack>(dst, 1).at(team.pe(rank)), 0, pack);
    }
}

// `at_once` is a `multimem_load`, and `combine` does the same for two packs.
template <class AtOnce, class Combine>
NVSHMEM_RS_INLINE Pack load_from_all(TeamHandle team, const Pack* src, AtOnce at_once,
                                     Combine combine) {
    Pack total{};
    const Pack* const all = multicast_address(team, src);
    if (all != nullptr && at_once(all, total)) return total;
    for (int rank = 0; rank < team.size(); ++rank) {
        const Pack next = get_value(Span<const Pack>(src, 1).at(team.pe(rank)), 0);
        total = rank == 0 ? next : combine(total, next);
    }
    return total;
}

template <class T>
NVSHMEM_RS_INLINE Pack* pack_at(Span<T> span, size_t index) {
    constexpr size_t count = sizeof(Pack) / sizeof(T);
    return const_cast<Pack*>(span.slice(index * count, count).template cast<const Pack>().data());
}

}  // namespace detail

// Writes the `index`th 16 bytes of `dst` on every member. `quiet` or a barrier delivers them.
template <class T>
NVSHMEM_RS_INLINE void multicast_store(TeamHandle team, Span<T> dst, size_t index, Wide<T> values) {
    detail::store_on_all(team, detail::pack_at(dst, index), detail::bit_cast<detail::Pack>(values));
}

// Reads the `index`th 16 bytes of `src` on every member and combines them, in an unspecified order.
template <class Op, class T>
NVSHMEM_RS_INLINE auto multicast_load(TeamHandle team, Op, Span<T> src, size_t index) {
    using namespace detail;
    const auto at_once = [](const Pack* all, Pack& total) {
        return multimem_load<Op, Value<T>>(all, total);
    };
    return bit_cast<Wide<Value<T>>>(
        load_from_all(team, pack_at(src, index), at_once, CombinePacks<Op, Value<T>>{}));
}

}  // namespace nvshmem_rs
