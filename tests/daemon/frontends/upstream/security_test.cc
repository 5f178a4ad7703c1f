// Credentials, TLS, permissions and settings.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/daemon/frontends/upstream/host.h"
#include "tests/daemon/frontends/upstream/scripted_server.h"
#include "tests/support/redis_process.h"

namespace larder::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

std::string GetCheckError(std::vector<std::string> flags) {
  const TempDir dir;
  flags.insert(flags.begin(), {GetProgramPath("larderd"), "--check", "--dir", dir.path()});
  const ProcessResult result = RunProcess(flags);
  EXPECT_NE(result.status, 0);
  return result.errors;
}

// Returns the path of a self-signed certificate. Its key is at that path + ".key".
std::string CreateCertificate(const TempDir& files, const std::string& name,
                              const std::string& subject = "IP:127.0.0.1") {
  std::string path = files.path() / name;
  const ProcessResult result =
      RunProcess({"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
                  "-nodes", "-subj", "/CN=" + name, "-addext", "subjectAltName=" + subject,
                  "-keyout", path + ".key", "-out", path});
  EXPECT_EQ(result.status, 0) << result.errors;
  return path;
}

// Grants the ACL permissions that docs/upstream.md lists, without the optional +info.
std::vector<std::string> MakeMinimalAclFlags(const std::vector<std::string>& extra_flags) {
  std::vector<std::string> flags = {
      "--user",   "larder", "on",    ">open sesame", "~*",
      "+get",     "+pttl",  "+set",  "+del",         "+incrby",
      "+pexpire", "+getex", "+eval", "+exists",      "+client|tracking"};
  flags.insert(flags.end(), extra_flags.begin(), extra_flags.end());
  return flags;
}

class CredentialsTest : public testing::Test {
 protected:
  const RedisProcess redis{MakeMinimalAclFlags({})};
  const TempDir files;
};

TEST_F(CredentialsTest, WrongPasswordIsReportedWithoutItsValueAndFileIsReread) {
  Host host(redis.url(), {"--upstream-user=larder", "--loglevel=debug", "--upstream-password-file",
                          files.Write("password", "closed sesame\n")});
  EXPECT_THAT(host.Read("key"), HasSubstr("rejected the credentials"));
  EXPECT_TRUE(host.WaitForStat("upstream_state", "down"));
  const std::string stats = host.RunCli({"stats"}).output;

  files.Write("password", "\xEF\xBB\xBFopen sesame\r\n");
  EXPECT_TRUE(host.WaitForValue("key", kMiss));
  EXPECT_EQ(host.client().Increment("key", 1, {.initial = 4}), 5);
  EXPECT_THAT(stats + host.daemon().GetLog() + host.RunCli({"config", "get"}).output,
              Not(HasSubstr("sesame")));
}

TEST_F(CredentialsTest, PasswordDefaultsToSystemdCredential) {
  files.Write("upstream-password", "open sesame");
  const Host host(redis.url(), {"--upstream-user=larder"},
                  {.child = {.environment = {{"CREDENTIALS_DIRECTORY", files.path()}}}});
  EXPECT_EQ(host.Read("key"), kMiss);
  EXPECT_THAT(redis.Run({"CLIENT", "LIST"}), HasSubstr("user=larder"));
}

TEST_F(CredentialsTest, UserWithoutTrackingPermissionGetsAclError) {
  redis.Run({"ACL", "SETUSER", "larder", "-client|tracking"});
  const Host host(redis.url(), {"--upstream-user=larder", "--upstream-password-file",
                                files.Write("password", "open sesame")});
  EXPECT_THAT(host.Read("key"), AllOf(HasSubstr("client|tracking"), HasSubstr("ACL")));
}

TEST_F(CredentialsTest, PasswordEchoedByOldServerIsNotLogged) {
  ScriptedServer server;
  Host host(server.url(), {"--upstream-password-file", files.Write("password", "sesame")});
  server.Accept();
  server.Send("-ERR unknown command `HELLO`, with args beginning with: `AUTH`, `sesame`\r\n");
  EXPECT_TRUE(host.daemon().process().WaitForErrors("Redis 6.2 or later"));
  EXPECT_THAT(host.daemon().GetLog(), Not(HasSubstr("sesame")));
}

