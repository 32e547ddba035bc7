// One decode step of a Llama at batch 1, as one kernel. It needs Hopper's bulk copies.
//
// The step reads each weight once, so its floor is their size over DRAM's bandwidth. As some 200 kernels it stays well
// above that: DRAM idles while each kernel drains and the next one starts. Here a block stays on each SM, and a barrier
// over the grid takes the place of each boundary. Activations have to wait at a barrier, but weights need not. A warp
// knows all the rows that it will ever multiply, and keeps the next ones on their way into shared memory.
//
// Blocks wait for each other, so the launch must be cooperative. Every wait is bounded, and ends in a trap.

using bf16 = unsigned short;

constexpr int WARPS = 16, THREADS = 32 * WARPS;
constexpr int PIECE = 2048, DEPTH = 3;  // a warp has DEPTH pieces of rows on their way, each of up to PIECE weights
constexpr int WIDEST = 8192;            // the longest row
constexpr int DIM = 64;                 // of a head
constexpr long long PATIENCE = 4000000000;  // cycles, about two seconds
constexpr float EPSILON = 1e-5f;
constexpr unsigned ALL_LANES = ~0u;

struct Shared {
  bf16 pieces[WARPS][DEPTH][PIECE];
  bf16 input[WIDEST];  // the vector that the present matrix is multiplied with
  unsigned long long filled[WARPS][DEPTH];
  float means[WARPS][DIM], tops[WARPS], totals[WARPS];  // each warp's share of attention, or of a norm
  float query[DIM];
  bf16 new_key[DIM], new_value[DIM];
};
static_assert(sizeof(Shared) <= 214 * 1024, "megakernel.py asks for this much");

__device__ int lane() { return threadIdx.x % 32; }
__device__ int warp() { return threadIdx.x / 32; }

__device__ float wide(bf16 x) { return __uint_as_float(unsigned(x) << 16); }
__device__ bf16 narrow(float x) {
  bf16 result;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result) : "f"(x));
  return result;
}

// Eight values that were read with one 16-byte load.
struct Eight {
  float at[8];
  __device__ Eight(uint4 bits) {
    const unsigned pairs[4] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
    for (int i = 0; i < 8; i++) at[i] = __uint_as_float(i % 2 ? pairs[i / 2] & 0xffff0000u : pairs[i / 2] << 16);
  }
};
__device__ uint4 sixteen_bytes(const bf16* first) { return *reinterpret_cast<const uint4*>(first); }

// The sum over the lanes whose numbers differ only in the bits from LOW up to, but without, HIGH.
template <int LOW = 1, int HIGH = 32> __device__ float lane_sum(float x) {
#pragma unroll
  for (int bit = LOW; bit < HIGH; bit *= 2) x += __shfl_xor_sync(ALL_LANES, x, bit);
  return x;
}

// ---- Waiting

template <class Condition> __device__ void wait_until(Condition holds) {
  for (long long start = clock64(); !holds();)
    if (clock64() - start > PATIENCE) __trap();
}

// After `pass`, every block sees what all blocks wrote before it. The counter starts at zero and only grows.
struct GridBarrier {
  unsigned* arrivals;
  unsigned expected = 0;

  __device__ void pass() {
    expected += gridDim.x;
    __syncthreads();
    if (threadIdx.x == 0) {
      asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(arrivals) : "memory");
      wait_until([&] {
        unsigned seen;
        asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(arrivals) : "memory");
        return seen >= expected;
      });
    }
    __syncthreads();
  }
};

// ---- The stream of weights

// Warps take its rows in turn, `group` of them at a time. Neighbouring turns go to different SMs.
struct Matrix {
  const bf16* weights;
  int rows, width, group;

  __device__ int first_row() const { return (warp() * gridDim.x + blockIdx.x) * group; }
  __device__ int row_after(int row) const {
    return (row + 1) & (group - 1) ? row + 1 : row + 1 + (WARPS * gridDim.x - 1) * group;
  }
};

enum Role { QKV, OUTPUT, GATE_UP, DOWN, ROLES };

struct Model {
  const bf16 *qkv, *output, *gate_up, *down, *embedding;
  int layers, hidden, inner, heads, kv_heads, vocabulary;

