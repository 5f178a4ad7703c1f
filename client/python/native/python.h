// RAII wrappers for the CPython API. A Python exception propagates as a thrown PythonError.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <larder/result.h>

#include <exception>
#include <memory>
#include <new>
#include <string_view>
#include <utility>

namespace larder::python {

// Indicates that Python's error indicator is set.
struct PythonError {};

template <typename... Arguments>
[[noreturn]] void Raise(PyObject* type, const char* format, Arguments... arguments) {
  PyErr_Format(type, format, arguments...);
  throw PythonError{};
}

struct ReferenceDeleter {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Ref = std::unique_ptr<PyObject, ReferenceDeleter>;

// Takes the new reference that a CPython function returned, or throws if it failed.
inline Ref TakeReference(PyObject* result) {
  if (result == nullptr) throw PythonError{};
  return Ref(result);
}
inline int CheckStatus(int status) {
  if (status < 0) throw PythonError{};
  return status;
}

inline Ref NewReference(PyObject* borrowed) { return Ref(Py_NewRef(borrowed)); }
inline Ref GetNone() { return NewReference(Py_None); }
inline Ref ToPyBool(bool value) { return NewReference(value ? Py_True : Py_False); }
inline Ref ToPyBytes(std::string_view bytes) {
  return TakeReference(
      PyBytes_FromStringAndSize(bytes.data(), static_cast<Py_ssize_t>(bytes.size())));
}

// Runs the body of a function that CPython calls.
template <typename Body>
[[gnu::always_inline]] inline PyObject* TranslateExceptions(Body body) {
  try {
    return body().release();
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_OSError, "%s", error.what());
  }
}

// An instance of a native type whose state is one C++ object.
template <typename T>
struct Boxed {
  static T& GetState(PyObject* object) { return reinterpret_cast<Boxed*>(object)->state; }

  template <typename... Initializers>
  static Ref New(PyTypeObject* type, Initializers&&... initializers) {
    Ref object = TakeReference(type->tp_alloc(type, 0));
    std::construct_at(&GetState(object.get()), std::forward<Initializers>(initializers)...);
    return object;
  }

  static void Deallocate(PyObject* object) {
    PyTypeObject* type = Py_TYPE(object);
    if (PyType_IS_GC(type)) PyObject_GC_UnTrack(object);
    std::destroy_at(&GetState(object));
    type->tp_free(object);
    Py_DECREF(type);
  }

  PyObject header;
  T state;
};

template <typename Function>
PyType_Slot MakeTypeSlot(int id, Function* function) {
  return {id, reinterpret_cast<void*>(function)};
}

// Creates a type that lives as long as the process.
PyTypeObject* MakeType(const char* name, std::size_t size, unsigned flags,
                       std::initializer_list<PyType_Slot> slots);

// Returns the attribute `name` of `module`, which must not import the native module.
Ref ImportAttribute(const char* module, const char* name);

Ref MakeException(const Error& error);
[[noreturn]] void Raise(const Ref& exception);

template <typename T>
T Unwrap(Result<T> result) {
  if (!result) Raise(MakeException(result.error()));
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

}  // namespace larder::python
