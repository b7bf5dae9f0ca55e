// The discrete Fourier transform by its definition, for machines that have no cuFFT.

// Transforms each line of `len` complex numbers that lie `stride` apart, with a thread for each result.
extern "C" __global__ void dft(float* out, const float* in, size_t count, unsigned len, size_t stride) {
    const size_t at = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (at >= count) return;
    const size_t k = at / stride % len, first = at - k * stride;
    float re = 0, im = 0;
    for (size_t j = 0; j < len; ++j) {
        float sine, cosine;
        sincospif(-2.f * (j * k % len) / len, &sine, &cosine);
        const float a = in[2 * (first + j * stride)], b = in[2 * (first + j * stride) + 1];
        re += a * cosine - b * sine;
        im += a * sine + b * cosine;
    }
    out[2 * at] = re;
    out[2 * at + 1] = im;
}
