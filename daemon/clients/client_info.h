#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include "daemon/clients/permissions.h"

namespace larder {

// A value that one thread at a time changes and any thread reads. It orders no other memory.
template <typename T>
class RelaxedValue {
 public:
  RelaxedValue(T value = {}) : value_(value) {}  // NOLINT(google-explicit-constructor)
  RelaxedValue(const RelaxedValue& other) : value_(other) {}
  RelaxedValue& operator=(
      const RelaxedValue& other) {  // NOLINT(bugprone-unhandled-self-assignment)
    value_.store(other, std::memory_order_relaxed);
    return *this;
  }
  // NOLINTNEXTLINE(google-explicit-constructor)
  operator T() const { return value_.load(std::memory_order_relaxed); }
  void operator+=(T amount) { *this = *this + amount; }

 private:
  std::atomic<T> value_;
};

// Hits and misses are the client's own report.
struct ClientInfo {
  std::uint64_t id = 0;
  Peer peer;
  RelaxedValue<bool> may_write;
  std::chrono::seconds connected_for{};  // Set by ClientRegistry::ListClients.
  RelaxedValue<std::uint64_t> hits;
  RelaxedValue<std::uint64_t> misses;
  RelaxedValue<std::uint64_t> writes;
};

}  // namespace larder
