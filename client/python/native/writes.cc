
#include "client/python/native/client.h"

namespace larder::python {
namespace {

// Applying more than this takes the daemon longer than a brief wait.
constexpr std::size_t kLongBatchSize = 1000;

void CheckUpstreamWrite(const Client& client, const Write& write) {
  if (ClientInternals::GetConnection(client).IsMirrored(write.key)) Waiter::ExpectUpstreamWrite();
}

void PrepareWaiter(Waiter& waiter, const Client& client, const Write& write) {
  CheckUpstreamWrite(client, write);
  if (write.value.size() > kLongWriteBytes) waiter.ExpectLongCall();
}

Result<std::int64_t> Apply(PyObject* self, const Write& write) {
  return ClientState::FromObject(self).RunWriteCall([&](Client& client, Waiter& waiter) {
    PrepareWaiter(waiter, client, write);
    return client.ApplyOne(write);
  });
}

// False if the write's condition did not hold.
Ref ApplyIf(PyObject* self, const Write& write) {
  const Result<std::int64_t> result = Apply(self, write);
  if (result) return ToPyBool(true);
  const ErrorCode code = result.error().code;
  if (code == ErrorCode::kExists || code == ErrorCode::kNotFound || code == ErrorCode::kConflict) {
    return ToPyBool(false);
  }
  Raise(MakeException(result.error()));
}

Ref Post(PyObject* self, const Write& write) {
  ClientState& state = ClientState::FromObject(self);
  Unwrap(state.RunWriteCall([&](Client& client, Waiter& waiter) {
    PrepareWaiter(waiter, client, write);
    // No flush_writes could report its failure.
    if (state.IsTemporary(client)) return client.ApplyOne(write).map([](std::int64_t) {});
    return client.Post(write);
  }));
  return GetNone();
}

[[noreturn]] void RaiseForKeys(const Error& error, const Ref& keys) {
  const Ref exception = MakeException(error);
  CheckStatus(PyObject_SetAttrString(exception.get(), "failed_keys", keys.get()));
  Raise(exception);
}

// Returns the sum of the results.
std::int64_t ApplyAll(PyObject* self, std::span<const Write> writes,
                      std::span<PyObject* const> keys) {
  std::size_t bytes = 0;
  for (const Write& write : writes) bytes += write.value.size();
  const auto results =
      ClientState::FromObject(self).RunWriteCall([&](Client& client, Waiter& waiter) {
        for (const Write& write : writes) CheckUpstreamWrite(client, write);
        if (writes.size() > kLongBatchSize || bytes > kLongWriteBytes) waiter.ExpectLongCall();
        return client.Apply(writes);
      });

  const Ref failed_keys = TakeReference(PyList_New(0));
  const Error* reported = nullptr;
  std::int64_t sum = 0;
  for (std::size_t i = 0; i < results.size(); ++i) {
    sum += results[i].value_or(0);
    if (results[i]) continue;
    CheckStatus(PyList_Append(failed_keys.get(), keys[i]));
    // Reports the last error: a daemon failure affects all later writes, and outranks a size error.
    reported = &results[i].error();
  }
  if (reported != nullptr) RaiseForKeys(*reported, failed_keys);
  return sum;
}

Ref Set(PyObject* self, const Arguments& arguments) {
  const auto [key, value, ttl, keep_ttl] =
      arguments.Bind({"key", "value", "ttl", "keep_ttl"}, 2, 3);
  const Value encoded = ClientState::FromObject(self).serializer().Encode(value);
  Unwrap(Apply(self, Write::Set(ParseKey(key), encoded.bytes(),
                                {.ttl = ParseTtl(ttl), .keep_ttl = IsTrue(keep_ttl)})));
  return GetNone();
}

// Replaces a pickle that cannot be loaded, since reads report it as a miss. A value in any other
// format may be another program's lock, and stays.
[[gnu::noinline]] Ref ReplaceUndecodablePickle(PyObject* self, PyObject* key, const Write& write) {
  ClientState& state = ClientState::FromObject(self);
  if (!state.serializer().is_set() || !IsPickle(write.value) ||
      state.RunCall([&](Client& client, Waiter&) { return client.IsMirrored(write.key); })) {
    return ToPyBool(false);
  }
  std::string stored;
  const std::optional<CasToken> token = ReadWithToken(state, write.key, stored);
  if (!token || !IsPickle(stored) || state.serializer().TryDecode(key, ToPyBytes(stored))) {
    return ToPyBool(false);
  }
  return ApplyIf(self, Write::CompareAndSwap(write.key, write.value, *token, {write.options.ttl}));
}

template <OnlyIf kCondition>
Ref SetIf(PyObject* self, const Arguments& arguments) {
  const auto [key, value, ttl] = arguments.Bind({"key", "value", "ttl"}, 2);
  const Value encoded = ClientState::FromObject(self).serializer().Encode(value);
  const Write write =
      Write::Set(ParseKey(key), encoded.bytes(), {.ttl = ParseTtl(ttl), .only_if = kCondition});
  Ref applied = ApplyIf(self, write);
  if (kCondition != OnlyIf::kAbsent || applied.get() == Py_True) return applied;
  return ReplaceUndecodablePickle(self, key, write);
}

Ref CompareAndSwap(PyObject* self, const Arguments& arguments) {
  const auto [key, value, token, ttl, keep_ttl] =
      arguments.Bind({"key", "value", "token", "ttl", "keep_ttl"}, 3, 4);
  const CasToken expected{PyLong_AsUnsignedLongLong(token)};
  if (PyErr_Occurred() != nullptr) throw PythonError{};
  const Value encoded = ClientState::FromObject(self).serializer().Encode(value);
  const SetOptions options{.ttl = ParseTtl(ttl), .keep_ttl = IsTrue(keep_ttl)};
  return ApplyIf(self, Write::CompareAndSwap(ParseKey(key), encoded.bytes(), expected, options));
}

Ref Delete(PyObject* self, const Arguments& arguments) {
  return ToPyBool(Unwrap(Apply(self, Write::Delete(ParseKey(arguments.Bind({"key"})[0])))) != 0);
}

Ref Touch(PyObject* self, const Arguments& arguments) {
  const auto [key, ttl] = arguments.Bind({"key", "ttl"});
  const auto duration = ParseTtl(ttl);
  return ApplyIf(
      self, duration ? Write::Expire(ParseKey(key), *duration) : Write::Persist(ParseKey(key)));
}

// One attempt to add to an integer that the serializer encoded. Returns nothing if another write
// came first.
[[gnu::noinline]] std::optional<std::int64_t> TryIncrementSerialized(PyObject* self, PyObject* key,
                                                                     const Write& write,
                                                                     const Error& not_an_integer) {
  ClientState& state = ClientState::FromObject(self);
  const Serializer& serializer = state.serializer();
  if (!serializer.is_set()) Raise(MakeException(not_an_integer));
  std::string stored;
  const std::optional<CasToken> token = ReadWithToken(state, write.key, stored);
  if (!token) return std::nullopt;
  const Ref addend = serializer.TryDecode(key, ToPyBytes(stored));
  if (!addend || !PyLong_CheckExact(addend.get())) Raise(MakeException(not_an_integer));
  const Ref sum = TakeReference(
      PyNumber_Add(addend.get(), TakeReference(PyLong_FromLongLong(write.operand)).get()));
  const std::int64_t result = ParseInteger(sum.get(), 0);
  // Decimal text is never a valid pickle, and the daemon can add to it from then on.
  const Value encoded =
      IsPickle(stored) ? Value(ToPyBytes(std::to_string(result))) : serializer.Encode(sum.get());
  const Write swap = Write::CompareAndSwap(write.key, encoded.bytes(), *token, {.keep_ttl = true});
  return ApplyIf(self, swap).get() == Py_True ? std::optional(result) : std::nullopt;
}

Ref Increment(PyObject* self, const Arguments& arguments) {
  const auto [key, delta, initial, ttl] = arguments.Bind({"key", "delta", "initial", "ttl"}, 1, 2);
  const IncrementOptions options{.initial = initial == Py_None ? 0 : ParseInteger(initial, 0),
                                 .ttl = ParseTtl(ttl),
                                 .only_if_present = initial == Py_None};
  const Write write = Write::Increment(ParseKey(key), ParseInteger(delta, 1), options);
  while (true) {
    Result<std::int64_t> sum = Apply(self, write);
    if (sum || sum.error().code != ErrorCode::kNotAnInteger) {
      return TakeReference(PyLong_FromLongLong(Unwrap(std::move(sum))));
    }
    if (const auto serialized_sum = TryIncrementSerialized(self, key, write, sum.error())) {
      return TakeReference(PyLong_FromLongLong(*serialized_sum));
    }
  }
}

Ref SetMany(PyObject* self, const Arguments& arguments) {
  const auto [entries, ttl] = arguments.Bind({"entries", "ttl"}, 1);
  const SetOptions options{.ttl = ParseTtl(ttl)};
  const bool is_mapping = PyObject_HasAttrString(entries, "items") != 0;
  const Ref pairs = TakeReference(PySequence_Tuple(
      (is_mapping ? TakeReference(PyMapping_Items(entries)) : NewReference(entries)).get()));
  std::vector<Ref> owners;
  std::vector<PyObject*> keys;
  std::vector<Value> values;
  std::vector<Write> writes;
  for (PyObject* item : GetItems(pairs)) {
    const std::span pair = GetItems(owners.emplace_back(TakeReference(PySequence_Tuple(item))));
    if (pair.size() != 2) Raise(PyExc_TypeError, "expected a mapping, or pairs of key and value");
    keys.push_back(pair[0]);
    values.push_back(ClientState::FromObject(self).serializer().Encode(pair[1]));
    writes.push_back(Write::Set(ParseKey(pair[0]), values.back().bytes(), options));
  }
  ApplyAll(self, writes, keys);
  return GetNone();
}

Ref DeleteMany(PyObject* self, const Arguments& arguments) {
  const Ref keys = ToKeyTuple(arguments.Bind({"keys"})[0]);
  std::vector<Write> writes;
  for (PyObject* key : GetItems(keys)) writes.push_back(Write::Delete(ParseKey(key)));
  return TakeReference(PyLong_FromLongLong(ApplyAll(self, writes, GetItems(keys))));
}

Ref DeletePrefix(PyObject* self, const Arguments& arguments) {
  const std::string_view prefix = ParseKey(arguments.Bind({"prefix"})[0]);
  return TakeReference(PyLong_FromUnsignedLongLong(
      Unwrap(ClientState::FromObject(self).RunWriteCall([&](Client& client, Waiter& waiter) {
        waiter.ExpectLongCall();
        return client.DeletePrefix(prefix);
      }))));
}

Ref SetNowait(PyObject* self, const Arguments& arguments) {
  const auto [key, value, ttl] = arguments.Bind({"key", "value", "ttl"}, 2);
  const Value encoded = ClientState::FromObject(self).serializer().Encode(value);
  return Post(self, Write::Set(ParseKey(key), encoded.bytes(), {.ttl = ParseTtl(ttl)}));
}

Ref DeleteNowait(PyObject* self, const Arguments& arguments) {
  return Post(self, Write::Delete(ParseKey(arguments.Bind({"key"})[0])));
}

Ref FlushWrites(PyObject* self) {
  const FlushReport report = ClientState::FromObject(self).RunWriteCall(
      [](Client& client, Waiter&) { return client.Flush(); });
  if (report) return GetNone();
  const Ref keys = TakeReference(PyList_New(0));
  for (const FailedWrite& failure : report.failures) {
    CheckStatus(PyList_Append(keys.get(), ToPyBytes(failure.key).get()));
  }
  RaiseForKeys(report.failures.empty() ? *report.unfinished : report.failures.front().error, keys);
}

}  // namespace

std::vector<PyMethodDef> ListWriteMethods() {
  return {
      MakeMethodDef<Set>(
          "set",
          "set($self, key, value, ttl=None, *, keep_ttl=False)\n--\n\n"
          "Stores the value for `ttl` seconds, and returns once every process can see it."),
      MakeMethodDef<SetIf<OnlyIf::kAbsent>>(
          "add", "add($self, key, value, ttl=None)\n--\n\nSets an absent key; False if present."),
      MakeMethodDef<SetIf<OnlyIf::kPresent>>(
          "replace",
          "replace($self, key, value, ttl=None)\n--\n\nSets a present key; False if absent."),
      MakeMethodDef<CompareAndSwap>(
          "compare_and_swap",
          "compare_and_swap($self, key, value, token, ttl=None, *, keep_ttl=False)\n--\n\n"
          "Sets the key; False if it was written or removed since get_with_token."),
      MakeMethodDef<Delete>("delete",
                            "delete($self, key)\n--\n\nRemoves the key; False if absent."),
      MakeMethodDef<Touch>(
          "touch", "touch($self, key, ttl)\n--\n\nGives a new TTL, or None; False if absent."),
      MakeMethodDef<Increment>(
          "incr",
          "incr($self, key, delta=1, *, initial=0, ttl=None)\n--\n\n"
          "Adds to a decimal counter, and returns the sum. An absent key counts as "
          "`initial` and gets `ttl`; with initial=None it raises KeyError."),
      MakeMethodDef<SetMany>("set_many",
                             "set_many($self, entries, ttl=None)\n--\n\nSets a mapping, or pairs."),
      MakeMethodDef<DeleteMany>("delete_many",
                                "delete_many($self, keys)\n--\n\nReturns how many were present."),
      MakeMethodDef<DeletePrefix>("delete_prefix",
                                  "delete_prefix($self, prefix)\n--\n\n"
                                  "Removes every key with this prefix, and returns how many."),
      MakeMethodDef<SetNowait>("set_nowait",
                               "set_nowait($self, key, value, ttl=None)\n--\n\n"
                               "Queues a set, whose failure flush_writes reports."),
      MakeMethodDef<DeleteNowait>("delete_nowait",
                                  "delete_nowait($self, key)\n--\n\n"
                                  "Queues a delete, whose failure flush_writes reports."),
      MakeMethodDef<FlushWrites>("flush_writes",
                                 "flush_writes($self)\n--\n\n"
                                 "Waits for the queued writes, and raises if any failed."),
  };
}

}  // namespace larder::python
