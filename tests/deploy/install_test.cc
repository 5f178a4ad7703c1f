#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "tests/support/child_process.h"
#include "tests/support/daemon_process.h"
#include "tests/support/temp_dir.h"

namespace larder::test {
namespace {

using testing::HasSubstr;

constexpr const char* kProgram = R"(
#include <larder/client.h>
#include <iostream>
int main(int, char** argv) {
  auto cache = larder::Client::Open(argv[1], {.timeout = std::chrono::seconds(30)});
  if (cache) std::cout << cache->Increment("runs").value();
})";

constexpr const char* kProject = R"(
cmake_minimum_required(VERSION 3.25)
project(program CXX)
find_package(larder 0.1 REQUIRED)
add_executable(program program.cc)
target_link_libraries(program PRIVATE larder::client)
)";

constexpr const char* kCProject = R"(
cmake_minimum_required(VERSION 3.25)
project(program C)
find_package(larder 0.1 REQUIRED)
add_executable(program greeting.c)
target_link_libraries(program PRIVATE larder::c)
)";

class InstallTest : public testing::Test {
 protected:
  // Runs `script` in the temporary directory, and returns its stdout and stderr.
  std::string RunShell(const std::string& script) const {
    ChildProcess shell = ChildProcess::Spawn(
        {"sh", "-ec", "cd \"$0\"; exec 2>&1; " + script, root.path()},
        {.environment = {{"BUILD", LARDER_BUILD_DIR}, {"LIB", LARDER_LIB_DIR}}});
    EXPECT_EQ(shell.Wait(4 * kTestTimeout), 0) << script << "\n" << shell.GetOutput();
    return shell.GetOutput();
  }

  // --component avoids overwriting the manifest of a real installation, which root may own.
  void Install(const std::string& prefix = "$PWD/prefix", const std::string& destdir = "") const {
    RunShell("DESTDIR=\"" + destdir + R"(" cmake --install "$BUILD" --component Unspecified )" +
             "--prefix \"" + prefix + "\"");
  }

  TempDir root;
};

TEST_F(InstallTest, MovedInstallationWorksWithCMakeAndPkgConfig) {
  Install();
  root.Write("program.cc", kProgram);
  root.Write("CMakeLists.txt", kProject);
  RunShell(R"sh(
      mv prefix moved
      if grep -r -e "$BUILD" -e "$PWD" "moved/$LIB/cmake" "moved/$LIB/pkgconfig"; then exit 1; fi
      cmake -B by-cmake -G Ninja -DCMAKE_PREFIX_PATH="$PWD/moved"
      cmake --build by-cmake
      export PKG_CONFIG_PATH="$PWD/moved/$LIB/pkgconfig"
      g++ -std=c++20 program.cc -o by-pkg-config $(pkg-config --cflags --libs larder))sh");

  const DaemonProcess daemon({"--maxmemory", "8mb"},
                             {.program = root.path() / "moved/bin/larderd"});
  EXPECT_EQ(RunProcess({root.path() / "by-cmake/program", daemon.dir()}).output, "1");
  EXPECT_EQ(RunProcess({root.path() / "by-pkg-config", daemon.dir()}).output, "2");
  EXPECT_EQ(RunShell("moved/bin/larder get runs --dir " + daemon.dir().string()), "2");
  EXPECT_THAT(RunShell("ldd by-cmake/program by-pkg-config"),
              testing::Not(testing::ContainsRegex("grpc|protobuf|jemalloc")));
}

// Statically, so that only GCC 12's own libstdc++ can satisfy the library's references.
TEST_F(InstallTest, TheStaticLibraryLinksWithDebiansCompilerAndRuntime) {
  Install();
  root.Write("program.cc", kProgram);
  RunShell(R"sh(
      export PKG_CONFIG_PATH="$PWD/prefix/$LIB/pkgconfig"
      g++-12 -std=c++20 -static-libstdc++ program.cc -o program $(pkg-config --cflags larder) \
          -Wl,--whole-archive $(pkg-config --libs larder) -Wl,--no-whole-archive)sh");
  const DaemonProcess daemon({"--maxmemory", "8mb"});
  EXPECT_EQ(RunProcess({root.path() / "program", daemon.dir()}).output, "1");
}

