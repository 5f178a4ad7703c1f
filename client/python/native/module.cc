// The module larder._native, and the exceptions that it raises.
#include <vector>

#include "client/python/native/client.h"

namespace larder::python {
namespace {

Ref GetExceptionType(ErrorCode code) {
  const auto import_error_type = [](const char* name) {
    return ImportAttribute("larder._errors", name);
  };
  switch (code) {
    case ErrorCode::kInvalidArgument:
    case ErrorCode::kNotAnInteger:
      return NewReference(PyExc_ValueError);
    case ErrorCode::kNotFound:
      return NewReference(PyExc_KeyError);
    case ErrorCode::kOverflow:
      return NewReference(PyExc_OverflowError);
    case ErrorCode::kTooLarge:
      return import_error_type("TooLarge");
    case ErrorCode::kOutOfMemory:
      return import_error_type("CacheFull");
    case ErrorCode::kPermissionDenied:
      return import_error_type("PermissionDenied");
    case ErrorCode::kUnavailable:
      return import_error_type("Unavailable");
    case ErrorCode::kOutcomeUnknown:
      return import_error_type("OutcomeUnknown");
    case ErrorCode::kIncompatible:
      return import_error_type("Incompatible");
    case ErrorCode::kInterrupted:
      return import_error_type("WaitInterrupted");
    case ErrorCode::kUpstreamFailed:
      return import_error_type("UpstreamFailed");
    case ErrorCode::kWrongType:
    case ErrorCode::kUnsupported:
    case ErrorCode::kExists:
    case ErrorCode::kConflict:
    case ErrorCode::kLoaderFailed:
      break;
  }
  return import_error_type("Error");
}

Ref MakeModule() {
  static std::array<PyMethodDef, 3> functions = {
      MakeMethodDef<CallInline>("call_inline"),
      MakeMethodDef<CallInterruptibly>("call_interruptibly")};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "larder._native", nullptr, -1,
                                   functions.data()};
  Ref module = TakeReference(PyModule_Create(&definition));
#ifdef Py_GIL_DISABLED
  CheckStatus(PyUnstable_Module_SetGIL(module.get(), Py_MOD_GIL_NOT_USED));
#endif
  CheckStatus(PyModule_AddStringConstant(module.get(), "__version__", LARDER_VERSION));
  for (PyTypeObject* type :
       {MakeClientType(), GetLeaseType(), GetRetryType(), GetViewOwnerType()}) {
    CheckStatus(PyModule_AddType(module.get(), type));
  }
  return module;
}

}  // namespace

PyTypeObject* MakeType(const char* name, std::size_t size, unsigned flags,
                       std::initializer_list<PyType_Slot> slots) {
  std::vector terminated(slots);
  terminated.emplace_back();
  PyType_Spec spec{name, static_cast<int>(size), 0, flags, terminated.data()};
  return reinterpret_cast<PyTypeObject*>(TakeReference(PyType_FromSpec(&spec)).release());
}

Ref ImportAttribute(const char* module, const char* name) {
  return TakeReference(
      PyObject_GetAttrString(TakeReference(PyImport_ImportModule(module)).get(), name));
}

Ref MakeException(const Error& error) {
  // A message may quote a path, which need not be UTF-8.
  const Ref message = TakeReference(PyUnicode_DecodeUTF8(
      error.message.data(), static_cast<Py_ssize_t>(error.message.size()), "backslashreplace"));
  return TakeReference(PyObject_CallOneArg(GetExceptionType(error.code).get(), message.get()));
}

void Raise(const Ref& exception) {
  PyErr_SetObject(PyExceptionInstance_Class(exception.get()), exception.get());
  throw PythonError{};
}

}  // namespace larder::python

// NOLINTNEXTLINE(readability-identifier-naming, bugprone-reserved-identifier): Python's rule.
PyMODINIT_FUNC PyInit__native() {
  return larder::python::TranslateExceptions(larder::python::MakeModule);
}
