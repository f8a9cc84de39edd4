// The arrays of one call: the checks on how each is described, which a plan makes once, and those on its
// address, which every launch makes.
#pragma once

#include <string>
#include <vector>

#include "core/symbols.hpp"

namespace fp8mm {

struct Shape {
  int64_t rows = 0, cols = 0, batch = 1;

  bool empty() const { return rows == 0 || cols == 0 || batch == 0; }
  bool operator==(const Shape&) const = default;
};

enum class Access {
  kRead,
  kWrite,
  kReadOrOutput,  // An input that may be the very same array as an output.
};

// An array that passed its checks, with the strides that matrix.hpp describes.
struct Operand {
  const char* name = "";
  Matrix matrix = {};
  Shape shape = {};
  Access access = Access::kRead;
  uintptr_t below = 0, above = 0;  // How far its bytes reach from its address.
  size_t field = 0;                // Where its pointer is in the call's struct.
};

// A matrix that is dense, or 2:4 if it has `meta`.
struct Compressed {
  Matrix values, meta = {};
};

// Whether the caller set an optional array.
inline bool is_given(const fp8mm_matrix& given) { return given.type != 0 || given.data; }

// Returns a text such as "[2, 3] with the strides (3, 1)".
std::string describe_layout(const Matrix& matrix, Shape shape);

void check_dimension(const char* name, int64_t size);
void check_flags(const char* name, uint32_t flags, uint32_t known);
void check_reserved(const char* name, int32_t reserved);

// Checks a call's arrays one by one, and returns each with a symbol (symbols.hpp) in place of its pointer.
// Every `given` must be a field of the struct `args`.
class Operands {
 public:
  Operands(const void* args, fp8mm_device device) : args_(args), on_cpu_(device.backend == FP8MM_CPU) {}

  Matrix matrix(const char* name, const fp8mm_matrix& given, TypeSet types, Shape shape,
                Access access = Access::kRead);
  Matrix optional(const char* name, const fp8mm_matrix& given, TypeSet types, Shape shape,
                  Access access = Access::kRead) {
    return is_given(given) ? matrix(name, given, types, shape, access) : Matrix{};
  }

  // `shape` is that of the scaled matrix. If that has no rows, an input's scale is empty, but an output may
  // still have a tensor scale to write.
  Scale scale(const char* name, const fp8mm_scale& given, Shape shape, Access access = Access::kRead);

  // `shape` is that of the dense matrix.
  Compressed sparse(const char* values_name, const fp8mm_matrix& values, const char* meta_name,
                    const fp8mm_matrix& meta, Shape shape, Access access = Access::kRead);

  // Checks an FP8 operand, which is 2:4 if `meta` is given.
  Compressed codes(const char* name, const fp8mm_matrix& given, const char* meta_name,
                   const fp8mm_matrix& meta, Shape shape);

  // Checks the pointers of a launch. Apart from its pointers, `args` equals the constructor's.
  Addresses bind(const void* args, void* scratch, size_t scratch_bytes) const;

 private:
  const void* args_;  // Valid only while arrays are being added.
  bool on_cpu_;
  std::vector<Operand> list_;
};

// Fails unless the scale covers rows or the tensor. `taker` is what needs that, such as "a selective call".
void check_by_row(const char* name, const Scale& scale, const fp8mm_scale& given, const char* taker);

}  // namespace fp8mm
