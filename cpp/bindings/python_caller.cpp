#include "bindings/python_caller.hpp"

#include <unistd.h>

#include <algorithm>
#include <exception>

#include "bindings/dlpack_reader.hpp"
#include "bindings/failure.hpp"

namespace fp8mm::bindings {
namespace {

constexpr char kExchangeCapsule[] = "dlpack_exchange_api";
constexpr char kVersionedCapsule[] = "dltensor_versioned";
constexpr char kLegacyCapsule[] = "dltensor";

struct Members {
  PyObject* exchange = PyUnicode_InternFromString("exchange");
  PyObject* default_type = PyUnicode_InternFromString("default_type");
  PyObject* export_array = PyUnicode_InternFromString("export");
  PyObject* allocate = PyUnicode_InternFromString("allocate");
  PyObject* workspace = PyUnicode_InternFromString("workspace");
  PyObject* current_stream = PyUnicode_InternFromString("current_stream");
};

const Members& members() {
  static const Members instance;
  return instance;
}

// The framework's DLPack exchange table in a version that this code knows, or null.
const DLPackExchangeAPI* find_exchange(PyObject* capsule) {
  if (!PyCapsule_IsValid(capsule, kExchangeCapsule)) return nullptr;
  auto* header = static_cast<const DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule, kExchangeCapsule));
  while (header && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
  return reinterpret_cast<const DLPackExchangeAPI*>(header);
}

// Turns the producer's exception into one that names the argument.
[[noreturn]] void fail_to_export(const char* name) {
  if (!PyErr_ExceptionMatches(PyExc_Exception)) throw PythonError{};
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  PyObject* text = PyUnicode_FromFormat("%s: %S", PyExceptionClass_Name(type), value);
  for (PyObject* part : {type, value, traceback}) Py_DecRef(part);
  const Object owner(text);
  const std::string_view reason = to_text(text);
  // Only the first line is kept, because torch appends a C++ backtrace.
  invalid(name, " can't be read through DLPack: ", reason.substr(0, reason.find('\n')),
          "; pass a dense array of FP8, float or integer values");
}

// While the interpreter shuts down, Python ends a daemon thread that asks for the GIL by unwinding it. The
// destructors above this frame would then run without the GIL, so the thread waits for the process to end
// instead.
void restore_thread(PyThreadState* state) {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    for (;;) pause();
  }
}

}  // namespace

PythonCaller::PythonCaller(PyObject* framework)
    : framework_(framework),
      exchange_(find_exchange(Object(PyObject_GetAttr(framework, members().exchange)).get())) {}

PythonCaller::~PythonCaller() {
  // A deleter may run Python code, which must not see a pending exception.
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  const auto release = [](DLManagedTensorVersioned* tensor) {
    if (tensor && tensor->deleter) tensor->deleter(tensor);
  };
  std::ranges::for_each(tensors_, release);
  release(workspace_tensor_);
  for (Object& exported : exports_) exported = Object();
  PyErr_Restore(type, value, traceback);
}

Array PythonCaller::read(Slot slot) {
  Array array;
  array.name = names_[slot] ? names_[slot] : "an array";
  if (!has(slot)) invalid(array.name, " is None; pass an array");
  if (!exchange_) {
    read_exported(slot, array);
  } else if (slot != kOut && exchange_->dltensor_from_py_object_no_sync) {
    DLTensor view;
    if (exchange_->dltensor_from_py_object_no_sync(arrays_[slot], &view) != 0) fail_to_export(array.name);
    read_tensor(view, array);
    device_ = view.device;
  } else {
    // Only the managed form of a DLPack tensor says whether the array is read-only.
    DLManagedTensorVersioned* tensor;
    if (exchange_->managed_tensor_from_py_object_no_sync(arrays_[slot], &tensor) != 0)
      fail_to_export(array.name);
    tensors_[slot] = tensor;
    read_tensor(*tensor, array);
    device_ = tensor->dl_tensor.device;
  }
  if (!first_device_) first_device_ = array.device;
  // DLPack lets a producer report device 0 for managed memory, whichever GPU allocated it.
  if (array.managed && first_device_->backend == FP8MM_CUDA)
    array.device.index = device_.device_id = first_device_->index;
  return array;
}

