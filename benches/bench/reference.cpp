// The C side of the benchmark: each function makes the library's call `n` times, in a plain loop.
#include <nvshmem_host.h>

// The operands of every case; `reference.rs` declares the same layout.
struct Operands {
    void* dst;
    void* src;
    uint64_t* signal;
    // Of a transfer, or of one member's block in a collective.
    size_t bytes;
    cudaStream_t stream;
    int pe;
};

#define REPEAT(name, ...)                                                              \
    extern "C" void c_##name(const Operands* operands, size_t n) {                     \
        [[maybe_unused]] const auto [dst, src, signal, bytes, stream, pe] = *operands; \
        for (size_t i = 0; i < n; ++i) {                                               \
            __VA_ARGS__;                                                               \
        }                                                                              \
    }

constexpr nvshmem_team_t WORLD = NVSHMEM_TEAM_WORLD;

static float* floats(void* address) { return static_cast<float*>(address); }
static uint32_t* words(void* address) { return static_cast<uint32_t*>(address); }

REPEAT(put, nvshmemx_putmem_on_stream(dst, src, bytes, pe, stream))
REPEAT(get, nvshmemx_getmem_on_stream(dst, src, bytes, pe, stream))
REPEAT(put_nbi, nvshmemx_putmem_nbi_on_stream(dst, src, bytes, pe, stream);
       nvshmemx_quiet_on_stream(stream))
REPEAT(get_nbi, nvshmemx_getmem_nbi_on_stream(dst, src, bytes, pe, stream);
       nvshmemx_quiet_on_stream(stream))
REPEAT(put_blocking, nvshmem_putmem(dst, src, bytes, pe))
REPEAT(get_blocking, nvshmem_getmem(dst, src, bytes, pe))
REPEAT(put_column,
       nvshmemx_float_iput_on_stream(floats(dst), floats(src), 1024, 1024, bytes / 4, pe, stream))
REPEAT(get_column,
       nvshmemx_float_iget_on_stream(floats(dst), floats(src), 1024, 1024, bytes / 4, pe, stream))
REPEAT(put_value_blocking, nvshmem_float_p(floats(dst), 1.0f, pe))
REPEAT(get_value_blocking, nvshmem_float_g(floats(src), pe))
REPEAT(put_value, nvshmemx_float_p_on_stream(floats(dst), 1.0f, pe, stream))
REPEAT(put_signal,
       nvshmemx_putmem_signal_on_stream(dst, src, bytes, signal, 1, NVSHMEM_SIGNAL_SET, pe, stream))
REPEAT(put_signal_nbi, nvshmemx_putmem_signal_nbi_on_stream(dst, src, bytes, signal, 1,
                                                            NVSHMEM_SIGNAL_SET, pe, stream);
       nvshmemx_quiet_on_stream(stream))
REPEAT(idle_quiet, nvshmemx_quiet_on_stream(stream))
REPEAT(fetch_signal, nvshmem_signal_fetch(signal))
REPEAT(signal_set, nvshmemx_signal_op_on_stream(signal, 1, NVSHMEM_SIGNAL_SET, pe, stream))
REPEAT(signal_add, nvshmemx_signal_op_on_stream(signal, 1, NVSHMEM_SIGNAL_ADD, pe, stream))
REPEAT(wait_signal, nvshmemx_signal_wait_until_on_stream(signal, NVSHMEM_CMP_GE, 0, stream))
REPEAT(wait_until, nvshmemx_uint32_wait_until_on_stream(words(dst), NVSHMEM_CMP_GE, 0, stream))
REPEAT(wait_until_all, nvshmemx_uint32_wait_until_all_on_stream(words(dst), bytes / 4, nullptr,
                                                                NVSHMEM_CMP_GE, 0, stream))
REPEAT(wait_until_each, nvshmemx_uint32_wait_until_all_vector_on_stream(
                            words(dst), bytes / 4, nullptr, NVSHMEM_CMP_GE, words(dst), stream))
REPEAT(team_barrier, nvshmemx_barrier_on_stream(NVSHMEMX_TEAM_NODE, stream))
REPEAT(barrier, nvshmemx_barrier_all_on_stream(stream))
REPEAT(sync, nvshmemx_sync_all_on_stream(stream))
REPEAT(barrier_blocking, nvshmem_barrier_all())
REPEAT(sync_blocking, nvshmem_sync_all())
REPEAT(allocate, nvshmem_free(nvshmem_malloc(bytes)))

REPEAT(
    many_puts, for (size_t at = 0; at < bytes; at += 256) {
        nvshmemx_putmem_on_stream(static_cast<char*>(dst) + at, static_cast<char*>(src) + at, 256,
                                  pe, stream);
    })

// A collective is safe to enter only after a barrier.
#define SAFELY(name, call) REPEAT(name, nvshmemx_barrier_all_on_stream(stream); call)

REPEAT(bare_all_reduce,
       nvshmemx_float_sum_reduce_on_stream(WORLD, floats(dst), floats(src), bytes / 4, stream))
SAFELY(all_reduce,
       nvshmemx_float_sum_reduce_on_stream(WORLD, floats(dst), floats(src), bytes / 4, stream))
SAFELY(reduce_scatter, nvshmemx_float_sum_reducescatter_on_stream(WORLD, floats(dst), floats(src),
                                                                  bytes / 4, stream))
SAFELY(all_gather, nvshmemx_fcollectmem_on_stream(WORLD, dst, src, bytes, stream))
SAFELY(all_to_all, nvshmemx_alltoallmem_on_stream(WORLD, dst, src, bytes, stream))
SAFELY(broadcast, nvshmemx_broadcastmem_on_stream(WORLD, dst, src, bytes, 0, stream))