  // Matrices are numbered in the order of their use. The last is the head, which shares the embedding's weights.
  __device__ int last() const { return layers * ROLES; }
  __device__ Matrix matrix(int number) const {
    auto in_layer = [&](const bf16* all, int rows, int width, int group) {
      return Matrix{all + (long long)(number / ROLES) * rows * width, rows, width, group};
    };
    if (number == last()) return {embedding, vocabulary, hidden, 1};
    if (number % ROLES == QKV) return in_layer(qkv, (heads + 2 * kv_heads) * DIM, hidden, 1);
    if (number % ROLES == OUTPUT) return in_layer(output, hidden, heads * DIM, 1);
    if (number % ROLES == GATE_UP) return in_layer(gate_up, 2 * inner, hidden, 2);  // a gate row, then its up row
    return in_layer(down, hidden, inner, 1);
  }
};

__device__ unsigned shared_address(const void* at) { return __cvta_generic_to_shared(at); }

// A warp's rows of all matrices, in the order in which it multiplies them. It asks for a piece as it ends one.
struct Stream {
  Shared& shared;
  const Model& model;
  Matrix ahead;                        // where the next piece to ask for lies,
  int number = 0, row, column = 0;     // with that matrix's number
  int slot = 0, phase = 0;             // of the next piece to multiply

  __device__ Stream(Shared& shared, const Model& model) : shared(shared), model(model), ahead(model.matrix(0)) {
    row = ahead.first_row();
    unsigned filled = shared_address(&shared.filled[warp()][lane() % DEPTH]);
    if (lane() < DEPTH) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(filled) : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncwarp();
    for (int empty = 0; empty < DEPTH; empty++) refill(empty);
  }

  __device__ __forceinline__ void refill(int empty) {
    while (row >= ahead.rows) {
      if (number == model.last()) return;
      ahead = model.matrix(++number), row = ahead.first_row();
    }
    if (lane() == 0) {
      unsigned bytes = sizeof(bf16) * min(PIECE, ahead.width - column);
      unsigned filled = shared_address(&shared.filled[warp()][empty]);
      asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(filled), "r"(bytes) : "memory");
      asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                       shared_address(shared.pieces[warp()][empty])),
                   "l"(ahead.weights + (long long)row * ahead.width + column), "r"(bytes), "r"(filled)
                   : "memory");
    }
    column += PIECE;
    if (column >= ahead.width) column = 0, row = ahead.row_after(row);
  }

  __device__ bool has_arrived() const {
    unsigned arrived;
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(arrived)
                 : "r"(shared_address(&shared.filled[warp()][slot])), "r"(phase)
                 : "memory");
    return arrived;
  }

  // The product of the next row with `shared.input`, in every lane.
  __device__ __forceinline__ float next_product(int width) {
    float sums[2] = {};
    for (int start = 0; start < width; start += PIECE) {
      wait_until([&] { return has_arrived(); });
#pragma unroll
      for (int turn = 0; turn < PIECE / 256; turn++) {
        int at = turn * 256 + lane() * 8;
        if (start + at >= width) continue;
        Eight w = sixteen_bytes(&shared.pieces[warp()][slot][at]), x = sixteen_bytes(&shared.input[start + at]);
#pragma unroll
        for (int i = 0; i < 8; i++) sums[i % 2] += w.at[i] * x.at[i];
      }
      __syncwarp();
      refill(slot);
      if (++slot == DEPTH) slot = 0, phase ^= 1;
    }
    return lane_sum(sums[0] + sums[1]);
  }

  // One lane gives `use` each of this warp's rows, with its product.
  template <class Use> __device__ __forceinline__ void multiply(int matrix_number, Use use) {
    Matrix matrix = model.matrix(matrix_number);
    for (int own = matrix.first_row(); own < matrix.rows; own = matrix.row_after(own)) {
      float product = next_product(matrix.width);
      if (lane() == 0) use(own, product);
    }
  }
};

// ---- What lies between the matrices. Other blocks wrote these vectors, so they are read from L2, past this SM's L1.

