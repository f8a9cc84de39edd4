// The part of CPython's stable ABI that the bindings use. Declaring it here, with objects opaque, makes one
// binary serve every version of Python, and the build need none of its headers.
#pragma once

#include <cstddef>
#include <utility>

extern "C" {

struct PyObject;
struct PyThreadState;
using Py_ssize_t = std::ptrdiff_t;

struct PyMethodDef {
  const char* name;
  PyObject* (*function)(PyObject* self, PyObject* const* arguments, Py_ssize_t count);
  int flags;
  const char* documentation;
};
inline constexpr int METH_FASTCALL = 0x80;

extern PyObject _Py_NoneStruct;
extern PyObject* PyExc_Exception;
extern PyObject* PyExc_RuntimeWarning;

void Py_IncRef(PyObject*);
void Py_DecRef(PyObject*);
PyObject* Py_BuildValue(const char* format, ...);
PyObject* PyCFunction_NewEx(PyMethodDef*, PyObject* self, PyObject* module);
PyObject* PyObject_GetAttr(PyObject*, PyObject* name);
PyObject* PyObject_GetItem(PyObject*, PyObject* key);
PyObject* PyObject_Type(PyObject*);
int PyObject_IsTrue(PyObject*);
PyObject* PyObject_CallFunctionObjArgs(PyObject*, ...);
PyObject* PyBool_FromLong(long);
PyObject* PyObject_CallMethodObjArgs(PyObject*, PyObject* name, ...);
const char* PyExceptionClass_Name(PyObject*);
PyObject* PyDict_New();
int PyDict_Next(PyObject*, Py_ssize_t* position, PyObject** key, PyObject** value);
PyObject* PyDict_GetItem(PyObject*, PyObject* key);
int PyDict_SetItemString(PyObject*, const char* key, PyObject* value);
PyObject* PyTuple_New(Py_ssize_t size);
Py_ssize_t PyTuple_Size(PyObject*);
PyObject* PyTuple_GetItem(PyObject*, Py_ssize_t index);
int PyTuple_SetItem(PyObject*, Py_ssize_t index, PyObject* stolen);
PyObject* PyLong_FromLongLong(long long);
long long PyLong_AsLongLong(PyObject*);
double PyFloat_AsDouble(PyObject*);
void* PyLong_AsVoidPtr(PyObject*);
PyObject* PyUnicode_FromFormat(const char* format, ...);
PyObject* PyUnicode_InternFromString(const char*);
PyObject* PyUnicode_DecodeUTF8(const char*, Py_ssize_t size, const char* errors);
const char* PyUnicode_AsUTF8AndSize(PyObject*, Py_ssize_t* size);
int PyCapsule_IsValid(PyObject*, const char* name);
void* PyCapsule_GetPointer(PyObject*, const char* name);
PyObject* PyErr_Occurred();
int PyErr_ExceptionMatches(PyObject* type);
void PyErr_Fetch(PyObject** type, PyObject** value, PyObject** traceback);
void PyErr_Restore(PyObject* type, PyObject* value, PyObject* traceback);
void PyErr_NormalizeException(PyObject** type, PyObject** value, PyObject** traceback);
void PyErr_SetObject(PyObject* type, PyObject* value);
PyObject* PyErr_NoMemory();
int PyErr_WarnEx(PyObject* category, const char* text, Py_ssize_t stack_level);
PyThreadState* PyEval_SaveThread();
void PyEval_RestoreThread(PyThreadState*);

}  // extern "C"

namespace fp8mm::bindings {

// Thrown when Python's own error is already set.
struct PythonError {};

template <typename Pointer>
Pointer* checked(Pointer* pointer) {
  if (!pointer) throw PythonError{};
  return pointer;
}

inline bool is_none(const PyObject* object) { return object == &_Py_NoneStruct; }

// Owns one reference.
class Object {
 public:
  Object() = default;
  explicit Object(PyObject* owned) : object_(checked(owned)) {}
  Object(Object&& other) noexcept : object_(other.release()) {}
  Object& operator=(Object&& other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Object() {
    if (object_) Py_DecRef(object_);
  }

  static Object share(PyObject* borrowed) {
    Py_IncRef(borrowed);
    return Object(borrowed);
  }

  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }

 private:
  PyObject* object_ = nullptr;
};

inline PyObject* item(PyObject* tuple, Py_ssize_t index) { return checked(PyTuple_GetItem(tuple, index)); }
inline const char* to_text(PyObject* text) { return checked(PyUnicode_AsUTF8AndSize(text, nullptr)); }

// Calls body(key, value) for each item.
template <class Body>
void for_each_item(PyObject* dictionary, Body body) {
  PyObject *key, *value;
  for (Py_ssize_t position = 0; PyDict_Next(dictionary, &position, &key, &value);) body(key, value);
}

inline long long to_integer(PyObject* integer) {
  const long long value = PyLong_AsLongLong(integer);
  if (value == -1 && PyErr_Occurred()) throw PythonError{};
  return value;
}

inline double to_number(PyObject* number) {
  const double value = PyFloat_AsDouble(number);
  if (value == -1 && PyErr_Occurred()) throw PythonError{};
  return value;
}

inline char* to_address(PyObject* integer) {
  void* address = PyLong_AsVoidPtr(integer);
  if (!address && PyErr_Occurred()) throw PythonError{};
  return static_cast<char*>(address);
}

}  // namespace fp8mm::bindings
