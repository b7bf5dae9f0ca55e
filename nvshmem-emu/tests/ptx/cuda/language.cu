// What one thread can do: calls, memory spaces, variables, parameters and printing.
#include <cassert>
#include <cstdint>
#include <cstdio>
#include <new>

// Hides a value from the compiler.
template <class T>
__device__ T opaque(T value) {
    volatile T hidden = value;
    return hidden;
}

struct Mixed {
    char tag;
    short small;
    double real;
    int list[5];
};

__device__ __noinline__ Mixed bump(Mixed mixed, int index, signed char by) {
    mixed.list[index] += by;
    mixed.real *= 2;
    return mixed;
}

__device__ __noinline__ int fibonacci(int n) {
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

// Each call's array must survive those below it.
__device__ __noinline__ int descend(int depth, const int* above) {
    int own[4] = {};
    own[depth % 4] = depth + *above;
    return depth == 0 ? own[0] : descend(depth - 1, &own[depth % 4]) + own[depth % 4] - *above;
}

// <<<2, 40>>>
extern "C" __global__ void calls() {
    const int t = threadIdx.x;
    const Mixed before = {'m', -3, 1.5, {10, 11, 12, 13, 14}};
    const Mixed after = bump(before, t % 5, -t);
    assert(after.tag == 'm' && after.small == -3 && after.real == 3);
    for (int i = 0; i < 5; i++) assert(after.list[i] == 10 + i - (i == t % 5 ? t : 0));

    const int numbers[] = {0, 1, 1, 2, 3, 5, 8, 13, 21};
    assert(fibonacci(t % 9) == numbers[t % 9]);
    const int zero = 0, depth = t % 7;
    assert(descend(depth, &zero) == depth * (depth + 1));
}

__device__ int twice(int x) { return 2 * x; }
__device__ int square(int x) { return x * x; }
__device__ int negate(int x) { return -x; }
__device__ int (*operations[])(int) = {twice, square, negate};

struct Shape {
    __device__ virtual int area() const = 0;
};
struct Square : Shape {
    int side;
    __device__ explicit Square(int side) : side(side) {}
    __device__ int area() const override { return side * side; }
};
struct Strip : Shape {
    __device__ int area() const override { return 7; }
};
__device__ uint4 shapes[32];

// <<<1, 32>>>
extern "C" __global__ void make_shapes() {
    if (threadIdx.x % 2) {
        new (&shapes[threadIdx.x]) Square(threadIdx.x);
    } else {
        new (&shapes[threadIdx.x]) Strip;
    }
}

// <<<1, 32>>>
extern "C" __global__ void pointers_to_functions() {
    const int t = threadIdx.x;
    assert(operations[t % 3](t) == (t % 3 == 0 ? 2 * t : t % 3 == 1 ? t * t : -t));
    assert(reinterpret_cast<Shape*>(&shapes[t])->area() == (t % 2 ? t * t : 7));
}

// <<<1, 32>>>
extern "C" __global__ void jump_table() {
    int result;
    asm("{\n"
        "targets: .branchtargets first, second, third;\n"
        "brx.idx %1, targets;\n"
        "first: mov.u32 %0, 10; bra done;\n"
        "second: mov.u32 %0, 11; bra done;\n"
        "third: mov.u32 %0, 12;\n"
        "done: }"
        : "=r"(result)
        : "r"(threadIdx.x % 3));
    assert(result == 10 + threadIdx.x % 3);
}

__device__ __noinline__ int sum_on_stack(int count) {
    int* values = static_cast<int*>(alloca(count * sizeof(int)));
    for (int i = 0; i < count; i++) values[i] = i;
    int sum = fibonacci(3) - 2;
    for (int i = 0; i < count; i++) sum += opaque(values)[i];
    return sum;
}

// <<<1, 32>>>
extern "C" __global__ void dynamic_stack() {
    const int count = threadIdx.x + 1;
    assert(sum_on_stack(count) == count * (count - 1) / 2);
}

struct __attribute__((packed)) Packed {
    char tag;
    int* pointer;
};
__device__ int numbers[2][3] = {{1, 2}, {4, 5, 6}};
__device__ int* inner = &numbers[1][1];
__device__ Packed packed = {'p', &numbers[0][1]};
__device__ const char* text = "text";
__constant__ float weights[3] = {0.5f, -1.25f, 3};
__managed__ long long managed = -2;

__device__ __noinline__ int space_of(const void* pointer) {
    return __isGlobal(pointer) + 2 * __isShared(pointer) + 4 * __isLocal(pointer) +
           8 * __isConstant(pointer);
}

// <<<1, 4>>>
extern "C" __global__ void variables() {
    assert(numbers[0][2] == 0 && *inner == 5 && packed.tag == 'p' && *packed.pointer == 2);
    assert(text[3] == 't' && text[4] == 0 && weights[opaque(1)] == -1.25f && managed == -2);

    // One load, through which each lane reaches another space.
    __shared__ float shared;
    __device__ static float global = 10;
    float local = 12;
    shared = 11;
    __syncthreads();
    const float* all[] = {&global, &shared, &local, &weights[2]};
    const float* own = opaque(all[threadIdx.x]);
    assert(*own == (threadIdx.x < 3 ? 10 + threadIdx.x : 3));
    assert(space_of(own) == 1 << threadIdx.x);
}

struct Bytes {
    signed char at[24];
};

__device__ __noinline__ int byte_of(const Bytes& bytes, int index) { return bytes.at[index]; }

// <<<1, 24>>>
extern "C" __global__ void parameters(uint8_t first, uint16_t second, uint32_t third,
                                      const __grid_constant__ Bytes fixed, Bytes copied,
                                      uint2 pair) {
    const int t = threadIdx.x;
    assert(first == 0 && second == 0x0302 && third == 0x07060504 && pair.y == 0x3f3e3d3c);
    assert(fixed.at[t] == 8 + t && byte_of(fixed, t) == 8 + t);
    copied.at[t] += 1;
    assert(byte_of(copied, t) == 33 + t);
}

__device__ uint4 quads[64];

// <<<1, 32>>>
extern "C" __global__ void widths() {
    const unsigned t = threadIdx.x;
    uint4* own = opaque(&quads[2 * t]);
    __stcg(own, make_uint4(0x83828180, 1, 2, t));
    assert(*opaque(reinterpret_cast<signed char*>(own) + 1) == -127);
    assert(*opaque(reinterpret_cast<short*>(own)) == -0x7e80);
    assert(__ldcs(reinterpret_cast<char4*>(own)).w == -125);
    assert(__ldca(reinterpret_cast<ushort4*>(own)).y == 0x8382);
    const ulonglong2 halves = __ldcv(reinterpret_cast<ulonglong2*>(own));
    assert(halves.x == 0x183828180 && halves.y == (uint64_t{t} << 32 | 2));
    assert(__ldg(own + 1).z == 0);

    const auto big = (static_cast<unsigned __int128>(opaque(0x123456789abcdefull)) << 64) + t;
    const auto divisor = opaque(0xfedcba9876543ull) + t;
    assert(big / divisor * divisor + big % divisor == big && big % divisor < divisor);
    assert(-static_cast<__int128>(big) >> 120 == -2);
}

// <<<1, 1>>>
extern "C" __global__ void printing() {
    printf("%d %i %u %lld %x %#X %o %hd %c|%5d|%-5d|%05d|%+d|%5.3d|\n", -5, 7, -5, -9000000000ll,
           255, 255, 15, 44, 'x', 42, 42, 42, 42, 7);
    printf("%f %.2f %e %g %G %a %f|%*.2f|\n", 3.14159265, 3.14159f, 1e10, 1e-4, 1e-5, 1.5,
           1 / opaque(0.0), 6, 2.5);
    assert(printf("%s|%4.2s|%-6s|100%%|%p %p\n", "word", "word", "word", (void*)0, (void*)16) == 5);
    printf("no arguments\n");
}
