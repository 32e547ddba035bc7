// Kernels whose global atomics contend, each with the fix that profadvisor advises: add up within the block first.
//
//   nvcc -O3 -arch=native atomics.cu -o atomics
//   ncu --clock-control none --set full --csv --page raw --log-file atomics.csv ./atomics
//
// Each case launches its slow form and then its fixed form, and prints whether their results agree.
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

constexpr int VALUES = 1 << 24, MOST_BINS = 8192;

// Which bin a value goes to. SKEWED puts a third of the values into the first of 8,192 bins.
enum Key { BY_VALUE, SKEWED, BY_COLUMN, BY_BLOCK, BY_FAR_BLOCK };

#define FOR_EACH_VALUE(i) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < VALUES; i += gridDim.x * blockDim.x)

__device__ int bin_of(Key key, int i, float value, int bins) {
  if (key == BY_VALUE) return value * bins;
  if (key == SKEWED) return min(bins - 1, int(__powf(value, 8) * bins));
  if (key == BY_FAR_BLOCK) return blockIdx.x * 1024 & (bins - 1);
  return (key == BY_COLUMN ? i : blockIdx.x) & (bins - 1);
}

template <typename T> __device__ T warp_sum(T value) {
  for (int distance = 16; distance; distance /= 2) value += __shfl_down_sync(~0u, value, distance);
  return value;
}

template <typename T> __global__ void by_threads(T* out, const float* in, Key key, int bins) {
  FOR_EACH_VALUE(i) atomicAdd(out + bin_of(key, i, in[i], bins), T(2 * in[i]));
}

template <typename T> __global__ void by_warps(T* out, const float* in, Key key, int bins) {
  FOR_EACH_VALUE(i) {
    T sum = warp_sum(T(2 * in[i]));
    if (threadIdx.x % 32 == 0) atomicAdd(out + bin_of(key, 0, 0, bins), sum);
  }
}

// It uses what the atomic returns, so the thread waits for it.
template <typename T> __global__ void by_waiting_threads(T* out, const float* in, Key key, int bins) {
  FOR_EACH_VALUE(i) if (atomicAdd(out + bin_of(key, i, in[i], bins), T(2 * in[i])) < 0) __trap();
}

// The fix where all of a block's values go to one bin.
template <typename T> __global__ void block_sum(T* out, const float* in, Key key, int bins) {
  __shared__ T of_warp[32];
  T sum = 0;
  FOR_EACH_VALUE(i) sum += T(2 * in[i]);
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  sum = warp_sum(threadIdx.x < blockDim.x / 32 ? of_warp[threadIdx.x] : T(0));
  if (threadIdx.x == 0) atomicAdd(out + bin_of(key, 0, 0, bins), sum);
}

// The fix where they go to several: a private copy of the bins in shared memory.
template <typename T> __global__ void block_bins(T* out, const float* in, Key key, int bins) {
  extern __shared__ double storage[];
  T* own = (T*)storage;
  for (int bin = threadIdx.x; bin < bins; bin += blockDim.x) own[bin] = 0;
  __syncthreads();
  FOR_EACH_VALUE(i) atomicAdd(own + bin_of(key, i, in[i], bins), T(2 * in[i]));
  __syncthreads();
  for (int bin = threadIdx.x; bin < bins; bin += blockDim.x) atomicAdd(out + bin, own[bin]);
}

float* in;
void* out;

template <typename T> using Kernel = void (*)(T*, const float*, Key, int);

