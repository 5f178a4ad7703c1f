// Runs a copy of deploy/bootstrap with stubs for apt and the build tools, which log each call.
#include <gmock/gmock.h>

#include "tests/support/child_process.h"
#include "tests/support/temp_dir.h"

namespace larder::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class BootstrapTest : public testing::Test {
 protected:
  BootstrapTest() {
    create_directory(root.path() / "deploy");
    std::filesystem::copy_file(LARDER_SOURCE_DIR "/deploy/bootstrap", script_);
    std::filesystem::copy_file(LARDER_SOURCE_DIR "/deploy/toolchain",
                               root.path() / "deploy/toolchain");
    WriteToolchainStubs("16.2.0", "4.4.4");
    for (const char* name : {"apt-get", "ctest", "invoke-rc.d", "update-rc.d"}) {
      WriteStub(std::string("bin/") + name, kLogCall);
    }
    WriteStub("client/examples/demo", kLogCall);
    WriteStub("bin/sudo", R"(exec "$@")");
    WriteStub("bin/dpkg-query", R"(for name; do :; done
                                 case " $MISSING " in *" $name "*) exit 1;; esac
                                 echo installed)");
  }

  void WriteStub(const std::string& name, const std::string& body) const {
    permissions(root.Write(name, "#!/bin/sh\n" + body + "\n"), std::filesystem::perms::owner_all);
  }

  void WriteToolchainStubs(const std::string& gcc_version, const std::string& cmake_version) const {
    WriteStub("bin/cc", "echo " + gcc_version);
    WriteStub("bin/c++", "echo " + gcc_version);
    WriteStub("bin/cmake", R"([ "$1" != --version ] || exec echo cmake version )" + cmake_version +
                               "\n" + kLogCall);
  }

  ProcessResult RunBootstrap(const std::string& command,
                             const std::string& missing_packages) const {
    return RunProcess({script_, command}, {},
                      {.environment = {{"PATH", root.path().string() + "/bin:/usr/bin:/bin"},
                                       {"CC", ""},
                                       {"CXX", ""},
                                       {"MISSING", missing_packages}}});
  }

  static constexpr const char* kLogCall = R"(echo "${0##*/} $*")";
  TempDir root;

 private:
  std::filesystem::path script_ = root.path() / "deploy/bootstrap";
};

TEST_F(BootstrapTest, SkipsAptWhenNothingIsMissingAndEndsWithCtest) {
  const ProcessResult result = RunBootstrap("test", "");
  EXPECT_EQ(result.status, 0) << result.errors;
  EXPECT_THAT(result.output, testing::MatchesRegex("(cmake [^\n]+\n){2}ctest [^\n]+\n"));
}

TEST_F(BootstrapTest, DemoInstallsAndBuildsOnlyWhatItNeeds) {
  const ProcessResult result = RunBootstrap("demo", "libfmt-dev redis-server");
  EXPECT_THAT(result.output,
              ContainsRegex("update\napt-get [^\n]+ --no-install-recommends libfmt-dev\n"
                            "cmake [^\n]+ -DLARDER_TESTS=OFF -DLARDER_PYTHON=OFF\n.*\ndemo "));
}

TEST_F(BootstrapTest, StopsOnlyTheServicesThatItInstalledEvenIfAptFails) {
  if (!std::filesystem::exists("/etc/init.d/memcached")) GTEST_SKIP() << "needs Debian's memcached";
  EXPECT_THAT(RunBootstrap("build", "memcached").output,
              testing::AllOf(HasSubstr("memcached stop\nupdate-rc.d memcached disable\n"),
                             Not(HasSubstr("redis"))));
  WriteStub("bin/apt-get", "exit 100");
  const ProcessResult failed = RunBootstrap("build", "memcached");
  EXPECT_NE(failed.status, 0);
  EXPECT_THAT(failed.output, testing::EndsWith("update-rc.d memcached disable\n"));
}

TEST_F(BootstrapTest, NeverInstallsDebiansCompilerOrCMake) {
  const ProcessResult result = RunBootstrap("test", "gcc g++ cmake build-essential");
  EXPECT_EQ(result.status, 0) << result.errors;
  EXPECT_THAT(result.output, Not(HasSubstr("apt-get")));
}

TEST_F(BootstrapTest, OldToolchainWithoutCondaFailsWithTheRequiredVersions) {
  for (const auto& [gcc_version, cmake_version] :
       {std::pair{"12.2.0", "4.4.4"}, {"16.2.0", "3.25.1"}}) {
    WriteToolchainStubs(gcc_version, cmake_version);
    const ProcessResult result = RunBootstrap("demo", "");
    EXPECT_EQ(result.status, 1);
    EXPECT_THAT(result.errors, ContainsRegex("requires GCC 16 and CMake 4.4.*micromamba"));
    EXPECT_EQ(result.output, "");
  }
}

TEST_F(BootstrapTest, InstallsOnlyTheOutdatedToolFromCondaForge) {
  WriteToolchainStubs("12.2.0", "4.10.0");
  WriteStub("bin/micromamba", kLogCall);
  const ProcessResult result = RunBootstrap("demo", "");
  EXPECT_THAT(result.output,
              ContainsRegex("micromamba create [^\n]+ conda-forge gxx_impl[^\n]+=16\n"));
  EXPECT_THAT(result.output, Not(HasSubstr("cmake>=")));
  EXPECT_THAT(root.Read("build/toolchain/bin/c++"), HasSubstr("-g++ --sysroot=/ "));
}

TEST_F(BootstrapTest, FailsIfATestFailsOrTheCommandIsUnknown) {
  WriteStub("bin/ctest", "exit 8");
  EXPECT_EQ(RunBootstrap("test", "").status, 8);
  EXPECT_EQ(RunBootstrap("dmeo", "").status, 2);
}

}  // namespace
}  // namespace larder::test
