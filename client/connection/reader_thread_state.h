#pragma once

#include <cstdint>

#include "proto/base/random.h"

namespace larder {

// The state of a reading thread, shared by all Clients.
class ReaderThreadState {
 public:
  static ReaderThreadState& GetCurrent() {
    if (current.slot_plus_one_ == 0) [[unlikely]] {
      current.ClaimSlot();
    }
    return current;
  }

  // Frees the slots of the threads that do not exist in the child.
  static void AfterForkInChild();

  // The index in Channel::readers. Threads beyond kReaderSlots share slots, and may lose counts.
  std::uint32_t slot() const { return slot_plus_one_ - 1; }
  FastRandom& random() { return random_; }

 private:
  void ClaimSlot();

  [[gnu::tls_model("initial-exec")]] static constinit thread_local ReaderThreadState current;

  std::uint32_t slot_plus_one_ = 0;
  FastRandom random_;
};

}  // namespace larder