// Launches the kernel, and returns the sum of all bins.
template <typename T> double total_of(Kernel<T> kernel, int blocks, int threads, Key key, int bins) {
  cudaMemset(out, 0, bins * sizeof(T));
  kernel<<<blocks, threads, kernel == block_bins<T> ? bins * sizeof(T) : 0>>>((T*)out, in, key, bins);
  std::vector<T> sums(bins);
  cudaMemcpy(sums.data(), out, bins * sizeof(T), cudaMemcpyDeviceToHost);
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

template <typename T> void run(const char* name, Kernel<T> slow, int threads, int each, Key key, int bins) {
  int blocks = VALUES / threads / each;
  double before = total_of(slow, blocks, threads, key, bins);
  double after = total_of<T>(key >= BY_BLOCK ? block_sum<T> : block_bins<T>, blocks, threads, key, bins);
  bool agree = cudaGetLastError() == cudaSuccess && std::abs(before / after - 1) < 0.02;
  printf("%s: %s\n", name, agree ? "same" : "DIFFERENT");
}

int main() {
  std::mt19937 random(1);
  std::vector<float> values(VALUES);
  for (float& value : values) value = (random() >> 8) / float(1 << 24);
  cudaMalloc(&in, VALUES * sizeof(float)), cudaMalloc(&out, MOST_BINS * sizeof(double));
  cudaMemcpy(in, values.data(), VALUES * sizeof(float), cudaMemcpyHostToDevice);

  // The name, the slow form, a block's threads, the values for each thread, the key and the bins.
  run<float>("sum-1", by_threads, 256, 1, BY_BLOCK, 1);
  run<float>("sum-4", by_threads, 256, 4, BY_BLOCK, 1);
  run<float>("sum-32", by_threads, 256, 32, BY_BLOCK, 1);
  run<int>("count-8", by_threads, 256, 8, BY_BLOCK, 1);
  run<float>("warp-sum-1", by_warps, 256, 1, BY_BLOCK, 1);
  run<float>("warp-sum-8", by_warps, 256, 8, BY_BLOCK, 1);
  run<int>("16-counts-1", by_threads, 256, 1, BY_VALUE, 16);
  run<int>("16-counts-32", by_threads, 256, 32, BY_VALUE, 16);
  run<int>("256-counts-1", by_threads, 256, 1, BY_VALUE, 256);
  run<int>("256-counts-32", by_threads, 256, 32, BY_VALUE, 256);
  run<float>("32-bins-4", by_threads, 256, 4, BY_VALUE, 32);
  run<float>("64-columns-1", by_threads, 256, 1, BY_COLUMN, 64);
  run<float>("64-columns-16", by_threads, 256, 16, BY_COLUMN, 64);
  run<double>("double-sum-8", by_threads, 128, 8, BY_BLOCK, 1);
  run<float>("wide-sum-16", by_threads, 1024, 16, BY_BLOCK, 1);
  run<float>("narrow-sum-2", by_threads, 64, 2, BY_BLOCK, 1);
  run<float>("4-sums-64", by_threads, 256, 64, BY_BLOCK, 4);
  run<float>("wide-warp-sum-2", by_warps, 512, 2, BY_BLOCK, 1);
  run<float>("narrow-warp-sum-1", by_warps, 128, 1, BY_BLOCK, 1);
  run<int>("8-counts-16", by_threads, 128, 16, BY_VALUE, 8);
  run<int>("64-counts-2", by_threads, 512, 2, BY_VALUE, 64);
  run<int>("1024-counts-8", by_threads, 256, 8, BY_VALUE, 1024);
  run<float>("128-bins-8", by_threads, 512, 8, BY_VALUE, 128);
  run<float>("128-columns-4", by_threads, 128, 4, BY_COLUMN, 128);
  run<float>("16-columns-8", by_threads, 256, 8, BY_COLUMN, 16);

  // The forecast was not tuned on these.
  run<float>("waiting-sum-2", by_waiting_threads, 256, 2, BY_BLOCK, 1);
  run<int>("waiting-count-1", by_waiting_threads, 128, 1, BY_BLOCK, 1);
  run<int>("waiting-128-counts-2", by_waiting_threads, 256, 2, BY_VALUE, 128);
  run<float>("8-far-sums-1", by_threads, 256, 1, BY_FAR_BLOCK, 8192);
  run<float>("8-far-warp-sums-1", by_warps, 128, 1, BY_FAR_BLOCK, 8192);
  run<double>("double-warp-sum-1", by_warps, 256, 1, BY_BLOCK, 1);
  run<int>("skewed-counts-64", by_threads, 512, 64, SKEWED, 8192);
  run<float>("skewed-bins-4", by_threads, 256, 4, SKEWED, 256);
  run<int>("512-counts-2", by_threads, 1024, 2, BY_VALUE, 512);
  run<int>("32-counts-1", by_threads, 128, 1, BY_VALUE, 32);
  run<float>("256-columns-2", by_threads, 512, 2, BY_COLUMN, 256);
  run<double>("32-double-columns-2", by_threads, 256, 2, BY_COLUMN, 32);
}
