// The operators of reductions.
#pragma once

#include "base.cuh"

namespace nvshmem_rs {

// For any number. Integers wrap. `Min` and `Max` give a NaN if any operand is one, and put -0 below 0.
struct Sum {};
struct Product {};
struct Min {};
struct Max {};
// For integers.
struct And {};
struct Or {};
struct Xor {};

namespace detail {

template <class T>
NVSHMEM_RS_INLINE bool is_nan(T value) {
    if constexpr (is_short_float<T>) return is_nan(float(value));
    else return !is_integer<T> && value != value;
}

// Whether `Min` or `Max` takes `a` before `b`.
template <class Op, class T>
NVSHMEM_RS_INLINE bool beats(T a, T b) {
    if constexpr (!is_integer<T>) {
        if (is_nan(a) || is_nan(b)) return !is_nan(b);
        if (a == b) return beats<Op>(int(!signbit(a)), int(!signbit(b)));
    }
    return is_same<Op, Min> ? a < b : a > b;
}

}  // namespace detail

// Applies an operator to two numbers.
template <class Op, class T>
NVSHMEM_RS_INLINE T combine(T a, T b) {
    using detail::is_same;
    static_assert(detail::is_number<T>,
                  "reductions take integers, half, bfloat16, float or double");
    if constexpr (detail::is_short_float<T>) {
        // A float has over twice the digits, so rounding twice gives the same as rounding once.
        return T(combine<Op>(float(a), float(b)));
    } else if constexpr (is_same<Op, Min> || is_same<Op, Max>) {
        return detail::beats<Op>(b, a) ? b : a;
    } else if constexpr (is_same<Op, Sum> || is_same<Op, Product>) {
        // Signed overflow is undefined, and narrow integers are promoted to a signed type.
        using Unsigned = detail::Word<(sizeof(T) < 4 ? 4 : sizeof(T))>;
        using Wide = cuda::std::conditional_t<detail::is_integer<T>, Unsigned, T>;
        return T(is_same<Op, Sum> ? Wide(a) + Wide(b) : Wide(a) * Wide(b));
    } else {
        static_assert(is_same<Op, And> || is_same<Op, Or> || is_same<Op, Xor>,
                      "the operator must be Sum, Product, Min, Max, And, Or or Xor");
        static_assert(detail::is_integer<T>, "And, Or and Xor take integers only");
        return T(is_same<Op, And> ? a & b : is_same<Op, Or> ? a | b : a ^ b);
    }
}

namespace detail {

// The 16 bytes that one thread moves or reduces at a time.
using Pack = uint4;

// Applies an operator to each pair of elements in two packs.
template <class Op, class T>
struct CombinePacks {
    NVSHMEM_RS_INLINE Pack operator()(Pack a, Pack b) const {
        constexpr int count = sizeof(Pack) / sizeof(T);
        struct Elements {
            T at[count];
        };
        Elements left = bit_cast<Elements>(a);
        const Elements right = bit_cast<Elements>(b);
#pragma unroll
        for (int i = 0; i < count; ++i) left.at[i] = combine<Op>(left.at[i], right.at[i]);
        return bit_cast<Pack>(left);
    }
};

// Of two packs that each hold a pair of doubles, keeps the first unless the second begins greater.
struct KeepGreater {
    NVSHMEM_RS_INLINE Pack operator()(Pack a, Pack b) const {
        return bit_cast<double2>(b).x > bit_cast<double2>(a).x ? b : a;
    }
};

}  // namespace detail
}  // namespace nvshmem_rs
