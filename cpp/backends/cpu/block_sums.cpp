#include "backends/cpu/block_sums.hpp"

#include "backends/cpu/scales.hpp"

namespace fp8mm::cpu {

BlockSums::Buffers::Buffers(MemoryLayout& layout, const GemmKernel& kernel, int task_m, int strip,
                            int packed_k)
    : a_pitch(task_m),
      b_pitch(strip),
      partial(layout.reserve(kernel.tile_m * kernel.tile_n * sizeof(float))),
      a_scales(layout.reserve((packed_k / kStep * a_pitch + kStep) * sizeof(float))),
      b_scales(layout.reserve(packed_k / kStep * b_pitch * sizeof(float))),
      b_blocks(layout.reserve(b_pitch * sizeof(int))) {}

BlockSums::BlockSums(const Gemm& gemm, const GemmKernel& kernel, const RowKernels& rows,
                     const Buffers& buffers, uint8_t* memory)
    : gemm_(gemm),
      kernel_(kernel),
      rows_(rows),
      run_(run_within_tiles(gemm, kernel)),
      a_pitch_(buffers.a_pitch),
      b_pitch_(buffers.b_pitch),
      partial_(reinterpret_cast<float*>(memory + buffers.partial)),
      a_scales_(reinterpret_cast<float*>(memory + buffers.a_scales)),
      b_scales_(reinterpret_cast<float*>(memory + buffers.b_scales)),
      b_blocks_(reinterpret_cast<int*>(memory + buffers.b_blocks)) {
  std::fill_n(partial_, kernel.tile_m * kernel.tile_n, 0.0f);
}

template <class Visit>
void BlockSums::for_each_entry(Stretch stretch, Visit visit) const {
  for (const Slice& slice : stretch) {
    for (int k = 0; k < slice.k.count; k += run_ ? run_ : slice.k.count) {
      visit((slice.offset + k) / kStep, static_cast<int>(slice.k.first + k));
    }
  }
}

void BlockSums::start_stretch(const RowsOfA& a, Stretch stretch) {
  // The entries are written in order, because the padding of one spills into the next.
  for_each_entry(stretch, [&](int entry, int k) { a.read_scales(k, a_scales_ + entry * a_pitch_); });
  std::fill_n(b_blocks_, b_pitch_, -1);
}

void BlockSums::start_strip(Range cols, Stretch stretch) {
  const Scale& scale = gemm_.b_scale;
  for (int col = 0; col < round_up(cols.count, kernel_.tile_n); ++col) {
    // The columns that pad a tile borrow the last one's scales.
    const int block = static_cast<int>(std::min(cols.first + col, cols.end() - 1)) / scale.block_rows;
    if (std::exchange(b_blocks_[col], block) == block) continue;
    const bool repeats = col > 0 && b_blocks_[col - 1] == block;
    const Vector values = row_of(scale.values, block);
    for_each_entry(stretch, [&](int entry, int k) {
      float* const target = b_scales_ + entry * b_pitch_ + col;
      *target = repeats ? target[-1] : values.type ? read_float(rows_, values, k / scale.block_cols) : 1;
    });
  }
}

}  // namespace fp8mm::cpu
