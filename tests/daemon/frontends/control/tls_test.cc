#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include "tests/daemon/frontends/control/control_client.h"
#include "tests/support/reserved_port.h"

namespace larder::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class TlsTest : public testing::Test {
 protected:
  TlsTest() {
    CreateCertificate("authority", {});
    CreateCertificate("outsider", {});
    CreateCertificate(
        "daemon", {"-CA", GetPath("authority.crt"), "-CAkey", GetPath("authority.key"), "-addext",
                   "subjectAltName=IP:127.0.0.1"});
    CreateCertificate("operator",
                      {"-CA", GetPath("authority.crt"), "-CAkey", GetPath("authority.key")});
  }

  std::string GetPath(const std::string& name) const { return temp_.path() / name; }

  // `overrides` come last, so they take precedence.
  std::vector<std::string> MakeFlags(const std::vector<std::string>& overrides = {}) const {
    std::vector<std::string> flags = {"--control-port=" + port_.text(),
                                      "--control-tls-cert-file=" + GetPath("daemon.crt"),
                                      "--control-tls-key-file=" + GetPath("daemon.key"),
                                      "--control-tls-ca-file=" + GetPath("authority.crt")};
    flags.insert(flags.end(), overrides.begin(), overrides.end());
    return flags;
  }

  // An empty `name` omits the client certificate.
  std::shared_ptr<grpc::ChannelCredentials> MakeTlsCredentials(const std::string& name) const {
    if (name.empty()) return grpc::SslCredentials({temp_.Read("authority.crt")});
    return grpc::SslCredentials(
        {temp_.Read("authority.crt"), temp_.Read(name + ".key"), temp_.Read(name + ".crt")});
  }

  ControlClient Connect(const std::shared_ptr<grpc::ChannelCredentials>& credentials) const {
    grpc::ChannelArguments channel_arguments;
    channel_arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    return ControlClient(grpc::CreateCustomChannel("ipv4:127.0.0.1:" + port_.text(), credentials,
                                                   channel_arguments));
  }

  void ExpectStartupError(const std::vector<std::string>& overrides,
                          const std::string& message) const {
    EXPECT_THAT([&] { const DaemonProcess daemon(MakeFlags(overrides)); },
                testing::ThrowsMessage<std::runtime_error>(HasSubstr(message)));
  }

 private:
  void CreateCertificate(const std::string& name, const std::vector<std::string>& options) const {
    std::vector<std::string> command = {"openssl",
                                        "req",
                                        "-x509",
                                        "-newkey",
                                        "ec",
                                        "-pkeyopt",
                                        "ec_paramgen_curve:P-256",
                                        "-nodes",
                                        "-subj",
                                        "/CN=" + name,
                                        "-keyout",
                                        GetPath(name + ".key"),
                                        "-out",
                                        GetPath(name + ".crt")};
    command.insert(command.end(), options.begin(), options.end());
    const ProcessResult openssl = RunProcess(command);
    EXPECT_EQ(openssl.status, 0) << openssl.errors;
  }

  TempDir temp_;
  ReservedPort port_;
};

TEST_F(TlsTest, SignedCertificateMayAdministerAndIsNamedInTheLog) {
  const DaemonProcess daemon(MakeFlags());
  EXPECT_THAT(Connect(MakeTlsCredentials("operator")).SetConfig({{"maxmemory-samples", "9"}}),
              Succeeds());
  EXPECT_EQ(ControlClient(daemon).GetSetting("maxmemory-samples"), "9");
  EXPECT_THAT(daemon.GetLog(), AllOf(HasSubstr("listens on 127.0.0.1:"),
                                     HasSubstr("certificate \"operator\" at ipv4:127.0.0.1:")));
}

TEST_F(TlsTest, ClientWithoutSignedCertificateIsRejected) {
  const DaemonProcess daemon(MakeFlags());
  for (const auto& credentials : {MakeTlsCredentials("outsider"), MakeTlsCredentials(""),
                                  grpc::InsecureChannelCredentials()}) {
    EXPECT_EQ(Connect(credentials).TrySendRequest(&Stub::GetStats).error_code(), grpc::UNAVAILABLE);
  }
  EXPECT_THAT(Connect(MakeTlsCredentials("operator")).TrySendRequest(&Stub::GetStats), Succeeds());
}

TEST_F(TlsTest, InvalidTlsFileIsNamedInStartupError) {
  ExpectStartupError({"--control-tls-ca-file", ""}, "needs mutual TLS; set control-tls-ca-file");
  ExpectStartupError({"--control-tls-key-file", GetPath("absent")}, "absent: cannot read the file");
  ExpectStartupError({"--control-tls-cert-file", GetPath("daemon.key")},
                     "control-tls-cert-file cannot be");
  ExpectStartupError({"--control-tls-key-file", GetPath("operator.key")}, "that certificate's key");
  ExpectStartupError({"--control-tls-ca-file", GetPath("authority.key")},
                     "control-tls-ca-file cannot be");
}

TEST_F(TlsTest, TwoDaemonsCannotShareAPort) {
  const DaemonProcess first(MakeFlags());
  ExpectStartupError({}, "choose a free control-port");
}

}  // namespace
}  // namespace larder::test
