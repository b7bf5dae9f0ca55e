// One explicit step of the heat equation, on a box with a halo of one cell.

// A thread for each of the box's own cells. With `rim`, those next to the halo are updated, and
// otherwise the rest.
extern "C" __global__ void diffuse(float* next, const float* now, unsigned nz, unsigned ny,
                                   unsigned nx, bool rim) {
    const size_t cell = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (cell >= size_t(nz) * ny * nx) return;
    const unsigned x = cell % nx + 1, y = cell / nx % ny + 1, z = cell / nx / ny + 1;
    if (rim != (x == 1 || x == nx || y == 1 || y == ny || z == 1 || z == nz)) return;

    const size_t row = nx + 2, plane = (ny + 2) * row, at = z * plane + y * row + x;
    const float around = now[at - 1] + now[at + 1] + now[at - row] + now[at + row] +
                         now[at - plane] + now[at + plane];
    next[at] = 0.25f * now[at] + 0.125f * around;
}
