#include "client/python/native/serializer.h"

#include "proto/base/parsing.h"

namespace larder::python {
namespace {

std::optional<std::int64_t> ParseCounter(PyObject* bytes) {
  return ParseNumber<std::int64_t>(
      std::string_view(PyBytes_AS_STRING(bytes), PyBytes_GET_SIZE(bytes)));
}

// Clears the error indicator, and returns its exception.
Ref TakeException() {
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback != nullptr) PyException_SetTraceback(value, traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return Ref(value);
}

}  // namespace

Serializer::Serializer(PyObject* dumps, PyObject* loads)
    : dumps_(IsProvided(dumps) ? NewReference(dumps) : nullptr),
      loads_(IsProvided(loads) ? NewReference(loads) : nullptr) {}

Value Serializer::Encode(PyObject* value) const {
  if (!dumps_) return Value(NewReference(value));
  Ref encoded = TakeReference(PyObject_CallOneArg(dumps_.get(), value));
  if (PyUnicode_Check(encoded.get()))
    encoded = TakeReference(PyUnicode_AsUTF8String(encoded.get()));
  return Value(std::move(encoded));
}

Ref Serializer::CallLoads(PyObject* bytes, PyObject* key) const {
  if (PyObject* value = PyObject_CallOneArg(loads_.get(), bytes)) return Ref(value);
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw PythonError{};
  const Ref exception = TakeException();
  if (const auto counter = ParseCounter(bytes)) return TakeReference(PyLong_FromLongLong(*counter));
  if (key == nullptr) Raise(exception);
  const Ref handler = ImportAttribute("larder._errors", "handle_decode_error");
  TakeReference(PyObject_CallFunctionObjArgs(handler.get(), key, exception.get(), nullptr));
  return nullptr;
}

int Serializer::Traverse(visitproc visit, void* arg) const {
  Py_VISIT(dumps_.get());
  Py_VISIT(loads_.get());
  return 0;
}

}  // namespace larder::python
