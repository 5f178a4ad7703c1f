// Conversion between Python objects and stored bytes.
#pragma once

#include <string_view>

#include "client/python/native/arguments.h"

namespace larder::python {

// A client's `dumps` and `loads`. Without them, values pass through unchanged. Immutable.
class Serializer {
 public:
  Serializer() = default;
  Serializer(PyObject* dumps, PyObject* loads);

  bool is_set() const { return loads_ != nullptr; }

  Value Encode(PyObject* value) const;
  // Decimal text that `loads` rejects is a counter, and decodes as an int.
  Ref Decode(Ref bytes) const { return loads_ ? CallLoads(bytes.get()) : std::move(bytes); }
  // Decode, but it logs a warning and returns null if the value of `key` is undecodable.
  Ref TryDecode(PyObject* key, Ref bytes) const {
    return loads_ ? CallLoads(bytes.get(), key) : std::move(bytes);
  }

  int Traverse(visitproc visit, void* arg) const;

 private:
  // Without a `key`, an undecodable value raises.
  Ref CallLoads(PyObject* bytes, PyObject* key = nullptr) const;

  Ref dumps_;
  Ref loads_;
};

// Whether `bytes` starts with the PROTO opcode and ends with STOP, as from protocol 2 on.
inline bool IsPickle(std::string_view bytes) {
  return bytes.starts_with('\x80') && bytes.ends_with('.');
}

}  // namespace larder::python
