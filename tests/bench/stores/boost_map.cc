// A typical in-house cache: a hash map in a managed segment, under one process-shared mutex.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <boost/interprocess/allocators/allocator.hpp>
#include <boost/interprocess/containers/string.hpp>
#include <boost/interprocess/managed_mapped_file.hpp>
#include <boost/interprocess/sync/interprocess_mutex.hpp>
#include <boost/unordered_map.hpp>
#include <boost/version.hpp>
#include <mutex>

#include "proto/text/format.h"
#include "tests/bench/stores/store.h"
#include "tests/support/temp_dir.h"

namespace larder::bench {
namespace {

namespace ipc = boost::interprocess;

template <typename T>
using Allocator = ipc::allocator<T, ipc::managed_mapped_file::segment_manager>;
using SharedString = ipc::basic_string<char, std::char_traits<char>, Allocator<char>>;

std::string_view ToStringView(const SharedString& text) { return {text.data(), text.size()}; }
std::string_view ToStringView(std::string_view text) { return text; }

// Both are transparent, so that a lookup constructs no SharedString.
struct Hash {
  using is_transparent = void;
  std::size_t operator()(const auto& key) const { return XXH3_64bits(key.data(), key.size()); }
};
struct Equal {
  using is_transparent = void;
  bool operator()(const auto& left, const auto& right) const {
    return ToStringView(left) == ToStringView(right);
  }
};

struct SharedMap {
  explicit SharedMap(const Allocator<char>& allocator) : map(allocator) {}

  ipc::interprocess_mutex mutex;
  boost::unordered_map<SharedString, SharedString, Hash, Equal,
                       Allocator<std::pair<const SharedString, SharedString>>>
      map;
};

class BoostMapConnection final : public Connection {
 public:
  explicit BoostMapConnection(const std::string& file)
      : segment_(ipc::open_only, file.c_str()),
        shared_(segment_.find_or_construct<SharedMap>("map")(segment_.get_segment_manager())) {}

  bool Get(std::string_view key, std::string& value) override {
    const std::lock_guard lock(shared_->mutex);
    return Read(key, value);
  }

  void GetMany(std::span<const std::string_view> keys, std::vector<Fetched>& results) override {
    const std::lock_guard lock(shared_->mutex);
    for (std::size_t i = 0; i < keys.size(); ++i) results[i].hit = Read(keys[i], results[i].value);
  }

  void Set(std::string_view key, std::string_view value) override { SetMany({{{key, value}}}); }

  void SetMany(std::span<const Entry> entries) override {
    const std::lock_guard lock(shared_->mutex);
    for (const auto& [key, value] : entries) {
      if (const auto found = shared_->map.find(key); found != shared_->map.end()) {
        found->second.assign(value.data(), value.size());
      } else {
        shared_->map.emplace(CopyToSegment(key), CopyToSegment(value));
      }
    }
  }

 private:
  bool Read(std::string_view key, std::string& value) const {
    const auto found = shared_->map.find(key);
    if (found == shared_->map.end()) return false;
    value = ToStringView(found->second);
    return true;
  }

  SharedString CopyToSegment(std::string_view text) const {
    return {text.data(), text.size(), segment_.get_segment_manager()};
  }

  ipc::managed_mapped_file segment_;
  SharedMap* shared_;
};

class BoostMapStore final : public Store {
 public:
  explicit BoostMapStore(const StoreSettings& settings) {
    const ipc::managed_mapped_file segment(ipc::create_only, file_.c_str(), settings.memory);
  }

  std::string GetAddress() const override { return file_; }

 private:
  test::TempDir dir_{"/dev/shm"};
  std::string file_ = dir_.path() / "segment";
};

}  // namespace

StoreKind MakeBoostMapKind() {
  return {.name = "boost",
          .version =
              [](const std::string&) {
                return FormatText("{}.{}", BOOST_VERSION / 100'000, BOOST_VERSION / 100 % 1000);
              },
          .start = [](const std::string&, const StoreSettings& settings) -> std::unique_ptr<Store> {
            return std::make_unique<BoostMapStore>(settings);
          },
          .connect = Connect<BoostMapConnection>};
}

}  // namespace larder::bench
