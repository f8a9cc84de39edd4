// The GEMM that reads only the columns of a column-major b which its rows of a need. A work-group computes 8
// rows by 64 columns of d, so that what it reads of a column of b is a cache line, a word in each lane. Its
// sub-groups take turns along k. Each looks at 16 columns of a at once, one in each lane, and fetches the
// needed ones several at a time. At the end the sub-groups' sums meet in local memory, in a fixed order.
#include "backends/sycl/codes.hpp"
#include "backends/sycl/cost.hpp"
#include "backends/sycl/epilogue.hpp"
#include "backends/sycl/portable.hpp"
#include "backends/sycl/tiles.hpp"

namespace fp8mm::intel {
namespace {

constexpr int kRows = 8, kWidth = kLanes * kWordCodes, kInFlight = 4;

using Sums = float[kRows][kWordCodes];

struct Totals {
  float at[kSubGroups][kRows][kWidth];
};

float load_activation(const Matrix& a, int64_t row, int64_t col) {
  return is_fp8(a.type) ? Decoder(a.type)(*element<uint8_t>(a, row, col), 0) : load_float(a, row, col);
}

// Adds the products of the 16 columns from `first_k` on. The tile has `rows` rows inside d.
void add_columns(const Item& item, const Gemm& gemm, int64_t row, int rows, int64_t col, uint32_t first_k,
                 Sums& sums) {
  const uint32_t k = first_k + item.lane();
  float a[kRows];
  bool needed = false;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    a[i] = i < rows && k < gemm.k ? load_activation(gemm.a, row + i, k) : 0.0f;
    needed |= a[i] != 0.0f;
  }
  const Decoder decode(gemm.b.type);
  for (uint32_t left = sycl::reduce_over_group(item.lanes, uint32_t{needed} << item.lane(), sycl::plus<>());
       left;) {
    uint32_t words[kInFlight], ahead = left;
#pragma unroll
    for (uint32_t& word : words) {
      word = ahead ? load_words<1>(element<uint8_t>(gemm.b, col, first_k + sycl::ctz(ahead)), 1, gemm.n - col)
                         .at[0]
                   : 0;
      ahead &= ahead - 1;
    }
#pragma unroll
    for (const uint32_t word : words) {
      if (!left) break;
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const float value = sycl::group_broadcast(item.lanes, a[i], sycl::ctz(left));
#pragma unroll
        for (int j = 0; j < kWordCodes; ++j) sums[i][j] = sycl::fma(value, decode(word, j), sums[i][j]);
      }
      left &= left - 1;
    }
  }
}

// If one row needs a column with a weight that isn't finite, another row's zero there becomes NaN. So with
// batch_invariant each row gets a tile to itself.
int tile_height(const Gemm& gemm) { return gemm.batch_invariant ? 1 : kRows; }

struct Gather {
  Gemm whole;

  void operator()(const Item& item) const {
    Totals& totals = item.local<Totals>();
    const int height = tile_height(whole);
    for_each_tile(item, whole, height, kWidth, [&](const Gemm& gemm, int64_t row, int64_t col) {
      const int rows = std::min<int64_t>(height, gemm.m - row);
      Sums sums = {};
      for (uint32_t k = item.sub_group() * kLanes; k < gemm.k; k += kItems)
        add_columns(item, gemm, row, rows, col + item.lane() * kWordCodes, k, sums);
#pragma unroll
      for (int index = 0; index < kRows * kWordCodes; ++index) {
        const int i = index / kWordCodes, j = index % kWordCodes;
        totals.at[item.sub_group()][i][item.lane() * kWordCodes + j] = sums[i][j];
      }
      sycl::group_barrier(item.group);
      for (int index = item.index(); index < rows * kWidth; index += kItems) {
        const int i = index / kWidth, j = index % kWidth;
        float sum = 0;
        for (const auto& part : totals.at) sum += part[i][j];
        if (col + j < gemm.n)
          Column(gemm, col + j).store(row + i, sum, final_scale(gemm, gemm.a_scale, row + i));
      }
      sycl::group_barrier(item.group);
    });
  }
};

class Selective final : public SyclKernel {
 public:
  Selective()
      : SyclKernel({.name = concat("selective_", kRows, "x", kWidth),
                    .tile_m = kRows,
                    .tile_n = kWidth,
                    .tile_k = kItems,
                    .takes = Column::kTakes,
                    .needs = kSelective}) {}

  bool runs_on(const Device&) const override { return true; }

  Estimate estimate(const Gemm& gemm, const Device& device, int) const override {
    // How many columns are needed is unknown here, so this assumes a typical share.
    constexpr double kShare = 0.3;
    const double operations = kShare * kWidth * (kDecodeOperations + kRows) * static_cast<double>(gemm.k);
    const bool aligned = is_aligned_for<uint32_t>(gemm.b.data) && gemm.b.col_stride % kWordCodes == 0;
    return {
        .microseconds = microseconds(gemm, device, count_tiles(gemm, tile_height(gemm), kWidth), operations,
                                     kShare * weight_bytes(gemm)),
        .advice = aligned || gemm.k <= 1
                      ? nullptr
                      : "b is read slowly, as its columns aren't aligned; make its address and its column "
                        "stride multiples of 4"};
  }

  Functions functions() const override { return functions_of<Gather>(); }

 private:
  void enqueue(const Gemm& gemm, const Device&, int, Queue& queue) const override {
    launch_groups(queue, count_tiles(gemm, tile_height(gemm), kWidth), gemm.max_sms, Gather{gemm});
  }
};

}  // namespace

const SyclKernel& selective_kernel() {
  static const auto* kernel = new Selective;
  return *kernel;
}

}  // namespace fp8mm::intel
