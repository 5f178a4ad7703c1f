#pragma once

#include <larder/client.h>

#include "client/connection/connection.h"

namespace larder {

class Client::State {
 public:
  State(std::filesystem::path dir, const OpenOptions& options)
      : connection(std::move(dir), options) {}

  Connection connection;
};

// For the C API, which inlines the read as Client::Get does.
struct ClientInternals {
  static Connection& GetConnection(const Client& client) { return client.state_->connection; }
};

}  // namespace larder