TEST(UpstreamSettingsTest, InvalidSettingsAreRejectedAtStartup) {
  const TempDir files;
  const std::string url = "--upstream=redis://127.0.0.1:1";
  for (const char* url_with_password :
       {"redis://me:sesame@127.0.0.1", "http://:sesame@127.0.0.1"}) {
    EXPECT_THAT(GetCheckError({"--upstream", url_with_password}),
                AllOf(HasSubstr("URL"), Not(HasSubstr("sesame"))));
  }
  EXPECT_THAT(GetCheckError({url, "--upstream-user=me"}), HasSubstr("needs a password"));
  EXPECT_THAT(GetCheckError({url, "--upstream-password-file", files.Write("two", "me\nsesame\n")}),
              AllOf(HasSubstr("on one line"), Not(HasSubstr("sesame"))));
  EXPECT_THAT(GetCheckError({url, "--upstream-prefixes=user:*"}), HasSubstr("without a *"));
  EXPECT_THAT(GetCheckError({url, "--upstream-max-stale=0"}), HasSubstr("from 100ms"));
  EXPECT_THAT(GetCheckError({url, "--upstream-tls-ca-file=ca.pem"}), HasSubstr("rediss://"));
  EXPECT_THAT(
      GetCheckError({"--upstream=rediss://127.0.0.1:1", "--upstream-tls-ca-file=absent.pem"}),
      HasSubstr("cannot load upstream-tls-ca-file"));
}

TEST(UpstreamTlsTest, ServerAndClientCertificatesAreVerified) {
  const TempDir files;
  const std::string server = CreateCertificate(files, "server");
  const std::string client = CreateCertificate(files, "client");
  const RedisProcess redis(
      {"--tls-cert-file", server, "--tls-key-file", server + ".key", "--tls-ca-cert-file", client},
      "--tls-port");
  const auto make_flags = [](const std::string& authority, const std::string& certificate_path) {
    return std::vector{"--upstream-tls-ca-file=" + authority,
                       "--upstream-tls-cert-file=" + certificate_path,
                       "--upstream-tls-key-file=" + certificate_path + ".key"};
  };
  const std::string url = "rediss://127.0.0.1:" + redis.port();

  Host host(url, make_flags(server, client));
  const std::string large(3'000'000, 'x');
  EXPECT_TRUE(host.client().Set("key", large));
  EXPECT_TRUE(host.Read("key") == large);
  redis.Run({"SET", "key", "changed"});
  EXPECT_TRUE(host.WaitForValue("key", "changed"));

  EXPECT_THAT(Host(url, make_flags(client, client)).Read("key"), HasSubstr("is not accepted"));
  EXPECT_THAT(Host("rediss://localhost:" + redis.port(), make_flags(server, client)).Read("key"),
              HasSubstr("hostname mismatch"));
  EXPECT_THAT(Host(url, make_flags(server, server)).Read("key"),
              HasSubstr("upstream-tls settings"));
  EXPECT_THAT(Host(redis.url()).Read("key"), HasSubstr("whether it needs rediss://"));
}

// Two primaries. The second's certificate names only localhost, which it does not announce yet.
class TlsClusterTest : public testing::Test {
 protected:
  void SetUp() override {
    first.Run({"CLUSTER", "SET-CONFIG-EPOCH", "1"});
    second.Run({"CLUSTER", "SET-CONFIG-EPOCH", "2"});
    first.Run({"CLUSTER", "ADDSLOTSRANGE", "0", "8191"});
    second.Run({"CLUSTER", "ADDSLOTSRANGE", "8192", "16383"});
    const std::string bus_port =
        RedisClient(second.socket()).Call({"CONFIG", "GET", "cluster-port"}).elements.at(1).text;
    first.Run({"CLUSTER", "MEET", "127.0.0.1", second.port(), bus_port});
    ASSERT_TRUE(WaitUntil([&] {
      return first.Run({"CLUSTER", "INFO"}).contains("cluster_state:ok") &&
             second.Run({"CLUSTER", "INFO"}).contains("cluster_state:ok");
    }));
  }

  RedisProcess StartNode(const std::string& certificate) const {
    return RedisProcess(
        MakeMinimalAclFlags({"+cluster|nodes", "+asking", "--cluster-enabled", "yes",
                             "--tls-cluster", "yes", "--tls-auth-clients", "no", "--tls-cert-file",
                             certificate, "--tls-key-file", certificate + ".key",
                             "--tls-ca-cert-file", authorities}),
        "--tls-port");
  }

  Host StartHost() const {
    return Host("rediss://127.0.0.1:" + first.port(),
                {"--upstream-user=larder", "--upstream-tls-ca-file", authorities,
                 "--upstream-password-file", files.Write("password", "open sesame")});
  }

