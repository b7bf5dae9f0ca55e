// The layer's types, and what it computes wherever the tokens are.
#pragma once

#include <cuda_fp8.h>
#include <nvshmem_rs.cuh>

using namespace nvshmem_rs;

// types.rs has the same numbers.
constexpr unsigned HIDDEN = 7168;
constexpr unsigned TOP_K = 8;
constexpr unsigned EXPERTS = 256;
constexpr unsigned GROUP = 128;  // Values that share an FP8 scale.
constexpr unsigned THREADS = 224;

// A thread handles eight values at a time.
constexpr unsigned PACKS = HIDDEN / 8;
constexpr unsigned PACKS_PER_GROUP = GROUP / 8;
constexpr unsigned PACKS_PER_THREAD = PACKS / THREADS;
static_assert(PACKS % THREADS == 0 && THREADS % 32 == 0 && 32 % PACKS_PER_GROUP == 0);

constexpr float FP8_MAX = 448;

struct alignas(16) Bf16Pack {
    __nv_bfloat162_raw pairs[4];
};

struct alignas(8) Fp8Pack {
    __nv_fp8x2_e4m3 pairs[4];
};

// The distinct experts that a token goes to. A negative one stands for none.
struct alignas(16) Route {
    int16_t experts[TOP_K];
    float weights[TOP_K];
};

// A token on its way to an expert.
struct alignas(128) Message {
    Fp8Pack values[PACKS];
    float scales[HIDDEN / GROUP];
    int16_t experts[TOP_K];
    int pe;
    unsigned token;
};
static_assert(sizeof(Route) == 48 && sizeof(Message) == 7424);

// Stores one pack in `message`, scaled so that the largest value of its group is `FP8_MAX`.
__device__ __forceinline__ void quantise(Message& message, unsigned pack, Bf16Pack values) {
    float2 pairs[4];
    float largest = 1e-4f;
    for (int i = 0; i < 4; ++i) {
        pairs[i] = __bfloat1622float2(values.pairs[i]);
        largest = fmaxf(largest, fmaxf(fabsf(pairs[i].x), fabsf(pairs[i].y)));
    }
    for (int lanes = 1; lanes < PACKS_PER_GROUP; lanes *= 2) {
        largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, lanes));
    }
    const float up = FP8_MAX / largest;
    Fp8Pack small;
    for (int i = 0; i < 4; ++i) {
        small.pairs[i] = __nv_fp8x2_e4m3(make_float2(pairs[i].x * up, pairs[i].y * up));
    }
    message.values[pack] = small;
    if (pack % PACKS_PER_GROUP == 0) message.scales[pack / PACKS_PER_GROUP] = largest / FP8_MAX;
}

// The block does that for a whole token.
__device__ __forceinline__ void quantise_token(Message& message, Span<const Bf16Pack> token) {
    Bf16Pack values[PACKS_PER_THREAD];
    for (unsigned i = 0; i < PACKS_PER_THREAD; ++i) {
        values[i] = token[i * THREADS + threadIdx.x];
    }
    for (unsigned i = 0; i < PACKS_PER_THREAD; ++i) {
        quantise(message, i * THREADS + threadIdx.x, values[i]);
    }
}

// Stands in for an expert's network: it differs for each, so a token that strays is noticed.
__device__ __forceinline__ float expert_function(int expert, float value) {
    return fmaf(value, 1 + float(expert) / EXPERTS, float(expert % 7 - 3));
}

// A thread's part of a message, for an expert.
struct ExpertInput {
    Fp8Pack values[PACKS_PER_THREAD];
    float scales[PACKS_PER_THREAD];

    __device__ __forceinline__ explicit ExpertInput(const Message& message) {
        for (unsigned i = 0; i < PACKS_PER_THREAD; ++i) {
            values[i] = message.values[i * THREADS + threadIdx.x];
            scales[i] = message.scales[(i * THREADS + threadIdx.x) / PACKS_PER_GROUP];
        }
    }

    __device__ __forceinline__ void apply(int expert, Bf16Pack* out) const {
        for (unsigned i = 0; i < PACKS_PER_THREAD; ++i) {
            Bf16Pack result;
            for (int j = 0; j < 4; ++j) {
                const float2 pair(values[i].pairs[j]);
                result.pairs[j] = __floats2bfloat162_rn(expert_function(expert, pair.x * scales[i]),
                                                        expert_function(expert, pair.y * scales[i]));
            }
            out[i * THREADS + threadIdx.x] = result;
        }
    }
};

// Sums each token's results by their weights, with a thread for each pack of `output`. The result of a
// token's choice `k` is row `row_of(token * TOP_K + k)`.
template <class RowOf>
__device__ __forceinline__ void sum_results(Span<Bf16Pack> output, Span<const Bf16Pack> results,
                                            Span<const Route> routes, RowOf row_of) {
    const unsigned thread = blockIdx.x * THREADS + threadIdx.x;
    const unsigned token = thread / PACKS, pack = thread % PACKS;
    const Route route = routes[token];

    Bf16Pack values[TOP_K] = {};
    for (unsigned k = 0; k < TOP_K; ++k) {
        if (route.experts[k] >= 0) values[k] = results[row_of(token * TOP_K + k) * PACKS + pack];
    }
    Bf16Pack total;
    for (int j = 0; j < 4; ++j) {
        float2 sum = {0, 0};
        for (unsigned k = 0; k < TOP_K; ++k) {
            const float2 pair = __bfloat1622float2(values[k].pairs[j]);
            sum = {fmaf(pair.x, route.weights[k], sum.x), fmaf(pair.y, route.weights[k], sum.y)};
        }
        total.pairs[j] = __float22bfloat162_rn(sum);
    }
    output[thread] = total;
}
