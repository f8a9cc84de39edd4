#include "core/operand.hpp"

#include <cstring>

#include "core/errors.hpp"
#include "core/overlap.hpp"

namespace fp8mm {
namespace {

constexpr int64_t kMaxDimension = INT32_MAX;
// This many bytes are beyond any address space, and low enough that sums over the dimensions of two arrays
// can't overflow.
constexpr int64_t kMaxSpan = int64_t{1} << 60;

[[noreturn, gnu::cold]] void refuse_type(const char* name, fp8mm_type type, TypeSet allowed,
                                         const char* where) {
  std::string list;
  for (fp8mm_type each = 0; each < kTypeCount; ++each) {
    if (is_among(each, allowed))
      list += concat(list.empty() ? "" : allowed >> each == 1 ? " or " : ", ", kTypes[each].name);
  }
  const bool known = type > 0 && type < kTypeCount;
  fail_invalid(name, known ? concat(" is ", kTypes[type].name) : concat(" has the unknown type ", type),
               ", but must be ", list, where);
}

[[noreturn, gnu::cold]] void refuse_strides(const Operand& array) {
  fail_invalid(array.name, " is ", describe_layout(array.matrix, array.shape),
               ", which reach outside the address space; give its real strides, counted in elements");
}

void measure_reach(Operand& array) {
  const int element = bytes_of(array.matrix.type);
  array.above = element;
  const auto extend = [&](int64_t size, int64_t stride) {
    int64_t bytes;
    if (__builtin_mul_overflow((size - 1) * element, stride, &bytes) || bytes > kMaxSpan || bytes < -kMaxSpan)
      refuse_strides(array);
    if (bytes < 0) array.below -= bytes;
    if (bytes > 0) array.above += bytes;
  };
  extend(array.shape.rows, array.matrix.row_stride);
  extend(array.shape.cols, array.matrix.col_stride);
  extend(array.shape.batch, array.matrix.batch_stride);
}

Operand scratch_operand(uintptr_t address, size_t bytes) {
  if (!address) fail_invalid("scratch is NULL, but scratch_bytes is ", bytes, "; set both or neither");
  if (bytes > kMaxSpan || bytes > UINTPTR_MAX - address) {
    fail_invalid("scratch_bytes is ", bytes, ", which reaches outside the address space; give the real size");
  }
  return {"scratch", {nullptr, FP8MM_UINT8, 0, 1}, {1, static_cast<int64_t>(bytes)}, Access::kWrite, 0,
          bytes};
}

std::string describe(Shape shape) {
  return concat("[", shape.batch == 1 ? "" : concat(shape.batch, ", "), shape.rows, ", ", shape.cols, "]");
}

}  // namespace

std::string describe_layout(const Matrix& matrix, Shape shape) {
  return concat(describe(shape), " with the strides (",
                shape.batch == 1 ? "" : concat(matrix.batch_stride, ", "), matrix.row_stride, ", ",
                matrix.col_stride, ")");
}

void check_dimension(const char* name, int64_t size) {
  if (size < 0 || size > kMaxDimension)
    fail_invalid(name, " is ", size, ", but must be from 0 to ", kMaxDimension);
}

// An unknown flag may come from a newer header, so it is unsupported rather than invalid.
void check_flags(const char* name, uint32_t flags, uint32_t known) {
  if (flags & ~known) {
    fail_unsupported(name, " is ", flags, ", but this function of fp8mm ", FP8MM_VERSION, " doesn't know ",
                     flags & ~known, " of that; clear those bits, or upgrade the library");
  }
}

void check_reserved(const char* name, int32_t reserved) {
  if (reserved != 0) fail_invalid(name, " has ", reserved, " in its reserved field; set it to 0");
}

Matrix Operands::matrix(const char* name, const fp8mm_matrix& given, TypeSet types, Shape shape,
                        Access access) {
  const TypeSet allowed = on_cpu_ ? types : types & ~(TypeSet{1} << FP8MM_FLOAT64);
  if (!is_among(given.type, allowed))
    refuse_type(name, given.type, allowed, is_among(given.type, types) ? " on a GPU" : "");
  check_reserved(name, given.reserved);
  if (shape.empty()) return {nullptr, given.type, 0, 1};

  const uintptr_t address = reinterpret_cast<uintptr_t>(given.data), element = bytes_of(given.type);
  if (!on_cpu_ && address % element) {
    fail_invalid(name, " has an address of ", address % element, " modulo ", element, ", but on a GPU ",
                 kTypes[given.type].name, " must be aligned to ", element, " bytes; pass an aligned copy");
  }
  Operand array{.name = name,
                .matrix = {symbol(std::ssize(list_) + 1, address & kAlignmentBits), given.type,
                           shape.rows == 1 ? 0 : given.row_stride, shape.cols == 1 ? 1 : given.col_stride,
                           shape.batch == 1 ? 0 : given.batch_stride},
                .shape = shape,
                .access = access,
                .field = reinterpret_cast<uintptr_t>(&given.data) - reinterpret_cast<uintptr_t>(args_)};
  measure_reach(array);
  if (access == Access::kWrite) check_no_self_overlap(array);
  return list_.emplace_back(array).matrix;
}

Scale Operands::scale(const char* name, const fp8mm_scale& given, Shape shape, Access access) {
  if (given.block_rows < 1 || given.block_cols < 1) {
    fail_invalid(name, " has blocks of (", given.block_rows, ", ", given.block_cols,
                 "), but both sizes must be positive; make it with fp8mm_row_scale, fp8mm_tensor_scale or "
                 "fp8mm_block_scale");
  }
  const bool is_output = access == Access::kWrite;
  const int64_t down = shape.rows == 0 && !is_output ? 0 : count_blocks(shape.rows, given.block_rows);
  const int64_t across = count_blocks(shape.cols, given.block_cols);
  int32_t block_rows = given.block_rows;
  if (is_output ? down == 1 && block_rows != 1 : down <= 1) block_rows = is_output ? FP8MM_WHOLE : 1;
  const TypeSet types = is_output ? TypeSet{1} << FP8MM_FLOAT32 : kScaleTypes;
  return {matrix(name, given.values, types, {down, across, shape.batch}, access), block_rows,
          across == 1 ? FP8MM_WHOLE : given.block_cols};
}

Compressed Operands::sparse(const char* values_name, const fp8mm_matrix& values, const char* meta_name,
                            const fp8mm_matrix& meta, Shape shape, Access access) {
  const int64_t sheets = divide_up(shape.cols, kMetaCols),
                padded_rows = round_up(shape.rows, FP8MM_SPARSE_PADDING);
  return {matrix(values_name, values, kFp8Types, {shape.rows, sheets * kMetaCols / 2}, access),
          matrix(meta_name, meta, TypeSet{1} << FP8MM_UINT8, {padded_rows, kMetaBytes, sheets}, access)};
}

Compressed Operands::codes(const char* name, const fp8mm_matrix& given, const char* meta_name,
                           const fp8mm_matrix& meta, Shape shape) {
  if (is_given(meta)) return sparse(name, given, meta_name, meta, shape);
  return {matrix(name, given, kFp8Types, shape)};
}

Addresses Operands::bind(const void* args, void* scratch, size_t scratch_bytes) const {
  Addresses addresses;
  Placed placed[kMaxOperands];
  const size_t count = list_.size();
  addresses.bases[0] = 0;
  for (size_t i = 0; i < count; ++i) {
    const Operand& array = list_[i];
    uintptr_t address;
    std::memcpy(&address, static_cast<const char*>(args) + array.field, sizeof address);
    if (address == 0) {
      fail_invalid(array.name, " has a NULL pointer, but is ", describe(array.shape),
                   "; only an empty array may be NULL");
    }
    if (array.below >= address || array.above > UINTPTR_MAX - address) refuse_strides(array);
    placed[i] = {&array, address - array.below, address + array.above};
    addresses.bases[i + 1] = address & ~kAlignmentBits;
  }
  for (size_t i = 0; i < count; ++i) {
    if (list_[i].access != Access::kWrite) continue;
    for (size_t other = 0; other < count; ++other) {
      if (other != i) check_apart(placed[i], placed[other]);
    }
  }
  const auto start = reinterpret_cast<uintptr_t>(scratch);
  addresses.bases[kScratchSymbol] = start + -start % kScratchAlignment;
  if (scratch_bytes > 0) {
    const Operand memory = scratch_operand(start, scratch_bytes);
    for (size_t i = 0; i < count; ++i) check_apart({&memory, start, start + scratch_bytes}, placed[i]);
  }
  return addresses;
}

void check_by_row(const char* name, const Scale& scale, const fp8mm_scale& given, const char* taker) {
  if (scale.by_row()) return;
  fail_invalid(name, " has blocks of (", given.block_rows, ", ", given.block_cols, "), but ", taker,
               " takes scales for rows or the tensor; quantise by row");
}

}  // namespace fp8mm
