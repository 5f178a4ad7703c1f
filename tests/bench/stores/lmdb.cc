// LMDB on tmpfs, never syncing, with one read transaction that each call renews and resets.
#include <lmdb.h>

#include <stdexcept>

#include "proto/text/format.h"
#include "tests/bench/stores/store.h"
#include "tests/support/temp_dir.h"

namespace larder::bench {
namespace {

// The file is sparse. It must also fit the pages that a descheduled reader keeps from reuse.
constexpr std::size_t kMapSize = std::size_t{64} << 30;
constexpr unsigned kMaxReaders = 1024;

using Environment = std::unique_ptr<MDB_env, decltype(&mdb_env_close)>;
using Transaction = std::unique_ptr<MDB_txn, decltype(&mdb_txn_abort)>;

void CheckLmdbStatus(int status) {
  if (status != MDB_SUCCESS) throw std::runtime_error(mdb_strerror(status));
}

MDB_val ToMdbValue(std::string_view text) { return {text.size(), const_cast<char*>(text.data())}; }

Environment OpenEnvironment(const std::string& dir) {
  MDB_env* created = nullptr;
  CheckLmdbStatus(mdb_env_create(&created));
  Environment environment(created, mdb_env_close);
  CheckLmdbStatus(mdb_env_set_mapsize(created, kMapSize));
  CheckLmdbStatus(mdb_env_set_maxreaders(created, kMaxReaders));
  CheckLmdbStatus(mdb_env_open(created, dir.c_str(), MDB_NOSYNC | MDB_WRITEMAP | MDB_NOTLS, 0600));
  return environment;
}

class LmdbConnection final : public Connection {
 public:
  explicit LmdbConnection(const std::string& dir)
      : environment_(OpenEnvironment(dir)), reader_(BeginTransaction(MDB_RDONLY)) {
    CheckLmdbStatus(mdb_dbi_open(reader_.get(), nullptr, 0, &database_));
    mdb_txn_reset(reader_.get());
  }

  bool Get(std::string_view key, std::string& value) override {
    CheckLmdbStatus(mdb_txn_renew(reader_.get()));
    const bool hit = Read(key, value);
    mdb_txn_reset(reader_.get());
    return hit;
  }

  void GetMany(std::span<const std::string_view> keys, std::vector<Fetched>& results) override {
    CheckLmdbStatus(mdb_txn_renew(reader_.get()));
    for (std::size_t i = 0; i < keys.size(); ++i) results[i].hit = Read(keys[i], results[i].value);
    mdb_txn_reset(reader_.get());
  }

  void Set(std::string_view key, std::string_view value) override { SetMany({{{key, value}}}); }

  void SetMany(std::span<const Entry> entries) override {
    Transaction writer = BeginTransaction(0);
    for (const Entry& entry : entries) {
      MDB_val key = ToMdbValue(entry.key);
      MDB_val value = ToMdbValue(entry.value);
      CheckLmdbStatus(mdb_put(writer.get(), database_, &key, &value, 0));
    }
    CheckLmdbStatus(mdb_txn_commit(writer.release()));
  }

 private:
  Transaction BeginTransaction(unsigned flags) {
    MDB_txn* transaction = nullptr;
    CheckLmdbStatus(mdb_txn_begin(environment_.get(), nullptr, flags, &transaction));
    return {transaction, mdb_txn_abort};
  }

  bool Read(std::string_view key, std::string& value) {
    MDB_val mdb_key = ToMdbValue(key);
    MDB_val mdb_value{};
    const int status = mdb_get(reader_.get(), database_, &mdb_key, &mdb_value);
    if (status == MDB_NOTFOUND) return false;
    CheckLmdbStatus(status);
    value.assign(static_cast<const char*>(mdb_value.mv_data), mdb_value.mv_size);
    return true;
  }

  Environment environment_;
  Transaction reader_;
  MDB_dbi database_ = 0;
};

class LmdbStore final : public Store {
 public:
  std::string GetAddress() const override { return dir_.path(); }

 private:
  test::TempDir dir_{"/dev/shm"};
};

std::string GetLmdbVersion(const std::string& /*program*/) {
  int major = 0;
  int minor = 0;
  int patch = 0;
  mdb_version(&major, &minor, &patch);
  return FormatText("{}.{}.{}", major, minor, patch);
}

}  // namespace

StoreKind MakeLmdbKind() {
  return {.name = "lmdb",
          .version = GetLmdbVersion,
          .start = [](const std::string&, const StoreSettings&) -> std::unique_ptr<Store> {
            return std::make_unique<LmdbStore>();
          },
          .connect = Connect<LmdbConnection>};
}

}  // namespace larder::bench
