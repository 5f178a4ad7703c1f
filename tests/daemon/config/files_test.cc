#include "daemon/config/files.h"

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>

#include "daemon/config/size.h"
#include "tests/daemon/config/config_error.h"
#include "tests/support/child_process.h"
#include "tests/support/temp_dir.h"

namespace larder::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

TEST(FilesTest, OnlySmallRegularFilesAreRead) {
  const TempDir temp;
  const auto get_read_error = [](const fs::path& path) {
    return CaptureConfigError([&] { ReadSmallFile(path); });
  };
  ASSERT_EQ(::mkfifo((temp.path() / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(get_read_error(temp.path() / "absent"),
              HasSubstr("absent: cannot read the file: No such"));
  EXPECT_THAT(get_read_error(temp.path()), HasSubstr("not a regular file"));
  EXPECT_THAT(get_read_error(temp.path() / "pipe"), HasSubstr("not a regular file"));
  EXPECT_THAT(get_read_error(temp.Write("big", std::string(kMiB + 1, '#'))),
              HasSubstr("at most 1 MiB"));
  EXPECT_EQ(ReadSmallFile(temp.Write("full", std::string(kMiB, '#'))).size(), kMiB);
}

TEST(FilesTest, ReplaceFilePreservesSymlinkModeAndOwner) {
  const TempDir temp;
  const fs::path file = temp.Write("real", "old");
  const uid_t owner = ::getuid() == 0 ? 54321 : ::getuid();
  const gid_t group = ::getuid() == 0 ? 54322 : ::getgid();
  ASSERT_EQ(::chown(file.c_str(), owner, group), 0);
  ASSERT_EQ(::chmod(file.c_str(), 0640), 0);
  fs::create_symlink("real", temp.path() / "link");

  ReplaceFile(temp.path() / "link", "new");

  EXPECT_EQ(temp.Read("real"), "new");
  EXPECT_TRUE(fs::is_symlink(temp.path() / "link"));
  struct stat status{};
  ASSERT_EQ(::stat(file.c_str(), &status), 0);
  EXPECT_EQ(status.st_mode & ALLPERMS, 0640);
  EXPECT_EQ(status.st_uid, owner);
  EXPECT_EQ(status.st_gid, group);
}

TEST(FilesTest, FailedWriteKeepsOldFileAndRemovesTemporaryFile) {
  const TempDir temp;
  const fs::path file = temp.Write("file", "old");
  ChildProcess writer = ChildProcess::Fork([&] {
    const rlimit limit{4096, 4096};
    ::setrlimit(RLIMIT_FSIZE, &limit);
    std::signal(SIGXFSZ, SIG_IGN);
    ReplaceFile(file, std::string(8192, 'x'));
    return 0;
  });
  EXPECT_TRUE(writer.WaitForErrors("cannot replace the file: File too large"));
  EXPECT_EQ(temp.Read("file"), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(temp.path()), {}), 1);
}

}  // namespace
}  // namespace larder::test
