// NVSHMEM's own device API, without the crate's header. The kernels assert their results.
//
// A block of 1 thread makes the calls of a thread, one of 32 those of a warp, and any other those
// of a block. Both buffers start as 64 zero bytes for each PE.
#include <nvshmem.h>
#include <nvshmemx.h>

#define BY_SCOPE(name, ...)                                          \
    (blockDim.x == 1    ? (void)nvshmem_##name(__VA_ARGS__)          \
     : blockDim.x == 32 ? (void)nvshmemx_##name##_warp(__VA_ARGS__)  \
                        : (void)nvshmemx_##name##_block(__VA_ARGS__))

#define ME nvshmem_my_pe()
#define PES nvshmem_n_pes()
#define NEXT ((ME + 1) % PES)
#define PREVIOUS ((ME + PES - 1) % PES)

constexpr int N = 16;
constexpr nvshmem_team_t WORLD = NVSHMEM_TEAM_WORLD;

__device__ int value(int pe, int i) { return 100 * pe + i + 1; }

__device__ __noinline__ void meet() {
    __syncthreads();
    BY_SCOPE(barrier_all);
    __syncthreads();
}

template <class T>
__device__ void prepare(T* dst, T* src, int len) {
    for (int i = threadIdx.x; i < len; i += blockDim.x) dst[i] = 0, src[i] = value(ME, i);
    meet();
}

// Makes a call between `dst` and `src`, after which element `i` of `dst` must be `expected`.
#define CHECK(expected, ...)                                                              \
    do {                                                                                  \
        prepare(dst, src, len);                                                           \
        __VA_ARGS__;                                                                      \
        meet();                                                                           \
        for (int i = threadIdx.x; i < len; i += blockDim.x) assert(dst[i] == (expected)); \
        meet();                                                                           \
    } while (0)

extern "C" __global__ void transfers(int* dst, int* src, uint64_t* signal) {
    const int len = N;
#define FIRST(count, pe) (i < count ? value(pe, i) : 0)
    CHECK(FIRST(5, PREVIOUS), BY_SCOPE(int_put, dst, src, 5, NEXT));
    CHECK(FIRST(6, PREVIOUS), BY_SCOPE(put64_nbi, dst, src, 3, NEXT));
    CHECK(FIRST(3, PREVIOUS), BY_SCOPE(putmem, dst, src, 12, NEXT));
    CHECK(FIRST(8, NEXT), BY_SCOPE(get128, dst, src, 2, NEXT));
    CHECK(FIRST(7, NEXT), BY_SCOPE(int_get_nbi, dst, src, 7, NEXT));
    CHECK(FIRST(2, NEXT), BY_SCOPE(getmem, dst, src, 8, NEXT));

    CHECK(FIRST(4, PREVIOUS),
          BY_SCOPE(put64_signal, dst, src, 2, signal, 7, NVSHMEM_SIGNAL_SET, NEXT));
    CHECK(FIRST(9, PREVIOUS),
          BY_SCOPE(int_put_signal_nbi, dst, src, 9, signal, 3, NVSHMEM_SIGNAL_ADD, NEXT));
    assert(nvshmem_signal_fetch(signal) == 10);

    // No network takes the rest, so a PE whose neighbour is far sends nothing, and gets its own.
    const int to = nvshmem_ptr(dst, NEXT) ? NEXT : ME;
    const int from = nvshmem_ptr(dst, PREVIOUS) ? PREVIOUS : -1;
#define SENT(wanted, index) (from >= 0 && (wanted) ? value(from, index) : 0)
    CHECK(SENT(i % 3 == 0 && i < 12, i / 3 * 2),
          if (to == NEXT) BY_SCOPE(int_iput, dst, src, 3, 2, 4, to));
    CHECK(i % 2 == 0 && i < 10 ? value(to, i / 2 * 3) : 0, BY_SCOPE(iget32, dst, src, 2, 3, 5, to));
    __shared__ int tile[4];
    CHECK(i < 4 ? value(to, i) : 0, BY_SCOPE(int_get, tile, src, 4, to), __syncthreads(),
          BY_SCOPE(int_put, dst, tile, 4, ME));
}

extern "C" __global__ void collectives(float* dst, float* src, uint64_t*) {
    const int len = N * PES, root = PES - 1, sum = 100 * PES * (PES - 1) / 2;
    CHECK(FIRST(8, root), BY_SCOPE(float_broadcast, WORLD, dst, src, 8, root));
    CHECK(FIRST(4, root), BY_SCOPE(broadcastmem, WORLD, dst, src, 16, root));
    CHECK(value(i / N, i % N), BY_SCOPE(float_fcollect, WORLD, dst, src, N));
    CHECK(value(i / N, ME * N + i % N), BY_SCOPE(float_alltoall, WORLD, dst, src, N));
    CHECK(FIRST(N, root), BY_SCOPE(float_max_reduce, WORLD, dst, src, N));
    CHECK(i < N ? sum + PES * (ME * N + i + 1) : 0,
          BY_SCOPE(float_sum_reducescatter, WORLD, dst, src, N));

    // A barrier completes the put, and a sync does once it has been quieted.
#define SEND if (threadIdx.x == 0) nvshmem_float_p(dst, value(ME, 0), NEXT)
#define ARRIVED __syncthreads(); assert(dst[0] == value(PREVIOUS, 0))
    CHECK(FIRST(1, PREVIOUS), SEND; __syncthreads(); BY_SCOPE(barrier, WORLD); ARRIVED);
    CHECK(FIRST(1, PREVIOUS), SEND; nvshmem_quiet(); __syncthreads(); BY_SCOPE(sync_all); ARRIVED);
    CHECK(FIRST(1, PREVIOUS), SEND; nvshmem_quiet(); __syncthreads(); BY_SCOPE(team_sync, WORLD);
          ARRIVED);
}

// The rest are for one thread.

extern "C" __global__ void values(short* shorts, double* doubles, uint64_t*) {
    shorts[0] = -1 - ME, doubles[0] = ME + 0.5;
    nvshmem_barrier_all();
    nvshmem_short_p(shorts + 1, nvshmem_short_g(shorts, NEXT), NEXT);
    nvshmem_double_p(doubles + 1, 2 * nvshmem_double_g(doubles, NEXT), NEXT);
    nvshmem_barrier_all();
    assert(shorts[1] == -1 - ME && doubles[1] == 2 * ME + 1);
}

extern "C" __global__ void atomics(unsigned* word, long* total, uint64_t*) {
    nvshmem_uint_atomic_set(word, 12, NEXT);
    nvshmem_quiet();
    assert(nvshmem_uint_atomic_fetch(word, NEXT) == 12);
    assert(nvshmem_uint_atomic_fetch_and(word, 6, NEXT) == 12);
    assert(nvshmem_uint_atomic_fetch_or(word, 3, NEXT) == 4);
    assert(nvshmem_uint_atomic_fetch_xor(word, 9, NEXT) == 7);
    assert(nvshmem_uint_atomic_compare_swap(word, 1, 2, NEXT) == 14);
    assert(nvshmem_uint_atomic_compare_swap(word, 14, 20, NEXT) == 14);
    assert(nvshmem_uint_atomic_fetch_inc(word, NEXT) == 20);
    assert(nvshmem_uint_atomic_swap(word, 5, NEXT) == 21);
    nvshmem_long_atomic_add(total, -3, 0);
    nvshmem_long_atomic_inc(total, 0);
    nvshmem_barrier_all();
    assert(*word == 5 && nvshmem_long_atomic_fetch(total, 0) == -2 * PES);
}

extern "C" __global__ void waits(int* words, int*, uint64_t* signal) {
    const int without_1[] = {0, 1, 0, 0}, only_1_and_3[] = {1, 0, 1, 0}, none[] = {1, 1, 1, 1};
    int sent[] = {0, -5, 0, 9};
    size_t found[4];
    assert(!nvshmem_int_test(words + 1, NVSHMEM_CMP_NE, 0));
    assert(nvshmem_int_test_any(words, 4, nullptr, NVSHMEM_CMP_NE, 0) == SIZE_MAX);
    assert(nvshmem_int_test_some(words, 4, found, nullptr, NVSHMEM_CMP_NE, 0) == 0);
    nvshmem_barrier_all();

    nvshmem_int_p(words + 1, -5, NEXT);
    nvshmem_fence();
    nvshmem_int_p(words + 3, 9, NEXT);
    nvshmem_fence();
    nvshmemx_signal_op(signal, 4, NVSHMEM_SIGNAL_SET, NEXT);
    nvshmem_quiet();

    assert(nvshmem_int_wait_until_any(words, 4, without_1, NVSHMEM_CMP_NE, 0) == 3);
    assert(nvshmem_signal_wait_until(signal, NVSHMEM_CMP_GE, 1) == 4);
    nvshmem_int_wait_until(words + 1, NVSHMEM_CMP_LT, 0);
    nvshmem_int_wait_until_all(words, 4, only_1_and_3, NVSHMEM_CMP_NE, 0);
    nvshmem_int_wait_until_all_vector(words, 4, nullptr, NVSHMEM_CMP_EQ, sent);
    assert(nvshmem_int_wait_until_some(words, 4, found, nullptr, NVSHMEM_CMP_NE, 0) == 2);
    assert(found[0] + found[1] == 4 && found[0] * found[1] == 3);
    assert(nvshmem_int_wait_until_any(words, 4, none, NVSHMEM_CMP_EQ, 77) == SIZE_MAX);

    assert(nvshmem_int_test_all(words, 4, without_1, NVSHMEM_CMP_GE, 0));
    assert(!nvshmem_int_test_all(words, 4, nullptr, NVSHMEM_CMP_GE, 0));
    sent[1] = -6;
    assert(nvshmem_int_test_any_vector(words, 4, nullptr, NVSHMEM_CMP_GT, sent) == 1);
    assert(nvshmem_int_test_some_vector(words, 4, found, nullptr, NVSHMEM_CMP_LE, sent) == 3);
}

// `odd` is the team of the PEs with odd numbers, where this is one.
extern "C" __global__ void teams(int* dst, int* src, nvshmem_team_t odd) {
    int major, minor;
    char name[NVSHMEM_MAX_NAME_LEN];
    nvshmem_info_get_version(&major, &minor);
    nvshmem_info_get_name(name);
    assert(major == NVSHMEM_MAJOR_VERSION && minor == NVSHMEM_MINOR_VERSION && name[0] == 'N');
    assert(nvshmem_ptr(dst, ME) == dst && nvshmem_team_my_pe(WORLD) == ME);

    const int size = PES / 2;
    assert(nvshmem_team_my_pe(odd) == ME / 2 && nvshmem_team_n_pes(odd) == size);
    assert(nvshmem_team_translate_pe(odd, size - 1, WORLD) == 2 * size - 1);
    assert(nvshmem_team_translate_pe(WORLD, ME, odd) == ME / 2);
    *src = ME;
    nvshmem_barrier(odd);
    nvshmem_int_sum_reduce(odd, dst, src, 1);
    assert(*dst == size * size);
}
