// Every kind of parameter and of name. The kernels write back what they were given.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <nvshmem_rs.cuh>

using namespace nvshmem_rs;

struct alignas(16) Affine {
    float scale, offset;
};

typedef struct {
    unsigned char red, green, blue;
} Colour;

enum class Mode : unsigned char { Off, On };

extern "C" __global__ void numbers(Span<double> out, signed char a, unsigned short b, int c,
                                   size_t d, float e, double f, bool g, __half h, Mode type,
                                   float2 pair, Colour colour, long long) {
    const double all[] = {double(a), double(b),       double(c),    double(d), e,
                          f,         double(g),       double(float(h)), double(int(type)),
                          pair.y,    double(colour.blue)};
    for (size_t i = 0; i < out.size(); ++i) out[i] = all[i];
}

__global__ void transform(float* out, const float* __restrict__ in, unsigned n,
                          const __grid_constant__ Affine map) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = in[i] * map.scale + map.offset;
}

__global__ void load(void* bytes, Span<const Affine> maps, const __nv_bfloat16* maybe) {
    *static_cast<float*>(bytes) = maybe ? float(*maybe) : maps[maps.size() - 1].offset;
}

// Each thread marks its own element, by way of dynamic shared memory.
__global__ void mark(Span<unsigned> cells, unsigned width) {
    extern __shared__ unsigned tile[];
    const unsigned x = blockIdx.x * blockDim.x + threadIdx.x;
    const unsigned at = (blockIdx.y * blockDim.y + threadIdx.y) * width + x;
    volatile unsigned& own = tile[threadIdx.y * blockDim.x + threadIdx.x];
    own = at;
    if (x < width && at < cells.size()) cells[at] += own;
}

__global__ void ring_bcast(Span<int> inbox, SignalSpan arrived, TeamHandle team, nvshmem_team_t raw) {
    if (blockIdx.x + threadIdx.x != 0) return;
    put_value(inbox.at(next_pe()), 0, int(gridDim.x) * team.size() + nvshmem_team_my_pe(raw));
    fence();
    signal(arrived.at(next_pe()), 0, Update::set(1));
    wait_signal(arrived, 0, Compare::Eq, 1);
}

namespace app {
__global__ void step(int* out) { *out = -1; }
}  // namespace app

template <class T, int N>
__global__ void step(T* out) {
    *out = N;
}
template __global__ void step<float, 4>(float*);
template __global__ void step<int, 8>(int*);

__global__ void fill(int* out, int value) { *out = value; }
__global__ void fill(int* out, float value) { *out = -int(value); }

namespace {
__global__ void hidden(int* out) { *out = 77; }
}  // namespace

// Without a use, nvcc warns.
void launch_hidden(int* out) { hidden<<<1, 1>>>(out); }
