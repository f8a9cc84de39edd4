// A plug-in that computes on the host, for testing the checks themselves. One kernel is right, and each of
// the others has one fault. Like some GPUs' kernels, they take only the fnuz formats and multiples of n and
// k.
#include <cmath>
#include <string_view>

#include "core/backend.hpp"
#include "core/numerics.hpp"

namespace fp8mm {
namespace {

__extension__ using Half = _Float16;

constexpr int kTile = 8, kStepN = 4, kStepK = 16;

template <typename T>
T& at(const Matrix& matrix, int64_t row, int64_t col) {
  return static_cast<T*>(matrix.data)[row * matrix.row_stride + col * matrix.col_stride];
}

float load(const Matrix& matrix, int64_t row, int64_t col) {
  if (!matrix.type) return 1;  // An absent scale.
  if (is_fp8(matrix.type)) return decode(at<uint8_t>(matrix, row, col), matrix.type);
  if (matrix.type == FP8MM_BFLOAT16) return from_bits(uint32_t{at<uint16_t>(matrix, row, col)} << 16);
  return matrix.type == FP8MM_FLOAT16 ? at<Half>(matrix, row, col) : at<float>(matrix, row, col);
}

class PlantedKernel : public Kernel {
 public:
  PlantedKernel(const char* name) : Kernel({name, kTile, kTile, 4 * kStepK, false, false, {"one", "two"}}) {}

  bool runs_on(const Device&) const override { return true; }

  Estimate estimate(const Gemm& gemm, const Device&, int schedule) const override {
    if (is("refuses_everything") || (is("refuses_on_one_schedule") && schedule)) return {"it is shy"};
    if (gemm.a.type < FP8MM_E4M3FNUZ || gemm.b.type != FP8MM_E4M3FNUZ) return {"it takes only fnuz"};
    if (gemm.n % kStepN || gemm.k % kStepK) return {"the shape is ragged"};
    return {.microseconds = 1};
  }

  Status launch(const Gemm& gemm, const Device&, int schedule, void*) const override {
    if (is("fails_to_launch")) return {FP8MM_DEVICE_ERROR, "the launch failed"};
    const int64_t rows = is("wrong_in_a_partial_tile") ? gemm.m / kTile * kTile : gemm.m;
    const int64_t cols = gemm.n + is("writes_too_far");
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t col = 0; col < cols; ++col) {
        store(gemm.d, row, col, element(gemm, row, std::min(col, gemm.n - 1), schedule));
      }
    }
    return {};
  }

 private:
  bool is(std::string_view name) const { return description().name == name; }

  float element(const Gemm& gemm, int64_t row, int64_t col, int schedule) const {
    Matrix a = gemm.a;
    if (is("wrong_in_one_format")) a.type = FP8MM_E4M3FNUZ;
    float sum = 0;
    for (int64_t i = is("wrong_on_one_schedule") && schedule; i < gemm.k; ++i) {
      sum += load(a, row, i) * load(gemm.b, col, i);
    }
    const float bias = gemm.epilogue.bias.type ? load(gemm.epilogue.bias, 0, col) : 0;
    return std::fma(sum * load(gemm.a_scale.values, row, 0), load(gemm.b_scale.values, col, 0), bias);
  }

  static void store(const Matrix& d, int64_t row, int64_t col, float value) {
    const uint32_t bits = to_bits(value);
    if (d.type == FP8MM_FLOAT32) at<float>(d, row, col) = value;
    if (d.type == FP8MM_FLOAT16) at<Half>(d, row, col) = static_cast<Half>(value);
    if (d.type == FP8MM_BFLOAT16) at<uint16_t>(d, row, col) = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  }
};

const PlantedKernel planted[] = {
    "right",          "wrong_in_a_partial_tile", "wrong_on_one_schedule", "wrong_in_one_format",
    "writes_too_far", "fails_to_launch",         "refuses_everything",    "refuses_on_one_schedule"};

class PlantedBackend : public Backend {
 public:
  PlantedBackend() {
    for (const Kernel& kernel : planted) table_.push_back(&kernel);
  }

  Status count_devices(int& count) const override {
    count = 1;
    return {};
  }

  Status describe(int, Device& device) const override {
    device.name = "Planted";
    device.architecture = "gfx942";
    return {};
  }

  Status preload(const Device&) const override { return {}; }
  std::span<const Kernel* const> kernels() const override { return table_; }

  // It reports success and writes nothing.
  Status run(const Pass&, const Device&, void*) const override { return {}; }

 private:
  std::vector<const Kernel*> table_;
};

const PlantedBackend backend;

}  // namespace
}  // namespace fp8mm

extern "C" const fp8mm::Backend* fp8mm_plugin(const char*) { return &fp8mm::backend; }
