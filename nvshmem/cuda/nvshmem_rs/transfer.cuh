// Puts and gets, and their ordering.
#pragma once

#include "scope.cuh"
#include "span.cuh"

namespace nvshmem_rs {

// This PE's side of a transfer: a span, or a pointer to as many elements as the remote side has.
// A pointer may lead to any memory if the peer has a peer pointer. For a network peer it must lead
// to symmetric or registered memory, except in the strided forms.
template <class T>
class Local {
public:
    NVSHMEM_RS_INLINE Local(T* data) : data_(data), size_(unknown) {}

    template <class U,
              class = cuda::std::enable_if_t<detail::is_same<U, T> || detail::is_same<const U, T>>>
    NVSHMEM_RS_INLINE Local(Span<U> span) : data_(span.data()), size_(span.size()) {}

    NVSHMEM_RS_INLINE T& operator[](size_t index) const {
        detail::check_index(index, size_);
        return data_[index];
    }

    // The address, for a transfer of `count` elements.
    NVSHMEM_RS_INLINE T* exactly(size_t count) const {
        if (size_ != unknown) detail::check_size(size_, count);
        return data_;
    }

private:
    static constexpr size_t unknown = ~size_t(0);
    T* data_;
    size_t size_;
};

template <class T>
using Source = Local<const detail::Value<T>>;
template <class T>
using Destination = Local<detail::Value<T>>;

// Copies `src` to another PE. On return `src` may be reused; `fence`, `quiet` or a barrier
// delivers.
template <class S, class T>
NVSHMEM_RS_INLINE void put(Remote<T> dst, Source<T> src) {
    NVSHMEM_RS_SCOPED(S, putmem, dst.address(), src.exactly(dst.size()), dst.size() * sizeof(T),
                      dst.pe());
}

// Starts a put. `src` must stay unchanged until `quiet` or a barrier.
template <class S, class T>
NVSHMEM_RS_INLINE void put_nbi(Remote<T> dst, Source<T> src) {
    NVSHMEM_RS_SCOPED(S, putmem_nbi, dst.address(), src.exactly(dst.size()), dst.size() * sizeof(T),
                      dst.pe());
}

// Copies from another PE. On return `dst` holds the data.
template <class S, class T>
NVSHMEM_RS_INLINE void get(Destination<T> dst, Remote<T> src) {
    NVSHMEM_RS_SCOPED(S, getmem, dst.exactly(src.size()), src.address(), src.size() * sizeof(T),
                      src.pe());
}

// Starts a get. `dst` holds the data after `quiet` or a barrier.
template <class S, class T>
NVSHMEM_RS_INLINE void get_nbi(Destination<T> dst, Remote<T> src) {
    NVSHMEM_RS_SCOPED(S, getmem_nbi, dst.exactly(src.size()), src.address(), src.size() * sizeof(T),
                      src.pe());
}

namespace detail {

#define NVSHMEM_RS_WORD(bits)                                                           \
    NVSHMEM_RS_INLINE void put_word(uint##bits##_t* dst, uint##bits##_t word, int pe) { \
        nvshmem_uint##bits##_p(dst, word, pe);                                          \
    }                                                                                   \
    NVSHMEM_RS_INLINE uint##bits##_t get_word(const uint##bits##_t* src, int pe) {      \
        return nvshmem_uint##bits##_g(src, pe);                                         \
    }
NVSHMEM_RS_WORD(8)
NVSHMEM_RS_WORD(16)
NVSHMEM_RS_WORD(32)
NVSHMEM_RS_WORD(64)
#undef NVSHMEM_RS_WORD

// A `T` as the widest words that its alignment allows.
template <class T>
struct Words {
    using Type = Word<alignof(T)>;
    static constexpr size_t count = sizeof(T) / sizeof(Type);
    Type word[count];
};

}  // namespace detail

// Writes one element on another PE. `fence`, `quiet` or a barrier delivers it.
template <class T>
NVSHMEM_RS_INLINE void put_value(Remote<T> dst, size_t index, detail::Value<T> value) {
    static_assert(!cuda::std::is_const<T>::value, "the destination is const");
    using Words = detail::Words<T>;
    const Words words = detail::bit_cast<Words>(value);
    auto* to = reinterpret_cast<typename Words::Type*>(dst.address(index));
    for (size_t i = 0; i < Words::count; ++i) detail::put_word(to + i, words.word[i], dst.pe());
}

