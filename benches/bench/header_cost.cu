// The same work through the typed header and through the library's own calls.

#include <nvshmem_rs.cuh>

using namespace nvshmem_rs;

#define KERNEL(name)                                                                            \
    extern "C" __global__ void name(Span<unsigned> dst, Span<unsigned> src, SignalSpan signals, \
                                    int pe, uint64_t first, uint64_t last)

KERNEL(typed_put) {
    for (uint64_t i = first; i <= last; ++i) put<Block>(dst.at(pe), src);
}

KERNEL(raw_put) {
    for (uint64_t i = first; i <= last; ++i) {
        nvshmemx_uint_put_block(dst.data(), src.data(), dst.size(), pe);
    }
}

// Each sum feeds the next, so that the round trips cannot overlap.
KERNEL(typed_atomic) {
    unsigned seen = 0;
    for (uint64_t i = first; i <= last; ++i) {
        seen = atomic_fetch_add(dst.at(pe), threadIdx.x, seen | 1);
    }
}

KERNEL(raw_atomic) {
    unsigned seen = 0;
    for (uint64_t i = first; i <= last; ++i) {
        seen = nvshmem_uint_atomic_fetch_add(dst.data() + threadIdx.x, seen | 1, pe);
    }
}

// Every PE sends to `pe`, and waits for the PE that sends to it.
KERNEL(typed_put_signal) {
    for (uint64_t i = first; i <= last; ++i) {
        put_signal<Block>(dst.at(pe), src, signals, 0, Update::set(i));
        if (threadIdx.x == 0) wait_signal(signals, 0, Compare::Ge, i);
    }
}

// `nvshmem_signal_wait_until` would not make the data visible, so this takes the wait that does.
KERNEL(raw_put_signal) {
    for (uint64_t i = first; i <= last; ++i) {
        nvshmemx_uint_put_signal_block(dst.data(), src.data(), dst.size(), signals.data(), i,
                                       NVSHMEM_SIGNAL_SET, pe);
        if (threadIdx.x == 0) nvshmem_uint64_wait_until(signals.data(), NVSHMEM_CMP_GE, i);
    }
}

// The floor of anything that takes a launch.
extern "C" __global__ void empty() {}
