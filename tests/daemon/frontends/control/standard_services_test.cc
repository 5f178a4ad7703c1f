// Reflection and health, used as a generic tool would use them.
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/dynamic_message.h>
#include <google/protobuf/util/json_util.h>
#include <grpcpp/impl/client_unary_call.h>

#include "grpc/health/v1/health.grpc.pb.h"
#include "grpc/reflection/v1alpha/reflection.grpc.pb.h"
#include "tests/daemon/frontends/control/control_client.h"

namespace larder::test {
namespace {

namespace protobuf = google::protobuf;
namespace reflection = grpc::reflection::v1alpha;
using testing::HasSubstr;

// A client that gets all service descriptors through server reflection.
class ReflectionClient {
 public:
  explicit ReflectionClient(std::shared_ptr<grpc::Channel> channel)
      : channel_(std::move(channel)) {}

  std::vector<std::string> ListServices() {
    reflection::ServerReflectionRequest request;
    request.set_list_services("");
    const reflection::ServerReflectionResponse response = SendReflectionRequest(request);
    std::vector<std::string> names;
    for (const auto& listed_service : response.list_services_response().service())
      names.push_back(listed_service.name());
    return names;
  }

  // Takes and returns JSON. A failure returns its message.
  std::string Invoke(const std::string& service, const std::string& name, const std::string& json) {
    const protobuf::MethodDescriptor* method = FindMethod(service + "." + name);
    if (method == nullptr) return "unknown method";
    const auto request = CreateMessage(method->input_type());
    const auto response = CreateMessage(method->output_type());
    EXPECT_TRUE(protobuf::util::JsonStringToMessage(json, request.get()).ok());
    CallContext call;
    const std::string path = "/" + service + "/" + name;
    const grpc::Status status = grpc::internal::BlockingUnaryCall(
        channel_.get(), {path.c_str(), grpc::internal::RpcMethod::NORMAL_RPC}, &call, *request,
        response.get());
    std::string response_json;
    EXPECT_TRUE(protobuf::util::MessageToJsonString(*response, &response_json).ok());
    return status.ok() ? response_json : status.error_message();
  }

 private:
  reflection::ServerReflectionResponse SendReflectionRequest(
      const reflection::ServerReflectionRequest& request) {
    CallContext call;
    reflection::ServerReflection::Stub stub(channel_);
    const auto stream = stub.ServerReflectionInfo(&call);
    reflection::ServerReflectionResponse response;
    EXPECT_TRUE(stream->Write(request) && stream->Read(&response) && stream->WritesDone());
    EXPECT_THAT(stream->Finish(), Succeeds());
    return response;
  }

  const protobuf::MethodDescriptor* FindMethod(const std::string& method) {
    reflection::ServerReflectionRequest request;
    request.set_file_containing_symbol(method);
    const reflection::ServerReflectionResponse response = SendReflectionRequest(request);
    for (const std::string& bytes : response.file_descriptor_response().file_descriptor_proto()) {
      protobuf::FileDescriptorProto file;
      EXPECT_TRUE(file.ParseFromString(bytes) && pool_.BuildFile(file) != nullptr);
    }
    return pool_.FindMethodByName(method);
  }

  std::unique_ptr<protobuf::Message> CreateMessage(const protobuf::Descriptor* type) {
    return std::unique_ptr<protobuf::Message>(factory_.GetPrototype(type)->New());
  }

  std::shared_ptr<grpc::Channel> channel_;
  protobuf::DescriptorPool pool_;
  protobuf::DynamicMessageFactory factory_;
};

class StandardServicesTest : public testing::Test {
 protected:
  DaemonProcess daemon;
  ControlClient control{daemon};
  ReflectionClient tool{control.channel()};
};

TEST_F(StandardServicesTest, SetConfigIsCallableThroughReflection) {
  EXPECT_THAT(tool.ListServices(), testing::Contains("larder.v1.Control"));
  EXPECT_THAT(tool.Invoke("larder.v1.Control", "SetConfig",
                          R"({"settings": {"maxmemory-policy": "volatile-ttl"}})"),
              HasSubstr(R"("value":"volatile-ttl")"));
  EXPECT_EQ(control.GetStat("maxmemory_policy").text(), "volatile-ttl");
}

TEST_F(StandardServicesTest, HealthIsServingAndCanBeDiscovered) {
  for (const char* request : {"{}", R"({"service": "larder.v1.Control"})"}) {
    EXPECT_EQ(tool.Invoke("grpc.health.v1.Health", "Check", request), R"({"status":"SERVING"})");
  }
}

TEST_F(StandardServicesTest, OpenStreamsDoNotBlockShutdown) {
  v1::WatchStatsRequest request_with_long_interval;
  request_with_long_interval.set_interval_ms(24 * 3'600'000);
  CallContext stats_call;
  const auto stats = control.stub().WatchStats(&stats_call, request_with_long_interval);
  v1::StatsResponse first;
  ASSERT_TRUE(stats->Read(&first));

  // These two calls have no deadline, so only the daemon can end them.
  grpc::ClientContext reflection_call;
  reflection::ServerReflection::Stub reflection_stub(control.channel());
  const auto idle = reflection_stub.ServerReflectionInfo(&reflection_call);
  grpc::ClientContext health_call;
  grpc::health::v1::Health::Stub health_stub(control.channel());
  const auto health = health_stub.Watch(&health_call, {});
  grpc::health::v1::HealthCheckResponse state;
  ASSERT_TRUE(health->Read(&state));
  const UniqueFd idle_socket = ConnectToControl(daemon);
  ASSERT_THAT(ControlClient(daemon).TrySendRequest(&Stub::GetStats), Succeeds());

  EXPECT_EQ(daemon.Stop(), 0);
  EXPECT_EQ(stats->Finish().error_code(), grpc::StatusCode::UNAVAILABLE);
}

}  // namespace
}  // namespace larder::test
