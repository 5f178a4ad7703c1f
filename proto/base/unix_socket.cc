#include "proto/base/unix_socket.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <cstdio>
#include <cstring>

namespace larder {
namespace {

constexpr std::size_t kMaxPassedFds = 4;

struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(kMaxPassedFds * sizeof(int))> bytes{};
};

// `attach` is bind or connect. A `path` too long for sun_path is resolved through /proc/self/fd.
UniqueFd OpenSocket(const std::filesystem::path& path, int type,
                    int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  std::string name = path;
  UniqueFd directory;
  if (name.size() >= sizeof address.sun_path) {
    directory = UniqueFd(::open(path.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (!directory) return {};
    name = "/proc/self/fd/" + std::to_string(directory.get()) + "/" + path.filename().string();
  }
  name.copy(address.sun_path, sizeof address.sun_path - 1);
  UniqueFd socket(::socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket || attach(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
    return {};
  }
  return socket;
}

}  // namespace

UniqueFd ListenOnSocket(const std::filesystem::path& path, int type) {
  // Bound under a temporary name, so that `path` never has the mode that the umask gives it.
  const std::filesystem::path temporary_path = path.string() + ".new";
  ::unlink(temporary_path.c_str());
  UniqueFd socket = OpenSocket(temporary_path, type, ::bind);
  if (!socket || ::chmod(temporary_path.c_str(), 0666) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0 ||
      ::rename(temporary_path.c_str(), path.c_str()) != 0) {
    ThrowErrno("cannot listen on " + path.string());
  }
  return socket;
}

UniqueFd ConnectToSocket(const std::filesystem::path& path, int type) {
  return OpenSocket(path, type, ::connect);
}

bool SendPacket(int socket, std::span<const std::byte> packet, std::span<const int> fds) {
  iovec data{const_cast<std::byte*>(packet.data()), packet.size()};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  ControlBuffer control;
  if (!fds.empty()) {
    message.msg_control = control.bytes.data();
    message.msg_controllen = CMSG_SPACE(fds.size_bytes());
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(fds.size_bytes());
    std::memcpy(CMSG_DATA(header), fds.data(), fds.size_bytes());
  }
  return ::sendmsg(socket, &message, MSG_NOSIGNAL) == static_cast<ssize_t>(packet.size());
}

ssize_t ReceivePacket(int socket, std::span<std::byte> packet, std::vector<UniqueFd>& fds) {
  iovec data{packet.data(), packet.size()};
  ControlBuffer control;
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.bytes.data(),
                 .msg_controllen = control.bytes.size()};
  const ssize_t size = ::recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
  if (size < 0) return size;
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr;
       header = CMSG_NXTHDR(&message, header)) {
    if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS) continue;
    for (std::size_t offset = 0; CMSG_LEN(offset) < header->cmsg_len; offset += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(header) + offset, sizeof fd);
      fds.emplace_back(fd);
    }
  }
  return size;
}

}  // namespace larder
