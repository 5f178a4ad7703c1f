#pragma once

#include <fcntl.h>
#include <unistd.h>

#include "proto/base/unique_fd.h"

namespace larder {

// Opens /dev/null on each closed standard descriptor, in a mode that still makes its use fail.
// Otherwise a socket or shared memory file would get that descriptor, and the program's output.
inline void ReserveStandardStreams() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(fd, F_GETFD) >= 0) continue;
    // open returns the lowest free descriptor, which is `fd`.
    if (::open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) < 0) {
      ThrowErrno("cannot open /dev/null for a closed standard stream");
    }
  }
}

}  // namespace larder
