// Jacobi relaxation on one PE's strip of rows, with the halo exchange inside the stencil kernel.
//
// A strip is `rows` rows between two halo rows, and a row is padded to whole `float4`s.

#include <nvshmem_rs.cuh>

using namespace nvshmem_rs;

// A block updates one tile, in which each thread takes four columns. solver.rs has the same
// numbers.
constexpr unsigned THREADS = 256;
constexpr unsigned TILE_ROWS = 4;
constexpr unsigned TILE_COLUMNS = 4 * THREADS;

// Each column of tiles has two signals, which count the rows that have arrived in its halos.
enum Halo { TOP, BOTTOM };

__device__ __forceinline__ size_t pitch_of(unsigned nx) { return (nx + 3) / 4 * 4; }

__device__ __forceinline__ float mean(float up, float down, float left, float right) {
    return 0.25f * ((up + down) + (left + right));
}

// Updates columns `x` to `x + 3` of rows `first` to `last`.
__device__ __forceinline__ void relax_columns(Span<float> next, Span<const float> grid, unsigned nx,
                                              unsigned x, unsigned first, unsigned last) {
    const size_t pitch = pitch_of(nx);

    // Every load comes before the first store, so that they are all in flight at once.
    float4 cells[TILE_ROWS + 2];
    float left[TILE_ROWS], right[TILE_ROWS];
#pragma unroll
    for (unsigned i = 0; i < TILE_ROWS + 2; ++i) {
        const size_t at = min(first - 1 + i, last + 1) * pitch + x;
        cells[i] = reinterpret_cast<const float4&>(grid[at]);
    }
#pragma unroll
    for (unsigned i = 0; i < TILE_ROWS; ++i) {
        const size_t at = min(first + i, last) * pitch + x;
        // Past the end of a row lies the next, which may be a halo that is still arriving.
        left[i] = grid[at - (x > 0)];
        right[i] = grid[at + (x + 4 < nx ? 4 : 0)];
    }

#pragma unroll
    for (unsigned i = 0; i < TILE_ROWS; ++i) {
        const float4 up = cells[i], down = cells[i + 2], old = cells[i + 1];
        // The first and the last column are fixed, and so is the padding.
        float4 updated = old;
        if (x > 0 && x + 1 < nx) updated.x = mean(up.x, down.x, left[i], old.y);
        if (x + 2 < nx) updated.y = mean(up.y, down.y, old.x, old.z);
        if (x + 3 < nx) updated.z = mean(up.z, down.z, old.y, old.w);
        if (x + 4 < nx) updated.w = mean(up.w, down.w, old.z, right[i]);
        if (first + i <= last) reinterpret_cast<float4&>(next[(first + i) * pitch + x]) = updated;
    }
}

// One iteration, from `grid` to `next`, with a block for each tile. `rows_above` is the previous
// PE's `rows`, and `iteration` counts from 0.
//
// A tile at the top or the bottom waits for its part of the halo, and afterwards sends its own edge
// back. That signal also tells the neighbour that the halo has been read, so no barrier is needed.
// A block only ever waits for an earlier launch, so the blocks need not all be resident.
extern "C" __global__ void __launch_bounds__(THREADS)
    relax(Span<float> next, Span<const float> grid, SignalSpan arrived, unsigned nx, unsigned rows,
          unsigned rows_above, uint64_t iteration) {
    const unsigned across = (nx + TILE_COLUMNS - 1) / TILE_COLUMNS;
    const unsigned column = blockIdx.x % across, order = blockIdx.x / across;
    // The bottom tiles start first and the top ones next, so the halos travel behind the rest.
    const unsigned first = 1 + (order == 0 ? (rows - 1) / TILE_ROWS : order - 1) * TILE_ROWS;
    const unsigned last = min(first + TILE_ROWS - 1, rows);
    const bool top = first == 1, bottom = last == rows;

    if (top || bottom) {
        if (threadIdx.x == 0) {
            if (top) wait_signal(arrived, 2 * column + TOP, Compare::Ge, iteration);
            if (bottom) wait_signal(arrived, 2 * column + BOTTOM, Compare::Ge, iteration);
        }
        __syncthreads();
    }

    const unsigned start = column * TILE_COLUMNS, x = start + 4 * threadIdx.x;
    if (x < nx) relax_columns(next, grid, nx, x, first, last);

    const auto row = [&](unsigned y) {
        return next.slice(y * pitch_of(nx) + start, min(TILE_COLUMNS, nx - start));
    };
    const Update sent = Update::set(iteration + 1);
    // Over a network, this signal could otherwise overtake the last launch's.
    if ((top || bottom) && threadIdx.x == 0) fence();
    if (top) {
        put_signal<Block>(row(rows_above + 1).at(previous_pe()), row(1), arrived,
                          2 * column + BOTTOM, sent);
    }
    if (bottom) put_signal<Block>(row(0).at(next_pe()), row(rows), arrived, 2 * column + TOP, sent);
}

// Each thread sums its share of the squared differences. There is a thread for each of `sums`.
extern "C" __global__ void squared_change(Span<double> sums, Span<const float> after,
                                          Span<const float> before) {
    const size_t thread = blockIdx.x * blockDim.x + threadIdx.x;
    double sum = 0;
    for (size_t i = thread; i < after.size(); i += sums.size()) {
        const double change = after[i] - before[i];
        sum += change * change;
    }
    sums[thread] = sum;
}
