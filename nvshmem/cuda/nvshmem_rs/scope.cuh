// The groups of threads that can issue an operation together.
#pragma once

#include "base.cuh"

namespace nvshmem_rs {

// One thread.
struct Thread {
    static NVSHMEM_RS_INLINE unsigned size() { return 1; }
    static NVSHMEM_RS_INLINE unsigned rank() { return 0; }
    static NVSHMEM_RS_INLINE void sync() {}
};

// All threads of a block.
struct Block {
    static NVSHMEM_RS_INLINE unsigned size() { return blockDim.x * blockDim.y * blockDim.z; }
    static NVSHMEM_RS_INLINE unsigned rank() {
        return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    }
    static NVSHMEM_RS_INLINE void sync() { __syncthreads(); }
};

// The 32 threads of a full warp, or all threads of a block that has fewer.
struct Warp {
    static NVSHMEM_RS_INLINE unsigned size() { return Block::size() < 32 ? Block::size() : 32; }
    static NVSHMEM_RS_INLINE unsigned rank() { return Block::rank() % 32; }
    static NVSHMEM_RS_INLINE void sync() { __syncwarp(); }
};

namespace detail {

template <class S>
NVSHMEM_RS_INLINE void check_scope() {
    static_assert(is_same<S, Thread> || is_same<S, Warp> || is_same<S, Block>,
                  "the scope must be Thread, Warp or Block");
    if constexpr (is_same<S, Warp>) {
        // The library shares a transfer among 32 lanes, so a short last warp would leave gaps.
        NVSHMEM_RS_CHECK(Block::rank() / 32 * 32 + Warp::size() <= Block::size(),
                         "the last warp of a block of %u threads is not full", Block::size());
    }
}

// Has one thread make a call for all.
template <class S, class Call>
NVSHMEM_RS_INLINE void once(Call call) {
    check_scope<S>();
    S::sync();
    if (S::rank() == 0) call();
    S::sync();
}

}  // namespace detail
}  // namespace nvshmem_rs

// Calls the form of a library function that belongs to the scope `S`.
#define NVSHMEM_RS_SCOPED(S, name, ...)                                              \
    do {                                                                             \
        ::nvshmem_rs::detail::check_scope<S>();                                      \
        if constexpr (::nvshmem_rs::detail::is_same<S, ::nvshmem_rs::Block>) {       \
            nvshmemx_##name##_block(__VA_ARGS__);                                    \
        } else if constexpr (::nvshmem_rs::detail::is_same<S, ::nvshmem_rs::Warp>) { \
            nvshmemx_##name##_warp(__VA_ARGS__);                                     \
        } else {                                                                     \
            nvshmem_##name(__VA_ARGS__);                                             \
        }                                                                            \
    } while (0)
