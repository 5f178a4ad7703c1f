#pragma once

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <cstdint>
#include <semaphore>
#include <thread>

#include "daemon/memory/segment_file.h"

namespace larder {

// Makes the kernel change a shared instance id when this daemon exits or crashes, so that readers
// detect it without a system call. The low half is a dedicated thread's robust futex.
class InstanceGuard {
 public:
  // `word` must outlive this object.
  explicit InstanceGuard(std::atomic<std::uint64_t>& word) {
    static_assert(std::endian::native == std::endian::little);
    node_.next = &head_.list;
    head_.list.next = &node_;
    head_.futex_offset = reinterpret_cast<long>(&word) - reinterpret_cast<long>(&node_);
    thread_ = std::jthread([this] {
      ::pthread_setname_np(::pthread_self(), "instance");
      // At this thread's exit, the kernel replaces its id in the word with FUTEX_OWNER_DIED.
      ::syscall(SYS_set_robust_list, &head_, sizeof head_);
      instance_ = GenerateIdentifier() << 32 | static_cast<std::uint32_t>(::gettid());
      started_.release();
      stop_.acquire();
    });
    started_.acquire();
  }

  ~InstanceGuard() { stop_.release(); }

  // The value to store in `word`. Never zero, and its high half is random.
  std::uint64_t instance() const { return instance_; }

 private:
  robust_list_head head_{};
  robust_list node_{};
  std::uint64_t instance_ = 0;
  std::binary_semaphore started_{0};
  std::binary_semaphore stop_{0};
  std::jthread thread_;
};

}  // namespace larder