__device__ void take_input(Shared& shared, const bf16* vector, int width) {
#pragma unroll
  for (int at = threadIdx.x * 8; at < WIDEST; at += THREADS * 8)
    if (at < width) *reinterpret_cast<uint4*>(&shared.input[at]) = __ldcg(reinterpret_cast<const uint4*>(vector + at));
  __syncthreads();
}

// RMSNorm's factor is one number, so it is returned for the products, and no second pass over the vector is needed.
__device__ float take_normed_input(Shared& shared, const float* residual, const bf16* gains, int width) {
  float squares = 0;
  for (int at = threadIdx.x * 4; at < width; at += THREADS * 4) {
    float4 four = __ldcg(reinterpret_cast<const float4*>(residual + at));
    const float values[4] = {four.x, four.y, four.z, four.w};
    bf16 own_gains[4];
    for (int i = 0; i < 4; i++) own_gains[i] = __ldg(gains + at + i);
    for (int i = 0; i < 4; i++) {
      squares += values[i] * values[i];
      shared.input[at + i] = narrow(values[i] * wide(own_gains[i]));
    }
  }
  squares = lane_sum(squares);
  if (lane() == 0) shared.totals[warp()] = squares;
  __syncthreads();
  return rsqrtf(lane_sum(lane() < WARPS ? shared.totals[lane()] : 0) / width + EPSILON);
}

// `turns` holds the cosines of this position's angles, and then their sines.
__device__ float rotated(const float* head, const float* turns, int dim) {
  float own = __ldcg(head + dim), other = __ldcg(head + (dim ^ DIM / 2));
  return own * turns[dim % (DIM / 2)] + (dim < DIM / 2 ? -other : other) * turns[DIM / 2 + dim % (DIM / 2)];
}

// One head's attention over the `position` rows of its cache and the new token, which it appends if it `owns` them.
// Eight lanes share a token. Each such group keeps a running softmax over its tokens, and these are merged.
__device__ void attend(Shared& shared, bf16* out, const float* query, const float* key, const float* value, bf16* keys,
                       bf16* values, const float* turns, int position, bool owns) {
  constexpr int GROUPS = THREADS / 8, AT_ONCE = 4;
  constexpr float LOWEST = -1e30f;
  int dim = threadIdx.x % DIM, part = threadIdx.x % 8 * 8;
  if (threadIdx.x / DIM == 0) shared.query[dim] = rotated(query, turns, dim) * rsqrtf(DIM);
  if (threadIdx.x / DIM == 1) shared.new_key[dim] = narrow(rotated(key, turns, dim));
  if (threadIdx.x / DIM == 2) shared.new_value[dim] = narrow(__ldcg(value + dim));
  __syncthreads();
  if (owns && threadIdx.x < DIM)
    keys[position * DIM + dim] = shared.new_key[dim], values[position * DIM + dim] = shared.new_value[dim];

  float top = LOWEST, total = 0, mean[8] = {};
  for (int start = 0; start <= position; start += AT_ONCE * GROUPS) {
    uint4 key_bits[AT_ONCE], value_bits[AT_ONCE];
#pragma unroll
    for (int turn = 0; turn < AT_ONCE; turn++) {
      int token = start + turn * GROUPS + threadIdx.x / 8;
      key_bits[turn] = sixteen_bytes((token < position ? keys + token * DIM : shared.new_key) + part);
      value_bits[turn] = sixteen_bytes((token < position ? values + token * DIM : shared.new_value) + part);
    }
#pragma unroll
    for (int turn = 0; turn < AT_ONCE; turn++) {
      Eight k = key_bits[turn], v = value_bits[turn];
      float score = 0;
      for (int i = 0; i < 8; i++) score += k.at[i] * shared.query[part + i];
      score = lane_sum<1, 8>(score);
      if (start + turn * GROUPS + threadIdx.x / 8 > position) continue;
      float new_top = fmaxf(top, score), decay = __expf(top - new_top), weight = __expf(score - new_top);
      top = new_top, total = total * decay + weight;
      for (int i = 0; i < 8; i++) mean[i] = mean[i] * decay + weight * v.at[i];
    }
  }

  float warp_top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, 8));
  warp_top = fmaxf(warp_top, __shfl_xor_sync(ALL_LANES, warp_top, 16));
  float share = __expf(top - warp_top);
  total = lane_sum<8>(total * share);
  for (int i = 0; i < 8; i++) mean[i] = lane_sum<8>(mean[i] * share);
  if (lane() < 8)
    for (int i = 0; i < 8; i++) shared.means[warp()][part + i] = mean[i];
  if (lane() == 0) shared.tops[warp()] = warp_top, shared.totals[warp()] = total;
  __syncthreads();
  if (threadIdx.x < DIM) {
    float block_top = LOWEST, block_total = 0, sum = 0;
    for (int w = 0; w < WARPS; w++) block_top = fmaxf(block_top, shared.tops[w]);
    for (int w = 0; w < WARPS; w++) {
      float weight = __expf(shared.tops[w] - block_top);
      block_total += weight * shared.totals[w], sum += weight * shared.means[w][dim];
    }
    out[dim] = narrow(sum / block_total);
  }
  __syncthreads();
}

