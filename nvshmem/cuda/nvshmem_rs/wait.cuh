// Waits and tests on this PE's integers of 16, 32 or 64 bits. Each is made by one thread, which
// afterwards sees whatever was delivered before the value that it saw.
#pragma once

#include "transfer.cuh"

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

// A function with one value, and its `_vector` form with one for each element.
#define NVSHMEM_RS_WAIT(name, type, call)                                          \
    template <class... Between>                                                    \
    static NVSHMEM_RS_INLINE auto call(void* at, type value, Between... between) { \
        return nvshmem_##name##_##call((type*)at, between..., value);              \
    }                                                                              \
    template <class T, class... Between>                                           \
    static NVSHMEM_RS_INLINE auto call(void* at, T* values, Between... between) {  \
        return nvshmem_##name##_##call##_vector((type*)at, between..., (type*)values); \
    }
#define NVSHMEM_RS_WAITS(name, type)                                \
    template <>                                                     \
    struct Waits<cuda::std::is_signed<type>::value, sizeof(type)> { \
        NVSHMEM_RS_WAIT(name, type, wait_until_all)                 \
        NVSHMEM_RS_WAIT(name, type, wait_until_any)                 \
        NVSHMEM_RS_WAIT(name, type, wait_until_some)                \
        NVSHMEM_RS_WAIT(name, type, test_all)                       \
        NVSHMEM_RS_WAIT(name, type, test_any)                       \
        NVSHMEM_RS_WAIT(name, type, test_some)                      \
    };
NVSHMEM_RS_WAITS(short, short)
NVSHMEM_RS_WAITS(ushort, unsigned short)
NVSHMEM_RS_WAITS(int32, int32_t)
NVSHMEM_RS_WAITS(uint32, uint32_t)
NVSHMEM_RS_WAITS(int64, int64_t)
NVSHMEM_RS_WAITS(uint64, uint64_t)
#undef NVSHMEM_RS_WAITS
#undef NVSHMEM_RS_WAIT

template <class T>
struct WaitsOn : Waits<cuda::std::is_signed<T>::value, sizeof(T)> {
    static_assert(is_integer<T> && sizeof(T) >= 2, "waits take integers of 16, 32 or 64 bits");
};

}  // namespace detail

// A condition on a span, from `watch` or `watch_each`. `Operand` is a value or a pointer to them.
template <class T, class Operand>
class Watched {
    using Waits = detail::WaitsOn<T>;

public:
    NVSHMEM_RS_INLINE Watched(Span<T> span, Compare how, Operand operand, const int* status = nullptr)
        : at_(span.data()), count_(span.size()), status_(status), how_(int(how)), operand_(operand) {}

    // Leaves out the elements whose `status` is not 0 when a wait or a test begins.
    NVSHMEM_RS_INLINE Watched skip(Source<int> status) const {
        return Watched(Span<T>(at_, count_), Compare(how_), operand_, status.exactly(count_));
    }

    // Waits until each element has met the condition.
    NVSHMEM_RS_INLINE void wait_until_all() const {
        Waits::wait_until_all(at_, operand_, count_, status_, how_);
    }

    // Waits until some element meets it, and returns its index (`no_index` if none is left).
    NVSHMEM_RS_INLINE size_t wait_until_any() const {
        return Waits::wait_until_any(at_, operand_, count_, status_, how_);
    }

    // Waits until some elements meet it, and returns how many (0 if none is left). Their indices
    // are at the start of `indices`, which is as long as the span.
    NVSHMEM_RS_INLINE size_t wait_until_some(Destination<size_t> indices) const {
        return Waits::wait_until_some(at_, operand_, count_, indices.exactly(count_), status_, how_);
    }

    // The same three, without waiting.
    NVSHMEM_RS_INLINE bool test_all() const {
        return Waits::test_all(at_, operand_, count_, status_, how_) != 0;
    }
    NVSHMEM_RS_INLINE size_t test_any() const {
        return Waits::test_any(at_, operand_, count_, status_, how_);
    }
    NVSHMEM_RS_INLINE size_t test_some(Destination<size_t> indices) const {
        return Waits::test_some(at_, operand_, count_, indices.exactly(count_), status_, how_);
    }

private:
    T* at_;
    size_t count_;
    const int* status_;
    int how_;
    Operand operand_;
};

// Compares every element with `value`.
template <class T>
NVSHMEM_RS_INLINE Watched<T, T> watch(Span<T> span, Compare how, detail::Value<T> value) {
    return {span, how, value};
}

// Compares each element with its own of `values`.
template <class T>
NVSHMEM_RS_INLINE Watched<T, const T*> watch_each(Span<T> span, Compare how, Source<T> values) {
    return {span, how, values.exactly(span.size())};
}

// Waits until each element has met the condition. `span.element(i)` watches one.
template <class T>
NVSHMEM_RS_INLINE void wait_until(Span<T> span, Compare how, detail::Value<T> value) {
    nvshmem_rs::watch(span, how, value).wait_until_all();
}

// Waits until some element meets the condition, and returns its index (`no_index` if empty).
template <class T>
NVSHMEM_RS_INLINE size_t wait_until_any(Span<T> span, Compare how, detail::Value<T> value) {
    return nvshmem_rs::watch(span, how, value).wait_until_any();
}

// Whether every element meets the condition.
template <class T>
NVSHMEM_RS_INLINE bool test(Span<T> span, Compare how, detail::Value<T> value) {
    return nvshmem_rs::watch(span, how, value).test_all();
}

// The index of some element that meets the condition, or `no_index`.
template <class T>
NVSHMEM_RS_INLINE size_t test_any(Span<T> span, Compare how, detail::Value<T> value) {
    return nvshmem_rs::watch(span, how, value).test_any();
}

}  // namespace nvshmem_rs
