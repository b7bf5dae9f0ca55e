// The crate's own kernels. They are one translation unit, because parsing NVSHMEM's headers takes
// longer than compiling them.
#include "batch.cuh"
#include "box.cuh"
#include "copy.cuh"
#include "forest.cuh"
#include "pull.cuh"
#include "push.cuh"
#include "scoped.cuh"
#include "signal.cuh"
#include "step.cuh"
#include "uneven.cuh"
