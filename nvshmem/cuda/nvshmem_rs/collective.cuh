// Collectives. One group on each member of the team makes the same call, and a PE is in only one
// collective of a team at a time. The kernel must be resident on all members at once.
//
// A data collective begins and ends with a barrier of the team: operands need only be ready on this
// PE, and on return the result is here and both operands may be reused. It takes any length and
// alignment. Operands are either in place, as each call describes, or do not overlap.
#pragma once

#include "exchange.cuh"

namespace nvshmem_rs {

// Completes this PE's earlier puts, gets and atomics, then waits for every member to have done so.
template <class S>
NVSHMEM_RS_INLINE void barrier(TeamHandle team) {
    NVSHMEM_RS_SCOPED(S, barrier, team.raw());
}

// Waits for every member to arrive. It completes nothing.
template <class S>
NVSHMEM_RS_INLINE void sync(TeamHandle team) {
    NVSHMEM_RS_SCOPED(S, team_sync, team.raw());
}

// `barrier` and `sync` over all PEs.
template <class S>
NVSHMEM_RS_INLINE void barrier_all() {
    barrier<S>(TeamHandle::world());
}

template <class S>
NVSHMEM_RS_INLINE void sync_all() {
    sync<S>(TeamHandle::world());
}

namespace detail {

// Runs `exchange` between two barriers. The fences drop cache lines that peers have since written.
template <class S, class Exchange>
NVSHMEM_RS_INLINE void between_barriers(TeamHandle team, Exchange exchange) {
    barrier<S>(team);
    __threadfence();
    exchange();
    barrier<S>(team);
    __threadfence();
}

// The collectives on bytes. `block` is the size of one member's part.

template <class S>
NVSHMEM_RS_INLINE void broadcast_bytes(TeamHandle team, char* dst, const char* src, size_t bytes,
                                       int root) {
    between_barriers<S>(team, [&] {
        if (bytes != 0 && (dst != src || root != my_pe())) get_bytes<S>(dst, src, bytes, root);
    });
}

template <class S>
NVSHMEM_RS_INLINE void all_gather_bytes(TeamHandle team, char* dst, const char* src, size_t block) {
    between_barriers<S>(team, [&] { scatter<S>(team, dst + team.rank() * block, src, 0, block); });
}

template <class S>
NVSHMEM_RS_INLINE void all_to_all_bytes(TeamHandle team, char* dst, const char* src, size_t block) {
    between_barriers<S>(team, [&] {
        if (dst == src) {
            transpose<S>(team, dst, block);
        } else {
            scatter<S>(team, dst + team.rank() * block, src, block, block);
        }
    });
}

template <class S, class Combine>
NVSHMEM_RS_INLINE void all_reduce_bytes(TeamHandle team, char* dst, const char* src, size_t bytes,
                                        Combine combine) {
    between_barriers<S>(team, [&] { reduce_everywhere<S>(team, dst, src, bytes, combine); });
}

template <class S, class Combine>
NVSHMEM_RS_INLINE void reduce_scatter_bytes(TeamHandle team, char* dst, const char* src,
                                            size_t block, Combine combine) {
    between_barriers<S>(
        team, [&] { reduce_here<S>(team, dst, src + team.rank() * block, block, combine); });
}

// Checks that `whole` is `parts` times as long as `part`, which is its part `place` or lies
// outside.
template <class T>
NVSHMEM_RS_INLINE void check_operands(Span<const T> whole, Span<const T> part, size_t parts,
                                      size_t place) {
    check_size(whole.size(), part.size() * parts);
    NVSHMEM_RS_CHECK(
        part.data() == whole.data() + place * part.size() ||
            part.data() + part.size() <= whole.data() || whole.data() + whole.size() <= part.data(),
        "the operands at %p and %p overlap but are not in place", whole.data(), part.data());
}

template <class T>
NVSHMEM_RS_INLINE auto bytes_of(Span<T> span) {
    using Byte = cuda::std::conditional_t<cuda::std::is_const<T>::value, const char, char>;
    return reinterpret_cast<Byte*>(span.data());
}

}  // namespace detail

template <class T>
using Input = Span<const detail::Value<T>>;

// Copies `src` on `root`, which is a PE's number in the job, to `dst` on every member.
// In place: `dst` is `src`.
template <class S, class T>
NVSHMEM_RS_INLINE void broadcast(TeamHandle team, Span<T> dst, Input<T> src, int root) {
    detail::check_operands<T>(dst, src, 1, 0);
    NVSHMEM_RS_CHECK(team.rank_of(root) >= 0, "the root, PE %d, is not in the team", root);
    detail::broadcast_bytes<S>(team, detail::bytes_of(dst), detail::bytes_of(src),
                               src.size() * sizeof(T), root);
}

// Fills `dst` with every member's `src`, in order of rank. In place: `src` is this rank's block.
template <class S, class T>
NVSHMEM_RS_INLINE void all_gather(TeamHandle team, Span<T> dst, Input<T> src) {
    detail::check_operands<T>(dst, src, team.size(), team.rank());
    detail::all_gather_bytes<S>(team, detail::bytes_of(dst), detail::bytes_of(src),
                                src.size() * sizeof(T));
}

// Sends block `j` of `src` on rank `i` to block `i` of `dst` on rank `j`. In place: `dst` is `src`.
template <class S, class T>
NVSHMEM_RS_INLINE void all_to_all(TeamHandle team, Span<T> dst, Input<T> src) {
    detail::check_operands<T>(dst, src, 1, 0);
    NVSHMEM_RS_CHECK(src.size() % team.size() == 0, "%lu elements do not divide among %d members",
                     src.size(), team.size());
    detail::all_to_all_bytes<S>(team, detail::bytes_of(dst), detail::bytes_of(src),
                                src.size() / team.size() * sizeof(T));
}

// Reduces every member's `src` into `dst`, element by element and in order of rank, so that all
// members get the same bits. In place: `dst` is `src`.
template <class S, class Op, class T>
NVSHMEM_RS_INLINE void all_reduce(TeamHandle team, Op, Span<T> dst, Input<T> src) {
    detail::check_operands<T>(dst, src, 1, 0);
    detail::all_reduce_bytes<S>(team, detail::bytes_of(dst), detail::bytes_of(src),
                                src.size() * sizeof(T), detail::CombinePacks<Op, T>{});
}

// Leaves in each pair of `dst` the pair of `src`, among all members', whose `x` is the greatest. Of
// equals, the lowest rank's wins. In place: `dst` is `src`.
template <class S>
NVSHMEM_RS_INLINE void all_reduce_maxloc(TeamHandle team, Span<double2> dst, Input<double2> src) {
    detail::check_operands<double2>(dst, src, 1, 0);
    detail::all_reduce_bytes<S>(team, detail::bytes_of(dst), detail::bytes_of(src),
                                src.size() * sizeof(double2), detail::KeepGreater{});
}

// Leaves block `i` of an `all_reduce` in `dst` on rank `i`. In place: `dst` is this rank's block.
template <class S, class Op, class T>
NVSHMEM_RS_INLINE void reduce_scatter(TeamHandle team, Op, Span<T> dst, Input<T> src) {
    detail::check_operands<T>(src, dst, team.size(), team.rank());
    detail::reduce_scatter_bytes<S>(team, detail::bytes_of(dst), detail::bytes_of(src),
                                    dst.size() * sizeof(T), detail::CombinePacks<Op, T>{});
}

}  // namespace nvshmem_rs
