// The C API of Larder, in liblarder-c.so.1 (pkg-config larder-c, CMake target larder::c).
//
// The ABI is stable: no function, structure or number below will change. Later releases only add.
//
// Keys (up to 65,535 bytes) and values (up to 512 MiB) are binary, and a pointer may be null when
// its size is 0. A result pointer may be null unless it receives a handle. Times are milliseconds.
// Invalid input returns LARDER_INVALID_ARGUMENT or LARDER_TOO_LARGE, and changes nothing.
//
// A client is thread-safe, starts no threads, stays usable in both processes after fork, and
// reconnects automatically. Reads take no lock and continue while the daemon is down.
#ifndef LARDER_LARDER_H
#define LARDER_LARDER_H

// NOLINTBEGIN(readability-identifier-naming, modernize-*): this is C.
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef int32_t larder_status;
enum {
  LARDER_OK = 0,
  LARDER_INVALID_ARGUMENT = 1,
  LARDER_NOT_FOUND = 2,          // A miss, or the write needs a key that is absent.
  LARDER_EXISTS = 3,             // The write needs the key absent.
  LARDER_CONFLICT = 4,           // The entry was written after its token was read.
  LARDER_NOT_AN_INTEGER = 5,     // The stored value is not a decimal 64-bit integer.
  LARDER_OVERFLOW = 6,           // The sum does not fit a 64-bit integer.
  LARDER_TOO_LARGE = 7,          // The key or value can never fit.
  LARDER_CACHE_FULL = 8,         // The eviction policy cannot free enough memory.
  LARDER_PERMISSION_DENIED = 9,  // This user or this client lacks the permission.
  LARDER_UNAVAILABLE = 10,       // No daemon accepted the request within the timeout.
  LARDER_OUTCOME_UNKNOWN = 11,   // The daemon died or stalled: applied fully or not at all.
  LARDER_INCOMPATIBLE = 12,      // The daemon uses another layout version.
  LARDER_LOADER_FAILED = 13,
  LARDER_BUFFER_TOO_SMALL = 14,
  LARDER_SYSTEM_ERROR = 15,  // This process ran out of memory or descriptors.
  // These three apply only to keys that the daemon mirrors from Redis. Reads return them too.
  LARDER_UPSTREAM_FAILED = 16,  // It is unreachable, or rejected the credentials or the command.
  LARDER_WRONG_TYPE = 17,       // The upstream key is not a string.
  LARDER_UNSUPPORTED = 18,      // The operation would affect this host only.
};

// The cause and remedy of this thread's last status other than LARDER_OK. Never null, and valid
// until the thread's next call.
const char* larder_last_error(void);
// The library's release, such as "0.1.0".
const char* larder_version(void);

// Connecting

typedef struct larder_client larder_client;
enum {
  LARDER_OPEN_READ_ONLY = 1,
  // Opening succeeds without a daemon. Reads miss until one starts, and writes fail immediately.
  LARDER_OPEN_DAEMON_OPTIONAL = 2,
};

// A null or empty `dir` means $LARDER_DIR, or else /run/larder. `timeout_ms` limits each wait for
// the daemon; 0 means 2 seconds. On failure `*client` is null.
larder_status larder_open(const char* dir, uint32_t flags, int64_t timeout_ms,
                          larder_client** client);
// Frees the client, which no thread may be using, and sets `*client` to null, so that a later call
// with it is an error and a second close does nothing.
void larder_close(larder_client** client);

// Reading. Absent and expired keys both give LARDER_NOT_FOUND.

// Copies the value into `buffer`. `*size` is its size, also with LARDER_BUFFER_TOO_SMALL, and 0 on
// a miss. With any status but LARDER_OK the buffer's contents are unspecified.
larder_status larder_get(const larder_client* client, const void* key, size_t key_size,
                         void* buffer, size_t capacity, size_t* size);

typedef struct larder_read {
  const void* key;
  size_t key_size;
  void* buffer;
  size_t capacity;
  size_t size;           // Out.
  larder_status status;  // Out: as from larder_get.
} larder_read;

// larder_get for each, with their memory accesses overlapped. The batch is not a snapshot.
larder_status larder_get_many(const larder_client* client, larder_read* reads, size_t count);

// An immutable value, valid until it is freed, independent of the key, the client and the daemon. A
// function that fails to create one sets `*value` to null.
typedef struct larder_value larder_value;
const void* larder_value_data(const larder_value* value);
size_t larder_value_size(const larder_value* value);
// Sets `*value` to null.
void larder_value_free(larder_value** value);

// A value of any size, aligned to 64 bytes. Above 64 KiB it is not copied but pinned in the cache.
larder_status larder_view(const larder_client* client, const void* key, size_t key_size,
                          larder_value** value);
// A copy of the value, with the token that larder_compare_and_swap needs.
larder_status larder_get_with_token(const larder_client* client, const void* key, size_t key_size,
                                    larder_value** value, uint64_t* token);

