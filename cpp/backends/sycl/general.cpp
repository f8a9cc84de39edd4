// The GEMM for any shape, stride, alignment, format and scaling, also with floats for a. A work-group
// computes square tiles of d. For each slice of k it decodes a and b once, to float32 in local memory. A
// sub-group then owns 16 rows by 32 columns: a lane reads one value of a and two of b, and gets the other
// rows' values by broadcast, which on an Intel GPU is only a way to address a register. So three reads feed
// 32 multiplications.
#include "backends/sycl/cost.hpp"
#include "backends/sycl/epilogue.hpp"
#include "backends/sycl/packets.hpp"
#include "backends/sycl/portable.hpp"
#include "backends/sycl/tiles.hpp"

namespace fp8mm::intel {
namespace {

constexpr int kTile = 64, kSlice = 32;
constexpr int kSide = kTile / kLanes;  // The sub-groups needed to give each row of a tile a lane.
// A lane's columns. More would not fit the 64 registers that a lane has on Arc.
constexpr int kCols = kTile * kTile / (kItems * kLanes);
constexpr int kAcross = kTile / (kCols * kLanes);  // Sub-groups side by side.
// The words that a work-item decodes of each operand.
constexpr int kWords = kTile * kSlice / kItems / kWordCodes;

using Slice = float[kSlice][kTile];

struct Slices {
  Slice a, b;
};

using Totals = float[kTile][kTile];

union Local {
  Slices slices;
  Totals totals;
};

// Neighbouring lanes take neighbouring rows, so that they also write side by side.
template <bool MayBeFloat>
void stage(const Item& item, const Matrix& matrix, const Matrix& meta, int64_t first_row, int64_t end_row,
           uint32_t start, int length, Slice& slice) {
  const int row = item.sub_group() % kSide * kLanes + item.lane();
  const int col = item.sub_group() / kSide * kWords * kWordCodes;
  if (col >= length) return;
  const uint32_t source = std::min(first_row + row, end_row - 1);
  if (MayBeFloat && is_float(matrix.type)) {
#pragma nounroll
    for (int first = col; first < col + kWords * kWordCodes; first += kPacket) {
      const Packet values = load_packet(matrix, {source, start + first, length - first});
#pragma unroll
      for (int i = 0; i < kPacket; ++i) slice[first + i][row] = values.at[i];
    }
    return;
  }
  const Words codes = load_codes<kWords>(matrix, meta, source, start + col, length - col);
  const Decoder decode(matrix.type);
#pragma unroll
  for (int i = 0; i < kWords * kWordCodes; ++i)
    slice[col + i][row] = decode(codes.at[i / kWordCodes], i % kWordCodes);
}

// A lane's part of a tile: all its sub-group's rows, in columns that are kLanes apart.
struct Sums {
  float at[kLanes][kCols] = {};

  void add(const Item& item, const Slices& slices, int row, int col, int length) {
    for (int k = 0; k < length; ++k) {
      const float a = slices.a[k][row];
      float b[kCols];
#pragma unroll
      for (int j = 0; j < kCols; ++j) b[j] = slices.b[k][col + j * kLanes];
#pragma unroll
      for (int i = 0; i < kLanes; ++i) {
        const float value = sycl::group_broadcast(item.lanes, a, i);
#pragma unroll
        for (int j = 0; j < kCols; ++j) at[i][j] = sycl::fma(value, b[j], at[i][j]);
      }
    }
  }

  // `row` and `col` are this lane's in d, and may lie outside it.
  void add_scaled(const Item& item, const Sums& partial, const Gemm& gemm, int64_t row, int64_t col,
                  uint32_t k) {
    const float a = load_scale(gemm.a_scale, std::min(row, gemm.m - 1), k);
#pragma unroll
    for (int j = 0; j < kCols; ++j) {
      const float b = load_scale(gemm.b_scale, std::min(col + j * kLanes, gemm.n - 1), k);
#pragma unroll
      for (int i = 0; i < kLanes; ++i)
        at[i][j] = scale_sum(partial.at[i][j], sycl::group_broadcast(item.lanes, a, i), b, at[i][j]);
    }
  }

