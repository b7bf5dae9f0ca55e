// An exchange of rows whose counts are on the device. `UnevenCall` in pattern.rs gives its protocol.
#pragma once

#include "rows.cuh"

namespace nvshmem_rs::shim {

// What one member tells another, in one signal. Bit 60 and the next tell a call from the last.
struct Notice {
    static constexpr uint32_t DIGEST = (1 << 25) - 1;
    enum Round { Ask, Answer, Done };

    FaultCode code;
    uint32_t digest, value;

    static NVSHMEM_RS_INLINE uint64_t tag(uint64_t number) { return 1 + number % 2; }

    NVSHMEM_RS_INLINE void post(const Rows& rows, const Route& to, Round round, uint64_t number) const {
        const uint64_t word = tag(number) << 60 | uint64_t(code) << 57 | uint64_t(digest & DIGEST) << 32;
        set_signal(signal_of(rows, rows.rank, round), word | value, to.pe, to.offset);
    }

    static NVSHMEM_RS_INLINE Notice await(const Rows& rows, unsigned from, Round round, uint64_t number) {
        uint64_t word = 0;
        while (word >> 60 != tag(number)) word = load_acquire(signal_of(rows, from, round));
        return {FaultCode(word >> 57 & 7), uint32_t(word >> 32) & DIGEST, uint32_t(word)};
    }
};

// Has one warp call `use(rank, start, end)` with the running sums of `count(rank)`. Gives the total.
template <class Count, class Use>
NVSHMEM_RS_INLINE uint64_t sum_ranks(unsigned size, Count count, Use use) {
    uint64_t total = 0;
    for (unsigned rank = threadIdx.x; rank - threadIdx.x < size; rank += 32) {
        const uint64_t own = rank < size ? count(rank) : 0;
        uint64_t end = own;
        for (unsigned step = 1; step < 32 && step < size; step *= 2) {
            const uint64_t below = __shfl_up_sync(~0u, end, step);
            if (threadIdx.x >= step) end += below;
        }
        if (rank < size) use(rank, total + end - own, total + end);
        total += __shfl_sync(~0u, end, min(size - (rank - threadIdx.x), 32) - 1);
    }
    __syncwarp();
    return total;
}

NVSHMEM_RS_INLINE uint32_t saturated(uint64_t value) { return min(value, uint64_t(~0u)); }

// Has the block find where its rows for each rank end, and whether it has them all.
NVSHMEM_RS_INLINE Notice check_rows(const UnevenCall& call, Route* routes) {
    __shared__ uint64_t total;
    __shared__ uint32_t worst;
    const Rows& rows = call.rows;
    if (threadIdx.x < 32) {
        const uint64_t sum = sum_ranks(
            rows.route_count,
            [&](unsigned rank) { return array<uint32_t>(call.counts)[call.gathers ? 0 : rank]; },
            [&](unsigned rank, uint64_t, uint64_t end) { routes[rank].end = end; });
        if (threadIdx.x == 0) total = sum, worst = 0;
    }
    __syncthreads();
    const uint64_t used = call.gathers ? total / rows.route_count : total;
    if (used > call.most || total > ~0u) return {FaultCode::Counts, call.digest, saturated(used)};
    if (rows.indices == 0 || used == 0) return {FaultCode::None, call.digest, 0};
    uint32_t greatest = 0;
    for (uint64_t i = threadIdx.x; i < used; i += blockDim.x) {
        greatest = max(greatest, array<uint32_t>(rows.indices)[i]);
    }
    if (greatest >= call.src_rows) atomicMax(&worst, greatest);
    __syncthreads();
    return {worst >= call.src_rows ? FaultCode::Index : FaultCode::None, call.digest, worst};
}

// Has one warp settle with every member where its rows go. After a fault, no rank has any.
NVSHMEM_RS_INLINE void agree_on_places(const UnevenCall& call, Route* routes, Notice own,
                                       uint64_t number) {
    const Rows& rows = call.rows;
    const unsigned size = rows.route_count;
    const auto each_rank = [&](auto visit) {
        for (unsigned rank = threadIdx.x; rank < size; rank += 32) visit(rank);
    };
    Fault fault{};
    const auto hear = [&](unsigned rank, Notice::Round round) {
        Notice heard = Notice::await(rows, rank, round, number);
        if (heard.digest != (call.digest & Notice::DIGEST)) heard.code = FaultCode::Differs;
        if (heard.code == FaultCode::None) return heard.value;
        if (fault.code == FaultCode::None) fault = {heard.value, call.dst_rows, routes[rank].pe, heard.code};
        return 0u;
    };
    const auto faulty_lanes = [&] { return __ballot_sync(~0u, fault.code != FaultCode::None); };

    each_rank([&](unsigned rank) {
        if (own.code == FaultCode::None) own.value = routes[rank].end - start_of(routes, rank);
        own.post(rows, routes[rank], Notice::Ask, number);
    });
    uint32_t* const received = array<uint32_t>(call.received);
    const uint64_t total = sum_ranks(
        size, [&](unsigned rank) { return hear(rank, Notice::Ask); },
        [&](unsigned rank, uint64_t start, uint64_t end) {
            routes[rank].shift = start;
            if (received) received[rank] = end - start, received[size + rank] = start;
        });
    if (received && threadIdx.x == 0) received[2 * size] = total;
    const bool is_full = faulty_lanes() == 0 && total > call.dst_rows;
    each_rank([&](unsigned rank) {
        const Notice answer = is_full ? Notice{FaultCode::Room, call.digest, saturated(total)}
                                      : Notice{FaultCode::None, call.digest, routes[rank].shift};
        answer.post(rows, routes[rank], Notice::Answer, number);
    });
    each_rank([&](unsigned rank) { routes[rank].shift = hear(rank, Notice::Answer) - start_of(routes, rank); });

    const unsigned lanes = faulty_lanes();
    if (lanes == 0) return;
    if (threadIdx.x == __ffs(lanes) - 1) report(rows.fault, fault);
    __syncwarp();
    each_rank([&](unsigned rank) { routes[rank].end = 0; });
    for (unsigned i = threadIdx.x; received && i <= 2 * size; i += 32) received[i] = 0;
}

// The bounds are checked again, since a racing write could have changed what was checked.
NVSHMEM_RS_INLINE void store_rows(const UnevenCall& call) {
    const Rows& rows = call.rows;
    const Route* const routes = array<Route>(rows.routes);
    const auto locate = [&](unsigned rank, uint32_t row, uint64_t count) {
        const uint32_t to = row + routes[rank].shift;
        uint32_t from = call.gathers ? row - start_of(routes, rank) : row;
        if (from + count > call.most) return Ends{};
        if (rows.indices != 0) from = array<uint32_t>(rows.indices)[from];
        if (to + count > call.dst_rows || from + count > call.src_rows) return Ends{};
        return Ends{rows.dst + to * rows.row_bytes, rows.src + from * rows.row_bytes};
    };
    for (unsigned rank = 0; rows.networked && rank < rows.route_count; ++rank) {
        const uint64_t start = start_of(routes, rank), end = routes[rank].end;
        if (routes[rank].offset != UNMAPPED || start >= end) continue;
        const uint64_t count = rows.indices != 0 ? 1 : end - start;
        const uint64_t turn = (grid_thread() + 32 * rank) % grid_threads();
        for (uint64_t row = start + turn * count; row < end; row += grid_threads() * count) {
            const Ends ends = locate(rank, row, count);
            if (ends.dst != 0) start_transfer(ends, count * rows.row_bytes, routes[rank].pe, false);
        }
    }
    // Each member begins with its own rows, so that they do not all turn to the same peer.
    const uint64_t total = start_of(routes, rows.route_count), first = start_of(routes, rows.rank);
    copy_each_row(total, rows.row_bytes, rows.dst | rows.src, 0, [&](uint64_t i, uint32_t) {
        const uint32_t row = first + i < total ? first + i : first + i - total;
        const unsigned rank = route_of(rows, row);
        const Ends ends = routes[rank].offset == UNMAPPED ? Ends{} : locate(rank, row, 1);
        return Ends{ends.dst == 0 ? 0 : ends.dst + routes[rank].offset, ends.src};
    });
}

}  // namespace nvshmem_rs::shim

