// The one function that Python calls: call(framework, operation, names, arrays, options).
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

Options read_options(PyObject* tuple) {
  Options options;
  if (!PyArg_ParseTuple(tuple, "iiidiIis", &options.x_format, &options.w_format, &options.activation,
                        &options.amax_limit, &options.out_type, &options.flags, &options.max_sms,
                        &options.kernel)) {
    throw PythonError{};
  }
  return options;
}

Object dispatch(PyObject* const* arguments) {
  const auto operation = static_cast<Operation>(to_integer(arguments[1]));
  const Options options = read_options(arguments[4]);
  PythonCaller caller(arguments[0], arguments[2], arguments[3]);
  switch (operation) {
    case Operation::kExplain:
    case Operation::kExplainQuantized: {
      const Operation explained =
          operation == Operation::kExplain ? Operation::kLinear : Operation::kLinearQuantized;
      return Object(Py_BuildValue("(O)", to_string(explain(caller, explained, options)).get()));
    }
    case Operation::kDescribe: {
      const Description found = describe(caller, options);
      return Object(Py_BuildValue("(iii)", found.format, found.fits_rows, found.fits_tensor));
    }
    case Operation::kShape:
      return to_tuple(caller.read(kX).shape);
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
