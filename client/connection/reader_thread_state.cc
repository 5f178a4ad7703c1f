#include "client/connection/reader_thread_state.h"

#include <pthread.h>

#include <array>
#include <atomic>

#include "proto/base/clock.h"
#include "proto/ipc/channel.h"

namespace larder {
namespace {

// The acquire exchange that claims a slot pairs with the release store of its previous owner.
constinit std::array<std::atomic<bool>, kReaderSlots> slot_taken{};

// A thread_local destructor would allocate, and so perhaps enter the kernel, on the first read.
pthread_key_t exit_key;

[[gnu::constructor(101)]] void CreateExitKey() {
  ::pthread_key_create(&exit_key, [](void* taken) {
    static_cast<std::atomic<bool>*>(taken)->store(false, std::memory_order_release);
  });
}

}  // namespace

constinit thread_local ReaderThreadState ReaderThreadState::current;

void ReaderThreadState::ClaimSlot() {
  random_ = FastRandom(ReadClockNs());
  for (std::uint32_t slot = 0; slot < kReaderSlots; ++slot) {
    if (!slot_taken[slot].exchange(true, std::memory_order_acquire)) {
      ::pthread_setspecific(exit_key, &slot_taken[slot]);
      slot_plus_one_ = slot + 1;
      return;
    }
  }
  slot_plus_one_ = random_.NextBelow(kReaderSlots) + 1;
}

void ReaderThreadState::AfterForkInChild() {
  for (std::uint32_t slot = 0; slot < kReaderSlots; ++slot) {
    slot_taken[slot].store(slot + 1 == current.slot_plus_one_, std::memory_order_relaxed);
  }
  current.random_ = FastRandom(ReadClockNs());
}

}  // namespace larder