__device__ void prefetch_to_l2(const bf16* first, int count) {
  for (int at = threadIdx.x * 64; at < count; at += THREADS * 64)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(first + at));
}

// The arrays are those of `Llama` and `Cache` in llama_step.py. `residual` to `inner_values` are scratch.
__global__ void __launch_bounds__(THREADS, 1)
    llama_decode_step(float* logits, const int* token, const bf16* embedding, const bf16* qkv, const bf16* output,
                      const bf16* gate_up, const bf16* down, const bf16* gains, const float* turns, bf16* keys,
                      bf16* values, float* residual, float* projected, bf16* attended, bf16* inner_values,
                      unsigned* arrivals, int layers, int hidden, int inner, int heads, int kv_heads, int vocabulary,
                      int capacity, int position) {
  extern __shared__ __align__(128) unsigned char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const Model model{qkv, output, gate_up, down, embedding, layers, hidden, inner, heads, kv_heads, vocabulary};
  Stream stream(shared, model);
  GridBarrier barrier{arrivals};
  auto add_to_residual = [&](int row, float product) { atomicAdd(residual + row, product); };  // waits for no read

  for (int at = blockIdx.x * THREADS + threadIdx.x; at < hidden; at += gridDim.x * THREADS)
    residual[at] = wide(embedding[(long long)*token * hidden + at]);
  barrier.pass();

  for (int layer = 0; layer < layers; layer++) {
    auto cache_of = [&](bf16* all, int kv_head) { return all + (1ll * layer * kv_heads + kv_head) * capacity * DIM; };
    for (int kv_head = gridDim.x - 1 - blockIdx.x; kv_head < kv_heads; kv_head += gridDim.x) {
      prefetch_to_l2(cache_of(keys, kv_head), position * DIM);
      prefetch_to_l2(cache_of(values, kv_head), position * DIM);
    }
    float factor = take_normed_input(shared, residual, gains + 2 * layer * hidden, hidden);
    stream.multiply(layer * ROLES + QKV, [&](int row, float product) { projected[row] = factor * product; });
    barrier.pass();

    for (int head = blockIdx.x, group = heads / kv_heads; head < heads; head += gridDim.x) {
      const float* key = projected + (heads + head / group) * DIM;
      attend(shared, attended + head * DIM, projected + head * DIM, key, key + kv_heads * DIM,
             cache_of(keys, head / group), cache_of(values, head / group), turns + position * DIM, position,
             head % group == 0);
    }
    barrier.pass();

    take_input(shared, attended, heads * DIM);
    stream.multiply(layer * ROLES + OUTPUT, add_to_residual);
    barrier.pass();

    factor = take_normed_input(shared, residual, gains + (2 * layer + 1) * hidden, hidden);
    float gate = 0;
    stream.multiply(layer * ROLES + GATE_UP, [&](int row, float product) {
      if (row % 2 == 0) gate = factor * product;
      else inner_values[row / 2] = narrow(gate / (1 + __expf(-gate)) * factor * product);
    });
    barrier.pass();

    take_input(shared, inner_values, inner);
    stream.multiply(layer * ROLES + DOWN, add_to_residual);
    barrier.pass();
  }

  float factor = take_normed_input(shared, residual, gains + 2 * layers * hidden, hidden);
  stream.multiply(model.last(), [&](int row, float product) { logits[row] = factor * product; });
}
