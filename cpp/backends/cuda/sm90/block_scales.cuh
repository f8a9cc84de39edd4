// Block scales, as the threads that multiply see them: each reads its few from shared memory before it needs
// them. Every kernel promotes with sum += partial * (a_scale * b_scale), so all give the same bits.
#pragma once

#include "backends/cuda/sm90/block.cuh"

namespace fp8mm::cuda::sm90 {

// One thread's scales for one block along k.
template <class C>
struct ThreadScales {
  // The scales of the thread's two rows of each strip of b.
  float2 b[C::kStrips];
  // The scales of the thread's two rows of each fragment of a; or, if transposed, of the even and the odd
  // fragments of each segment.
  float2 a[C::kM / (C::kTransposed ? C::kSegmentRows : kFragmentRows)];

  // The product of the two scales for each sum of a wgmma. Those that are equal share a register. The asm
  // makes the compiler compute them while the wgmmas run, and not afterwards, when the tensor cores may be
  // waiting. Odd fragments have scales of their own only under a gate.
  template <bool MayGate>
  __device__ void multiply(int strip, int first_row, float (&products)[C::kMmaM / 2]) const {
    // The fragments that share an entry of a[].
    constexpr int kRun = C::kTransposed ? C::kSegmentRows / kFragmentRows : 1;
#pragma unroll
    for (int sum = 0; sum < C::kMmaM / 2; ++sum) {
      const int fragment = sum / 4;
      const bool second = C::kTransposed ? MayGate && fragment % 2 : sum % 2;
      const int run = (first_row / kFragmentRows + fragment) / kRun;
      const int first_of_run = max(run * kRun - first_row / kFragmentRows, 0);
      const int equal = C::kTransposed ? 4 * (first_of_run + second) + sum % 4 / 2 * 2 : sum;
      if (equal < sum) {
        products[sum] = products[equal];
      } else {
        const float2 pair = a[run];
        products[sum] = (second ? pair.y : pair.x) * (sum % 4 < 2 ? b[strip].x : b[strip].y);
        asm volatile("" : "+f"(products[sum]));
      }
    }
  }
};

// A multiplying thread's position in the ring of scales. It moves a stage at a time. Its addresses are kept
// as numbers, because the compiler would otherwise work them out anew for every stage.
template <class C>
class BlockScaleReader {
 public:
  __device__ BlockScaleReader(const Block<C>& block, const MathThread& thread)
      : control_(block.control()),
        rows_per_entry_(C::kTransposed || block.params.weight_scale_by_row ? 1 : kGateRows),
        b_(shared_address(
            control_.block_scales().b[entries(thread.group * C::kStrips * kMmaN + thread.n())])),
        a_(shared_address(control_.block_scales().a[0] + (C::kTransposed ? 0 : thread.m()))) {}

  __device__ void await_batch() const { control_.block_scales_full[batch_.index].wait(batch_.phase); }

  // Reads the scales of one of the stage's blocks along k.
  __device__ ThreadScales<C> read(int block) const {
    ThreadScales<C> scales;
    const auto of_b = [&](int row) { return load(b_ + (entries(row) * C::kBScalePitch + block) * kBytes); };
#pragma unroll
    for (int strip = 0; strip < C::kStrips; ++strip)
      scales.b[strip] = {of_b(strip * kMmaN), of_b(strip * kMmaN + 8)};
#pragma unroll
    for (int i = 0; i < sizeof scales.a / sizeof(float2); ++i)
      scales.a[i] =
          load_pair(a_ + (block * C::kAScalePitch + i * (C::kTransposed ? 2 : kFragmentRows)) * kBytes);
    return scales;
  }

  // Whether a batch ends once `done` of the tile's stages have been read. One also ends with the tile.
  __device__ static bool fills_batch(unsigned done) { return C::kBlockScales && done % kBatchStages == 0; }

  __device__ void end_stage() { move(C::kPartials); }

  __device__ void end_batch(unsigned done) {
    control_.block_scales_empty[batch_.index].arrive();
    batch_.advance(C::kScaleBatches);
    move(-done % kBatchStages * C::kPartials - (batch_.index ? 0 : C::kScaleBatches * kScaleBatch));
  }

  // Moves on once `done` of the tile's `k_tiles` stages have been read.
  __device__ void advance(unsigned done, unsigned k_tiles) {
    end_stage();
    if (__builtin_expect(!fills_batch(done) && done != k_tiles, true)) return;
    end_batch(done);
    if (done != k_tiles) await_batch();
  }

 private:
  static constexpr unsigned kBytes = sizeof(float), kBatchStages = kScaleBatch * kScaleBlockK / C::kK;

  __device__ static float load(uint32_t address) {
    float value;
    asm volatile("ld.shared.f32 %0, [%1];" : "=f"(value) : "r"(address));
    return value;
  }
  __device__ static float2 load_pair(uint32_t address) {
    float2 pair;
    asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];" : "=f"(pair.x), "=f"(pair.y) : "r"(address));
    return pair;
  }

  __device__ void move(unsigned blocks) {
    b_ += blocks * kBytes;
    a_ += blocks * kBytes * C::kAScalePitch;
  }

  __device__ unsigned entries(unsigned rows) const { return rows_per_entry_ == 1 ? rows : rows / kGateRows; }

  Control<C>& control_;
  const int rows_per_entry_;  // The rows of b that share one entry of its scales.
  uint32_t b_, a_;            // Where this thread's first scales for the current stage lie in shared memory.
  Cursor batch_;
};

}  // namespace fp8mm::cuda::sm90
