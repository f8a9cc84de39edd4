#include "bindings/array.hpp"

#include <algorithm>
#include <utility>

#include "core/names.hpp"

namespace fp8mm::bindings {
namespace {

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
  const auto* entry = std::ranges::find(kTypes, name, &TypeInfo::dtype);
  array.type = entry == std::end(kTypes) ? 0 : static_cast<fp8mm_type>(entry - kTypes);
  if (array.type == 0) array.other_type[name.copy(array.other_type, sizeof array.other_type - 1)] = '\0';
}

std::string_view type_name(fp8mm_type type) {
  return type > 0 && type < kTypeCount ? kTypes[type].dtype : "unknown";
}

std::string_view type_name(const Array& array) {
  return array.type == 0 ? std::string_view(array.other_type) : type_name(array.type);
}

std::string device_name(fp8mm_device device) {
  std::string name(kBackendNames[device.backend]);
  if (device.backend != FP8MM_CPU) name.append(":").append(std::to_string(device.index));
  return name;
}

std::ostream& operator<<(std::ostream& stream, const Shape& shape) {
  stream << "[";
  for (int i = 0; i < shape.rank; ++i) stream << (i ? ", " : "") << shape.sizes[i];
  return stream << "]";
}

}  // namespace fp8mm::bindings