  void store(Totals& totals, int row, int col) const {
#pragma unroll
    for (int index = 0; index < kLanes * kCols; ++index)
      totals[row + index / kCols][col + index % kCols * kLanes] = at[index / kCols][index % kCols];
  }
};

// Stores the tile from local memory, so that the epilogue is one short loop and sub-groups side by side write
// whole cache lines.
void store_tile(const Item& item, const Gemm& gemm, int64_t first_row, int64_t first_col,
                const Totals& totals) {
  const int col = item.sub_group() % kSide * kLanes + item.lane();
  if (first_col + col >= gemm.n) return;
  const Column column(gemm, first_col + col);
  for (int row = item.sub_group() / kSide; row < kTile && first_row + row < gemm.m; row += kSubGroups / kSide)
    column.store(first_row + row, totals[row][col], final_scale(gemm, gemm.a_scale, first_row + row));
}

// Scales that vary along k take a second set of sums, so problems without them get an instance that has only
// one.
template <bool Varying>
struct Multiply {
  Gemm whole;

  void operator()(const Item& item) const {
    Local& local = item.local<Local>();
    Slices& slices = local.slices;
    const int row = item.sub_group() / kAcross * kLanes, col = item.sub_group() % kAcross * kCols * kLanes;
    for_each_tile(item, whole, kTile, kTile, [&](const Gemm& gemm, int64_t first_row, int64_t first_col) {
      const bool busy = first_row + row < gemm.m && first_col + col < gemm.n;
      Sums sums;
      for (uint32_t start = 0, end; start < gemm.k; start = end) {
        end = gpu::slice_end(gemm, start, kSlice);
        const int length = end - start;
        stage<true>(item, gemm.a, gemm.a_meta, first_row, gemm.m, start, length, slices.a);
        stage<false>(item, gemm.b, gemm.b_meta, first_col, gemm.n, start, length, slices.b);
        sycl::group_barrier(item.group);
        if (busy) {
          Sums partial;
          (Varying ? partial : sums).add(item, slices, row + item.lane(), col + item.lane(), length);
          if constexpr (Varying)
            sums.add_scaled(item, partial, gemm, first_row + row + item.lane(), first_col + col + item.lane(),
                            start);
        }
        sycl::group_barrier(item.group);
      }
      sums.store(local.totals, row, col + item.lane());
      sycl::group_barrier(item.group);
      store_tile(item, gemm, first_row, first_col, local.totals);
      sycl::group_barrier(item.group);
    });
  }
};

class General final : public SyclKernel {
 public:
  General()
      : SyclKernel({.name = concat("general_", kTile, "x", kTile, "x", kSlice),
                    .tile_m = kTile,
                    .tile_n = kTile,
                    .tile_k = kSlice,
                    .general = true,
                    .takes = kGeneralFeatures | kWeightOnly | kMaskedGroups | Column::kTakes}) {}

  bool runs_on(const Device&) const override { return true; }

  Estimate estimate(const Gemm& gemm, const Device& device, int) const override {
    // The operations for each k. Staging and waiting at barriers cost about what a whole tile's products do.
    const int64_t operations = kTile * kTile + round_up(std::min<int64_t>(gemm.m, kTile), kLanes) * kTile;
    return {.microseconds = microseconds(gemm, device, count_tiles(gemm, kTile, kTile),
                                         static_cast<double>(operations * gemm.k), weight_bytes(gemm))};
  }

  Functions functions() const override { return functions_of<Multiply<false>, Multiply<true>>(); }

 private:
  void enqueue(const Gemm& gemm, const Device&, int, Queue& queue) const override {
    const int64_t tiles = count_tiles(gemm, kTile, kTile);
    if (gpu::scales_vary_along_k(gemm))
      return launch_groups(queue, tiles, gemm.max_sms, Multiply<true>{gemm});
    launch_groups(queue, tiles, gemm.max_sms, Multiply<false>{gemm});
  }
};

}  // namespace

const SyclKernel& general_kernel() {
  static const auto* kernel = new General;
  return *kernel;
}

}  // namespace fp8mm::intel
