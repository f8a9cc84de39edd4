// A 2:4 result in e4m3, with a scale for each row of the tile, from a transposed kernel. Each pair of
// neighbouring lanes holds four neighbours of two rows. They trade, so that each has the four of one row, and
// keeps two. As for a dense FP8 result, those wait in shared memory until the row's amax is known.
#pragma once

#include "backends/cuda/sm90/results.cuh"
#include "backends/gpu/quantize/select_two.cuh"

namespace fp8mm::cuda::sm90 {

template <class C>
class SparseResult {
 public:
  __device__ SparseResult(const Block<C>& block, const MathThread& thread)
      : block_(block), thread_(thread), parked_(reinterpret_cast<float4*>(block.patch(0, 0))) {}

  // The patches must come in order. `at` is this one's place in the tile's part of d.
  __device__ void take(const Results<C, false>& values, const Target& target, Place at) {
    static_assert(C::kM == kSparseHiddenBlock && C::kChunkFragments == 2 * kWordFragments);
    uint32_t nibbles[2] = {};
#pragma unroll
    for (int i = 0; i < C::kChunkFragments; i += 2) {
      float kept[4];
#pragma unroll
      for (int j = i; j < i + 2; ++j) {
        const bool inside = at.col + j * kFragmentRows < target.cols;
        const uint32_t nibble =
            keep(values.pairs[2 * j], values.pairs[2 * j + 1], inside, kept + 2 * (j - i));
        nibbles[j / kWordFragments] += nibble << 8 * (j % kWordFragments);
      }
      parked(at.col / kSlotCols + i / 2, thread_.in_tile()) = {kept[0], kept[1], kept[2], kept[3]};
    }
    // This lane's row of d, and the tile's first column. There is neither a batch nor a group.
    const Place size = block_.extent();
    const Place own{size.row - target.rows + at.row + thread_.n() + 8 * is_lower(), size.col - target.cols};
    store_meta(nibbles, {own.row, own.col + at.col});
    if (at.col + C::kPatchCols == C::kM) encode_row(own);
  }

 private:
  static constexpr int kWordFragments = 4;             // The fragments in a word of metadata.
  static constexpr int kSlotCols = 2 * kFragmentRows;  // The columns behind one float4 of a lane.
  static constexpr int kRunCols = 2 * kSlotCols;       // The columns behind 16 bytes of codes.

  // Whether this lane keeps the lower of its two rows, and the second four of each fragment's eight columns.
  __device__ int is_lower() const { return thread_.lane % 2; }
  __device__ int is_second() const { return thread_.lane / 2 % 2; }

  // The two lanes of a row read two runs at once, so those are shifted against each other.
  __device__ float4& parked(unsigned slot, unsigned thread) const {
    return parked_[slot * C::kTileThreads + (thread ^ (slot & 2))];
  }

  // The format pads each row with zeros, so a place counts if it lies in that padding.
  __device__ bool exists(Place at) const {
    return at.row < block_.extent().row && at.col / kMetaCols * kMetaCols < block_.extent().col;
  }

  __device__ uint32_t keep(float2 top, float2 bottom, bool inside, float* kept) {
    if (!inside) top = bottom = {};
    const float2 given = is_lower() ? top : bottom, got{shuffle_xor(given.x, 1), shuffle_xor(given.y, 1)};
    const float2 left = is_lower() ? got : top, right = is_lower() ? bottom : got;
    const float four[] = {left.x, left.y, right.x, right.y};
    const uint32_t nibble = select_two(four, kept);
    kept[0] = nan_unless_finite(kept[0]), kept[1] = nan_unless_finite(kept[1]);
    amax_ = fmaxf(amax_, fmaxf(fabsf(kept[0]), fabsf(kept[1])));
    return nibble;
  }

  // Each of a row's two lanes has half of every byte, and writes one of the two words.
  __device__ void store_meta(const uint32_t (&nibbles)[2], Place at) const {
    const uint32_t got = shuffle_xor(is_second() ? nibbles[0] : nibbles[1], 2);
    const uint32_t word = is_second() ? got | nibbles[1] << 4 : nibbles[0] | got << 4;
    uint8_t* first = meta_byte(block_.params.d_meta, at.row, at.col);
    if (exists(at)) reinterpret_cast<uint32_t*>(first)[is_second()] = word;
  }

  __device__ void encode_row(Place at) const {
    const Params& params = block_.params;
    const float amax = fmaxf(amax_, shuffle_xor(amax_, 2));
    const float scale = scale_for(amax, INFINITY, false, format_of(FP8MM_E4M3)), inverse = 1.0f / scale;
    store_if(exists(at) && !is_second(), element<float>(params.d_scale, at.row, at.col / C::kM), scale);
    const auto encode = [&](float4 first, float4 second) {
      const auto word = [&](float x, float y, float z, float w) {
        return encode_pair<true>(x * inverse, y * inverse) |
               uint32_t{encode_pair<true>(z * inverse, w * inverse)} << 16;
      };
      return uint2{word(first.x, first.y, second.x, second.y), word(first.z, first.w, second.z, second.w)};
    };
    const unsigned first = thread_.in_tile() & ~2u, second = first + 2;
    __syncwarp();
#pragma unroll 2
    for (int run = is_second(); run < C::kM / kRunCols; run += 2) {
      const uint2 low = encode(parked(2 * run, first), parked(2 * run, second));
      const uint2 high = encode(parked(2 * run + 1, first), parked(2 * run + 1, second));
      const int col = at.col + run * kRunCols;
      store_if(exists({at.row, col}), reinterpret_cast<uint4*>(element<uint8_t>(params.d, at.row, col / 2)),
               uint4{low.x, low.y, high.x, high.y});
    }
    __syncwarp();
  }

  const Block<C>& block_;
  const MathThread& thread_;
  float4* const parked_;
  float amax_ = 0.0f;
};

}  // namespace fp8mm::cuda::sm90
