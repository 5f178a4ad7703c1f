// The steps of get_or_compute. The loop is in Python, so that each caller can choose how to wait.
#include <mutex>

#include "client/python/native/client.h"

namespace larder::python {
namespace {

struct LeaseState {
  Lease lease;
  Ref client;
  std::mutex mutex{};  // Guards `lease`, since Abandon may race with Finish. Never held in a wait.
};

// Immutable.
struct RetryState {
  WaitState wait_state;
  std::chrono::microseconds delay;
};

Lease TakeLease(PyObject* self) {
  LeaseState& state = Boxed<LeaseState>::GetState(self);
  const std::lock_guard lock(state.mutex);
  return std::move(state.lease);
}

ComputeOptions ParseComputeOptions(PyObject* ttl, PyObject* grace, PyObject* time_limit,
                                   PyObject* jitter) {
  ComputeOptions options{.ttl = ParseTtl(ttl), .ttl_jitter = PyFloat_AsDouble(jitter)};
  if (PyErr_Occurred() != nullptr) throw PythonError{};
  options.grace = ParseDuration(grace, "grace", ZeroPolicy::kAllowed).value_or(options.grace);
  options.time_limit = ParseDuration(time_limit, "time_limit").value_or(options.time_limit);
  return options;
}

// Returns a lease that stores nothing, for a caller that must compute without waiting.
Ref MakeEmptyLease(PyObject* client) {
  return Boxed<LeaseState>::New(GetLeaseType(), Lease(), NewReference(client));
}

// Deletes the key unless it has a new value. After a failure the next step reads the old one again.
void DeleteUndecodable(ClientState& state, std::string_view key, std::string_view undecodable) {
  const Result<bool> deleted = state.RunWriteCall([&](Client& client, Waiter&) -> Result<bool> {
    std::string current;
    return client.Get(key, current) && current == undecodable ? client.Delete(key) : false;
  });
  if (!deleted && deleted.error().code == ErrorCode::kInterrupted) {
    Raise(MakeException(deleted.error()));
  }
}

// Returns (value,), a Lease, or a RetryState, which is the next step's `previous`.
Ref TryCompute(PyObject* self, const Arguments& arguments) {
  const auto [key, ttl, grace, time_limit, jitter, previous] =
      arguments.Bind({"key", "ttl", "grace", "time_limit", "jitter", "previous"});
  const std::string_view key_bytes = ParseKey(key);
  const ComputeOptions options = ParseComputeOptions(ttl, grace, time_limit, jitter);
  ClientState& state = ClientState::FromObject(self);
  WaitState wait_state;
  if (Py_IS_TYPE(previous, GetRetryType()))
    wait_state = Boxed<RetryState>::GetState(previous).wait_state;
  for (bool has_deleted = false;;) {
    Ref value;
    Attempt attempt = Unwrap(state.RunCall([&](Client& client, Waiter& waiter) -> Result<Attempt> {
      BytesSink sink(waiter, value);
      if (ClientState::IsReentrantCall(client)) [[unlikely]] {
        const bool hit = client.GetInto(key_bytes, sink).has_value();
        return Attempt{hit ? Attempt::Outcome::kHit : Attempt::Outcome::kLeased};
      }
      return client.TryCompute(key_bytes, sink, options, wait_state);
    }));
    if (attempt.outcome == Attempt::Outcome::kLeased) {
      return Boxed<LeaseState>::New(GetLeaseType(), std::move(attempt.lease), NewReference(self));
    }
    if (attempt.outcome == Attempt::Outcome::kWait) {
      return Boxed<RetryState>::New(GetRetryType(), attempt.wait_state, attempt.retry_after);
    }
    if (const Ref decoded = state.serializer().TryDecode(key, NewReference(value.get()))) {
      return TakeReference(PyTuple_Pack(1, decoded.get()));
    }
    if (attempt.outcome == Attempt::Outcome::kStale) {
      wait_state.accepts_stale = false;
    } else if (std::exchange(has_deleted, true)) {
      return MakeEmptyLease(self);
    } else {
      DeleteUndecodable(state, key_bytes, Value(std::move(value)).bytes());
    }
  }
}

PyObject* GetRetryDelay(PyObject* self, void* /*closure*/) {
  return PyFloat_FromDouble(
      std::chrono::duration<double>(Boxed<RetryState>::GetState(self).delay).count());
}

// Returns a tuple: the value as other callers will decode it, and the store error or None.
Ref FinishLease(PyObject* self, const Arguments& arguments) {
  const Serializer& serializer =
      ClientState::FromObject(Boxed<LeaseState>::GetState(self).client.get()).serializer();
  PyObject* object = arguments.Bind({"value"})[0];
  const Value value = serializer.Encode(object);
  Ref decoded = serializer.Decode(ToPyBytes(value.bytes()));
  const Result<void> stored = Waiter::Run([&](Waiter& waiter) {
    if (value.bytes().size() > kLongWriteBytes) waiter.ExpectLongCall();
    return TakeLease(self).Finish(value.bytes());
  });
  const bool is_expected = stored || stored.error().code == ErrorCode::kConflict;
  const Ref failure = is_expected ? GetNone() : MakeException(stored.error());
  return TakeReference(PyTuple_Pack(2, decoded.get(), failure.get()));
}

Ref AbandonLease(PyObject* self) {
  Waiter::Run([&](Waiter&) {
    TakeLease(self).Abandon();
    return true;
  });
  return GetNone();
}

// A cancelled task drops its lease. Abandoning that may wait for a thread that needs the GIL.
void DeallocateLease(PyObject* self) {
  if (Boxed<LeaseState>::GetState(self).lease) {
    PyObject* type = nullptr;
    PyObject* value = nullptr;
    PyObject* traceback = nullptr;
    PyErr_Fetch(&type, &value, &traceback);
    if (!Ref(TranslateExceptions([&] { return AbandonLease(self); })))
      PyErr_WriteUnraisable(nullptr);
    PyErr_Restore(type, value, traceback);
  }
  Boxed<LeaseState>::Deallocate(self);
}

}  // namespace

PyTypeObject* GetLeaseType() {
  static std::array<PyMethodDef, 3> methods = {MakeMethodDef<FinishLease>("finish"),
                                               MakeMethodDef<AbandonLease>("abandon")};
  static PyTypeObject* const type = MakeType(
      "larder._native.Lease", sizeof(Boxed<LeaseState>), Py_TPFLAGS_DISALLOW_INSTANTIATION,
      {MakeTypeSlot(Py_tp_dealloc, DeallocateLease), MakeTypeSlot(Py_tp_methods, methods.data())});
  return type;
}

PyTypeObject* GetRetryType() {
  static std::array<PyGetSetDef, 2> properties = {{{"delay_seconds", GetRetryDelay}}};
  static PyTypeObject* const type = MakeType(
      "larder._native.RetryState", sizeof(Boxed<RetryState>), Py_TPFLAGS_DISALLOW_INSTANTIATION,
      {MakeTypeSlot(Py_tp_dealloc, Boxed<RetryState>::Deallocate),
       MakeTypeSlot(Py_tp_getset, properties.data())});
  return type;
}

std::vector<PyMethodDef> ListComputeMethods() {
  return {MakeMethodDef<TryCompute>("_try_compute"),
          MakeMethodDef<MakeEmptyLease>("_make_empty_lease")};
}

}  // namespace larder::python