NVSHMEM_RS_PATTERN(uneven, UnevenCall) {
    using namespace nvshmem_rs::shim;
    const Rows& rows = call.rows;
    Progress& progress = *array<Progress>(rows.progress);
    const uint64_t number = progress.calls + 1;
    if (rows.first_phase && blockIdx.x == 0) {
        // The routes are read and written by turns, which is far quicker in shared memory.
        __shared__ Route nearby[32];
        Route* const kept = array<Route>(rows.routes);
        Route* const routes = rows.route_count <= 32 ? nearby : kept;
        const bool copies = routes != kept && threadIdx.x < rows.route_count;
        if (copies) routes[threadIdx.x] = kept[threadIdx.x];
        const Notice own = check_rows(call, routes);
        if (threadIdx.x < 32) {
            agree_on_places(call, routes, own, number);
            if (copies) kept[threadIdx.x] = routes[threadIdx.x];
            __syncwarp();
            if (threadIdx.x == 0 && gridDim.x > 1) {
                __threadfence();
                *static_cast<volatile uint64_t*>(&progress.planned) = number;
            }
        }
    } else if (rows.first_phase && threadIdx.x == 0) {
        while (load_acquire(&progress.planned) < number) {}
    }
    if (!rows.second_phase) return;
    __syncthreads();
    store_rows(call);

    if (!is_last_block(&progress.done_blocks) || threadIdx.x >= 32) return;
    if (rows.networked && threadIdx.x == 0) complete_transfers();
    __syncwarp();
    fence_system();
    for (unsigned rank = threadIdx.x; rank < rows.route_count; rank += 32) {
        const Route& route = array<Route>(rows.routes)[rank];
        set_signal(signal_of(rows, rows.rank, Notice::Done), number, route.pe, route.offset);
    }
    for (unsigned rank = threadIdx.x; rank < rows.route_count; rank += 32) {
        await_signal(signal_of(rows, rank, Notice::Done), number, !rows.networked);
    }
    if (threadIdx.x == 0) progress.calls = number;
}
