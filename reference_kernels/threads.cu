// Kernels whose threads do too little with each access or instruction, each beside its fix.
// Grids cover the data exactly.

__device__ unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

template <class Value, int COUNT> struct alignas(sizeof(Value) * COUNT) Packed {
  Value at[COUNT];
};

// The sum of two 16-bit arrays. With 2 bytes a load, an SM's threads cannot ask for enough to keep DRAM busy.
template <int COUNT> __device__ void add_shorts(short* out, const short* a, const short* b) {
  using Shorts = Packed<short, COUNT>;
  Shorts x = reinterpret_cast<const Shorts*>(a)[thread_index()], y = reinterpret_cast<const Shorts*>(b)[thread_index()];
  for (int i = 0; i < COUNT; i++) x.at[i] += y.at[i];
  reinterpret_cast<Shorts*>(out)[thread_index()] = x;
}
__global__ void add_one_short(short* out, const short* a, const short* b) { add_shorts<1>(out, a, b); }
__global__ void add_eight_shorts(short* out, const short* a, const short* b) { add_shorts<8>(out, a, b); }

// A block sums 1024 values. Adding across threads costs the same whether each brings one value or eight.
template <int EACH> __device__ void sum_segment(float* out, const float* in) {
  constexpr int THREADS = 1024 / EACH;
  __shared__ float of_warp[32];
  float sum = 0;
  for (int i = 0; i < EACH; i++) sum += in[blockIdx.x * 1024 + i * THREADS + threadIdx.x];
  for (int distance = 16; distance; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = threadIdx.x % 32 < THREADS / 32 ? of_warp[threadIdx.x % 32] : 0;
  for (int distance = 16; distance; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}
__global__ void sum_one_value_each(float* out, const float* in) { sum_segment<1>(out, in); }
__global__ void sum_eight_values_each(float* out, const float* in) { sum_segment<8>(out, in); }

// Adds a bias for each channel to [images, channels, pixels]. A GPU has no instruction that divides integers: each
// / and % takes some twenty. The eight values of a thread lie in one channel, so one of each would do.
template <bool ONCE>
__device__ void add_bias(short* out, const short* in, const short* bias, int channels, int pixels) {
  using Shorts = Packed<short, 8>;
  Shorts x = reinterpret_cast<const Shorts*>(in)[thread_index()];
#pragma unroll
  for (int i = 0; i < 8; i++) x.at[i] += bias[(8ll * thread_index() + (ONCE ? 0 : i)) / pixels % channels];
  reinterpret_cast<Shorts*>(out)[thread_index()] = x;
}
__global__ void bias_by_element(short* out, const short* in, const short* bias, int channels, int pixels) {
  add_bias<false>(out, in, bias, channels, pixels);
}
__global__ void bias_by_vector(short* out, const short* in, const short* bias, int channels, int pixels) {
  add_bias<true>(out, in, bias, channels, pixels);
}

// One step of heat flow on a square that wraps round. It is built with -G for the slow form.
__global__ void diffuse(float* out, const float* in, int n) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, last = n - 1;  // n is a power of two
  for (int y = blockIdx.y * 4; y < blockIdx.y * 4 + 4; y++) {
    float sides = in[y * n + ((x + 1) & last)] + in[y * n + ((x - 1) & last)];
    float ends = in[((y + 1) & last) * n + x] + in[((y - 1) & last) * n + x];
    out[y * n + x] = 0.5f * in[y * n + x] + 0.125f * (sides + ends);
  }
}

constexpr int ROW_THREADS = 512, ROW_VECTORS = 16;  // a row of 32,768 floats

template <class Join> __device__ float over_block(float x, Join join) {
  __shared__ float of_warp[ROW_THREADS / 32];
  for (int distance = 16; distance; distance /= 2) x = join(x, __shfl_xor_sync(~0u, x, distance));
  __syncthreads();
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = x;
  __syncthreads();
  x = of_warp[0];
  for (int warp = 1; warp < ROW_THREADS / 32; warp++) x = join(x, of_warp[warp]);
  return x;
}

// A block takes a row's softmax in three passes: the maximum, the sum, the result. `read` gives a thread's i-th vector.
template <int UNROLL, class Read> __device__ __forceinline__ void softmax(float4* out, Read read) {
  float top = -3e38f, total = 0;
#pragma unroll UNROLL
  for (int i = 0; i < ROW_VECTORS; i++) {
    float4 v = read(i);
    top = fmaxf(fmaxf(top, v.x), fmaxf(v.y, fmaxf(v.z, v.w)));
  }
  top = over_block(top, [](float a, float b) { return fmaxf(a, b); });
#pragma unroll UNROLL
  for (int i = 0; i < ROW_VECTORS; i++) {
    float4 v = read(i);
    total += __expf(v.x - top) + __expf(v.y - top) + __expf(v.z - top) + __expf(v.w - top);
  }
  top += __logf(over_block(total, [](float a, float b) { return a + b; }));
#pragma unroll UNROLL
  for (int i = 0; i < ROW_VECTORS; i++) {
    float4 v = read(i);
    out[i * ROW_THREADS] = {__expf(v.x - top), __expf(v.y - top), __expf(v.z - top), __expf(v.w - top)};
  }
}

// The rows in work are more than L2 holds, so each pass goes to DRAM.
__global__ void __launch_bounds__(ROW_THREADS, 4) softmax_from_memory(float4* out, const float4* in) {
  int first = blockIdx.x * ROW_THREADS * ROW_VECTORS + threadIdx.x;
  softmax<2>(out + first, [&](int i) { return in[first + i * ROW_THREADS]; });
}
__global__ void __launch_bounds__(ROW_THREADS) softmax_from_registers(float4* out, const float4* in) {
  int first = blockIdx.x * ROW_THREADS * ROW_VECTORS + threadIdx.x;
  float4 kept[ROW_VECTORS];
#pragma unroll
  for (int i = 0; i < ROW_VECTORS; i++) kept[i] = in[first + i * ROW_THREADS];
  softmax<ROW_VECTORS>(out + first, [&](int i) { return kept[i]; });
}
