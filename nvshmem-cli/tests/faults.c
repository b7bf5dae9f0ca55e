// Preloaded, it makes the library go wrong, for the selftest to find.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

#ifdef LOSE_SIGNALS

void nvshmemx_signal_op_on_stream(void* signal, size_t value, int op, int pe, void* stream) {}

#else

typedef int Reduce(int team, void* dst, const void* src, size_t len, void* stream);

// Takes the least instead.
int nvshmemx_int32_max_reduce_on_stream(int team, void* dst, const void* src, size_t len,
                                        void* stream) {
    Reduce* real = (Reduce*)dlsym(RTLD_NEXT, "nvshmemx_int32_min_reduce_on_stream");
    return real(team, dst, src, len, stream);
}

// Is right, but writes past the end.
int nvshmemx_uint16_xor_reduce_on_stream(int team, void* dst, const void* src, size_t len,
                                         void* stream) {
    Reduce* real = (Reduce*)dlsym(RTLD_NEXT, "nvshmemx_uint16_xor_reduce_on_stream");
    return real(team, dst, src, len + 1, stream);
}

#endif
