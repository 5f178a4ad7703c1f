#include "daemon/frontends/control/server.h"

#include <grpc/support/log.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include "daemon/frontends/control/acceptor.h"
#include "daemon/frontends/control/service.h"
#include "daemon/log/log.h"
#include "grpc/health/v1/health.pb.h"
#include "proto/ipc/directory.h"
#include "proto/text/display.h"
#include "proto/text/format.h"

namespace larder {
namespace {

// With Acceptor::kMaxConnectionsPerUser, these bound the memory and threads of one caller.
constexpr int kMaxControlRequestBytes = 128 * 1024;
constexpr int kMaxCallsPerConnection = 8;

constexpr std::chrono::milliseconds kShutdownGracePeriod(200);

std::shared_ptr<grpc::ServerCredentials> MakeMutualTlsCredentials(const TlsEndpoint& tcp) {
  grpc::SslServerCredentialsOptions options(
      GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tcp.client_ca_certificates;
  options.pem_key_cert_pairs.push_back({tcp.private_key, tcp.certificate_chain});
  return grpc::SslServerCredentials(options);
}

std::unique_ptr<grpc::Server> StartServer(grpc::Service& service,
                                          const std::optional<TlsEndpoint>& tcp) {
  // Unauthenticated clients can trigger gRPC's messages, so they are logged at debug level.
  gpr_set_log_function(
      [](gpr_log_func_args* entry) { LogDebug("gRPC: {}", QuoteBytes(entry->message)); });
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  // gRPC serves health without its descriptor, which reflection needs.
  google::protobuf::LinkMessageReflection<grpc::health::v1::HealthCheckRequest>();

  grpc::ServerBuilder builder;
  builder.RegisterService(&service);
  builder.SetMaxReceiveMessageSize(kMaxControlRequestBytes);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsPerConnection);
  // Otherwise two daemons could share a port, and each get some of the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  if (tcp) builder.AddListeningPort(tcp->address, MakeMutualTlsCredentials(*tcp));
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) {
    throw std::runtime_error(FormatText(
        "the control plane cannot listen on {}; choose a free control-port and a control-bind "
        "address of this host (loglevel verbose shows the system's reason)",
        tcp ? tcp->address : kControlSocketName));
  }
  server->GetHealthCheckService()->SetServingStatus(v1::Control::service_full_name(), true);
  if (tcp) LogInfo("the control plane listens on {} with mutual TLS", tcp->address);
  return server;
}

}  // namespace

struct ControlServer::Impl {
  std::promise<void> streams_ended;
  std::unique_ptr<grpc::Service> service;
  std::unique_ptr<grpc::Server> server;
  std::optional<Acceptor> acceptor;
};

ControlServer::ControlServer(const std::filesystem::path& dir,
                             const std::optional<TlsEndpoint>& tcp, const FrontendContext& context)
    : impl_(std::make_unique<Impl>()) {
  impl_->service = MakeControlService(context, impl_->streams_ended.get_future());
  impl_->server = StartServer(*impl_->service, tcp);
  // gRPC does not expose the sockets that it accepts, which are needed for the peer credentials.
  impl_->acceptor.emplace(dir / kControlSocketName, context.settings,
                          [server = impl_->server.get()](UniqueFd socket) {
                            grpc::AddInsecureChannelFromFd(server, socket.Release());
                          });
}

ControlServer::~ControlServer() {
  impl_->acceptor.reset();
  impl_->server->GetHealthCheckService()->Shutdown();
  impl_->streams_ended.set_value();
  impl_->server->Shutdown(std::chrono::system_clock::now() + kShutdownGracePeriod);
}

}  // namespace larder
