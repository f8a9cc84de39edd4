// The one function that Python calls: call(framework, operation, names, arrays, options).
#include <algorithm>
#include <new>

#include "bindings/failure.hpp"
#include "bindings/operations.hpp"
#include "bindings/python_caller.hpp"

namespace fp8mm::bindings {
namespace {

constexpr Py_ssize_t kArguments = 5;

Object to_string(const std::string& text) {
  return Object(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

Form read_form(PyObject* tuple) {
  // One more than fits, so that Form sees a shape that is too long.
  int64_t integers[Form::kFields + kMaxRank + 1];
  const Py_ssize_t size = std::clamp<Py_ssize_t>(PyTuple_Size(tuple), Form::kFields, std::ssize(integers));
  for (Py_ssize_t i = 0; i < size; ++i) integers[i] = to_integer(item(tuple, i));
  return Form({integers, static_cast<size_t>(size)});
}

Options read_options(PyObject* tuple) {
  const auto integer = [&](int index) { return static_cast<int32_t>(to_integer(item(tuple, index))); };
  return {.x = read_form(item(tuple, 0)),
          .w = read_form(item(tuple, 1)),
          .activation = integer(2),
          .amax_limit = to_number(item(tuple, 3)),
          .quantize_flags = static_cast<uint32_t>(integer(4)),
          .out_type = integer(5),
          .flags = static_cast<uint32_t>(integer(6)),
          .max_sms = integer(7),
          .kernel = to_text(item(tuple, 8))};
}

Object dispatch(PyObject* const* arguments) {
  const long long code = to_integer(arguments[1]);
  const auto operation = static_cast<Operation>(code % kExplained);
  const Options options = read_options(arguments[4]);
  PythonCaller caller(arguments[0], arguments[2], arguments[3]);
  if (code >= kExplained) {
    return Object(Py_BuildValue("(O)", to_string(explain(caller, operation, options)).get()));
  }
  switch (operation) {
    case Operation::kDescribe: {
      const Description found = describe(caller, options);
      return Object(Py_BuildValue("(iii)", found.format, found.fits_rows, found.fits_tensor));
    }
    case Operation::kShape:
    case Operation::kFloatShape: {
      const Array array = caller.read(kX);
      if (operation == Operation::kFloatShape) expect_floats(array);
      return to_tuple(array.shape);
    }
    default:
      compute(caller, operation, options);
      return caller.results();
  }
}

PyObject* call(PyObject* exceptions, PyObject* const* arguments, Py_ssize_t count) {
  try {
    try {
      if (count != kArguments) invalid("call takes ", kArguments, " arguments, but got ", count);
      return dispatch(arguments).release();
    } catch (const Failure& failure) {
      const Object type(PyObject_GetItem(exceptions, Object(PyLong_FromLongLong(failure.status)).get()));
      PyErr_SetObject(type.get(), to_string(failure.message).get());
    }
  } catch (const PythonError&) {
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  }
  return nullptr;
}

}  // namespace

// `exceptions` maps each status to its class. The result is a built-in function, which is far cheaper to call
// than one of ctypes or cffi.
extern "C" FP8MM_API PyObject* fp8mm_bindings_open(PyObject* exceptions) {
  static PyMethodDef definition{"call", call, METH_FASTCALL, nullptr};
  return PyCFunction_NewEx(&definition, exceptions, nullptr);
}

}  // namespace fp8mm::bindings
