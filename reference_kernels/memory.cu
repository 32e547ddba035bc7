// Flaws in how a kernel uses global, shared and local memory, each beside its fix. Grids cover the data exactly.

__device__ unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// A block of 32x8 threads doubles a 32x32 tile. Down a column, each lane pulls a 32-byte sector for 4 bytes of it.
template <bool ALONG_ROWS> __device__ void scale_matrix(float* out, const float* in, int n) {
  int x = blockIdx.x * 32 + threadIdx.x;
  for (int y = blockIdx.y * 32 + threadIdx.y; y < blockIdx.y * 32 + 32; y += 8) {
    int at = ALONG_ROWS ? y * n + x : x * n + y;
    out[at] = 2.f * in[at];
  }
}
__global__ void scale_by_columns(float* out, const float* in, int n) { scale_matrix<false>(out, in, n); }
__global__ void scale_by_rows(float* out, const float* in, int n) { scale_matrix<true>(out, in, n); }

// With a pitch of 32 words a column of the tile lies in one bank; with 33, in all of them.
template <int PITCH> __device__ void transpose(float* out, const float* in, int n) {
  __shared__ float tile[32][PITCH];
  int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 32 + threadIdx.y;
  for (int j = 0; j < 32; j += 8) tile[threadIdx.y + j][threadIdx.x] = in[(y + j) * n + x];
  __syncthreads();
  x = blockIdx.y * 32 + threadIdx.x, y = blockIdx.x * 32 + threadIdx.y;
  for (int j = 0; j < 32; j += 8) out[(y + j) * n + x] = tile[threadIdx.x][threadIdx.y + j];
}
__global__ void transpose_unpadded(float* out, const float* in, int n) { transpose<32>(out, in, n); }
__global__ void transpose_padded(float* out, const float* in, int n) { transpose<33>(out, in, n); }

// The state takes 48 registers, so a cap of 32 sends part of it to local memory in every round.
__device__ __forceinline__ void mix_state(float* out, const float* in, int rounds) {
  float state[48], total = 0;
#pragma unroll
  for (int i = 0; i < 48; i++) state[i] = in[thread_index()] + i;
  for (int round = 0; round < rounds; round++) {
#pragma unroll
    for (int i = 0; i < 48; i++) state[i] = state[i] * 0.5f + state[(i + 7) % 48];
  }
#pragma unroll
  for (int i = 0; i < 48; i++) total += state[i];
  out[thread_index()] = total;
}
__global__ void __maxnreg__(32) mix_state_capped(float* out, const float* in, int rounds) {
  mix_state(out, in, rounds);
}
__global__ void mix_state_uncapped(float* out, const float* in, int rounds) { mix_state(out, in, rounds); }

// All threads add to one address, which L2 serves one at a time.
__global__ void total_by_threads(float* total, const float* losses) { atomicAdd(total, losses[thread_index()]); }

// A block of 256 threads adds up its own values first.
__device__ void add_block(float* total, float sum) {
  __shared__ float of_warp[8];
  for (int distance = 16; distance; distance /= 2) sum += __shfl_down_sync(~0u, sum, distance);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x) return;
  for (int warp = 1; warp < 8; warp++) sum += of_warp[warp];
  atomicAdd(total, sum);
}
__global__ void total_by_blocks(float* total, const float* losses) { add_block(total, losses[thread_index()]); }

// One atomic from each block is still too many if a block has only 256 values: the blocks take turns at the address.
__global__ void norm_by_small_blocks(float* total, const float* gradient, int n) {
  float value = gradient[thread_index()];
  add_block(total, value * value);
}

// The grid is what the GPU holds at once, and strides over the values.
__global__ void norm_by_resident_blocks(float* total, const float* gradient, int n) {
  float sum = 0;
  for (int i = thread_index(); i < n; i += gridDim.x * blockDim.x) sum += gradient[i] * gradient[i];
  add_block(total, sum);
}
