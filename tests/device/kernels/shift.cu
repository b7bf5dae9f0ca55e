// The first kernel of docs/kernels.md, whose Rust is compiled against it.
#include <nvshmem_rs.cuh>
using namespace nvshmem_rs;

__global__ void shift(Span<float> inbox, Span<const float> mine) {
    put<Block>(inbox.at(next_pe()), mine);
    barrier_all<Block>();
}
