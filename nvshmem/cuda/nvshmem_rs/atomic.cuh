// Atomic operations on one element of 32 or 64 bits, on any PE. Each is made by one thread.
//
// Integers go through the library's unsigned forms: it has no signed 64-bit add, and its `long` swap
// and `unsigned long` add touch only 32 bits.
#pragma once

#include "span.cuh"

namespace nvshmem_rs {
namespace detail {

template <class T>
NVSHMEM_RS_INLINE Word<sizeof(T)>* atomic_value(Remote<T> target, size_t index) {
    static_assert(is_number<T> && sizeof(T) >= 4, "atomics take numbers of 32 or 64 bits");
    return reinterpret_cast<Word<sizeof(T)>*>(target.address(index));
}

template <class T>
NVSHMEM_RS_INLINE Word<sizeof(T)>* atomic_integer(Remote<T> target, size_t index) {
    static_assert(is_integer<T>, "this atomic takes integers only");
    return atomic_value(target, index);
}

template <class T>
NVSHMEM_RS_INLINE Word<sizeof(T)> bits(T value) {
    return bit_cast<Word<sizeof(T)>>(value);
}

#define NVSHMEM_RS_BY_WIDTH(name)                                        \
    template <class... Rest>                                             \
    NVSHMEM_RS_INLINE auto word_##name(uint32_t* target, Rest... rest) { \
        return nvshmem_uint32_atomic_##name(target, rest...);            \
    }                                                                    \
    template <class... Rest>                                             \
    NVSHMEM_RS_INLINE auto word_##name(uint64_t* target, Rest... rest) { \
        return nvshmem_uint64_atomic_##name(target, rest...);            \
    }
NVSHMEM_RS_BY_WIDTH(fetch)
NVSHMEM_RS_BY_WIDTH(compare_swap)
NVSHMEM_RS_BY_WIDTH(add)
NVSHMEM_RS_BY_WIDTH(fetch_add)

// Returns the old value, if `Fetch` asks for it.
template <bool Fetch, class T>
NVSHMEM_RS_INLINE T add(Remote<T> target, size_t index, T value) {
    const int pe = target.pe();
    if constexpr (is_same<T, __half> || is_same<T, float> || is_same<T, double>) {
        static_assert(has_3_7<T>, "atomic addition of floats needs NVSHMEM 3.7 or later");
#if NVSHMEM_RS_HAS_3_7
#define NVSHMEM_RS_ADD(name, type)                                                        \
    if constexpr (is_same<T, type>) {                                                     \
        T* const word = target.address(index);                                            \
        if constexpr (Fetch) value = nvshmemx_##name##_atomic_fetch_add(word, value, pe); \
        if constexpr (!Fetch) nvshmemx_##name##_atomic_add(word, value, pe);              \
    }
        NVSHMEM_RS_ADD(half, __half)
        NVSHMEM_RS_ADD(float, float)
        NVSHMEM_RS_ADD(double, double)
#undef NVSHMEM_RS_ADD
#endif
    } else if constexpr (Fetch) {
        value = bit_cast<T>(word_fetch_add(atomic_integer(target, index), bits(value), pe));
    } else {
        word_add(atomic_integer(target, index), bits(value), pe);
    }
    return value;
}

}  // namespace detail

// Defines an operation that returns nothing, and its twin that returns the old value.
#define NVSHMEM_RS_ATOMIC(plain, fetching, word)                                               \
    namespace detail {                                                                         \
    NVSHMEM_RS_BY_WIDTH(plain)                                                                 \
    NVSHMEM_RS_BY_WIDTH(fetching)                                                              \
    }                                                                                          \
    template <class T>                                                                         \
    NVSHMEM_RS_INLINE void atomic_##plain(Remote<T> target, size_t index,                      \
                                          detail::Value<T> value) {                            \
        detail::word_##plain(detail::word(target, index), detail::bits(value), target.pe());   \
    }                                                                                          \
    template <class T>                                                                         \
    NVSHMEM_RS_INLINE T atomic_##fetching(Remote<T> target, size_t index,                      \
                                          detail::Value<T> value) {                            \
        return detail::bit_cast<T>(detail::word_##fetching(detail::word(target, index),        \
                                                           detail::bits(value), target.pe())); \
    }

// atomic_set and atomic_swap: (target, index, value), for integers and floats.
NVSHMEM_RS_ATOMIC(set, swap, atomic_value)
// atomic_and and atomic_fetch_and, and so on: (target, index, value), for integers.
NVSHMEM_RS_ATOMIC(and, fetch_and, atomic_integer)
NVSHMEM_RS_ATOMIC(or, fetch_or, atomic_integer)
NVSHMEM_RS_ATOMIC(xor, fetch_xor, atomic_integer)
#undef NVSHMEM_RS_ATOMIC
#undef NVSHMEM_RS_BY_WIDTH

// Adds to an integer, wrapping. From NVSHMEM 3.7 it also takes half, float and double, which over a
// network need the ibrc transport.
template <class T>
NVSHMEM_RS_INLINE void atomic_add(Remote<T> target, size_t index, detail::Value<T> value) {
    detail::add<false>(target, index, value);
}

// An `atomic_add` that returns the old value.
template <class T>
NVSHMEM_RS_INLINE T atomic_fetch_add(Remote<T> target, size_t index, detail::Value<T> value) {
    return detail::add<true>(target, index, value);
}

// Reads an integer or a float.
template <class T>
NVSHMEM_RS_INLINE T atomic_fetch(Remote<T> target, size_t index) {
    return detail::bit_cast<T>(
        detail::word_fetch(detail::atomic_value(target, index), target.pe()));
}

// Stores `value` if the integer equals `expected`. Returns the old value either way.
template <class T>
NVSHMEM_RS_INLINE T atomic_compare_swap(Remote<T> target, size_t index, detail::Value<T> expected,
                                        detail::Value<T> value) {
    return detail::bit_cast<T>(detail::word_compare_swap(detail::atomic_integer(target, index),
                                                         detail::bits(expected),
                                                         detail::bits(value), target.pe()));
}

// Adds 1.
template <class T>
NVSHMEM_RS_INLINE void atomic_increment(Remote<T> target, size_t index) {
    atomic_add(target, index, 1);
}

// Adds 1 and returns the old value.
template <class T>
NVSHMEM_RS_INLINE T atomic_fetch_increment(Remote<T> target, size_t index) {
    return atomic_fetch_add(target, index, 1);
}

}  // namespace nvshmem_rs
