// Converts Python arguments to C++ types. Each conversion throws on invalid input.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <span>

#include "client/python/native/python.h"
#include "proto/base/limits.h"

namespace larder::python {

// The arguments of a METH_FASTCALL | METH_KEYWORDS call.
struct Arguments {
  // Returns a borrowed object for each of `names`, or null if it was omitted. The first `required`
  // are mandatory, and those after the first `positional` are keyword-only.
  template <std::size_t kCount>
  [[gnu::always_inline]] std::array<PyObject*, kCount> Bind(const char* const (&names)[kCount],
                                                            std::size_t required = kCount,
                                                            std::size_t positional = kCount) const {
    std::array<PyObject*, kCount> bound;
    for (std::size_t i = 0; i < kCount; ++i) bound[i] = i < count ? values[i] : nullptr;
    if (keywords != nullptr || count < required || count > positional) {
      BindKeywords(names, required, positional, bound.data());
    }
    return bound;
  }

  void BindKeywords(std::span<const char* const> names, std::size_t required,
                    std::size_t positional, PyObject** bound) const;

  PyObject* const* values;
  std::size_t count;
  PyObject* keywords;
};

// The table entry for a method. `doc` starts with the signature, for help() and inspect.
template <Ref (*Body)(PyObject* self, const Arguments&)>
PyMethodDef MakeMethodDef(const char* name, const char* doc = nullptr) {
  const auto entry = +[](PyObject* self, PyObject* const* values, Py_ssize_t count,
                         PyObject* keywords) __attribute__((flatten)) {
    return TranslateExceptions(
        [&] { return Body(self, {values, static_cast<std::size_t>(count), keywords}); });
  };
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(entry)),
          METH_FASTCALL | METH_KEYWORDS, doc};
}

template <Ref (*Body)(PyObject* self)>
PyMethodDef MakeMethodDef(const char* name, const char* doc = nullptr) {
  return {name,
          [](PyObject* self, PyObject*) { return TranslateExceptions([&] { return Body(self); }); },
          METH_NOARGS, doc};
}

inline bool IsProvided(PyObject* argument) { return argument != nullptr && argument != Py_None; }
inline bool IsTrue(PyObject* argument) {
  return argument != nullptr && CheckStatus(PyObject_IsTrue(argument)) != 0;
}

std::string_view ParseUtf8Key(PyObject* key);
[[noreturn]] void RaiseKeyTooLarge(std::size_t size);

// Valid while `key` lives. str and bytes are immutable, so the GIL may be released during use.
inline std::string_view ParseKey(PyObject* key) {
  std::string_view bytes;
  if (PyUnicode_Check(key) && PyUnicode_IS_COMPACT_ASCII(key)) {
    bytes = {static_cast<const char*>(PyUnicode_DATA(key)),
             static_cast<std::size_t>(PyUnicode_GET_LENGTH(key))};
  } else if (PyBytes_Check(key)) {
    bytes = {PyBytes_AS_STRING(key), static_cast<std::size_t>(PyBytes_GET_SIZE(key))};
  } else {
    bytes = ParseUtf8Key(key);
  }
  if (bytes.size() > kMaxKeyBytes) RaiseKeyTooLarge(bytes.size());
  return bytes;
}

// Copies `iterable` into a tuple, which no other thread can modify.
Ref ToKeyTuple(PyObject* iterable);
inline std::span<PyObject* const> GetItems(const Ref& tuple) {
  return {PySequence_Fast_ITEMS(tuple.get()), static_cast<std::size_t>(Py_SIZE(tuple.get()))};
}

// Holds a reference to a buffer, so that its bytes stay valid.
class Value {
 public:
  explicit Value(Ref object);

  std::string_view bytes() const { return bytes_; }

 private:
  Ref owner_;
  std::string_view bytes_;
};

// Parses seconds or a timedelta, rounding up. Nullopt if omitted, and the maximum for infinity.
enum class ZeroPolicy : std::uint8_t { kRejected, kAllowed };
std::optional<std::chrono::milliseconds> ParseDuration(PyObject* argument, const char* name,
                                                       ZeroPolicy zero = ZeroPolicy::kRejected);
// Infinity means no expiry, as in the result of Client.ttl.
std::optional<std::chrono::milliseconds> ParseTtl(PyObject* argument);

std::int64_t ParseInteger(PyObject* argument, std::int64_t default_value);

}  // namespace larder::python
