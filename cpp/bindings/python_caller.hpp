// A call from Python. `framework` is a Framework of python/fp8mm/_frameworks/base.py.
#pragma once

#include <dlpack/dlpack.h>

#include <optional>

#include "bindings/caller.hpp"
#include "bindings/python_abi.hpp"

namespace fp8mm::bindings {

class PythonCaller final : public Caller {
 public:
  // The framework and the arrays must outlive this object.
  explicit PythonCaller(PyObject* framework);
  PythonCaller(const PythonCaller&) = delete;
  ~PythonCaller();

  // `array` may be None.
  void add(const ArrayField& field, PyObject* array) {
    names_[field.slot] = field.name;
    arrays_[field.slot] = is_none(array) ? nullptr : array;
  }

  bool has(Slot slot) const override { return arrays_[slot]; }
  Array read(Slot slot) override;
  void* stream(fp8mm_device device) override;
  fp8mm_type default_type() override;
  char* result(const Shape& shape, fp8mm_type type) override;
  std::span<char> workspace(size_t bytes) override;
  void run(const std::function<void()>& work) override;
  void warn(const std::string& text) override;

  // A tuple of `out`, or else of the results.
  Object results();

 private:
  void read_exported(Slot slot, Array& array);
  char* allocate_through_exchange(size_t bytes);

  PyObject* framework_;
  const char* names_[kSlots] = {};
  PyObject* arrays_[kSlots] = {};
  const DLPackExchangeAPI* exchange_ = nullptr;
  DLDevice device_{};
  std::optional<fp8mm_device> first_device_;  // The first array's device, where the call runs.
  bool tracing_ = false;

  // These keep the memory alive while the GIL is released.
  DLManagedTensorVersioned* tensors_[kSlots] = {};
  DLManagedTensorVersioned* workspace_tensor_ = nullptr;
  Object exports_[kSlots];
  Object workspace_;
  Object results_[4];
  int result_count_ = 0;
};

Object to_tuple(const Shape& shape);

}  // namespace fp8mm::bindings
