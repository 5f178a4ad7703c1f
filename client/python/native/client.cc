// Opening and closing a client, and its type.
#include "client/python/native/client.h"

#include "proto/ipc/directory.h"

namespace larder::python {
namespace {

std::filesystem::path ParsePath(PyObject* argument) {
  if (!IsProvided(argument)) return {};
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(argument, static_cast<void*>(&encoded)) == 0) throw PythonError{};
  return PyBytes_AS_STRING(TakeReference(encoded).get());
}

// Returns the resolved runtime directory.
Ref Open(PyObject* self, const Arguments& arguments) {
  const auto [dir, timeout, read_only, daemon_optional, dumps, loads] =
      arguments.Bind({"dir", "timeout", "read_only", "daemon_optional", "dumps", "loads"});
  const std::filesystem::path directory = ResolveDirectory(ParsePath(dir));
  const OpenOptions options{
      .timeout = ParseDuration(timeout, "timeout").value_or(std::chrono::milliseconds::max()),
      .read_only = IsTrue(read_only),
      .daemon_optional = IsTrue(daemon_optional)};
  Client client = Unwrap(Waiter::Run([&](Waiter&) { return Client::Open(directory, options); }));
  ClientState::FromObject(self).Open(std::move(client), Serializer(dumps, loads));
  return TakeReference(PyUnicode_DecodeFSDefault(directory.c_str()));
}

Ref Close(PyObject* self) {
  ClientState::FromObject(self).Close();
  return GetNone();
}

PyObject* IsClosed(PyObject* self, void* /*closure*/) {
  return ToPyBool(ClientState::FromObject(self).closed()).release();
}

PyObject* New(PyTypeObject* type, PyObject* /*arguments*/, PyObject* /*keywords*/) {
  return TranslateExceptions([&] { return Boxed<ClientState>::New(type); });
}

int Traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  return ClientState::FromObject(self).Traverse(visit, arg);
}

std::vector<PyMethodDef> ListAllMethods() {
  std::vector methods = {
      MakeMethodDef<Open>("_open"),
      MakeMethodDef<Close>("close", "close($self)\n--\n\nDisconnects. Views stay valid.")};
  for (const auto& group : {ListReadMethods(), ListWriteMethods(), ListComputeMethods()}) {
    methods.append_range(group);
  }
  methods.emplace_back();
  return methods;
}

}  // namespace

void ClientState::Open(Client client, Serializer serializer) {
  if (Phase expected = Phase::kUnopened;
      !phase_.compare_exchange_strong(expected, Phase::kOpening)) {
    Raise(PyExc_ValueError, "a client can be opened only once");
  }
  client_ = std::move(client);
  serializer_ = std::move(serializer);
  phase_ = Phase::kOpen;
}

void ClientState::Close() {
  Phase expected = Phase::kOpen;
  if (!phase_.compare_exchange_strong(expected, Phase::kClosing) && expected != Phase::kClosing) {
    return;
  }
  if (borrower_count_ == 0 && phase_.exchange(Phase::kClosed) == Phase::kClosing) client_.reset();
}

void ClientState::RaiseClosed() { Raise(PyExc_ValueError, "the client is closed"); }

Client ClientState::OpenTemporaryClient() const {
  // This thread holds the connection's mutex.
  Connection& connection = ClientInternals::GetConnection(*client_);
  if (connection.posted_writes().has_pending()) {
    Raise(PyExc_RuntimeError,
          "this write interrupted a call that is waiting for earlier set_nowait or delete_nowait "
          "writes, and must not overtake them; write after the signal handler returns");
  }
  const OpenOptions options{
      .timeout = std::chrono::milliseconds(connection.timeout_ns() / kNsPerMs),
      .read_only = connection.read_only(),
      .daemon_optional = connection.daemon_optional()};
  return Unwrap(Waiter::Run([&](Waiter&) { return Client::Open(connection.dir(), options); }));
}

PyTypeObject* MakeClientType() {
  // Never destroyed: the type points into them.
  static auto& methods = *new std::vector(ListAllMethods());
  static std::array<PyGetSetDef, 2> properties = {{{"closed", IsClosed}}};
  return MakeType(
      "larder._native.Client", sizeof(Boxed<ClientState>), Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
      {MakeTypeSlot(Py_tp_new, New), MakeTypeSlot(Py_tp_dealloc, Boxed<ClientState>::Deallocate),
       MakeTypeSlot(Py_tp_traverse, Traverse), MakeTypeSlot(Py_sq_contains, Contains),
       MakeTypeSlot(Py_tp_methods, methods.data()), MakeTypeSlot(Py_tp_getset, properties.data())});
}

}  // namespace larder::python
