// The crate's own kernels. They are one translation unit, because parsing NVSHMEM's headers takes
// longer than compiling them.
#include "batch.cuh"
#include "copy.cuh"
#include "direct.cuh"
#include "scoped.cuh"
#include "signals.cuh"
#include "small.cuh"
#include "sync.cuh"
