#include "idle_tensor_maps.hpp"

#include "idle.hpp"

namespace idle {
namespace {

unsigned bytes_of(CUtensorMapDataType type) {
  switch (type) {
    case CU_TENSOR_MAP_DATA_TYPE_UINT8:
      return 1;
    case CU_TENSOR_MAP_DATA_TYPE_UINT16:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT16:
    case CU_TENSOR_MAP_DATA_TYPE_BFLOAT16:
      return 2;
    case CU_TENSOR_MAP_DATA_TYPE_UINT32:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT32:
      return 4;
    case CU_TENSOR_MAP_DATA_TYPE_UINT64:
      return 8;
    default:
      return 0;
  }
}

}  // namespace

CUresult encode_tensor_map(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* data,
                           const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                           const cuuint32_t* steps, CUtensorMapInterleave interleave,
                           CUtensorMapSwizzle swizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  const unsigned row_bytes = box[0] * bytes_of(type);
  bool right = holds(row_bytes > 0 && !interleave && swizzle <= CU_TENSOR_MAP_SWIZZLE_128B,
                     "the test doesn't know the rules for this tensor map") &&
               holds(reinterpret_cast<uintptr_t>(map) % 64 == 0, "the tensor map is misaligned") &&
               holds(data && reinterpret_cast<uintptr_t>(data) % 16 == 0, "the tensor is misaligned") &&
               holds(rank >= 1 && rank <= 5, "the rank is wrong") &&
               holds(row_bytes % 16 == 0, "a row of the box is no multiple of 16 bytes") &&
               holds(!swizzle || row_bytes <= 16u << swizzle, "a row of the box is wider than the swizzle");
  for (unsigned i = 0; i < rank && right; ++i) {
    right = holds(sizes[i] > 0 && sizes[i] <= uint64_t{1} << 32, "a size is out of range") &&
            holds(box[i] > 0 && box[i] <= 256, "a side of the box is out of range") &&
            holds(steps[i] > 0 && steps[i] <= 8, "a step is out of range") &&
            holds(i == 0 || (strides[i - 1] % 16 == 0 && strides[i - 1] < uint64_t{1} << 40),
                  "a stride is misaligned or out of range");
  }
  *map = {};
  return right ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace idle