// As a TTL, given or reported: the entry never expires.
enum { LARDER_NO_EXPIRY = 0 };

// These three do not count as accesses for eviction.
larder_status larder_exists(const larder_client* client, const void* key, size_t key_size);
larder_status larder_ttl(const larder_client* client, const void* key, size_t key_size,
                         int64_t* ttl_ms);
// Calls `visit`, which may use the client, for keys that start with `prefix` while it returns 0.
typedef int (*larder_visitor)(void* context, const void* key, size_t key_size);
larder_status larder_scan(const larder_client* client, const void* prefix, size_t prefix_size,
                          larder_visitor visit, void* context);

// Writing. A write returns once every process can see it.

enum {
  LARDER_IF_ABSENT = 1,   // Otherwise LARDER_EXISTS.
  LARDER_IF_PRESENT = 2,  // Otherwise LARDER_NOT_FOUND.
  LARDER_KEEP_TTL = 4,    // An existing entry keeps its deadline.
};

larder_status larder_set(larder_client* client, const void* key, size_t key_size, const void* value,
                         size_t value_size, int64_t ttl_ms, uint32_t flags);
// Sets, unless the key was written or removed since `token` was read. Takes LARDER_KEEP_TTL.
larder_status larder_compare_and_swap(larder_client* client, const void* key, size_t key_size,
                                      const void* value, size_t value_size, uint64_t token,
                                      int64_t ttl_ms, uint32_t flags);
// LARDER_NOT_FOUND if there was nothing to delete.
larder_status larder_delete(larder_client* client, const void* key, size_t key_size);
// Once it returns, no older key that starts with `prefix` is readable.
larder_status larder_delete_prefix(larder_client* client, const void* prefix, size_t prefix_size,
                                   uint64_t* deleted);
// Adds to a value held as decimal text. An absent key counts as 0 and gets `ttl_ms`, unless `flags`
// is LARDER_IF_PRESENT.
larder_status larder_increment(larder_client* client, const void* key, size_t key_size,
                               int64_t delta, int64_t ttl_ms, uint32_t flags, int64_t* sum);
// Gives a present key a new TTL, or LARDER_NO_EXPIRY.
larder_status larder_touch(larder_client* client, const void* key, size_t key_size, int64_t ttl_ms);

enum {
  LARDER_WRITE_SET = 0,
  LARDER_WRITE_COMPARE_AND_SWAP = 1,
  LARDER_WRITE_DELETE = 2,
  LARDER_WRITE_INCREMENT = 3,
  LARDER_WRITE_TOUCH = 4,
};

// The arguments of one of the functions above. Set the fields that it does not take to 0.
typedef struct larder_write {
  uint32_t kind;
  uint32_t flags;
  const void* key;
  size_t key_size;
  const void* value;
  size_t value_size;
  int64_t ttl_ms;
  int64_t delta;
  uint64_t token;
  int64_t sum;           // Out.
  larder_status status;  // Out.
} larder_write;

// Applies the writes in order, sharing round trips. Each succeeds or fails independently, and the
// result is the first status that is not LARDER_OK. If one is malformed, none is applied.
larder_status larder_apply(larder_client* client, larder_write* writes, size_t count);

// Sends a copy of `write` to the daemon without waiting for its result.
larder_status larder_post(larder_client* client, const larder_write* write);
// Waits for all posted writes, and returns the status of the first that failed since the last
// flush. `report`, if not null, is called for the first 1,024 failures.
typedef void (*larder_failure_visitor)(void* context, const void* key, size_t key_size,
                                       larder_status status);
larder_status larder_flush(larder_client* client, larder_failure_visitor report, void* context);

// Computing a missing value once

typedef struct larder_compute_options {
  int64_t ttl_ms;
  int64_t grace_ms;       // For this long after the TTL, waiters get the old value instead.
  int64_t time_limit_ms;  // How long others wait for the loader; 0 means 30 seconds.
  double ttl_jitter;      // Shortens the TTL at random by up to this fraction, below 1.
} larder_compute_options;

// A loader builds its value with larder_output_append and returns 0, or fails with any other
// number.
typedef struct larder_output larder_output;
typedef int (*larder_loader)(void* context, larder_output* output);
larder_status larder_output_append(larder_output* output, const void* bytes, size_t size);

// Gets the value of `key`. On a miss one caller among all processes runs its `loader`, and the
// others wait. If it fails, dies or exceeds `time_limit_ms`, another takes over. `options` may be
// null. `*store_status` is the result of storing a computed value, which is valid in either case.
larder_status larder_get_or_compute(larder_client* client, const void* key, size_t key_size,
                                    larder_loader loader, void* context,
                                    const larder_compute_options* options, larder_value** value,
                                    larder_status* store_status);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
// NOLINTEND(readability-identifier-naming, modernize-*)

#endif
