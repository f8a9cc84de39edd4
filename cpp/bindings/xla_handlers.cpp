// The custom calls that python/fp8mm/_frameworks/jax_call.py emits. The attribute "arrays" names their
// operands, with commas between, and the other attributes are the operation and its options. Their results
// are the operation's, followed by the workspace if tracing asked for one.
#include <algorithm>
#include <new>

#include "bindings/dlpack_reader.hpp"
#include "bindings/failure.hpp"
#include "bindings/operations.hpp"
#include "xla/ffi/api/ffi.h"

namespace fp8mm::bindings {
namespace {

namespace ffi = xla::ffi;

fp8mm_type read_type(ffi::DataType type) {
  switch (type) {
    case ffi::F8E4M3FN:
      return FP8MM_E4M3;
    case ffi::F8E5M2:
      return FP8MM_E5M2;
    case ffi::F8E4M3FNUZ:
      return FP8MM_E4M3FNUZ;
    case ffi::F8E5M2FNUZ:
      return FP8MM_E5M2FNUZ;
    case ffi::BF16:
      return FP8MM_BFLOAT16;
    case ffi::F16:
      return FP8MM_FLOAT16;
    case ffi::F32:
      return FP8MM_FLOAT32;
    case ffi::U8:
      return kBytes;
    case ffi::S32:
      return FP8MM_INT32;
    case ffi::S64:
      return FP8MM_INT64;
    case ffi::F64:
      return FP8MM_FLOAT64;
    case ffi::F8E8M0FNU:
      return FP8MM_E8M0;
    default:
      return 0;
  }
}

class XlaCaller final : public Caller {
 public:
  XlaCaller(fp8mm_device device, void* stream, std::string_view names, ffi::RemainingArgs operands,
            ffi::RemainingRets results)
      : device_(device), stream_(stream), operands_(operands), results_(results) {
    for (size_t index = 0; !names.empty(); ++index) {
      const std::string_view name = names.substr(0, names.find(','));
      const ArrayField& field = find_array(name);
      places_[field.slot] = {field.name, index};
      names.remove_prefix(std::min(name.size() + 1, names.size()));
    }
  }

  bool has(Slot slot) const override { return places_[slot].name; }
  void* stream(fp8mm_device) override { return stream_; }
  fp8mm_type default_type() override { return FP8MM_BFLOAT16; }
  void run(const std::function<void()>& work) override { work(); }

  Array read(Slot slot) override {
    const auto buffer = operands_.get<ffi::AnyBuffer>(places_[slot].index);
    if (!has(slot) || !buffer.has_value()) invalid("the custom call lacks an operand");
    Array array;
    array.name = places_[slot].name;
    array.other_type[0] = '\0';
    array.data = static_cast<char*>(buffer->untyped_data());
    array.type = read_type(buffer->element_type());
    array.device = device_;
    set_rank(array, static_cast<int64_t>(buffer->dimensions().size()));
    std::copy_n(buffer->dimensions().begin(), array.shape.rank, array.shape.sizes);
    if (array.shape.rank > 0) set_row_major_strides(array, array.shape.cols());
    return array;
  }

  char* result(const Shape& shape, fp8mm_type type) override {
    const std::span<char> memory = next_result();
    if (std::ssize(memory) != shape.elements() * bytes_of(type)) {
      invalid("the custom call lacks a result of ", shape, " ", type_name(type));
    }
    return memory.data();
  }

  std::span<char> workspace(size_t) override { return next_result(); }

 private:
  std::span<char> next_result() {
    if (used_ == results_.size()) return {};
    auto buffer = results_.get<ffi::AnyBuffer>(used_++);
    if (!buffer.has_value()) return {};
    return {static_cast<char*>((*buffer)->untyped_data()), (*buffer)->size_bytes()};
  }

  fp8mm_device device_;
  void* stream_;
  struct {
    const char* name;
    size_t index;
  } places_[kSlots] = {};
  ffi::RemainingArgs operands_;
  ffi::RemainingRets results_;
  size_t used_ = 0;
};

template <class T>
T read_attribute(const ffi::Dictionary& attributes, std::string_view name) {
  const auto value = attributes.get<T>(name);
  if (!value.has_value()) refuse_unknown(name);
  return *value;
}

Options read_options(const ffi::Dictionary& attributes) {
  Options options;
  for (const OptionField& field : option_fields()) {
    if (!attributes.contains(field.name)) continue;
    if (field.kind == Kind::kText) {
      field.set(options, {{}, read_attribute<std::string_view>(attributes, field.name)});
    } else if (const auto numbers = read_attribute<ffi::Span<const double>>(attributes, field.name);
               numbers.size()) {
      field.set(options, {{numbers.begin(), numbers.size()}, {}});
    }
  }
  return options;
}

ffi::Error handle(fp8mm_device device, void* stream, ffi::RemainingArgs operands, ffi::RemainingRets results,
                  ffi::Dictionary attributes) {
  try {
    XlaCaller caller(device, stream, read_attribute<std::string_view>(attributes, "arrays"), operands,
                     results);
    compute(caller, find_operation(read_attribute<std::string_view>(attributes, "operation")),
            read_options(attributes));
    return ffi::Error::Success();
  } catch (const Failure& failure) {
    return {failure.status == FP8MM_INVALID_ARGUMENT ? ffi::ErrorCode::kInvalidArgument
            : failure.status == FP8MM_UNSUPPORTED    ? ffi::ErrorCode::kUnimplemented
                                                     : ffi::ErrorCode::kInternal,
            "fp8mm: " + failure.message};
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted, "out of memory"};
  }
}

ffi::Error on_cpu(ffi::RemainingArgs operands, ffi::RemainingRets results, ffi::Dictionary attributes) {
  return handle({FP8MM_CPU, 0}, nullptr, operands, results, attributes);
}

template <fp8mm_backend backend>
ffi::Error on_gpu(void* stream, int32_t ordinal, ffi::RemainingArgs operands, ffi::RemainingRets results,
                  ffi::Dictionary attributes) {
  return handle({backend, ordinal}, stream, operands, results, attributes);
}

template <typename Binding>
auto with_arguments(Binding&& binding) {
  return std::forward<Binding>(binding).RemainingArgs().RemainingRets().Attrs();
}

// A call only launches kernels on its stream, so XLA may capture it into a graph.
template <fp8mm_backend backend>
XLA_FFI_Error* call_on_gpu(XLA_FFI_CallFrame* frame) {
  static const auto* handler =
      with_arguments(ffi::Ffi::Bind().Ctx<ffi::PlatformStream<void*>>().Ctx<ffi::DeviceOrdinal>())
          .To(on_gpu<backend>, {ffi::Traits::kCmdBufferCompatible})
          .release();
  return handler->Call(frame);
}

}  // namespace

extern "C" FP8MM_API XLA_FFI_Error* fp8mm_xla_cpu(XLA_FFI_CallFrame* frame) {
  static const auto* handler = with_arguments(ffi::Ffi::Bind()).To(on_cpu).release();
  return handler->Call(frame);
}

extern "C" FP8MM_API XLA_FFI_Error* fp8mm_xla_cuda(XLA_FFI_CallFrame* frame) {
  return call_on_gpu<FP8MM_CUDA>(frame);
}

extern "C" FP8MM_API XLA_FFI_Error* fp8mm_xla_rocm(XLA_FFI_CallFrame* frame) {
  return call_on_gpu<FP8MM_HIP>(frame);
}

}  // namespace fp8mm::bindings