// The capsule is only borrowed: its own destructor frees the tensor.
void PythonCaller::read_exported(Slot slot, Array& array) {
  PyObject* exported = PyObject_CallMethodObjArgs(framework_, members().export_array, arrays_[slot], nullptr);
  if (!exported) fail_to_export(array.name);
  exports_[slot] = Object(exported);
  PyObject* source = item(exported, 0);
  if (PyCapsule_IsValid(source, kVersionedCapsule)) {
    read_tensor(*static_cast<DLManagedTensorVersioned*>(PyCapsule_GetPointer(source, kVersionedCapsule)),
                array);
  } else if (PyCapsule_IsValid(source, kLegacyCapsule)) {
    read_tensor(static_cast<DLManagedTensor*>(PyCapsule_GetPointer(source, kLegacyCapsule))->dl_tensor,
                array);
  } else if (const Py_ssize_t size = is_none(item(exported, 1)) ? -1 : PyTuple_Size(source); size >= 2) {
    // An array being traced: (backend, index, *shape).
    tracing_ = true;
    array.device.backend = static_cast<fp8mm_backend>(to_integer(item(source, 0)));
    array.device.index = static_cast<int32_t>(to_integer(item(source, 1)));
    set_rank(array, size - 2);
    for (int axis = 0; axis < array.shape.rank; ++axis)
      array.shape.sizes[axis] = to_integer(item(source, axis + 2));
    if (array.shape.rank > 0) set_row_major_strides(array, array.shape.cols());
  } else {
    invalid(array.name, " gave something other than an unused DLPack capsule; its producer is at fault");
  }
  if (PyObject* name = item(exported, 1); !is_none(name)) set_type(array, to_text(name));
}

void* PythonCaller::stream(fp8mm_device device) {
  if (device.backend == FP8MM_CPU) return nullptr;
  // For oneAPI, Python supplies the queue: torch's exchange table gives none in some releases, and numbers
  // the devices in two ways.
  if (exchange_ && device.backend != FP8MM_SYCL) {
    void* stream = nullptr;
    if (exchange_->current_work_stream(device_.device_type, device_.device_id, &stream) != 0)
      throw PythonError{};
    return stream;
  }
  return to_address(
      Object(PyObject_CallMethodObjArgs(framework_, members().current_stream, arrays_[kX], nullptr)).get());
}

fp8mm_type PythonCaller::default_type() {
  return static_cast<fp8mm_type>(
      to_integer(Object(PyObject_GetAttr(framework_, members().default_type)).get()));
}

char* PythonCaller::result(const Shape& shape, fp8mm_type type) {
  const Object code(PyLong_FromLongLong(type));
  const Object made(PyObject_CallMethodObjArgs(framework_, members().allocate, arrays_[kX],
                                               to_tuple(shape).get(), code.get(), nullptr));
  results_[result_count_++] = Object::share(item(made.get(), 0));
  return to_address(item(made.get(), 1));
}

// Allocates workspace without making a Python object. Results can't come from here, as torch would wrap them
// in storage that its allocator doesn't know, and then ignore their record_stream(). A failure returns null,
// so that the allocation is repeated in Python, where the framework raises its own error.
char* PythonCaller::allocate_through_exchange(size_t bytes) {
  // The table can't serve other device types: fp8mm treats pinned and managed memory as another device's, and
  // torch numbers oneAPI's devices in two ways.
  const bool is_plain =
      device_.device_type == kDLCPU || device_.device_type == kDLCUDA || device_.device_type == kDLROCM;
  if (!exchange_ || !exchange_->managed_tensor_allocator || !is_plain) return nullptr;
  auto size = static_cast<int64_t>(bytes);
  DLTensor prototype{nullptr, device_, 1, {kDLUInt, 8, 1}, &size, nullptr, 0};
  DLManagedTensorVersioned* tensor;
  if (exchange_->managed_tensor_allocator(&prototype, &tensor, nullptr,
                                          [](void*, const char*, const char*) {}) != 0)
    return nullptr;
  workspace_tensor_ = tensor;
  return static_cast<char*>(tensor->dl_tensor.data) + tensor->dl_tensor.byte_offset;
}

std::span<char> PythonCaller::workspace(size_t bytes) {
  if (char* memory = allocate_through_exchange(bytes)) return {memory, bytes};
  const Object size(PyLong_FromLongLong(static_cast<long long>(bytes)));
  workspace_ =
      Object(PyObject_CallMethodObjArgs(framework_, members().workspace, arrays_[kX], size.get(), nullptr));
  if (is_none(workspace_.get())) return {};
  return {to_address(item(workspace_.get(), 1)), bytes};
}

void PythonCaller::run(const std::function<void()>& work) {
  if (tracing_) return;
  std::exception_ptr failure;
  PyThreadState* state = PyEval_SaveThread();
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  restore_thread(state);
  if (failure) std::rethrow_exception(failure);
}

void PythonCaller::warn(const std::string& text) {
  if (PyErr_WarnEx(PyExc_RuntimeWarning, text.c_str(), 1) != 0) throw PythonError{};
}

Object PythonCaller::results() {
  if (has(kOut)) results_[result_count_++] = Object::share(arrays_[kOut]);
  Object tuple(PyTuple_New(result_count_));
  for (int i = 0; i < result_count_; ++i) PyTuple_SetItem(tuple.get(), i, results_[i].release());
  return tuple;
}

Object to_tuple(const Shape& shape) {
  Object tuple(PyTuple_New(shape.rank));
  for (int axis = 0; axis < shape.rank; ++axis) {
    PyTuple_SetItem(tuple.get(), axis, checked(PyLong_FromLongLong(shape.sizes[axis])));
  }
  return tuple;
}

}  // namespace fp8mm::bindings
