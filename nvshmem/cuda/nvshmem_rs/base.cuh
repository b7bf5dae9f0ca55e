// The library's headers, the debug checks and the type classes that the other parts share.
#pragma once

#include "nvrtc.cuh"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <nvshmem.h>
#include <nvshmemx.h>
#include <cuda/std/type_traits>

#define NVSHMEM_RS_INLINE __device__ __forceinline__

#ifdef NVSHMEM_RS_DEBUG
#define NVSHMEM_RS_CHECK(condition, message, ...)                                  \
    do {                                                                           \
        if (!(condition)) {                                                        \
            printf("nvshmem: PE %d: " message "\n", nvshmem_my_pe(), __VA_ARGS__); \
            __trap();                                                              \
        }                                                                          \
    } while (0)
#else
#define NVSHMEM_RS_CHECK(condition, message, ...) ((void)0)
#endif

#define NVSHMEM_RS_HAS_3_7 (NVSHMEM_VENDOR_MAJOR_VERSION > 3 || NVSHMEM_VENDOR_MINOR_VERSION >= 7)

namespace nvshmem_rs::detail {

// It has a parameter so that an assertion fails only where its template is used.
template <class>
constexpr bool has_3_7 = NVSHMEM_RS_HAS_3_7;

template <class A, class B>
constexpr bool is_same = cuda::std::is_same<A, B>::value;

template <class T>
constexpr bool is_integer = cuda::std::is_integral<T>::value && !is_same<T, bool> && sizeof(T) <= 8;

template <class T>
constexpr bool is_short_float = is_same<T, __half> || is_same<T, __nv_bfloat16>;

template <class T>
constexpr bool is_number =
    is_integer<T> || is_short_float<T> || is_same<T, float> || is_same<T, double>;

// `T` without `const`. As a parameter's type it takes no part in deduction, so a literal converts.
template <class T>
using Value = typename cuda::std::remove_const<T>::type;

// The unsigned integer of this many bytes, or of 8 if that is fewer.
template <size_t Bytes>
using Word = cuda::std::conditional_t<
    Bytes == 1, uint8_t,
    cuda::std::conditional_t<Bytes == 2, uint16_t,
                             cuda::std::conditional_t<Bytes == 4, uint32_t, uint64_t>>>;

template <class To, class From>
NVSHMEM_RS_INLINE To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof(To));
    return to;
}

NVSHMEM_RS_INLINE size_t least(size_t a, size_t b) { return a < b ? a : b; }

NVSHMEM_RS_INLINE size_t divide_up(size_t a, size_t b) { return (a + b - 1) / b; }

}  // namespace nvshmem_rs::detail
