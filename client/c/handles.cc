// The C API's client and value handles, version and last error.
#include <utility>

#include "client/c/boundary.h"

namespace larder::c {
namespace {

std::string_view GetValueBytes(const larder_value* value) {
  if (value == nullptr) return {};
  if (const View* view = std::get_if<View>(&value->bytes)) return view->bytes();
  return std::get<std::string>(value->bytes);
}

}  // namespace

extern "C" {

const char* larder_last_error() { return last_error; }
const char* larder_version() { return LARDER_VERSION; }

larder_status larder_open(const char* dir, uint32_t flags, int64_t timeout_ms,
                          larder_client** client) {
  return TranslateExceptions([&] {
    larder_client*& handle = ClearHandle(client);
    CheckArgument((flags & ~(LARDER_OPEN_READ_ONLY | LARDER_OPEN_DAEMON_OPTIONAL)) == 0,
                  "larder_open takes only LARDER_OPEN_ flags");
    OpenOptions options{.read_only = (flags & LARDER_OPEN_READ_ONLY) != 0,
                        .daemon_optional = (flags & LARDER_OPEN_DAEMON_OPTIONAL) != 0};
    if (timeout_ms != 0) options.timeout = std::chrono::milliseconds(timeout_ms);
    Result<Client> opened = Client::Open(dir != nullptr ? dir : "", options);
    if (opened) handle = new larder_client{std::move(*opened)};
    return ReportStatus(opened);
  });
}

void larder_close(larder_client** client) {
  if (client != nullptr) delete std::exchange(*client, nullptr);
}

const void* larder_value_data(const larder_value* value) { return GetValueBytes(value).data(); }
size_t larder_value_size(const larder_value* value) { return GetValueBytes(value).size(); }

void larder_value_free(larder_value** value) {
  if (value != nullptr) delete std::exchange(*value, nullptr);
}

}  // extern "C"
}  // namespace larder::c
