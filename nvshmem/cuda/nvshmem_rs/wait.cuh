// Waits and tests on this PE's integers of 16, 32 or 64 bits. Each is made by one thread, which
// afterwards sees whatever was delivered before the value that it saw.
#pragma once

#include "span.cuh"

namespace nvshmem_rs {

// A condition, with the watched element on the left and the given value on the right.
enum class Compare : int {
    Eq = NVSHMEM_CMP_EQ,
    Ne = NVSHMEM_CMP_NE,
    Gt = NVSHMEM_CMP_GT,
    Le = NVSHMEM_CMP_LE,
    Lt = NVSHMEM_CMP_LT,
    Ge = NVSHMEM_CMP_GE,
};

// What `wait_until_any` and `test_any` return when they have no index to give.
constexpr size_t no_index = ~size_t(0);

namespace detail {

// The library's functions for one type.
template <bool Signed, size_t Bytes>
struct Waits;

#define NVSHMEM_RS_WAITS(name, type)                                                        \
    template <>                                                                             \
    struct Waits<cuda::std::is_signed<type>::value, sizeof(type)> {                         \
        static NVSHMEM_RS_INLINE void wait_all(void* at, size_t n, int how, type value) {   \
            nvshmem_##name##_wait_until_all((type*)at, n, nullptr, how, value);             \
        }                                                                                   \
        static NVSHMEM_RS_INLINE size_t wait_any(void* at, size_t n, int how, type value) { \
            return nvshmem_##name##_wait_until_any((type*)at, n, nullptr, how, value);      \
        }                                                                                   \
        static NVSHMEM_RS_INLINE bool test_all(void* at, size_t n, int how, type value) {   \
            return nvshmem_##name##_test_all((type*)at, n, nullptr, how, value) != 0;       \
        }                                                                                   \
        static NVSHMEM_RS_INLINE size_t test_any(void* at, size_t n, int how, type value) { \
            return nvshmem_##name##_test_any((type*)at, n, nullptr, how, value);            \
        }                                                                                   \
    };
NVSHMEM_RS_WAITS(short, short)
NVSHMEM_RS_WAITS(ushort, unsigned short)
NVSHMEM_RS_WAITS(int32, int32_t)
NVSHMEM_RS_WAITS(uint32, uint32_t)
NVSHMEM_RS_WAITS(int64, int64_t)
NVSHMEM_RS_WAITS(uint64, uint64_t)
#undef NVSHMEM_RS_WAITS

template <class T>
struct WaitsOn : Waits<cuda::std::is_signed<T>::value, sizeof(T)> {
    static_assert(is_integer<T> && sizeof(T) >= 2, "waits take integers of 16, 32 or 64 bits");
};

}  // namespace detail

// Waits until each element has met the condition. `span.element(i)` watches one.
template <class T>
NVSHMEM_RS_INLINE void wait_until(Span<T> span, Compare how, detail::Value<T> value) {
    detail::WaitsOn<T>::wait_all(span.data(), span.size(), int(how), value);
}

// Waits until some element meets the condition, and returns its index (`no_index` if empty).
template <class T>
NVSHMEM_RS_INLINE size_t wait_until_any(Span<T> span, Compare how, detail::Value<T> value) {
    return detail::WaitsOn<T>::wait_any(span.data(), span.size(), int(how), value);
}

// Whether every element meets the condition.
template <class T>
NVSHMEM_RS_INLINE bool test(Span<T> span, Compare how, detail::Value<T> value) {
    return detail::WaitsOn<T>::test_all(span.data(), span.size(), int(how), value);
}

// The index of some element that meets the condition, or `no_index`.
template <class T>
NVSHMEM_RS_INLINE size_t test_any(Span<T> span, Compare how, detail::Value<T> value) {
    return detail::WaitsOn<T>::test_any(span.data(), span.size(), int(how), value);
}

}  // namespace nvshmem_rs
