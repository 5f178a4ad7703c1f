#include <pty.h>
#include <unistd.h>

#include <array>

#include "tests/daemon/frontends/resp/fixture.h"
#include "tests/support/values.h"

namespace larder::test {
namespace {

using testing::AllOf;
using testing::Ge;
using testing::HasSubstr;
using testing::Le;
using testing::Not;
using namespace std::string_literals;

class ImportTest : public RespTest {
 protected:
  ProcessResult RunImport(Arguments arguments, const ChildOptions& options = {}) {
    arguments.insert(arguments.begin(),
                     {GetProgramPath("larder"), "--dir", daemon.dir(), "--timeout=20s", "import"});
    return RunProcess(arguments, {}, options);
  }

  // Only RESTORE can set a key's idle time or frequency.
  void SetWithHistory(const std::string& key, const std::string& option,
                      const std::string& amount) {
    source({"SET", key, "v"});
    ASSERT_EQ(source({"RESTORE", key, "0", source.SendRequest({"DUMP", key}).text, "REPLACE",
                      option, amount}),
              kOk);
  }

  RedisProcess server{{"--enable-debug-command", "local"}};
  RespClient source{server.socket()};
  std::string url = server.url();
};

TEST_F(ImportTest, CopiesStringsWithTtlsAndCountsSkippedTypes) {
  const std::string large = MakeValue("large", 1, 9'000'000);
  source({"DEBUG", "POPULATE", "3000"});
  source({"SET", "large", large});
  source({"SET", "\0\r\n"s, "", "EX", "1000"});
  source({"HSET", "h1", "f", "v"});
  source({"HSET", "h2", "f", "v"});
  source({"LPUSH", "list", "v"});
  const ProcessResult result = RunImport({url});
  EXPECT_EQ(result.status, 0);
  EXPECT_EQ(result.errors, "");
  EXPECT_THAT(result.output, AllOf(HasSubstr("Imported 3002 keys"), HasSubstr("Skipped 3"),
                                   HasSubstr("2  of type hash"), HasSubstr("1  of type list")));
  EXPECT_EQ(redis({"DBSIZE"}), ":3002\r\n");
  EXPECT_EQ(redis({"GET", "key:2999"}), EncodeBulkString("value:2999"));
  EXPECT_TRUE(redis.SendRequest({"GET", "large"}).text == large);
  EXPECT_EQ(redis({"TTL", "large"}), ":-1\r\n");
  EXPECT_THAT(redis.SendRequest({"TTL", "\0\r\n"s}).number, AllOf(Ge(900), Le(1000)));
}

TEST_F(ImportTest, PreservesIdleTimeOrFrequency) {
  SetWithHistory("idle", "IDLETIME", "3600");
  ASSERT_EQ(RunImport({url}).status, 0);
  EXPECT_THAT(redis.SendRequest({"OBJECT", "IDLETIME", "idle"}).number, AllOf(Ge(3400), Le(3800)));

  for (RespClient* connection : {&source, &redis}) {
    (*connection)({"CONFIG", "SET", "maxmemory-policy", "allkeys-lfu", "lfu-decay-time", "0"});
  }
  SetWithHistory("hot", "FREQ", "200");
  ASSERT_EQ(RunImport({url}).status, 0);
  EXPECT_EQ(redis({"OBJECT", "FREQ", "hot"}), ":200\r\n");
}

TEST_F(ImportTest, DatabaseMatchAndIfAbsentOptionsFilterKeys) {
  source({"SELECT", "3"});
  source({"MSET", "a1", "new", "a2", "new", "b", "new"});
  redis({"SET", "a1", "old"});
  EXPECT_THAT(RunImport({url}).errors, HasSubstr("database 3 has keys too"));
  const ProcessResult result = RunImport(
      {"unix://" + server.socket().string() + "?db=3", "--match", "a*", "--if-absent", "--json"});
  EXPECT_THAT(result.output,
              AllOf(HasSubstr("\"imported_keys\":1,"), HasSubstr("\"skipped_existing\":1")));
  EXPECT_EQ(result.errors, "");
  EXPECT_EQ(redis({"MGET", "a1", "a2", "b"}),
            "*3\r\n" + EncodeBulkString("old") + EncodeBulkString("new") + kNull);
}

TEST_F(ImportTest, WarnsIfPatternMatchesNoKey) {
  EXPECT_EQ(RunImport({url}).errors, "");
  source({"SET", "user:1", "v"});
  source({"HSET", "hash", "f", "v"});
  const ProcessResult result = RunImport({url, "--match", "user:"});
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(result.output, HasSubstr("Imported 0 keys"));
  EXPECT_THAT(result.errors,
              AllOf(HasSubstr(R"(pattern "user:")"), HasSubstr(R"(--match "user:*")")));
  for (const std::string pattern : {"page:*", "page:?", "page:[12]"}) {
    EXPECT_EQ(RunImport({url, "--match", pattern}).errors,
              "larder: no key in the source matches the pattern \"" + pattern + "\"\n");
  }
  EXPECT_THAT(RunImport({url, "--match", R"(page\?)"}).errors, HasSubstr(R"(--match "page\\?*")"));
  EXPECT_EQ(RunImport({url, "--match", "user:1"}).errors, "");
  // A skipped key is still a match.
  EXPECT_EQ(RunImport({url, "--match", "hash"}).errors, "");
}

TEST_F(ImportTest, NeverWritesToTheCachesUpstream) {
  const RedisProcess upstream;
  upstream.Run({"SET", "user:1", "current"});
  daemon.flags().insert(daemon.flags().end(),
                        {"--upstream", upstream.url(), "--upstream-prefixes", "user:"});
  daemon.Restart();
  source({"MSET", "user:1", "outdated", "local", "v"});
  EXPECT_THAT(RunImport({url}).output,
              AllOf(HasSubstr("Imported 1 key"), HasSubstr("1  mirrored")));
  EXPECT_EQ(upstream.Run({"GET", "user:1"}), "current");
}

TEST_F(ImportTest, ReportsKeysThatDoNotFit) {
  redis({"CONFIG", "SET", "maxmemory", "100kb"});
  source({"DEBUG", "POPULATE", "5000"});
  source({"SET", std::string(70'000, 'k'), "v"});
  const ProcessResult result = RunImport({url});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.output,
              AllOf(HasSubstr("out of memory"), HasSubstr("1  too large"),
                    HasSubstr("Imported " + std::to_string(redis.SendRequest({"DBSIZE"}).number))));
}

TEST_F(ImportTest, AuthenticatesAndNeverPrintsThePassword) {
  source({"SET", "k", "v"});
  source({"ACL", "SETUSER", "ann", "on", ">s@cret", "~*", "+@read"});
  source({"CONFIG", "SET", "requirepass", "sesame"});
  const std::string host = "@127.0.0.1:" + server.port();
  EXPECT_THAT(RunImport({url}).errors, HasSubstr("REDISCLI_AUTH"));
  EXPECT_THAT(RunImport({"redis://:guess" + host}).errors,
              AllOf(HasSubstr("WRONGPASS"), Not(HasSubstr("guess"))));
  EXPECT_THAT(RunImport({"redis://ann:s%40cret" + host}).output, HasSubstr("Imported 1 key"));
  EXPECT_EQ(RunImport({url}, {.environment = {{"REDISCLI_AUTH", "sesame"}}}).status, 0);
  server.process().Kill();
  const ProcessResult result = RunImport({"redis://:sesame" + host});
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.errors,
              AllOf(HasSubstr("cannot connect to Redis at 127.0.0.1"), Not(HasSubstr("sesame"))));
}

TEST_F(ImportTest, VerifiesTlsCertificateAndHostname) {
  const TempDir temp;
  const std::string key = temp.path() / "key.pem";
  const std::string certificate = temp.path() / "certificate.pem";
  ASSERT_EQ(RunProcess({"openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj",
                        "/CN=localhost", "-keyout", key, "-out", certificate})
                .status,
            0);
  const ReservedPort tls_port;
  const RedisProcess tls_server({"--tls-port", tls_port.text(), "--tls-cert-file", certificate,
                                 "--tls-key-file", key, "--tls-auth-clients", "no"});
  RespClient(tls_server.socket())({"SET", "k", "v"});
  const ChildOptions trusted_ca_options{.environment = {{"SSL_CERT_FILE", certificate}}};
  EXPECT_THAT(RunImport({"rediss://localhost:" + tls_port.text()}).errors,
              HasSubstr("self-signed certificate"));
  EXPECT_THAT(RunImport({"rediss://127.0.0.1:" + tls_port.text()}, trusted_ca_options).errors,
              HasSubstr("hostname mismatch"));
  EXPECT_THAT(RunImport({"rediss://localhost:" + tls_port.text()}, trusted_ca_options).output,
              HasSubstr("Imported 1 key"));
}

class TlsImportTest : public ImportTest {
 protected:
  // Returns the path of a self-signed certificate for localhost. Its key is at that path + ".key".
  std::string CreateCertificate(const std::string& name) const {
    std::string path = files.path() / name;
    const ProcessResult result =
        RunProcess({"openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj",
                    "/CN=localhost", "-keyout", path + ".key", "-out", path});
    EXPECT_EQ(result.status, 0) << result.errors;
    return path;
  }

  const TempDir files;
  const std::string certificate = CreateCertificate("server");
};

TEST_F(TlsImportTest, TlsOptionsSelectTheCaAndTheClientCertificate) {
  const std::string client = CreateCertificate("client");
  const RedisProcess tls_server({"--tls-cert-file", certificate, "--tls-key-file",
                                 certificate + ".key", "--tls-ca-cert-file", client},
                                "--tls-port");
  tls_server.Run({"SET", "k", "v"});
  const auto run_import = [&](Arguments options) {
    options.insert(options.end(),
                   {"--tls-ca-file", certificate, "rediss://localhost:" + tls_server.port()});
    return RunImport(options);
  };
  EXPECT_THAT(run_import({}).errors,
              AllOf(HasSubstr("lost the connection"), HasSubstr("--tls-cert-file")));
  EXPECT_THAT(
      run_import({"--tls-cert-file", client, "--tls-key-file", certificate + ".key"}).errors,
      HasSubstr("cannot load --tls-key-file"));
  EXPECT_THAT(run_import({"--tls-cert-file", client + ".absent"}).errors,
              AllOf(HasSubstr("cannot load --tls-cert-file"), HasSubstr("No such file")));
  EXPECT_THAT(run_import({"--tls-cert-file", client, "--tls-key-file", client + ".key"}).output,
              HasSubstr("Imported 1 key"));
  EXPECT_THAT(RunImport({url, "--tls-ca-file", certificate}).errors, HasSubstr("use rediss://"));
}

TEST_F(TlsImportTest, Tls11IsRejectedEvenIfOpenSslConfigurationAllowsIt) {
  const RedisProcess legacy(
      {"--tls-cert-file", certificate, "--tls-key-file", certificate + ".key", "--tls-auth-clients",
       "no", "--tls-protocols", "TLSv1.1", "--tls-ciphers", "DEFAULT:@SECLEVEL=0"},
      "--tls-port");
  const std::string configuration =
      files.Write("openssl.cnf",
                  "openssl_conf = init\n[init]\nssl_conf = ssl\n[ssl]\nsystem_default = system\n"
                  "[system]\nMinProtocol = TLSv1\nCipherString = DEFAULT:@SECLEVEL=0\n");
  const ChildOptions options{
      .environment = {{"OPENSSL_CONF", configuration}, {"SSL_CERT_FILE", certificate}}};
  const ProcessResult control = RunProcess(
      {"redis-cli", "--tls", "--cacert", certificate, "-p", legacy.port(), "PING"}, {}, options);
  ASSERT_EQ(control.output, "PONG\n") << control.errors;
  EXPECT_THAT(RunImport({"rediss://localhost:" + legacy.port()}, options).errors,
              AllOf(HasSubstr("cannot connect"), HasSubstr("protocol")));
}

TEST_F(ImportTest, ShowsProgressOnATerminal) {
  source({"DEBUG", "POPULATE", "10"});
  std::array<int, 2> pty_fds{};
  ASSERT_EQ(::openpty(&pty_fds[0], &pty_fds[1], nullptr, nullptr, nullptr), 0);
  const UniqueFd pty_master(pty_fds[0]);
  UniqueFd pty_slave(pty_fds[1]);
  ASSERT_EQ(RunImport({url}, {.prepare = [&] { ::dup2(pty_slave.get(), STDERR_FILENO); }}).status,
            0);
  pty_slave.Reset();
  std::array<char, 4096> output{};
  ASSERT_GT(::read(pty_master.get(), output.data(), output.size() - 1), 0);
  EXPECT_THAT(output.data(), HasSubstr("0 of 10 keys"));
}

}  // namespace
}  // namespace larder::test
