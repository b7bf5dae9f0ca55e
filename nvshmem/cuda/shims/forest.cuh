// A fixed exchange of rows between neighbours. `ForestCall` in pattern.rs gives its protocol.
#pragma once

#include "fold.cuh"
#include "rows.cuh"

namespace nvshmem_rs::shim {

NVSHMEM_RS_INLINE void pack_rows(const ForestCall& call, uint64_t number, uint64_t area) {
    const Rows& rows = call.rows;
    const Route* const routes = array<Route>(rows.routes);
    const uint64_t outbox = call.areas + 2 * call.area_bytes;
    const auto there = [&](const Route& route, uint32_t row) {
        return area + uint32_t(row + route.shift) * rows.row_bytes;
    };
    const uint32_t sent = start_of(routes, rows.route_count);
    copy_each_row(sent, rows.row_bytes, rows.src, rows.indices, [&](uint64_t row, uint32_t index) {
        const Route& route = routes[route_of(rows, row)];
        return Ends{route.offset == UNMAPPED ? outbox + row * rows.row_bytes : there(route, row) + route.offset,
                    rows.src + index * rows.row_bytes};
    });
    if (!is_last_block(&array<Progress>(rows.progress)->sent_blocks)) return;
    uint64_t* const signal = signal_of(rows, rows.rank, number % 2);
    const uint64_t value = 2 * number + (call.starts != 0);
    for (unsigned i = threadIdx.x; i < rows.route_count; i += blockDim.x) {
        const uint32_t start = start_of(routes, i), count = routes[i].end - start;
        fence_system();
        if (routes[i].offset == UNMAPPED && count != 0) {
            const Ends ends{there(routes[i], start), outbox + start * rows.row_bytes};
            put_then_signal(ends, count * rows.row_bytes, signal, value, routes[i].pe);
        } else {
            set_signal(signal, value, routes[i].pe, routes[i].offset);
        }
    }
}

// Waits for every neighbour, and says whether all have sent in the same direction.
NVSHMEM_RS_INLINE bool have_all_sent(const ForestCall& call, uint64_t number) {
    bool same = true;
    for (unsigned i = threadIdx.x; i < call.rows.route_count; i += blockDim.x) {
        const Route& route = array<Route>(call.rows.routes)[i];
        uint64_t* const signal = signal_of(call.rows, route.rank, number % 2);
        await_signal(signal, 2 * number, route.offset != UNMAPPED);
        if (load_acquire(signal) % 2 == (call.starts != 0)) continue;
        same = false;
        if (blockIdx.x == 0) report(call.rows.fault, {0, 0, route.pe, FaultCode::Differs});
    }
    return __syncthreads_and(same);
}

NVSHMEM_RS_INLINE void unpack_rows(const ForestCall& call, uint64_t area) {
    const uint64_t row_bytes = call.rows.row_bytes;
    const auto target = [&](uint32_t index) { return call.rows.dst + index * row_bytes; };
    if (call.starts == 0) {
        return copy_each_row(call.target_count, row_bytes, call.rows.dst, call.targets,
                             [&](uint64_t i, uint32_t to) { return Ends{target(to), area + i * row_bytes}; });
    }
    const uint32_t *starts = array<uint32_t>(call.starts), *sources = array<uint32_t>(call.sources);
    const unsigned unit = unit_of(call.rows.dst | row_bytes);
    const uint64_t per_row = row_bytes / unit;
    for (uint64_t at = grid_thread(); at < call.target_count * per_row; at += grid_threads()) {
        const uint64_t i = at / per_row, within = at % per_row * unit;
        const uint64_t root = target(array<uint32_t>(call.targets)[i]) + within;
        uint4 total = load_unit(root, unit);
        for (uint32_t source = starts[i]; source < starts[i + 1]; ++source) {
            const uint4 next = load_unit(area + sources[source] * row_bytes + within, unit);
            total = combined(total, next, call.element, call.op);
        }
        store_unit(root, unit, total);
    }
}

}  // namespace nvshmem_rs::shim

NVSHMEM_RS_PATTERN(forest, ForestCall) {
    using namespace nvshmem_rs::shim;
    Progress& progress = *array<Progress>(call.rows.progress);
    const uint64_t number = progress.calls + 1, area = call.areas + number % 2 * call.area_bytes;
    if (call.rows.first_phase) pack_rows(call, number, area);
    if (!call.rows.second_phase) return;
    if (have_all_sent(call, number)) unpack_rows(call, area);
    if (is_last_block(&progress.done_blocks) && threadIdx.x == 0) progress.calls = number;
}