TEST_F(InstallTest, TheProgramsLoadOnlyThePrivateCppRuntime) {
  Install();
  for (const std::string program : {"larderd", "larder", "larder-replay"}) {
    EXPECT_THAT(RunShell("ldd prefix/bin/" + program + " | grep -E 'libstdc|libgcc'"),
                testing::MatchesRegex("([^\n]+/prefix/bin/../lib/larder/lib[^\n]+\n){2}"));
  }
}

TEST_F(InstallTest, ACProgramNeedsOnlyACCompiler) {
  Install();
  root.Write("CMakeLists.txt", kCProject);
  RunShell("cp '" LARDER_SOURCE_DIR R"sh(/client/examples/greeting.c' .
      cmake -B by-cmake -G Ninja -DCMAKE_PREFIX_PATH="$PWD/prefix"
      cmake --build by-cmake
      export PKG_CONFIG_PATH="$PWD/prefix/$LIB/pkgconfig"
      cc greeting.c -o by-pkg-config $(pkg-config --cflags --libs larder-c))sh");

  const DaemonProcess daemon({"--maxmemory", "8mb"});
  EXPECT_THAT(RunShell("export LARDER_DIR=" + daemon.dir().string() +
                       "; by-cmake/program; LD_LIBRARY_PATH=prefix/$LIB ./by-pkg-config"),
              testing::ContainsRegex("call 1\n.*call 2\n"));
}

TEST_F(InstallTest, AnExistingConfigIsKept) {
  root.Write("prefix/etc/larder/larder.conf", "maxmemory 3gb\n");
  Install();
  EXPECT_EQ(root.Read("prefix/etc/larder/larder.conf"), "maxmemory 3gb\n");
}

TEST_F(InstallTest, TheShippedConfigEvictsAndItsExamplesAreValid) {
  Install();
  // The groups exist only after systemd-sysusers has run, and /dev/shm may be small here.
  RunShell(R"(sed -E 's/^# ([a-z-]+ [a-z0-9-]+)$/\1/; s/-group larder-.*/-group root/' \
               prefix/etc/larder/larder.conf >uncommented.conf)");
  const DaemonProcess daemon({"--config", root.path() / "uncommented.conf", "--maxmemory", "8mb"});
  const std::string settings =
      RunShell("prefix/bin/larder config get --dir " + daemon.dir().string());
  EXPECT_THAT(settings, testing::ContainsRegex("maxmemory-policy +allkeys-adaptive"));
  EXPECT_THAT(settings, testing::ContainsRegex("admin-group +root"));
}

TEST_F(InstallTest, TheUnitsAreValidAndHardened) {
  Install();
  const std::string units = "prefix/lib/systemd/system/";
  EXPECT_THAT(root.Read(units + "larder.service"),
              HasSubstr(root.path() / "prefix/etc/larder/larder.conf"));
  EXPECT_THAT(root.Read(units + "larder@.service"),
              HasSubstr(root.path() / "prefix/etc/larder-%i/larder.conf"));
  for (const char* name : {"larder.service", "larder@.service", "larder-setup@.service"}) {
    const std::string unit = units + name;
    // Only the packages include the man pages.
    EXPECT_EQ(RunShell("systemd-analyze verify --man=no --recursive-errors=no " + unit), "");
    EXPECT_THAT(RunShell("systemd-analyze security --offline=true --threshold=20 " + unit),
                HasSubstr("Overall exposure level"));
  }
}

TEST_F(InstallTest, ASystemInstallationGivesTheDaemonAUserThatOwnsItsConfig) {
  Install("/usr", "$PWD");
  EXPECT_THAT(root.Read("usr/lib/systemd/system/larder.service"),
              HasSubstr("ExecStart=/usr/bin/larderd --config /etc/larder/larder.conf"));
  if (::geteuid() != 0) GTEST_SKIP() << "changing owners needs root";
  RunShell(R"(systemd-sysusers --root="$PWD"; systemd-tmpfiles --root="$PWD" --create)");
  EXPECT_EQ(RunShell("stat --format=%u etc/larder/larder.conf"),
            RunShell("grep ^larder: etc/passwd | cut -d: -f3"));
  EXPECT_EQ(RunShell("stat --format=%a:%g etc/larder"),
            "775:" + RunShell("grep ^larder: etc/group | cut -d: -f3"));
  EXPECT_EQ(RunShell("grep -cE '^larder-(read|write|admin):' etc/group"), "3\n");
}

}  // namespace
}  // namespace larder::test
