// Computes a greeting once for all processes, and counts how often it was requested.
//
//   cc greeting.c -o greeting $(pkg-config --cflags --libs larder-c)
//   LARDER_DIR=/tmp/my-cache ./greeting
#include <larder/larder.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

// NOLINTBEGIN(modernize-use-nullptr): this also compiles with Debian 12's GCC, which lacks nullptr.
static int ComposeGreeting(void* context, larder_output* output) {
  char text[64];
  const int size = snprintf(text, sizeof text, "%s from %d", (const char*)context, (int)getpid());
  return larder_output_append(output, text, (size_t)size);
}

static larder_status PrintGreeting(larder_client* cache) {
  const char* counter = "greeting:count";
  int64_t count = 0;
  larder_status status =
      larder_increment(cache, counter, strlen(counter), 1, LARDER_NO_EXPIRY, 0, &count);
  if (status != LARDER_OK) return status;

  const char* key = "greeting:text";
  const larder_compute_options options = {.ttl_ms = 600000};
  larder_value* text = NULL;
  status = larder_get_or_compute(cache, key, strlen(key), ComposeGreeting, "hello", &options, &text,
                                 NULL);
  if (status != LARDER_OK) return status;
  printf("%.*s, call %lld\n", (int)larder_value_size(text), (const char*)larder_value_data(text),
         (long long)count);
  larder_value_free(&text);
  return LARDER_OK;
}

int main(void) {
  larder_client* cache = NULL;
  larder_status status = larder_open(NULL, 0, 0, &cache);
  if (status == LARDER_OK) status = PrintGreeting(cache);
  if (status != LARDER_OK) fprintf(stderr, "greeting: %s\n", larder_last_error());
  larder_close(&cache);
  return status == LARDER_OK ? 0 : 1;
}
// NOLINTEND(modernize-use-nullptr)