// Reads one element on another PE.
template <class T>
NVSHMEM_RS_INLINE detail::Value<T> get_value(Remote<T> src, size_t index) {
    using Words = detail::Words<T>;
    Words words;
    auto* from = reinterpret_cast<const typename Words::Type*>(src.address(index));
    for (size_t i = 0; i < Words::count; ++i) words.word[i] = detail::get_word(from + i, src.pe());
    return detail::bit_cast<detail::Value<T>>(words);
}

// Which elements a strided transfer moves: so many rows, evenly spaced on each side. All figures
// count elements. Column `x` of a grid with `ny` rows of `nx` is
// `Strides::rows(ny).src_stride(nx)`, taken from element `x` on.
class Strides {
public:
    // So many rows of one element, packed tightly on both sides.
    static NVSHMEM_RS_INLINE Strides rows(size_t rows) { return {rows, 1, packed, packed}; }
    // The number of elements in a row.
    NVSHMEM_RS_INLINE Strides width(size_t width) const { return {rows_, width, dst_, src_}; }
    // The distance from one row's start to the next one's.
    NVSHMEM_RS_INLINE Strides dst_stride(size_t stride) const {
        return {rows_, width_, stride, src_};
    }
    NVSHMEM_RS_INLINE Strides src_stride(size_t stride) const {
        return {rows_, width_, dst_, stride};
    }

    // Shares the elements among the group, calling `move(index in dst, index in src)` for each.
    template <class S, class Move>
    NVSHMEM_RS_INLINE void share(Move move) const {
        detail::check_scope<S>();
        const size_t dst = dst_ == packed ? width_ : dst_, src = src_ == packed ? width_ : src_;
        NVSHMEM_RS_CHECK(dst >= width_ && src >= width_,
                         "a stride of %lu is less than a row of %lu", detail::least(dst, src),
                         width_);
        S::sync();
        for (size_t i = S::rank(); i < rows_ * width_; i += S::size()) {
            move(i / width_ * dst + i % width_, i / width_ * src + i % width_);
        }
        S::sync();
    }

private:
    static constexpr size_t packed = ~size_t(0);
    NVSHMEM_RS_INLINE Strides(size_t rows, size_t width, size_t dst, size_t src)
        : rows_(rows), width_(width), dst_(dst), src_(src) {}

    size_t rows_, width_, dst_, src_;
};

// A `put` of the rows that `strides` picks. Unlike the library's `iput`, it reaches network peers.
template <class S, class T>
NVSHMEM_RS_INLINE void put_strided(Remote<T> dst, Source<T> src, Strides strides) {
    strides.share<S>([&](size_t to, size_t from) { put_value(dst, to, src[from]); });
}

// A `get` of the rows that `strides` picks.
template <class S, class T>
NVSHMEM_RS_INLINE void get_strided(Destination<T> dst, Remote<T> src, Strides strides) {
    strides.share<S>([&](size_t to, size_t from) { dst[to] = get_value(src, from); });
}

// Delivers earlier puts and atomics to each PE before later ones to the same PE.
NVSHMEM_RS_INLINE void fence() { nvshmem_fence(); }

// Completes earlier puts, gets and atomics: this thread's, and those of threads that it has
// synchronised with since.
NVSHMEM_RS_INLINE void quiet() { nvshmem_quiet(); }

// One `fence` for all the scope's threads.
template <class S>
NVSHMEM_RS_INLINE void fence() {
    detail::once<S>([] { fence(); });
}

// One `quiet` for all the scope's threads.
template <class S>
NVSHMEM_RS_INLINE void quiet() {
    detail::once<S>([] { quiet(); });
}

// Waits until the sources of the scope's earlier puts may be reused. It delivers nothing.
template <class S>
NVSHMEM_RS_INLINE void flush() {
    static_assert(detail::has_3_7<S>, "flush needs NVSHMEM 3.7 or later");
#if NVSHMEM_RS_HAS_3_7
    detail::check_scope<S>();
    S::sync();
    if constexpr (detail::is_same<S, Block>) nvshmemx_flush_block();
    if constexpr (detail::is_same<S, Warp>) nvshmemx_flush_warp();
    if constexpr (detail::is_same<S, Thread>) nvshmemx_flush();
    S::sync();
#endif
}

}  // namespace nvshmem_rs
