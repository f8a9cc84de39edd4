#include "backends/sycl/xmx/support.hpp"

#include <numeric>

#include "backends/gpu/tiling.hpp"
#include "backends/sycl/xmx/region.hpp"

namespace fp8mm::intel::xmx {
namespace {

struct Reasons {
  const char *scattered, *misaligned, *unordered, *distant;
};

constexpr Reasons kOfA = {"a is not contiguous along k", "the rows of a are not 16-byte aligned",
                          "the rows of a overlap or run backwards", "the rows of a are 16 MiB apart"};
constexpr Reasons kOfB = {"b is not contiguous along k", "the rows of b are not 16-byte aligned",
                          "the rows of b overlap or run backwards", "the rows of b are 16 MiB apart"};

// Why no Region can describe these rows, or null.
const char* misfit(const Matrix& matrix, int64_t rows, int64_t k, const Reasons& reasons) {
  if (matrix.col_stride != 1) return reasons.scattered;
  if (!gpu::has_aligned_rows(matrix, kPitchAlignment)) return reasons.misaligned;
  if (rows > 1 && matrix.row_stride < k) return reasons.unordered;
  if (matrix.row_stride > kLongestRow / bytes_of(matrix.type)) return reasons.distant;
  return nullptr;
}

bool is_widened(fp8mm_type type) { return type == FP8MM_E4M3 || type == FP8MM_E5M2; }

}  // namespace

const char* refuse(const Gemm& gemm, Kind kind) {
  const bool varying = gpu::scales_vary_along_k(gemm);
  if (kind == Kind::kDense && varying) return "it is for row or tensor scales";
  if (kind == Kind::kBlock && !varying) return "it is for scales that vary along k";
  for (const int32_t width : {gemm.a_scale.block_cols, gemm.b_scale.block_cols}) {
    if (width != FP8MM_WHOLE && width % kStepK) return "the width of a scale's block isn't a multiple of 32";
  }
  if (kind == Kind::kFloats && bytes_of(gemm.a.type) != 2) return "a is not bfloat16 or float16";
  if (kind != Kind::kFloats && !is_widened(gemm.a.type)) return "a is not e4m3 or e5m2";
  if (!is_widened(gemm.b.type)) return "b is not e4m3 or e5m2";
  if (gemm.k > kLongestRow / bytes_of(gemm.a.type)) return "the rows are 16 MiB long";
  if (const char* refusal = misfit(gemm.b, gemm.n, gemm.k, kOfB)) return refusal;
  // A single row of a can be aligned where several aren't. With batch_invariant both must get this kernel, as
  // another would give different bits.
  return gemm.batch_invariant ? nullptr : misfit(gemm.a, gemm.m, gemm.k, kOfA);
}

int scale_cols(const Gemm& gemm) {
  int cols = 0;
  for (const int32_t width : {gemm.a_scale.block_cols, gemm.b_scale.block_cols}) {
    if (width < gemm.k) cols = std::gcd(cols, width);
  }
  return cols ? cols : round_up(gemm.k + 1, kStepK);
}

bool allows_block_loads(const Gemm& gemm) {
  return !misfit(gemm.a, gemm.m, gemm.k, kOfA) && !misfit(gemm.b, gemm.n, gemm.k, kOfB);
}

}  // namespace fp8mm::intel::xmx
