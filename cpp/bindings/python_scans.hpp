// Loops over a call's dictionary of arrays. In Python they would take a tenth of a short call's time.
#pragma once

#include "bindings/python_abi.hpp"

namespace fp8mm::bindings {

// any_array(arrays, test): whether test(array) is true for any array that isn't None.
inline PyObject* any_array(PyObject*, PyObject* const* arguments, Py_ssize_t) {
  PyObject *name, *array;
  for (Py_ssize_t position = 0; PyDict_Next(arguments[0], &position, &name, &array);) {
    if (is_none(array)) continue;
    PyObject* answer = PyObject_CallFunctionObjArgs(arguments[1], array, nullptr);
    if (!answer || PyObject_IsTrue(answer)) return answer;
    Py_DecRef(answer);
  }
  return PyBool_FromLong(false);
}

// shared_entry(arrays, table): table[type(array)] if that entry is the same for all arrays, or else None.
// Arrays after the first may be None.
inline PyObject* shared_entry(PyObject*, PyObject* const* arguments, Py_ssize_t) {
  PyObject *name, *array, *shared = nullptr;
  for (Py_ssize_t position = 0; PyDict_Next(arguments[0], &position, &name, &array);) {
    if (shared && is_none(array)) continue;
    PyObject* entry = PyDict_GetItem(arguments[1], Object(PyObject_Type(array)).get());
    if (!entry || (shared && entry != shared)) return Object::share(&_Py_NoneStruct).release();
    shared = entry;
  }
  return Object::share(shared ? shared : &_Py_NoneStruct).release();
}

}  // namespace fp8mm::bindings
