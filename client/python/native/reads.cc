#include <algorithm>
#include <limits>
#include <string>

#include "client/python/native/client.h"

namespace larder::python {
namespace {

// ClientState::RunCall for a `call` whose result is false on a miss. Raises the read error, if any.
template <typename Call>
[[gnu::always_inline]] inline auto RunReadCall(ClientState& state, Call call) {
  std::optional<Error> error;
  auto found = state.RunCall([&](Client& client, Waiter& waiter) {
    auto result = call(client, waiter);
    if (!result) error = client.ReadError();
    return result;
  });
  if (error) Raise(MakeException(*error));
  return found;
}

Ref Get(PyObject* self, const Arguments& arguments) {
  const auto [key, default_value] = arguments.Bind({"key", "default"}, 1);
  const std::string_view key_bytes = ParseKey(key);
  ClientState& state = ClientState::FromObject(self);
  Ref value;
  const bool hit = RunReadCall(state, [&](Client& client, Waiter& waiter) {
    BytesSink sink(waiter, value);
    return client.GetInto(key_bytes, sink).has_value();
  });
  if (hit) {
    if (Ref decoded = state.serializer().TryDecode(key, std::move(value))) return decoded;
  }
  return NewReference(default_value != nullptr ? default_value : Py_None);
}

Ref GetWithToken(PyObject* self, const Arguments& arguments) {
  PyObject* key = arguments.Bind({"key"})[0];
  ClientState& state = ClientState::FromObject(self);
  std::string value;
  const auto token = ReadWithToken(state, ParseKey(key), value);
  if (!token) return GetNone();
  // The caller follows a miss with `add`, which replaces no undecodable value but a pickle.
  const Ref decoded = IsPickle(value) ? state.serializer().TryDecode(key, ToPyBytes(value))
                                      : state.serializer().Decode(ToPyBytes(value));
  if (!decoded) return GetNone();
  return TakeReference(Py_BuildValue("OK", decoded.get(), static_cast<unsigned long long>(*token)));
}

Ref GetMany(PyObject* self, const Arguments& arguments) {
  const Ref key_tuple = ToKeyTuple(arguments.Bind({"keys"})[0]);
  ClientState& state = ClientState::FromObject(self);
  Ref found = TakeReference(PyDict_New());
  std::array<std::string_view, 32> keys;
  std::vector<Fetched> results;
  std::span remaining = GetItems(key_tuple);
  do {
    const std::span group = remaining.first(std::min(remaining.size(), keys.size()));
    remaining = remaining.subspan(group.size());
    std::ranges::transform(group, keys.begin(), ParseKey);
    RunReadCall(state, [&](Client& client, Waiter&) {
      return client.GetMany(std::span(keys).first(group.size()), results) == group.size();
    });
    for (std::size_t i = 0; i < group.size(); ++i) {
      if (!results[i].hit) continue;
      const Ref decoded = state.serializer().TryDecode(group[i], ToPyBytes(results[i].value));
      if (decoded) CheckStatus(PyDict_SetItem(found.get(), group[i], decoded.get()));
    }
  } while (!remaining.empty());
  return found;
}

Ref Exists(PyObject* self, const Arguments& arguments) {
  const std::string_view key = ParseKey(arguments.Bind({"key"})[0]);
  return ToPyBool(RunReadCall(ClientState::FromObject(self),
                              [&](Client& client, Waiter&) { return client.Exists(key); }));
}

Ref GetTtl(PyObject* self, const Arguments& arguments) {
  const std::string_view key = ParseKey(arguments.Bind({"key"})[0]);
  const auto remaining = RunReadCall(ClientState::FromObject(self),
                                     [&](Client& client, Waiter&) { return client.Ttl(key); });
  if (!remaining) return GetNone();
  return TakeReference(PyFloat_FromDouble(*remaining == Client::kNoExpiry
                                              ? std::numeric_limits<double>::infinity()
                                              : std::chrono::duration<double>(*remaining).count()));
}

Ref Scan(PyObject* self, const Arguments& arguments) {
  const auto [argument] = arguments.Bind({"prefix"}, 0);
  const std::string_view prefix = argument != nullptr ? ParseKey(argument) : "";
  std::vector<std::string> keys;
  RunReadCall(ClientState::FromObject(self), [&](Client& client, Waiter& waiter) {
    waiter.ExpectLongCall();
    client.Scan(prefix, [&](std::string_view key) {
      keys.emplace_back(key);
      return true;
    });
    return false;  // Checks the read error after every scan.
  });
  Ref list = TakeReference(PyList_New(0));
  for (const std::string& key : keys) CheckStatus(PyList_Append(list.get(), ToPyBytes(key).get()));
  return list;
}

int ExportView(PyObject* self, Py_buffer* buffer, int flags) {
  const View& view = Boxed<View>::GetState(self);
  return PyBuffer_FillInfo(buffer, self, const_cast<char*>(view.data()),
                           static_cast<Py_ssize_t>(view.size()), /*readonly=*/1, flags);
}

// The memoryview and its derived objects keep the owner, and therefore the pin, alive.
Ref GetView(PyObject* self, const Arguments& arguments) {
  const std::string_view key = ParseKey(arguments.Bind({"key"})[0]);
  std::optional<View> view = RunReadCall(
      ClientState::FromObject(self), [&](Client& client, Waiter&) { return client.GetView(key); });
  if (!view) return GetNone();
  return TakeReference(
      PyMemoryView_FromObject(Boxed<View>::New(GetViewOwnerType(), std::move(*view)).get()));
}

}  // namespace

std::optional<CasToken> ReadWithToken(ClientState& state, std::string_view key,
                                      std::string& value) {
  return RunReadCall(state,
                     [&](Client& client, Waiter&) { return client.GetWithToken(key, value); });
}

int Contains(PyObject* self, PyObject* key) {
  const Ref result(TranslateExceptions([&] { return Exists(self, {&key, 1, nullptr}); }));
  return result ? static_cast<int>(result.get() == Py_True) : -1;
}

PyTypeObject* GetViewOwnerType() {
  static PyTypeObject* const type =
      MakeType("larder._native.ViewOwner", sizeof(Boxed<View>), Py_TPFLAGS_DISALLOW_INSTANTIATION,
               {MakeTypeSlot(Py_tp_dealloc, Boxed<View>::Deallocate),
                MakeTypeSlot(Py_bf_getbuffer, ExportView)});
  return type;
}

std::vector<PyMethodDef> ListReadMethods() {
  return {
      MakeMethodDef<Get>("get",
                         "get($self, key, default=None)\n--\n\nThe value, or `default` on a miss."),
      MakeMethodDef<GetMany>("get_many",
                             "get_many($self, keys)\n--\n\nA dict of the keys that are present."),
      MakeMethodDef<GetWithToken>("get_with_token",
                                  "get_with_token($self, key)\n--\n\n"
                                  "The value and its token for compare_and_swap, or None."),
      MakeMethodDef<GetView>(
          "view",
          "view($self, key)\n--\n\nA read-only memoryview that never changes, or None. "
          "Above 64 KiB nothing is copied."),
      MakeMethodDef<Exists>("exists", "exists($self, key)\n--\n\nWhether the key is present."),
      MakeMethodDef<GetTtl>("ttl",
                            "ttl($self, key)\n--\n\nSeconds left, math.inf, or None on a miss."),
      MakeMethodDef<Scan>("scan",
                          "scan($self, prefix='')\n--\n\nA list of the keys with this prefix."),
  };
}

}  // namespace larder::python
