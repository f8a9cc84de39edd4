#include "bindings/rows.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <vector>

#include "bindings/failure.hpp"

namespace fp8mm::bindings {
namespace {

// Wide enough for any stride times any size.
using Bytes = __int128;

struct Extent {
  Bytes begin, end;
};

// The bytes spanned by the dimensions from `first_axis` on.
Extent extent(const Array& array, int first_axis) {
  const Bytes start = reinterpret_cast<uintptr_t>(array.data);
  Extent result{start, start + bytes_of(array.type)};
  for (int axis = first_axis; axis < array.shape.rank; ++axis) {
    const Bytes reach = Bytes{array.strides[axis]} * (array.shape.sizes[axis] - 1) * bytes_of(array.type);
    (reach < 0 ? result.begin : result.end) += reach;
  }
  return result;
}

// Whether the two take different columns of the same wide rows.
bool side_by_side(const Array& one, const Array& other) {
  int64_t period = 0;
  for (const Array* array : {&one, &other}) {
    for (int axis = 0; axis < array->shape.rank - 1; ++axis) {
      if (array->shape.sizes[axis] > 1)
        period = std::gcd(period, array->strides[axis] * bytes_of(array->type));
    }
  }
  if (period == 0) return false;
  const Extent first = extent(one, one.shape.rank - 1);
  const Extent second = extent(other, other.shape.rank - 1);
  const Bytes offset = ((second.begin - first.begin) % period + period) % period;
  return offset >= first.end - first.begin && offset + (second.end - second.begin) <= period;
}

}  // namespace

fp8mm_matrix as_batch(const Array& array) {
  fp8mm_matrix matrix = fp8mm_strided(array.data, array.type, array.strides[1], array.strides[2]);
  matrix.batch_stride = array.strides[0];
  return matrix;
}

Runs::Runs(Arrays arrays, Walk walk) : walk_(walk) {
  const Shape& shape = (*arrays.begin())->shape;
  if (shape.rows() == 0) {
    rows_ = 0;
    return;
  }
  if (walk != Walk::kRows && shape.rank > 2) {
    row_axis_ = shape.rank - 2;
    rows_ = shape.sizes[row_axis_];
    if (walk == Walk::kBatch) return;
    for (int axis = 0; axis < row_axis_; ++axis) outer_[outer_count_++] = {axis, shape.sizes[axis]};
    count_ = shape.rows() / rows_;
    return;
  }
  for (int axis = shape.rank - 2; axis >= 0; --axis) {
    if (shape.sizes[axis] == 1) continue;
    Group* inner = outer_count_ > 0 ? &outer_[outer_count_ - 1] : nullptr;
    if (inner && std::ranges::all_of(arrays, [&](const Array* array) {
          return !array || array->strides[axis] == Bytes{array->strides[inner->axis]} * inner->size;
        })) {
      inner->size *= shape.sizes[axis];
    } else {
      outer_[outer_count_++] = {axis, shape.sizes[axis]};
    }
  }
  if (outer_count_ == 0) return;
  Group* longest = std::ranges::max_element(outer_, outer_ + outer_count_, {}, &Group::size);
  row_axis_ = longest->axis;
  rows_ = longest->size;
  count_ = shape.rows() / rows_;
  *longest = outer_[--outer_count_];
}

fp8mm_matrix Runs::matrix(const Array& array, int64_t run) const {
  if (walk_ == Walk::kBatch) return as_batch(array);
  int64_t offset = 0;
  for (int i = 0; i < outer_count_; ++i) {
    offset += run % outer_[i].size * array.strides[outer_[i].axis];
    run /= outer_[i].size;
  }
  return fp8mm_strided(array.data ? array.data + offset * bytes_of(array.type) : nullptr, array.type,
                       row_axis_ < 0 ? 0 : array.strides[row_axis_], array.strides[array.shape.rank - 1]);
}

fp8mm_scale Runs::scale(const Scale& scale, int64_t run) const {
  return {matrix(scale.values, run), scale.block.rows, scale.block.cols};
}

bool are_one_array(const Array& one, const Array& other) {
  if (one.data != other.data || one.type != other.type || one.shape != other.shape) return false;
  for (int axis = 0; axis < one.shape.rank; ++axis) {
    if (one.shape.sizes[axis] > 1 && one.strides[axis] != other.strides[axis]) return false;
  }
  return true;
}

void expect_no_self_overlap(const Array& out) {
  if (out.shape.elements() == 0) return;
  std::vector<std::pair<int64_t, int64_t>> dimensions;
  for (int axis = 0; axis < out.shape.rank; ++axis) {
    if (out.shape.sizes[axis] > 1)
      dimensions.emplace_back(std::abs(out.strides[axis]), out.shape.sizes[axis]);
  }
  std::ranges::sort(dimensions);
  Bytes reach = 0;
  for (const auto& [stride, size] : dimensions) {
    if (stride <= reach) {
      invalid(out.name, " overlaps itself: a dimension of size ", size, " has the stride ", stride,
              "; give each element a place of its own");
    }
    reach += Bytes{stride} * (size - 1);
  }
}

void expect_apart(const Array& out, const Array& input) {
  if (!out.data || !input.data || out.shape.elements() == 0 || input.shape.elements() == 0) return;
  const Extent written = extent(out, 0);
  const Extent read = extent(input, 0);
  if (written.end <= read.begin || read.end <= written.begin || side_by_side(out, input)) return;
  invalid(out.name, " overlaps ", input.name, "; give it memory of its own");
}

}  // namespace fp8mm::bindings
