#include "bindings/dlpack_reader.hpp"

#include "bindings/failure.hpp"

namespace fp8mm::bindings {
namespace {

fp8mm_type known_type(DLDataType type) {
  if (type.lanes != 1) return 0;
  if (type.code == kDLFloat) {
    return type.bits == 32   ? FP8MM_FLOAT32
           : type.bits == 16 ? FP8MM_FLOAT16
           : type.bits == 64 ? FP8MM_FLOAT64
                             : 0;
  }
  if (type.code == kDLBfloat) return type.bits == 16 ? FP8MM_BFLOAT16 : 0;
  if (type.code == kDLInt) return type.bits == 32 ? FP8MM_INT32 : type.bits == 64 ? FP8MM_INT64 : 0;
  if (type.bits != 8) return 0;
  switch (type.code) {
    case kDLUInt:
      return kBytes;
    case kDLFloat8_e4m3fn:
      return FP8MM_E4M3;
    case kDLFloat8_e5m2:
      return FP8MM_E5M2;
    case kDLFloat8_e4m3fnuz:
      return FP8MM_E4M3FNUZ;
    case kDLFloat8_e5m2fnuz:
      return FP8MM_E5M2FNUZ;
    case kDLFloat8_e8m0fnu:
      return FP8MM_E8M0;
    default:
      return 0;
  }
}

std::string other_type_name(DLDataType type) {
  constexpr const char* kKinds[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  const std::string bits = std::to_string(type.bits);
  const std::string element = type.code < std::size(kKinds)
                                  ? kKinds[type.code] + bits
                                  : "DLPack's type " + std::to_string(type.code) + " of " + bits + " bits";
  return type.lanes == 1 ? element : element + " in vectors of " + std::to_string(type.lanes);
}

fp8mm_device read_device(const DLDevice& device, const char* name) {
  switch (static_cast<int32_t>(device.device_type)) {
    case kDLCPU:
    case kDLCUDAHost:
    case kDLROCMHost:
      return {FP8MM_CPU, 0};
    case kDLCUDA:
    case kDLCUDAManaged:
      return {FP8MM_CUDA, device.device_id};
    case kDLROCM:
      return {FP8MM_HIP, device.device_id};
    case kDLOneAPI:
      return {FP8MM_SYCL, device.device_id};
    default:
      unsupported(name, " is on a device of DLPack's type ", static_cast<int32_t>(device.device_type),
                  ", which fp8mm can't use; move it to one of fp8mm.devices()");
  }
}

// CuPy divides a negative stride by the element's size as if it were unsigned. Going back to bytes, where
// both forms wrap to the same value, mends that and changes no real stride.
int64_t read_stride(int64_t stride, DLDataType type) {
  const int shift = type.bits == 64 ? 3 : type.bits == 32 ? 2 : type.bits == 16 ? 1 : 0;
  return static_cast<int64_t>(static_cast<uint64_t>(stride) << shift) >> shift;
}

}  // namespace

void set_rank(Array& array, int64_t rank) {
  if (rank < 0 || rank > kMaxRank) {
    unsupported(array.name, " has ", rank, " dimensions, but fp8mm takes at most ", kMaxRank, "; reshape it");
  }
  array.shape.rank = static_cast<int>(rank);
}

void read_tensor(const DLTensor& tensor, Array& array) {
  array.device = read_device(tensor.device, array.name);
  array.managed = tensor.device.device_type == kDLCUDAManaged;
  array.type = known_type(tensor.dtype);
  if (array.type == 0) set_type(array, other_type_name(tensor.dtype));
  set_rank(array, tensor.ndim);
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    array.shape.sizes[axis] = tensor.shape[axis];
    if (tensor.shape[axis] < 0)
      invalid(array.name, " has the size ", tensor.shape[axis], "; its producer is at fault");
    if (tensor.strides) array.strides[axis] = read_stride(tensor.strides[axis], tensor.dtype);
  }
  if (!tensor.strides && tensor.ndim > 0) set_row_major_strides(array, array.shape.cols());
  if (tensor.data) {
    array.data = static_cast<char*>(tensor.data) + tensor.byte_offset;
  } else if (array.shape.elements() > 0) {
    invalid(array.name, " is ", array.shape, ", but has no memory; pass an array that holds its values");
  }
}

void read_tensor(const DLManagedTensorVersioned& tensor, Array& array) {
  if (tensor.version.major != DLPACK_MAJOR_VERSION) {
    unsupported(array.name, " uses DLPack ", tensor.version.major, ", but fp8mm reads only version ",
                DLPACK_MAJOR_VERSION, "; upgrade fp8mm");
  }
  read_tensor(tensor.dl_tensor, array);
  // What is written to a copy never reaches the caller.
  array.read_only = tensor.flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED);
}

}  // namespace fp8mm::bindings
