// Host code that uses CUDA's runtime, as a launcher does. Each function returns the line that failed.

#define REQUIRE(condition) \
    if (!(condition)) return __LINE__
#define CALL(call) REQUIRE((call) == cudaSuccess)

__constant__ int factors[2];
__device__ int launches;

namespace {

// Reverses a block's elements through dynamic shared memory, and scales them.
template <int Which>
__global__ void reverse(int* data) {
    extern __shared__ int tile[];
    data += blockIdx.x * blockDim.x;
    tile[threadIdx.x] = data[threadIdx.x];
    __syncthreads();
    data[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x] * factors[Which];
    if (threadIdx.x == 0 && blockIdx.x == 0) ++launches;
}

}  // namespace

static __global__ void increment(int* data) { ++data[threadIdx.x]; }

extern "C" int launch_increment(int* data, int len, cudaStream_t stream) {
    increment<<<1, len, 0, stream>>>(data);
    CALL(cudaGetLastError());
    return 0;
}

extern "C" int use_the_runtime() {
    constexpr int LEN = 8, LARGE = 60 << 10;
    int device, count, least, greatest, *data, *counter, host[LEN] = {1, 2, 3, 4, 5, 6};
    CALL(cudaGetDevice(&device));
    CALL(cudaSetDevice(device));
    CALL(cudaGetDeviceCount(&count));
    REQUIRE(device < count);
    CALL(cudaDeviceGetAttribute(&count, cudaDevAttrWarpSize, device));
    REQUIRE(count == 32);
    CALL(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&count, increment, 1024, 0));
    REQUIRE(count == 1 || count == 2);

    cudaStream_t first, second;
    cudaEvent_t event;
    CALL(cudaDeviceGetStreamPriorityRange(&least, &greatest));
    CALL(cudaStreamCreate(&first));
    CALL(cudaStreamCreateWithPriority(&second, cudaStreamNonBlocking, greatest));
    CALL(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));

    CALL(cudaMalloc(&data, sizeof host));
    CALL(cudaMemset(data, 0, sizeof host));
    CALL(cudaMemcpy(data, host, 6 * sizeof(int), cudaMemcpyHostToDevice));
    CALL(cudaMemcpyToSymbol(factors, host + 1, sizeof(int)));
    CALL(cudaMemcpyToSymbol(factors, host + 4, sizeof(int), sizeof(int)));
    CALL(cudaGetSymbolAddress((void**)&counter, launches));
    CALL(cudaMemsetAsync(counter, 0, sizeof(int), first));

    reverse<0><<<2, LEN / 2, sizeof host, first>>>(data);
    CALL(cudaEventRecord(event, first));
    CALL(cudaStreamWaitEvent(second, event));
    void* arguments[] = {&data};
    CALL(cudaLaunchCooperativeKernel((void*)increment, 1, LEN, arguments, 0, second));
    cudaLaunchAttribute cooperative = {cudaLaunchAttributeCooperative};
    cooperative.val.cooperative = 1;
    const cudaLaunchConfig_t half = {1, LEN / 2, 0, second, &cooperative, 1};
    CALL(cudaLaunchKernelEx(&half, increment, data));

    // So much shared memory must be asked for.
    reverse<1><<<1, LEN, LARGE, second>>>(data);
    const cudaError_t refusal = cudaPeekAtLastError();
    REQUIRE(refusal != cudaSuccess && cudaGetLastError() == refusal);
    REQUIRE(*cudaGetErrorName(refusal) && *cudaGetErrorString(refusal));
    CALL(cudaGetLastError());
    CALL(cudaFuncSetAttribute(reverse<1>, cudaFuncAttributeMaxDynamicSharedMemorySize, LARGE));
    CALL(cudaLaunchKernel((void*)reverse<1>, 1, LEN, arguments, LARGE, second));

    CALL(cudaMemcpyAsync(host, data, sizeof host, cudaMemcpyDeviceToHost, second));
    CALL(cudaStreamSynchronize(second));
    const int expected[LEN] = {55, 65, 5, 5, 20, 30, 40, 50};
    for (int i = 0; i < LEN; ++i) REQUIRE(host[i] == expected[i]);
    CALL(cudaMemcpyFromSymbol(&count, launches, sizeof count));
    REQUIRE(count == 2);

    CALL(cudaEventSynchronize(event));
    CALL(cudaEventQuery(event));
    CALL(cudaDeviceSynchronize());
    CALL(cudaStreamQuery(first));
    CALL(cudaEventDestroy(event));
    CALL(cudaStreamDestroy(first));
    CALL(cudaStreamDestroy(second));
    CALL(cudaFree(data));
    return 0;
}

extern "C" int use_what_is_not_emulated() {
    void* managed;
    CALL(cudaMallocManaged(&managed, 8));
    return 0;
}
