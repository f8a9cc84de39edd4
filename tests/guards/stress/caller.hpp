// Draws valid calls of every kind for one thread and stream, and knows what each must write.
#pragma once

#include <cstring>
#include <variant>
#include <vector>

#include "check.hpp"
#include "inputs.hpp"

enum class Kind {
  kDense,
  kBlocks,
  kBatch,
  kGroups,
  kSparseA,
  kSparseB,
  kSelective,
  kLinear,
  kFeedForward,
  kMoe,
  kQuantize,
  kSparsify,
  kDequantize
};
inline constexpr int kKinds = static_cast<int>(Kind::kDequantize) + 1;

using Call = std::variant<fp8mm_gemm_args, fp8mm_linear_args, fp8mm_feed_forward_args, fp8mm_quantize_args,
                          fp8mm_sparsify_args, fp8mm_dequantize_args>;

fp8mm_status make(const Call& call);

// The outputs of several calls lie in one arena, with gaps. Comparing all of it with an image that the host
// computed finds a stray write as well as a wrong result.
class Caller {
 public:
  static constexpr int kMostPending = 8;

  explicit Caller(uint64_t seed);
  Caller(const Caller&) = delete;
  ~Caller();

  // A large call is worth several of the CPU's threads.
  Call draw(Kind kind, bool large);
  // Waits for the calls drawn since the last check, which must all have been made.
  void check();

 private:
  struct Output {
    fp8mm_matrix matrix;
    uint8_t* image;

    template <class T>
    void expect(int row, int col, T value) const {
      std::memcpy(image + (row * matrix.row_stride + col) * sizeof value, &value, sizeof value);
    }
    void expect_rounded(int row, int col, float value) const;
  };

  // Within the inputs.
  struct Rectangle {
    int top, rows, cols;
  };

  // Each matrix of a batch starts this many rows of the inputs below the one before.
  static constexpr int kBatchRows = 16;

  static fp8mm_matrix batched(fp8mm_matrix matrix, int elements_in_row) {
    matrix.batch_stride = kBatchRows * elements_in_row;
    return matrix;
  }

  Output reserve(fp8mm_type type, int rows, int cols, bool may_pad = true);
  int draw_top() { return 16 * random_.between(0, 7); }
  float expect_scale(const Output& scales, Rectangle x, int row) const;

  fp8mm_gemm_args draw_gemm(Kind kind, Rectangle a, Rectangle b);
  fp8mm_weight draw_weight(int top, bool weight_only);
  fp8mm_linear_args draw_linear(Rectangle x, Rectangle w);
  fp8mm_feed_forward_args draw_feed_forward(bool has_experts, Rectangle x, Rectangle down);
  fp8mm_quantize_args draw_quantize(Rectangle x);
  fp8mm_sparsify_args draw_sparsify(Rectangle x);
  fp8mm_dequantize_args draw_dequantize(Rectangle q);

  const Inputs& host_ = host_inputs();
  const Inputs& device_ = device_inputs();
  Random random_;
  void* const stream_;
  uint8_t* const arena_;
  void* const scratch_;
  std::vector<uint8_t> image_, actual_;
  size_t used_ = 0;
};

inline constexpr size_t kScratchBytes = 4 << 20;
