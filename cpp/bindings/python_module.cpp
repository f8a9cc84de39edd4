// The function that Python calls: call(framework, operation, arrays, options). The last two are
// dictionaries, whose keys are the names of schema.hpp.
#include <algorithm>
#include <new>

#include "bindings/failure.hpp"
#include "bindings/operands.hpp"
#include "bindings/operations.hpp"
#include "bindings/python_caller.hpp"
#include "bindings/python_scans.hpp"
#include "core/activations.hpp"

namespace fp8mm::bindings {
namespace {

constexpr Py_ssize_t kArguments = 4;

Object to_string(const std::string& text) {
  return Object(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

// Finds a field by its name, with the hash that Python keeps in each string.
template <class Field>
class FieldIndex {
 public:
  explicit FieldIndex(std::span<const Field> fields) : fields_(fields), indices_(checked(PyDict_New())) {
    for (size_t i = 0; i < fields.size(); ++i) {
      if (PyDict_SetItemString(indices_, fields[i].name, Object(PyLong_FromLongLong(i)).get()) != 0)
        throw PythonError{};
    }
  }

  const Field& operator[](PyObject* name) const {
    PyObject* index = PyDict_GetItem(indices_, name);
    if (!index) refuse_unknown(to_text(name));
    return fields_[to_integer(index)];
  }

 private:
  std::span<const Field> fields_;
  PyObject* indices_;  // It is never freed, as the interpreter may be gone by then.
};

void read_option(const OptionField& field, PyObject* value, Options& options) {
  if (field.kind == Kind::kText) return field.set(options, {{}, to_text(value)});
  double numbers[kMostNumbers];
  const bool single = field.kind == Kind::kNumber;
  const size_t count = single ? 1 : std::clamp<Py_ssize_t>(PyTuple_Size(value), 1, kMostNumbers);
  for (size_t i = 0; i < count; ++i) numbers[i] = single ? to_number(value) : to_integer(item(value, i));
  field.set(options, {{numbers, count}, {}});
}

Object dispatch(PyObject* const* arguments) {
  static const FieldIndex arrays(array_fields());
  static const FieldIndex option_index(option_fields());
  PythonCaller caller(arguments[0]);
  const Operation operation = find_operation(to_text(arguments[1]));
  Options options;
  for_each_item(arguments[2], [&](PyObject* name, PyObject* array) { caller.add(arrays[name], array); });
  for_each_item(arguments[3],
                [&](PyObject* name, PyObject* value) { read_option(option_index[name], value, options); });
  switch (operation) {
    case Operation::kExplain:
      return Object(Py_BuildValue("(O)", to_string(explain(caller, options)).get()));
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

// A tuple of row(i) for each i below `count`.
template <class Row>
Object make_table(int count, Row row) {
  Object table(PyTuple_New(count));
  for (int i = 0; i < count; ++i) PyTuple_SetItem(table.get(), i, checked(row(i)));
  return table;
}

}  // namespace

// `exceptions` maps each status to its class. The result is three built-in functions, which are far cheaper
// to call than those of ctypes or cffi, and the tables of types and of activations, which are indexed by
// their values in fp8mm.h.
extern "C" FP8MM_API PyObject* fp8mm_bindings_open(PyObject* exceptions) {
  static PyMethodDef definitions[] = {{"call", call, METH_FASTCALL, nullptr},
                                      {"any_array", any_array, METH_FASTCALL, nullptr},
                                      {"shared_entry", shared_entry, METH_FASTCALL, nullptr}};
  try {
    const Object functions = make_table(std::size(definitions), [&](int index) {
      return PyCFunction_NewEx(&definitions[index], exceptions, nullptr);
    });
    const Object types = make_table(kTypeCount, [](fp8mm_type type) {
      return Py_BuildValue("(ssi)", kTypes[type].name.data(), kTypes[type].dtype.data(), is_fp8(type));
    });
    const Object activations = make_table(std::size(kActivationNames), [](fp8mm_activation activation) {
      return Py_BuildValue("(si)", kActivationNames[activation].data(), is_gated(activation));
    });
    return Py_BuildValue("(OOO)", functions.get(), types.get(), activations.get());
  } catch (const PythonError&) {
    return nullptr;
  }
}

}  // namespace fp8mm::bindings
