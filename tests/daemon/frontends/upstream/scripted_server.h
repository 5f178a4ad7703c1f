#pragma once

#include <string>
#include <string_view>

#include "proto/base/unique_fd.h"
#include "tests/support/temp_dir.h"

namespace larder::test {

// A fake upstream for testing rare message orders. Each method throws on timeout.
class ScriptedServer {
 public:
  ScriptedServer();

  const std::string& socket() const { return socket_; }
  std::string url() const { return "unix://" + socket_; }

  void Accept();
  void AcceptAndHandshake();
  // Accepts the write connection and reads it through `text`. Other methods do not use it.
  void AcceptWriteAndReadUntil(std::string_view text);
  // Discards input up to and including `text`.
  void ReadUntil(std::string_view text);
  void Send(std::string_view bytes);
  void Disconnect() { connection_.Reset(); }

 private:
  TempDir dir_;
  std::string socket_ = dir_.path() / "scripted.sock";
  UniqueFd listener_;
  UniqueFd connection_;
  UniqueFd write_connection_;
  std::string received_;
};

}  // namespace larder::test
