#include "client/python/native/arguments.h"

#include <algorithm>
#include <cmath>

#include "client/connection/errors.h"

namespace larder::python {
namespace {

double ParseSeconds(PyObject* argument, const char* name) {
  double seconds = 0;
  if (PyNumber_Check(argument) && !PyBool_Check(argument)) {
    seconds = PyLong_CheckExact(argument) ? PyLong_AsDouble(argument) : PyFloat_AsDouble(argument);
  } else if (CheckStatus(PyObject_IsInstance(
                 argument, ImportAttribute("datetime", "timedelta").get())) != 0) {
    seconds = PyFloat_AsDouble(
        TakeReference(PyObject_CallMethod(argument, "total_seconds", nullptr)).get());
  } else {
    Raise(PyExc_TypeError, "%s must be seconds or a timedelta, not %s", name,
          Py_TYPE(argument)->tp_name);
  }
  if (seconds == -1 && PyErr_Occurred() != nullptr) throw PythonError{};
  return seconds;
}

// In a buffer's format, "O" is an object pointer, and colons enclose the names of fields.
bool HasObjectField(std::string_view format) {
  bool in_name = false;
  for (const char code : format) {
    if (code == ':') in_name = !in_name;
    if (code == 'O' && !in_name) return true;
  }
  return false;
}

}  // namespace

void Arguments::BindKeywords(std::span<const char* const> names, std::size_t required,
                             std::size_t positional, PyObject** bound) const {
  if (count > positional) {
    Raise(PyExc_TypeError, "expected at most %zu positional arguments, got %zu", positional, count);
  }
  for (Py_ssize_t i = 0; keywords != nullptr && i < PyTuple_GET_SIZE(keywords); ++i) {
    PyObject* keyword = PyTuple_GET_ITEM(keywords, i);
    // Searches backwards, because keyword arguments are usually the last parameters.
    const auto name = std::find_if(names.rbegin(), names.rend(), [&](const char* candidate) {
      return PyUnicode_CompareWithASCIIString(keyword, candidate) == 0;
    });
    if (name == names.rend()) Raise(PyExc_TypeError, "unexpected keyword argument %R", keyword);
    PyObject*& argument = bound[&*name - names.data()];
    if (argument != nullptr) Raise(PyExc_TypeError, "multiple values for argument %R", keyword);
    argument = values[count + i];
  }
  for (std::size_t i = 0; i < required; ++i) {
    if (bound[i] == nullptr) Raise(PyExc_TypeError, "missing required argument '%s'", names[i]);
  }
}

std::string_view ParseUtf8Key(PyObject* key) {
  if (!PyUnicode_Check(key)) {
    Raise(PyExc_TypeError, "a key must be str or bytes, not %s", Py_TYPE(key)->tp_name);
  }
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(key, &size);
  if (text == nullptr) throw PythonError{};
  return {text, static_cast<std::size_t>(size)};
}

void RaiseKeyTooLarge(std::size_t size) { Raise(MakeException(MakeKeyTooLargeError(size))); }

Ref ToKeyTuple(PyObject* iterable) {
  if (PyUnicode_Check(iterable) || PyBytes_Check(iterable)) {
    Raise(PyExc_TypeError, "expected an iterable of keys, not one key");
  }
  return TakeReference(PySequence_Tuple(iterable));
}

Value::Value(Ref object) : owner_(std::move(object)) {
  PyObject* source = owner_.get();
  if (PyBytes_CheckExact(source)) {
    bytes_ = {PyBytes_AS_STRING(source), static_cast<std::size_t>(PyBytes_GET_SIZE(source))};
    return;
  }
  if (PyObject_CheckBuffer(source) == 0) {
    Raise(PyExc_TypeError,
          "a value must be bytes-like, not %s; encode it, or give the client a serializer",
          Py_TYPE(source)->tp_name);
  }
  owner_ = TakeReference(PyMemoryView_FromObject(source));
  const Py_buffer* buffer = PyMemoryView_GET_BUFFER(owner_.get());
  if (PyBuffer_IsContiguous(buffer, 'C') == 0) {
    Raise(PyExc_BufferError, "a value must be C-contiguous; copy it with tobytes()");
  }
  if (HasObjectField(buffer->format)) {
    Raise(PyExc_TypeError,
          "an array of objects holds only addresses; convert it, or give the client a serializer");
  }
  bytes_ = {static_cast<const char*>(buffer->buf), static_cast<std::size_t>(buffer->len)};
}

std::optional<std::chrono::milliseconds> ParseDuration(PyObject* argument, const char* name,
                                                       ZeroPolicy zero) {
  if (!IsProvided(argument)) return std::nullopt;
  const double seconds = ParseSeconds(argument, name);
  if (!(seconds > 0 || (seconds == 0 && zero == ZeroPolicy::kAllowed))) {
    Raise(PyExc_ValueError, "%s must be positive or None, not %R", name, argument);
  }
  if (std::isinf(seconds)) return std::chrono::milliseconds::max();
  const double milliseconds = std::ceil(1000 * seconds);
  if (milliseconds >= 0x1p63) Raise(PyExc_OverflowError, "%s is too large: %R", name, argument);
  return std::chrono::milliseconds(static_cast<std::int64_t>(milliseconds));
}

std::optional<std::chrono::milliseconds> ParseTtl(PyObject* argument) {
  const auto ttl = ParseDuration(argument, "ttl");
  return ttl != std::chrono::milliseconds::max() ? ttl : std::nullopt;
}

std::int64_t ParseInteger(PyObject* argument, std::int64_t default_value) {
  if (argument == nullptr) return default_value;
  const std::int64_t number = PyLong_AsLongLong(argument);
  if (number == -1 && PyErr_Occurred() != nullptr) throw PythonError{};
  return number;
}

}  // namespace larder::python
