// The state of a larder.Client, and the method tables that work on it.
#pragma once

#include <larder/client.h>

#include <atomic>
#include <optional>
#include <vector>

#include "client/operations/state.h"
#include "client/python/native/serializer.h"
#include "client/python/native/waiting.h"

namespace larder::python {

// Thread-safe with and without the GIL. Its atomics are sequentially consistent: a Borrow stores
// `borrower_count_` and then loads `phase_`, and Close does the reverse, so one sees the other.
class ClientState {
 public:
  static ClientState& FromObject(PyObject* self) { return Boxed<ClientState>::GetState(self); }

  void Open(Client client, Serializer serializer);
  void Close();
  bool closed() const { return phase_ != Phase::kOpen; }

  // Returns `call(client, waiter)`, with the restrictions of Waiter::Run.
  template <typename Call>
  [[gnu::always_inline]] auto RunCall(Call call) {
    const Borrow borrow(*this);
    return Waiter::Run([&](Waiter& waiter) { return call(*client_, waiter); });
  }

  // RunCall for a write. A write that interrupted another write uses a temporary connection.
  template <typename Call>
  [[gnu::always_inline]] auto RunWriteCall(Call call) {
    const Borrow borrow(*this);
    std::optional<Client> temporary_client;
    if (IsReentrantCall(*client_)) [[unlikely]] {
      temporary_client = OpenTemporaryClient();
    }
    Client& client = temporary_client ? *temporary_client : *client_;
    return Waiter::Run([&](Waiter& waiter) { return call(client, waiter); });
  }

  // True in a signal handler or finalizer that runs while this thread waits inside a write through
  // `client`. That write holds the connection's mutex, and cannot continue until this call returns.
  static bool IsReentrantCall(const Client& client) {
    return ClientInternals::GetConnection(client).IsLockedByThisThread() &&
           !Waiter::CanYieldToThisThread();
  }
  bool IsTemporary(const Client& client) const { return &client != &*client_; }

  // The serializer may run arbitrary Python code, so its methods must be called outside RunCall.
  const Serializer& serializer() const {
    if (phase_ < Phase::kOpen) RaiseClosed();
    return serializer_;
  }

  int Traverse(visitproc visit, void* arg) const { return serializer_.Traverse(visit, arg); }

 private:
  // It only advances. `client_` and `serializer_` are written before the store of kOpen.
  enum class Phase : std::uint8_t { kUnopened, kOpening, kOpen, kClosing, kClosed };

  // Keeps the client alive through a call during which another thread may close it.
  class Borrow {
   public:
    explicit Borrow(ClientState& state) : state_(state) {
      ++state_.borrower_count_;
      if (state_.closed()) [[unlikely]] {
        Release();
        RaiseClosed();
      }
    }
    Borrow(const Borrow&) = delete;
    ~Borrow() { Release(); }

   private:
    void Release() {
      --state_.borrower_count_;
      if (state_.phase_ == Phase::kClosing) [[unlikely]] {
        state_.Close();
      }
    }

    ClientState& state_;
  };

  [[noreturn]] static void RaiseClosed();
  Client OpenTemporaryClient() const;

  std::optional<Client> client_;
#ifdef Py_GIL_DISABLED
  std::atomic<int> borrower_count_ = 0;
#else
  int borrower_count_ = 0;  // Guarded by the GIL, which saves two atomic instructions per call.
#endif
  std::atomic<Phase> phase_ = Phase::kUnopened;
  Serializer serializer_;
};

// Receives a value directly into a new bytes object.
class BytesSink final : public ValueSink {
 public:
  explicit BytesSink(Waiter& waiter, Ref& bytes) : waiter_(waiter), bytes_(bytes) {}

  char* Reserve(std::size_t size) override {
    waiter_.AcquireGil();
    const auto length = static_cast<Py_ssize_t>(size);
    if (!bytes_ || PyBytes_GET_SIZE(bytes_.get()) != length) {
      bytes_ = TakeReference(PyBytes_FromStringAndSize(nullptr, length));
    }
    return PyBytes_AS_STRING(bytes_.get());
  }

 private:
  Waiter& waiter_;
  Ref& bytes_;
};

// Streaming more than this to the daemon takes longer than a brief wait.
inline constexpr std::size_t kLongWriteBytes = 2 * kMiB;

std::vector<PyMethodDef> ListReadMethods();
std::vector<PyMethodDef> ListWriteMethods();
std::vector<PyMethodDef> ListComputeMethods();
int Contains(PyObject* self, PyObject* key);
// Bypasses the serializer.
std::optional<CasToken> ReadWithToken(ClientState& state, std::string_view key, std::string& value);

PyTypeObject* MakeClientType();
// The module creates these types during import, so their initialization cannot race.
PyTypeObject* GetLeaseType();
PyTypeObject* GetRetryType();
PyTypeObject* GetViewOwnerType();

}  // namespace larder::python
