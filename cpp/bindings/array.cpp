#include "bindings/array.hpp"

#include <algorithm>
#include <utility>

namespace fp8mm::bindings {
namespace {

constexpr std::pair<fp8mm_type, std::string_view> kTypeNames[] = {{FP8MM_E4M3, "float8_e4m3fn"},
                                                                  {FP8MM_E5M2, "float8_e5m2"},
                                                                  {FP8MM_E4M3FNUZ, "float8_e4m3fnuz"},
                                                                  {FP8MM_E5M2FNUZ, "float8_e5m2fnuz"},
                                                                  {FP8MM_BFLOAT16, "bfloat16"},
                                                                  {FP8MM_FLOAT16, "float16"},
                                                                  {FP8MM_FLOAT32, "float32"},
                                                                  {kBytes, "uint8"},
                                                                  {FP8MM_INT32, "int32"}};

int64_t saturating_product(int64_t left, int64_t right) {
  int64_t product;
  return __builtin_mul_overflow(left, right, &product) ? INT64_MAX : product;
}

}  // namespace

int64_t Shape::product(int dimensions) const {
  int64_t result = 1;
  for (int i = 0; i < dimensions; ++i) result = saturating_product(result, sizes[i]);
  return result;
}

Shape Shape::with_cols(int64_t cols) const {
  Shape result = *this;
  result.sizes[rank - 1] = cols;
  return result;
}

bool Shape::operator==(const Shape& other) const {
  return std::equal(sizes, sizes + rank, other.sizes, other.sizes + other.rank);
}

Array row_major(const char* name, const Shape& shape, fp8mm_type type, int64_t row_stride) {
  Array array;
  array.name = name;
  array.type = type;
  array.shape = shape;
  set_row_major_strides(array, row_stride);
  return array;
}

void set_row_major_strides(Array& array, int64_t row_stride) {
  const int last = array.shape.rank - 1;
  if (last < 0) return;
  array.strides[last] = 1;
  for (int i = last - 1; i >= 0; --i) {
    array.strides[i] = row_stride;
    row_stride = saturating_product(row_stride, array.shape.sizes[i]);
  }
}

void transpose(Array& array) {
  const int last = array.shape.rank - 1;
  if (last < 1) return;
  std::swap(array.shape.sizes[last - 1], array.shape.sizes[last]);
  std::swap(array.strides[last - 1], array.strides[last]);
}

void set_type(Array& array, std::string_view name) {
  const auto* entry = std::ranges::find(kTypeNames, name, [](const auto& each) { return each.second; });
  array.type = entry == std::end(kTypeNames) ? 0 : entry->first;
  if (array.type == 0) array.other_type = name;
}

std::string_view type_name(fp8mm_type type) {
  const auto* entry = std::ranges::find(kTypeNames, type, [](const auto& each) { return each.first; });
  return entry == std::end(kTypeNames) ? "unknown" : entry->second;
}

std::string_view type_name(const Array& array) {
  return array.type == 0 ? std::string_view(array.other_type) : type_name(array.type);
}

std::string device_name(fp8mm_device device) {
  constexpr const char* kBackends[] = {"cpu", "cuda:", "hip:", "sycl:"};
  return kBackends[device.backend] + (device.backend == FP8MM_CPU ? "" : std::to_string(device.index));
}

std::ostream& operator<<(std::ostream& stream, const Shape& shape) {
  stream << "[";
  for (int i = 0; i < shape.rank; ++i) stream << (i ? ", " : "") << shape.sizes[i];
  return stream << "]";
}

}  // namespace fp8mm::bindings
