// The GEMM for a few rows of a, where reading b is all that matters. A sub-group streams a few rows of b,
// each lane taking 16 bytes of every 256, and reads a from the cache. There is no local memory and no
// barrier, and the lanes add up their sums only at the end.
#include "backends/sycl/codes.hpp"
#include "backends/sycl/cost.hpp"
#include "backends/sycl/epilogue.hpp"
#include "backends/sycl/portable.hpp"
#include "backends/sycl/tiles.hpp"

namespace fp8mm::intel {
namespace {

constexpr int kWords = 4, kRun = kWords * kWordCodes, kStep = kLanes * kRun;

// The scales of a run at column k, for the rows from `first` on. Scales that don't vary along k load as 1,
// and are applied in the epilogue.
template <int Count>
void load_run_scales(const Gemm& gemm, const Scale& scale, int64_t first, int64_t end, uint32_t k,
                     float (&scales)[Count]) {
#pragma unroll
  for (float& each : scales) each = 1.0f;
  if (!gpu::scales_vary_along_k(gemm) || k >= gemm.k) return;
#pragma unroll
  for (int i = 0; i < Count; ++i) scales[i] = load_scale(scale, std::min(first + i, end - 1), k);
}

// A sub-group computes Rows by Cols elements of d. Rows that don't exist repeat the last that does.
template <int Rows, int Cols>
struct Stream {
  using Sums = float[Rows][Cols];

  Gemm whole;

  void operator()(const Item& item) const {
    for_each_tile(item, whole, Rows, kSubGroups * Cols,
                  [&](const Gemm& gemm, int64_t row, int64_t first_col) {
                    const int64_t col = first_col + item.sub_group() * Cols;
                    if (col >= gemm.n) return;
                    Sums sums = {};
                    for (uint32_t k = 0; k < gemm.k; k += kStep)
                      add_run(gemm, row, col, k + item.lane() * kRun, sums);
                    store(item, gemm, row, col, sums);
                  });
  }

  // The run may lie past the end of k.
  static void add_run(const Gemm& gemm, int64_t row, int64_t col, uint32_t k, Sums& sums) {
    const int count = gemm.k - k;
    Words<kWords> a[Rows], b[Cols];
#pragma unroll
    for (int j = 0; j < Cols; ++j)
      b[j] = load_codes<kWords>(gemm.b, gemm.b_meta, std::min(col + j, gemm.n - 1), k, count);
#pragma unroll
    for (int i = 0; i < Rows; ++i)
      a[i] = load_codes<kWords>(gemm.a, gemm.a_meta, std::min(row + i, gemm.m - 1), k, count);

    const Decoder decode_a(gemm.a.type), decode_b(gemm.b.type);
    Sums partial = {};
#pragma unroll
    for (int e = 0; e < kRun; ++e) {
#pragma unroll
      for (int index = 0; index < Rows * Cols; ++index) {
        const int i = index / Cols, j = index % Cols, word = e / kWordCodes, byte = e % kWordCodes;
        partial[i][j] =
            sycl::fma(decode_a(a[i].at[word], byte), decode_b(b[j].at[word], byte), partial[i][j]);
      }
    }

    float a_scales[Rows], b_scales[Cols];
    load_run_scales(gemm, gemm.a_scale, row, gemm.m, k, a_scales);
    load_run_scales(gemm, gemm.b_scale, col, gemm.n, k, b_scales);
#pragma unroll
    for (int index = 0; index < Rows * Cols; ++index) {
      const int i = index / Cols, j = index % Cols;
      sums[i][j] = scale_sum(partial[i][j], a_scales[i], b_scales[j], sums[i][j]);
    }
  }

  // Adds up the lanes' sums. Lane i then stores element i.
  static void store(const Item& item, const Gemm& gemm, int64_t row, int64_t col, const Sums& sums) {
    static_assert(Rows * Cols <= kLanes);
    float mine = 0;
#pragma unroll
    for (int index = 0; index < Rows * Cols; ++index) {
      const float sum = sycl::reduce_over_group(item.lanes, sums[index / Cols][index % Cols], sycl::plus<>());
      if (index == item.lane()) mine = sum;
    }
    row += item.lane() / Cols;
    col += item.lane() % Cols;
    if (item.lane() < Rows * Cols && row < gemm.m && col < gemm.n)
      Column(gemm, col).store(row, mine, final_scale(gemm, gemm.a_scale, row));
  }
};

bool splits_runs(const Scale& scale) {
  return scale.block_cols != FP8MM_WHOLE && scale.block_cols % kRun != 0;
}

template <int Rows, int Cols>
class Decode final : public SyclKernel {
 public:
  Decode()
      : SyclKernel({.name = concat("decode_", Rows, "x", kWidth, "x", kStep),
                    .tile_m = Rows,
                    .tile_n = kWidth,
                    .tile_k = kStep,
                    .takes = kGeneralFeatures | kMaskedGroups | Column::kTakes}) {}

  bool runs_on(const Device&) const override { return true; }

  Estimate estimate(const Gemm& gemm, const Device& device, int) const override {
    if (gemm.batch_invariant) return {.refusal = "it sums in another order than the kernels for many rows"};
    if (gemm.b.col_stride != 1) return {.refusal = "the rows of b aren't contiguous"};
    if (splits_runs(gemm.a_scale) || splits_runs(gemm.b_scale))
      return {.refusal = "the width of a scale's block isn't a multiple of 16"};
    // The operations for each k: decoding each code, about two more to load it, and the products.
    constexpr int kOperations = kSubGroups * ((Rows + Cols) * (kDecodeOperations + 2) + Rows * Cols);
    const auto operations = static_cast<double>(kOperations * round_up(gemm.k + 1, kStep));
    return {.microseconds =
                microseconds(gemm, device, count_tiles(gemm, Rows, kWidth), operations, weight_bytes(gemm)),
            .advice = gpu::has_aligned_rows(gemm.b)
                          ? nullptr
                          : "b is read slowly, as its rows aren't aligned; make its address and "
                            "its row stride multiples of 16"};
  }

  Functions functions() const override { return functions_of<Stream<Rows, Cols>>(); }

 private:
  static constexpr int kWidth = kSubGroups * Cols;

  void enqueue(const Gemm& gemm, const Device&, int, Queue& queue) const override {
    launch_groups(queue, count_tiles(gemm, Rows, kWidth), gemm.max_sms, Stream<Rows, Cols>{gemm});
  }
};

}  // namespace

std::span<const SyclKernel* const> decode_kernels() {
  // A lane has only 64 registers on Arc, which limits the rows of a and b that it can hold.
  static const std::array<const SyclKernel*, 2> table = {new Decode<1, 4>, new Decode<4, 2>};
  return table;
}

}  // namespace fp8mm::intel
