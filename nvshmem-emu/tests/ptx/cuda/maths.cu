// The maths library, against known values.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cassert>

#ifndef TOLERANCE
#define TOLERANCE 1e-6
#endif

template <class T>
__device__ T opaque(T value) {
    volatile T hidden = value;
    return hidden;
}

__device__ __noinline__ bool near(double found, double expected, double tolerance) {
    return fabs(found - expected) <= tolerance * fabs(expected);
}

#define CHECK(function, x, expected)                    \
    assert(near(function(opaque(x)), expected, 1e-14)); \
    assert(near(function##f(opaque(float(x))), expected, TOLERANCE))

// <<<1, 1>>>
extern "C" __global__ void functions() {
    CHECK(sin, 1.25, 0.9489846193555862);
    CHECK(cos, -2.5, -0.8011436155469337);
    CHECK(tan, 0.75, 0.9315964599440725);
    CHECK(asin, 0.375, 0.3843967744956391);
    CHECK(acos, -0.625, 2.2459278597319283);
    CHECK(atan, 3.5, 1.2924966677897853);
    CHECK(sinh, 1.5, 2.1292794550948173);
    CHECK(tanh, 0.875, 0.7039056039366212);
    CHECK(asinh, 9.0, 2.8934439858858716);
    CHECK(exp, -3.25, 0.03877420783172201);
    CHECK(expm1, 0.125, 0.13314845306682632);
    CHECK(log, 12.5, 2.5257286443082556);
    CHECK(log1p, 0.0625, 0.06062462181643484);
    CHECK(log10, 0.25, -0.6020599913279624);
    CHECK(sqrt, 7.0, 2.6457513110645907);
    CHECK(erf, 0.5, 0.5204998778130465);
    CHECK(erfc, 2.25, 0.0014627165866811518);
    CHECK(lgamma, 6.5, 5.662562059857139);
    CHECK(tgamma, 4.5, 11.631728396567446);
    // A huge angle is reduced by long multiplication, with a table in global memory.
    assert(near(sin(opaque(1e22)), -0.8522008497671888, 1e-14));
    assert(near(pow(opaque(2.5), opaque(-3.25)), 0.05089732664109124, 1e-14));
    assert(near(powf(opaque(2.5f), opaque(-3.25f)), 0.05089732664109124, TOLERANCE));
    assert(near(atan2(opaque(-1.0), opaque(-2.0)), -2.677945044588987, 1e-14));
    assert(fmod(opaque(1e10), opaque(7.0)) == 4 && hypotf(opaque(3.f), opaque(4.f)) == 5);
    assert(isnan(log(opaque(-1.0))) && isinf(expf(opaque(100.f))) && llround(opaque(-2.5)) == -3);
}

// <<<2, 64>>>
extern "C" __global__ void identities() {
    const double x = (threadIdx.x + 64 * blockIdx.x) * 0.37 + 0.01;
    assert(near(sin(x) * sin(x) + cos(x) * cos(x), 1, 1e-14));
    assert(near(exp(log(x)), x, 1e-14) && near(cbrt(x * x * x), x, 1e-14));
    assert(near(sqrtf(x) * rsqrtf(x), 1, TOLERANCE) && near(exp2f(log2f(x)), x, TOLERANCE));
}

__device__ __noinline__ __half halve(__half x) { return x / __float2half(2); }
__device__ __half2 total;

// <<<1, 32>>>
extern "C" __global__ void halves() {
    const float t = threadIdx.x;
    const __half2 pair = __floats2half2_rn(t, -t);
    const __half2 result = __hfma2(pair, pair, __float2half2_rn(1));
    assert(__low2float(result) == t * t + 1 && __high2float(result) == t * t + 1);
    assert(__half2float(halve(__low2half(pair))) == t / 2 && __hbge2(result, pair));
    assert(near(__half2float(hexp(__float2half(t / 8))), exp(t / 8.0), 1e-3));

    const __nv_bfloat16 rough = __float2bfloat16(256 + t);
    assert(__bfloat162float(rough + rough) == 4 * rintf(128 + t / 2));

    atomicAdd(&total, pair);
    __syncthreads();
    assert(__low2float(total) == 496 && __high2float(total) == -496);
}

// <<<1, 1>>>
extern "C" __global__ void bytes_side_by_side() {
    const unsigned a = opaque(0x01ff7f80u), b = opaque(0x02010280u);
    assert(__vaddus4(a, b) == 0x03ff81ff && __vabsdiffu4(a, b) == 0x01fe7d00);
    assert(__vsadu4(a, b) == 380 && __vmaxs2(a, b) == 0x02017f80);
}
