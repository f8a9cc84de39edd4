// Draws the fields of one call, of which a few are hostile, and tracks what the library may answer.
#pragma once

#include <algorithm>
#include <vector>

#include "check.hpp"

struct Extent {
  int64_t rows, cols, batch = 1;
};

// The width that an activation turns into `size` columns. A wrong size stays as it is.
int64_t widened(int64_t size, fp8mm_activation activation);

class Draw {
 public:
  explicit Draw(uint64_t seed) : random(seed), rarity_(random.pick({12, 40, 40, 1000})) {}

  // Whether to make the next field hostile. Such a call may be refused.
  bool hostile();
  // The same, for a value that is sure to be wrong.
  bool wrong() { return hostile() && (must_fail = true); }

  int32_t unknown(int32_t last_known);
  int64_t dimension(int most);
  uint32_t flags(uint32_t chosen);
  fp8mm_device device();
  fp8mm_type fp8_type() { return random.between(FP8MM_E4M3, FP8MM_E5M2FNUZ); }
  fp8mm_type float_type() {
    return random.pick({FP8MM_BFLOAT16, FP8MM_FLOAT16, FP8MM_FLOAT32, FP8MM_FLOAT64});
  }
  fp8mm_type scale_type() { return random.one_in(5) ? FP8MM_E8M0 : float_type(); }
  fp8mm_type integer_type() { return random.pick({FP8MM_INT32, FP8MM_INT64}); }
  fp8mm_activation activation();
  fp8mm_norm norm(int64_t cols, fp8mm_activation activation);

  // Each array is a block of its own, of random bytes, that ends where its strides say.
  // Most integers are small, so that they name a group or an expert.
  fp8mm_matrix matrix(fp8mm_type type, Extent extent, bool column_major = false);
  fp8mm_scale scale(fp8mm_type type, Extent extent, bool by_row, bool is_output = false);
  void sparse(Extent extent, fp8mm_matrix& values, fp8mm_matrix& meta);
  uint8_t* block(size_t bytes);
  uint8_t* keep(std::vector<uint8_t> bytes);

  // Whether every block is as it was made, or last remembered.
  bool is_untouched() const;
  void remember();

  Random random;
  bool may_fail = false, must_fail = false;
  // The call may be valid, but the test can't afford its arrays or its time. So it is only for queries.
  bool too_large = false;

 private:
  struct Block {
    std::vector<uint8_t> bytes, before;
  };

  uint8_t* elements(fp8mm_type type, size_t bytes);

  const int rarity_;
  std::vector<Block> blocks_;
};
