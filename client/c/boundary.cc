#include "client/c/boundary.h"

#include <pthread.h>

#include <array>
#include <new>

namespace larder::c {
namespace {

// Not thread_local: dlopen must fit the static TLS of all libraries into about 1.6 KiB. A pthread
// key also permits calls at any point during thread exit.
using MessageBuffer = std::array<char, 1024>;
pthread_key_t message_key;

[[gnu::constructor]] void CreateMessageKey() {
  ::pthread_key_create(&message_key, [](void* text) {
    last_error = "";
    delete static_cast<MessageBuffer*>(text);
  });
}

larder_status ReportCopiedMessage(larder_status status, std::string_view message) noexcept {
  auto* text = static_cast<MessageBuffer*>(::pthread_getspecific(message_key));
  if (text == nullptr) {
    text = new (std::nothrow) MessageBuffer;
    if (text == nullptr || ::pthread_setspecific(message_key, text) != 0) {
      delete text;
      return ReportStatus(status, "this process has no memory left to describe the error");
    }
  }
  (*text)[message.copy(text->data(), text->size() - 1)] = '\0';
  return ReportStatus(status, text->data());
}

}  // namespace

constinit thread_local const char* last_error = "";

larder_status ReportStatus(const Error& error) noexcept {
  return ReportCopiedMessage(ToStatus(error.code), error.message);
}

larder_status ReportStatus(const std::exception& error) noexcept {
  return ReportCopiedMessage(LARDER_SYSTEM_ERROR, error.what());
}

void ThrowInputError(larder_status status, const char* message) {
  throw InputError{status, message};
}

// An explicit mapping, because the C values are part of the ABI and ErrorCode's are not.
larder_status ToStatus(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalidArgument:
      return LARDER_INVALID_ARGUMENT;
    case ErrorCode::kNotFound:
      return LARDER_NOT_FOUND;
    case ErrorCode::kExists:
      return LARDER_EXISTS;
    case ErrorCode::kConflict:
      return LARDER_CONFLICT;
    case ErrorCode::kNotAnInteger:
      return LARDER_NOT_AN_INTEGER;
    case ErrorCode::kOverflow:
      return LARDER_OVERFLOW;
    case ErrorCode::kTooLarge:
      return LARDER_TOO_LARGE;
    case ErrorCode::kOutOfMemory:
      return LARDER_CACHE_FULL;
    case ErrorCode::kPermissionDenied:
      return LARDER_PERMISSION_DENIED;
    case ErrorCode::kUnavailable:
    case ErrorCode::kInterrupted:
      return LARDER_UNAVAILABLE;
    case ErrorCode::kOutcomeUnknown:
      return LARDER_OUTCOME_UNKNOWN;
    case ErrorCode::kIncompatible:
      return LARDER_INCOMPATIBLE;
    case ErrorCode::kLoaderFailed:
      return LARDER_LOADER_FAILED;
    case ErrorCode::kUpstreamFailed:
      return LARDER_UPSTREAM_FAILED;
    case ErrorCode::kWrongType:
      return LARDER_WRONG_TYPE;
    case ErrorCode::kUnsupported:
      return LARDER_UNSUPPORTED;
  }
  return LARDER_SYSTEM_ERROR;
}

}  // namespace larder::c