  void AnnounceHostname(const std::string& hostname) const {
    second.Run({"CONFIG", "SET", "cluster-announce-hostname", hostname});
    ASSERT_TRUE(WaitUntil([&] {
      return first.Run({"CLUSTER", "NODES"}).contains("localhost") == !hostname.empty();
    }));
  }

  const TempDir files;
  const std::array<std::string, 2> certificates = {
      CreateCertificate(files, "first"), CreateCertificate(files, "second", "DNS:localhost")};
  const std::string authorities = files.Write("ca", files.Read("first") + files.Read("second"));
  const RedisProcess first = StartNode(certificates[0]);
  const RedisProcess second = StartNode(certificates[1]);
};

TEST_F(TlsClusterTest, CertificateIsAcceptedOnceItsHostnameIsAnnouncedUnderEachEndpointType) {
  first.Run({"ACL", "SETUSER", "larder", "+cluster|slots"});
  second.Run({"SET", "a", "value"});
  for (const char* type : {"ip", "hostname", "unknown-endpoint"}) {
    SCOPED_TRACE(type);
    first.Run({"CONFIG", "SET", "cluster-preferred-endpoint-type", type});
    AnnounceHostname("");
    Host host = StartHost();
    EXPECT_TRUE(WaitUntil([&] { return host.Read("a").contains("hostname mismatch"); }));
    AnnounceHostname("localhost");
    EXPECT_TRUE(host.WaitForValue("a", "value")) << host.daemon().GetLog();
    EXPECT_TRUE(host.client().Set("a", "value"));
  }
}

TEST_F(TlsClusterTest, DiscoveryAndRedirectsWorkOverTlsWithMinimalAcl) {
  first.Run({"CONFIG", "SET", "cluster-preferred-endpoint-type", "hostname"});
  AnnounceHostname("localhost");
  Host host = StartHost();
  for (const auto& [key, owner] : {std::pair("b", &first), std::pair("a", &second)}) {
    EXPECT_EQ(host.client().Increment(key, 1, {.initial = 4}), 5) << host.daemon().GetLog();
    EXPECT_TRUE(host.WaitForCachedValue(key, "5"));
    owner->Run({"SET", key, "changed"});
    EXPECT_TRUE(host.WaitForCachedValue(key, "changed"));
  }

  const std::string slot = first.Run({"CLUSTER", "KEYSLOT", "b"});
  second.Run({"CLUSTER", "SETSLOT", slot, "IMPORTING", first.Run({"CLUSTER", "MYID"})});
  first.Run({"CLUSTER", "SETSLOT", slot, "MIGRATING", second.Run({"CLUSTER", "MYID"})});
  EXPECT_TRUE(host.client().Set("{b}new", "asked"));
  EXPECT_EQ(host.Read("{b}new"), "asked");
  EXPECT_EQ(second.Run({"CLUSTER", "COUNTKEYSINSLOT", slot}), "1");
  EXPECT_THAT(second.Run({"CLIENT", "LIST"}), HasSubstr("user=larder"));
  EXPECT_EQ(host.daemon().Stop(), 0) << host.daemon().GetLog();
}

TEST(UpstreamPermissionsTest, ReadOnlyClientFetchesButCannotWrite) {
  const RedisProcess redis;
  const Host host(redis.url());
  redis.Run({"SET", "key", "value"});
  Client reader = host.OpenClient({.timeout = kTestTimeout, .read_only = true});
  EXPECT_EQ(ReadValue(reader, "key"), "value");
  EXPECT_EQ(reader.Delete("key").error().code, ErrorCode::kPermissionDenied);
}

TEST(UpstreamPermissionsTest, ReadGroupMemberFetchesButCannotWrite) {
  if (::geteuid() != 0) GTEST_SKIP() << "changing user needs root";
  const RedisProcess redis;
  const Host host(redis.url(), {"--read-group=4242"});
  redis.Run({"SET", "key", "value"});
  ChildProcess reader = ChildProcess::Fork(
      [&] {
        Client client = host.OpenClient();
        const Result<bool> deleted = client.Delete("key");
        const bool denied = !deleted && deleted.error().code == ErrorCode::kPermissionDenied;
        return denied && ReadValue(client, "key") == "value" ? 0 : 1;
      },
      {.user = Credentials{4242, 4242}});
  EXPECT_EQ(reader.Wait(), 0) << reader.GetErrors();
}

}  // namespace
}  // namespace larder::test
