#include "client/c/boundary.h"
#include "client/connection/errors.h"

namespace larder::c {
namespace {

ComputeOptions ToComputeOptions(const larder_compute_options& input) {
  ComputeOptions options{.ttl = ToTtl(input.ttl_ms),
                         .ttl_jitter = input.ttl_jitter,
                         .grace = std::chrono::milliseconds(input.grace_ms)};
  if (input.time_limit_ms != 0) options.time_limit = std::chrono::milliseconds(input.time_limit_ms);
  return options;
}

Result<std::string> RunLoader(larder_loader loader, void* context) {
  larder_output output;
  if (const int code = loader(context, &output); code != 0) {
    return Fail({ErrorCode::kLoaderFailed, "the loader returned " + std::to_string(code)});
  }
  if (output.incomplete) {
    return Fail({ErrorCode::kLoaderFailed, "the loader ignored a failed larder_output_append"});
  }
  return std::move(output.bytes);
}

}  // namespace

extern "C" {

larder_status larder_output_append(larder_output* output, const void* bytes, size_t size) {
  const larder_status status = TranslateExceptions([&] {
    CheckArgument(output != nullptr, "the output is null");
    output->bytes += ToBytes(bytes, size);
    return LARDER_OK;
  });
  if (status != LARDER_OK && output != nullptr) output->incomplete = true;
  return status;
}

larder_status larder_get_or_compute(larder_client* client, const void* key, size_t key_size,
                                    larder_loader loader, void* context,
                                    const larder_compute_options* options, larder_value** value,
                                    larder_status* store_status) {
  return TranslateExceptions([&] {
    larder_value*& handle = ClearHandle(value);
    CheckArgument(loader != nullptr, "the loader is null");
    Result<Computed> computed = GetClient(client).GetOrCompute(
        ToKey(key, key_size), [&] { return RunLoader(loader, context); },
        options != nullptr ? ToComputeOptions(*options) : ComputeOptions{});
    if (computed) {
      handle = new larder_value{std::move(computed->value)};
      SetOutput(store_status,
                computed->store_error ? ReportStatus(*computed->store_error) : LARDER_OK);
    }
    return ReportStatus(computed);
  });
}

}  // extern "C"
}  // namespace larder::c
