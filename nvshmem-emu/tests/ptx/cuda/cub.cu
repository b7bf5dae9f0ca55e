// CUB's primitives for warps and blocks, and the look-back by which its device-wide scans work.
#include <cassert>
#include <cub/agent/single_pass_scan_operators.cuh>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_merge_sort.cuh>

// <<<1, 64>>>
extern "C" __global__ void warps() {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    __shared__ cub::WarpReduce<float>::TempStorage reduce[2];
    const float sum = cub::WarpReduce<float>(reduce[warp]).Sum(lane, 20);
    assert(lane != 0 || sum == 190);

    __shared__ cub::WarpScan<long long, 8>::TempStorage scan[8];
    long long before;
    cub::WarpScan<long long, 8>(scan[threadIdx.x / 8]).ExclusiveSum(1ll << 33, before);
    assert(before == (lane % 8ll) << 33);

    __shared__ cub::WarpMergeSort<int, 2>::TempStorage sort[2];
    int keys[] = {2 * lane * 27 % 64, (2 * lane + 1) * 27 % 64};
    cub::WarpMergeSort<int, 2>(sort[warp]).Sort(keys, [](int a, int b) { return a < b; });
    assert(keys[0] == 2 * lane && keys[1] == 2 * lane + 1);
}

__device__ float scrambled[256];

// <<<1, 64>>>
extern "C" __global__ void blocks() {
    using Load = cub::BlockLoad<float, 64, 4, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
    using Sort = cub::BlockRadixSort<float, 64, 4>;
    using Reduce = cub::BlockReduce<double, 64>;
    using Histogram = cub::BlockHistogram<unsigned char, 64, 4, 8>;
    __shared__ Load::TempStorage load;
    __shared__ Sort::TempStorage sort;
    __shared__ Reduce::TempStorage reduce;
    __shared__ Histogram::TempStorage histogram;
    __shared__ unsigned counts[8];
    const int t = threadIdx.x;
    for (int i = t; i < 256; i += 64) scrambled[i] = i * 101 % 256 - 100;
    __syncthreads();

    float keys[4];
    Load(load).Load(scrambled, keys);
    Sort(sort).Sort(keys);
    for (int i = 0; i < 4; i++) assert(keys[i] == 4 * t + i - 100);

    const double sum = Reduce(reduce).Sum(keys[0]);
    assert(t != 0 || sum == 4 * 63 * 32 - 6400);

    unsigned char samples[] = {0, 1, 1, static_cast<unsigned char>(t % 8)};
    Histogram(histogram).Histogram(samples, counts);
    __syncthreads();
    assert(counts[t % 8] == 8 + (t % 8 == 0 ? 64 : t % 8 == 1 ? 128 : 0));
}

using Tiles = cub::ScanTileState<int>;
__device__ uint4 tile_storage[128];

__device__ Tiles tiles() {
    Tiles state;
    state.d_tile_descriptors = reinterpret_cast<Tiles::TxnWord*>(tile_storage);
    return state;
}

// <<<1, 64>>>
extern "C" __global__ void prepare_tiles() { tiles().InitializeStatus(12); }

// <<<12, 64>>>
extern "C" __global__ void scan_across_blocks() {
    using Scan = cub::BlockScan<int, 64, cub::BLOCK_SCAN_WARP_SCANS>;
    using Prefix = cub::TilePrefixCallbackOp<int, cuda::std::plus<>, Tiles>;
    __shared__ Scan::TempStorage scan;
    __shared__ Prefix::TempStorage look_back;
    Tiles state = tiles();
    const int own = 64 * blockIdx.x + threadIdx.x;
    int sum, total;
    if (blockIdx.x == 0) {
        Scan(scan).InclusiveSum(own, sum, total);
        if (threadIdx.x == 0) state.SetInclusive(0, total);
    } else {
        Prefix prefix(state, look_back, {});
        Scan(scan).InclusiveSum(own, sum, prefix);
    }
    assert(sum == own * (own + 1) / 2);
}
