// PEs, buffers and teams as a kernel receives them from Rust.
#pragma once

#include "base.cuh"

namespace nvshmem_rs {

// This PE's number in the job. A `PeId` arrives as an `int`.
NVSHMEM_RS_INLINE int my_pe() { return nvshmem_my_pe(); }
// The number of PEs in the job.
NVSHMEM_RS_INLINE int n_pes() { return nvshmem_n_pes(); }
// This PE's neighbours in the ring of all PEs.
NVSHMEM_RS_INLINE int next_pe() { return my_pe() + 1 == n_pes() ? 0 : my_pe() + 1; }
NVSHMEM_RS_INLINE int previous_pe() { return (my_pe() == 0 ? n_pes() : my_pe()) - 1; }

// Prints `status` and stops the kernel. This PE's next wait is an error, which ends the job.
// `nvshmem_global_exit` hangs in a job that was started with a unique id.
NVSHMEM_RS_INLINE void global_exit(int status) {
    printf("nvshmem: PE %d: a kernel ended the job with status %d\n", my_pe(), status);
    __trap();
}

namespace detail {

NVSHMEM_RS_INLINE void check_pe(int pe) {
    NVSHMEM_RS_CHECK(pe >= 0 && pe < n_pes(), "there is no PE %d in a job of %d", pe, n_pes());
}

NVSHMEM_RS_INLINE void check_index(size_t index, size_t size) {
    NVSHMEM_RS_CHECK(index < size, "index %lu is out of bounds for %lu elements", index, size);
}

NVSHMEM_RS_INLINE void check_size(size_t found, size_t needed) {
    NVSHMEM_RS_CHECK(found == needed, "an operand has %lu elements where %lu are needed", found,
                     needed);
}

}  // namespace detail

template <class T>
class Span;

// Another PE's copy of a span, from `Span::at`. It cannot be dereferenced.
template <class T>
class Remote {
public:
    // The symmetric address, which is that of this PE's copy.
    NVSHMEM_RS_INLINE T* address(size_t index) const { return &span_[index]; }
    NVSHMEM_RS_INLINE T* address() const { return span_.data(); }
    NVSHMEM_RS_INLINE size_t size() const { return span_.size(); }
    NVSHMEM_RS_INLINE int pe() const { return pe_; }

    // The `count` elements from `offset`.
    NVSHMEM_RS_INLINE Remote slice(size_t offset, size_t count) const {
        return Remote(span_.slice(offset, count), pe_);
    }

    // An address that this GPU can load and store, or null if the PE is reached by a network.
    NVSHMEM_RS_INLINE T* peer_pointer() const {
        return static_cast<T*>(nvshmem_ptr(address(), pe_));
    }

private:
    friend class Span<T>;
    NVSHMEM_RS_INLINE Remote(Span<T> span, int pe) : span_(span), pe_(pe) {}

    Span<T> span_;
    int pe_;
};

// Symmetric memory: what a `Buffer<T>`, a `View<T>` or a `Span<T>` becomes as a kernel's argument.
template <class T>
class Span {
    // Not `is_trivially_copyable`: CUDA gives `__half2` and its like a copy constructor.
    static_assert(cuda::std::is_standard_layout<T>::value &&
                      cuda::std::is_trivially_destructible<T>::value,
                  "elements must be plain data");

public:
    Span() = default;
    // Describes `size` elements of symmetric memory.
    __host__ __device__ Span(T* data, size_t size) : data_(data), size_(size) {}

    template <class U, class = cuda::std::enable_if_t<detail::is_same<const U, T>>>
    __host__ __device__ Span(Span<U> other) : data_(other.data()), size_(other.size()) {}

    __host__ __device__ T* data() const { return data_; }
    __host__ __device__ size_t size() const { return size_; }

    // An element of this PE's copy.
    NVSHMEM_RS_INLINE T& operator[](size_t index) const {
        detail::check_index(index, size_);
        return data_[index];
    }

    // The `count` elements from `offset`.
    NVSHMEM_RS_INLINE Span slice(size_t offset, size_t count) const {
        NVSHMEM_RS_CHECK(offset <= size_ && count <= size_ - offset,
                         "%lu elements from %lu are out of bounds for %lu", count, offset, size_);
        return Span(data_ + offset, count);
    }

    // One element, as a span.
    NVSHMEM_RS_INLINE Span element(size_t index) const { return Span(&(*this)[index], 1); }

    // The same bytes as elements of another type, of which they must be a whole, aligned number.
    template <class U>
    NVSHMEM_RS_INLINE Span<U> cast() const {
        const size_t bytes = size_ * sizeof(T);
        NVSHMEM_RS_CHECK(uintptr_t(data_) % alignof(U) == 0 && bytes % sizeof(U) == 0,
                         "%lu bytes at %p are not aligned elements of %lu", bytes, data_,
                         sizeof(U));
        return Span<U>(reinterpret_cast<U*>(data_), bytes / sizeof(U));
    }

    // The same elements on `pe`.
    NVSHMEM_RS_INLINE Remote<T> at(int pe) const {
        detail::check_pe(pe);
        return Remote<T>(*this, pe);
    }

private:
    T* data_;
    size_t size_;
};

// A team that includes this PE: what a `Team` becomes as a kernel's argument.
class TeamHandle {
public:
    __host__ __device__ explicit TeamHandle(nvshmem_team_t raw) : raw_(raw) {}
    static __host__ __device__ TeamHandle world() { return TeamHandle(NVSHMEM_TEAM_WORLD); }

    __host__ __device__ nvshmem_team_t raw() const { return raw_; }
    NVSHMEM_RS_INLINE int size() const { return nvshmem_team_n_pes(raw_); }
    // This PE's rank.
    NVSHMEM_RS_INLINE int rank() const { return nvshmem_team_my_pe(raw_); }

    // The member with this rank.
    NVSHMEM_RS_INLINE int pe(int rank) const {
        NVSHMEM_RS_CHECK(rank >= 0 && rank < size(), "there is no rank %d in a team of %d", rank,
                         size());
        return nvshmem_team_translate_pe(raw_, rank, NVSHMEM_TEAM_WORLD);
    }

    // The rank of `pe`, or -1 if it is no member.
    NVSHMEM_RS_INLINE int rank_of(int pe) const {
        detail::check_pe(pe);
        return nvshmem_team_translate_pe(NVSHMEM_TEAM_WORLD, pe, raw_);
    }

private:
    nvshmem_team_t raw_;
};

static_assert(cuda::std::is_standard_layout<Span<char>>::value && sizeof(Span<char>) == 16 &&
                  alignof(Span<char>) == 8 && sizeof(TeamHandle) == 4,
              "the layouts must be those of the nvshmem-device crate");

}  // namespace nvshmem_rs
