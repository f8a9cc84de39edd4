#include "bindings/operands.hpp"

#include <algorithm>

#include "bindings/failure.hpp"
#include "core/activations.hpp"

namespace fp8mm::bindings {
namespace {

// The core has the same limit, but a result is allocated before the core sees it.
void expect_matrix(const Array& array) {
  if (array.shape.rank == 0) invalid(array.name, " has no dimensions; it must be [..., K]");
  if (std::max(array.shape.rows(), array.shape.cols()) > kMaxDimension) {
    invalid(array.name, " is ", array.shape, ", but its rows and its columns must each number at most ",
            kMaxDimension, "; split it");
  }
}

void expect_float_type(const Array& array) {
  if (is_float(array.type)) return;
  invalid(array.name, " is ", type_name(array),
          ", but must be bfloat16, float16, float32 or, on the CPU, float64; convert it",
          is_fp8(array.type) || array.type == kBytes ? ", or pass FP8 values as Quantized(data, scale)" : "");
}

void expect_scale_type(const Array& array) {
  if (array.type != FP8MM_E8M0) expect_float_type(array);
}

}  // namespace

void expect_integers(const Array& array) {
  if (!is_among(array.type, kIntegerTypes))
    invalid(array.name, " is ", type_name(array), ", but must be int32 or int64; convert it");
}

void expect_floats(const Array& array) {
  expect_float_type(array);
  expect_matrix(array);
}

void expect_fp8(Array& array, fp8mm_type format) {
  if (array.type == kBytes) {
    if (format == 0) {
      invalid(array.name, " is uint8, which doesn't say its FP8 format; make it a Quantized(data, scale, ",
              "format=\"e4m3\"), or whichever it is, and pass that to linear");
    }
    array.type = format;
  }
  if (!is_fp8(array.type)) {
    invalid(array.name, " is ", type_name(array), ", but must be FP8 (float8_e4m3fn, float8_e5m2, ",
            "float8_e4m3fnuz or float8_e5m2fnuz); fp8mm.quantize makes that from floats");
  }
  if (format != 0 && format != array.type) {
    invalid("format is ", type_name(format), ", but ", array.name, " is ", type_name(array),
            "; leave format out unless the data is uint8");
  }
  expect_matrix(array);
}

void expect_same_device(const Array& array, const Array& first) {
  if (array.device.backend == first.device.backend && array.device.index == first.device.index) return;
  invalid(array.name, " is on ", device_name(array.device), ", but ", first.name, " is on ",
          device_name(first.device), "; move them to one device");
}

bool fits_rows(const Shape& scale, const Shape& matrix) {
  const int leading = matrix.rank - 1;
  const bool is_column = scale.rank == matrix.rank && scale.cols() == 1;
  return (is_column || (scale.rank == leading && leading > 0)) &&
         std::equal(matrix.sizes, matrix.sizes + leading, scale.sizes);
}

bool fits_matrices(const Shape& scale, const Shape& matrix) {
  return scale.elements() == 1 || scale == grid(matrix, kMatrix);
}

Shape grid(const Shape& matrix, Block block) {
  const auto count = [](int64_t size, int32_t step) {
    return step == FP8MM_WHOLE ? 1 : divide_up(size, step);
  };
  Shape shape = matrix.with_cols(count(matrix.cols(), block.cols));
  if (shape.rank > 1) shape.sizes[shape.rank - 2] = count(shape.sizes[shape.rank - 2], block.rows);
  return shape;
}

Scale as_scale(Array scale, const Array& matrix, Block block) {
  expect_scale_type(scale);
  expect_same_device(scale, matrix);
  if (block.rows > 0) {
    if (const Shape wanted = grid(matrix.shape, block); scale.shape != wanted) {
      invalid(scale.name, " is ", scale.shape, ", but ", matrix.name, " is ", matrix.shape, " in blocks of ",
              block.rows, "x", block.cols, "; pass one element for each block, as ", wanted);
    }
    return {std::move(scale), block, block.rows > 1};
  }

  const Shape column = matrix.shape.with_cols(1);
  const bool by_row = fits_rows(scale.shape, matrix.shape);
  const bool single = !by_row && scale.shape.elements() == 1;
  if (!by_row && !fits_matrices(scale.shape, matrix.shape)) {
    invalid(
        scale.name, " has ", scale.shape.elements(), " elements, as ", scale.shape, ", but ", matrix.name,
        " is ", matrix.shape, ", with ", matrix.shape.rows(),
        " rows; pass one element, or one for each row as ", column,
        scale.shape.rank > 1 ? ", or give block scales as Quantized(data, scale, block=(rows, cols))" : "");
  }
  if (single) std::fill_n(scale.strides, column.rank, 0);
  if (!by_row && column.rank > 1) scale.strides[column.rank - 2] = 0;
  scale.shape = column;
  scale.strides[column.rank - 1] = 0;
  return {std::move(scale), by_row ? kRow : kMatrix, !by_row && !single};
}

void expect_one_element(const Array& scale, const Array& first) {
  expect_scale_type(scale);
  expect_same_device(scale, first);
  if (scale.shape.elements() != 1) {
    invalid(scale.name, " is ", scale.shape, ", but serves inputs of any size; pass one element");
  }
}

Shape activated_shape(const Array& x, fp8mm_activation activation) {
  if (!is_gated(activation)) return x.shape;
  if (x.shape.cols() % 2 != 0) {
    invalid(x.name, " has ", x.shape.cols(), " columns, but the activation ", kActivationNames[activation],
            " needs an even number; ", "pass the gates and then as many ups");
  }
  return x.shape.with_cols(x.shape.cols() / 2);
}

std::optional<Array> read_norm_weight(Caller& caller, const Array& x) {
  if (!caller.has(kNormWeight)) return std::nullopt;
  const Array weight = caller.read(kNormWeight);
  expect_floats(weight);
  expect_same_device(weight, x);
  if (weight.shape.rows() != 1 || weight.shape.cols() != x.shape.cols()) {
    invalid(weight.name, " is ", weight.shape, ", but ", x.name, " is ", x.shape, "; pass it as [",
            x.shape.cols(), "]");
  }
  return weight;
}

}  // namespace fp8mm::bindings
