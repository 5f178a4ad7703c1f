#pragma once

#include <chrono>
#include <future>

namespace larder {

// Whether a thread runs a task within `timeout`. `post_task` queues a move-only task for it.
bool CheckThreadLiveness(auto post_task, std::chrono::milliseconds timeout) {
  std::packaged_task<void()> task([] {});
  const std::future<void> done = task.get_future();
  post_task([task = std::move(task)] mutable { task(); });
  return done.wait_for(timeout) == std::future_status::ready;
}

}  // namespace larder
