// What an operation needs from whoever calls it: Python with a framework's arrays, or XLA with its buffers.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>

#include "bindings/schema.hpp"

namespace fp8mm::bindings {

class Caller {
 public:
  virtual bool has(Slot slot) const = 0;
  virtual Array read(Slot slot) = 0;
  virtual void* stream(fp8mm_device device) = 0;

  // The result's type where no argument decides it.
  virtual fp8mm_type default_type() = 0;

  // Memory for the operation's next result, contiguous.
  virtual char* result(const Shape& shape, fp8mm_type type) = 0;

  // Memory that lasts for the call. Ask for it after the results. It may be smaller than `bytes`, or empty.
  virtual std::span<char> workspace(size_t bytes) = 0;

  // Does the work, which may use none of the functions above. A caller that is only tracing skips it.
  virtual void run(const std::function<void()>& work) = 0;

  // By default a warning is dropped. XLA can't show one, and Python saw the same call while tracing it.
  virtual void warn(const std::string& /*text*/) {}

 protected:
  ~Caller() = default;
};

}  // namespace fp8mm::bindings
