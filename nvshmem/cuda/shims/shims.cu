// The crate's own kernels. They are one translation unit, because parsing NVSHMEM's headers takes
// longer than compiling them.
#include "batch.cuh"
#include "copy.cuh"
#include "pull.cuh"
#include "push.cuh"
#include "scoped.cuh"
#include "signal.cuh"
