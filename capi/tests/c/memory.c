/* Devices, streams, resources, contexts and spilling. */
#define _POSIX_C_SOURCE 200809L
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "support.h"

enum { MIB = 1 << 20 };

static gsh_stream *host, *stream;

/* An allocator of host memory that counts its calls. It is not thread-safe. */
struct heap {
  int live, total, trims, destroyed;
  size_t skew;
  bool is_full;
};

static void *heap_allocate(void *user_data, size_t bytes, void *cuda_stream) {
  struct heap *heap = user_data;
  void *address;
  EXPECT(bytes > 0 && bytes % GSH_ALIGNMENT == 0 && cuda_stream == NULL && !heap->destroyed);
  if (heap->is_full || posix_memalign(&address, GSH_ALIGNMENT, bytes + heap->skew)) return NULL;
  /* Bitmaps are written by flipping the bits that differ, which Valgrind cannot follow. */
  memset(address, 0xA5, bytes + heap->skew);
  heap->live++;
  heap->total++;
  return (char *)address + heap->skew;
}

static void heap_deallocate(void *user_data, void *address, size_t bytes, void *cuda_stream) {
  struct heap *heap = user_data;
  EXPECT(bytes % GSH_ALIGNMENT == 0 && cuda_stream == NULL && !heap->destroyed);
  free((char *)address - heap->skew);
  heap->live--;
}

static void heap_trim(void *user_data) { ((struct heap *)user_data)->trims++; }

static void heap_destroy(void *user_data) {
  struct heap *heap = user_data;
  EXPECT(heap->live == 0);
  heap->destroyed++;
}

static gsh_resource *resource_of(struct heap *heap) {
  gsh_resource_callbacks callbacks = {sizeof callbacks, heap,      heap_allocate,
                                      heap_deallocate,  heap_trim, heap_destroy};
  gsh_resource *resource;
  OK(gsh_resource_new_custom(device, GSH_MEMORY_PAGEABLE, &callbacks, &resource, &error));
  return resource;
}

static void the_library_describes_itself_and_the_machine(void) {
  char version[32];
  sprintf(version, "%d.%d.%d", GSH_VERSION_MAJOR, GSH_VERSION_MINOR, GSH_VERSION_PATCH);
  EXPECT(strcmp(gsh_version(), version) == 0 && gsh_version_number() == GSH_VERSION_NUMBER);
  int64_t ordinal;
  size_t bytes, gpus;
  OK(gsh_device_ordinal(device, &ordinal, &error));
  OK(gsh_device_available_memory(device, &bytes, &error));
  EXPECT(ordinal == (is_gpu ? 0 : -1) && bytes > 0);
  SIZED(gsh_gpu_info, info);
  FAILS(gsh_gpu_get_info(4096, &info, &error), GSH_UNAVAILABLE, "");
  if (!is_gpu) return;
  OK(gsh_gpu_count(&gpus, &error));
  OK(gsh_gpu_get_info(0, &info, &error));
  EXPECT(gpus > 0 && info.name[0] && info.total_memory >= bytes && info.driver_version >= 12020);
}

static void streams_order_copies_by_events(void) {
  gsh_context *context = new_context(0);
  gsh_stream *own, *borrowed = NULL;
  gsh_buffer *buffer;
  gsh_event *event;
  void *address, *handle, *same;
  bool is_complete;
  char bytes[4] = "";
  OK(gsh_context_stream(context, &own, &error));
  OK(gsh_context_allocate(context, 4, &buffer, &error));
  OK(gsh_buffer_address(buffer, &address, &error));
  OK(gsh_stream_fill(own, address, 'x', 4, &error));
  OK(gsh_stream_record(own, &event, &error));
  OK(gsh_stream_wait(stream, event, &error));
  OK(gsh_stream_copy(stream, bytes, address, 3, &error));
  OK(gsh_stream_synchronize(stream, &error));
  EXPECT(strcmp(bytes, "xxx") == 0);
  OK(gsh_event_synchronize(event, &error));
  OK(gsh_event_is_complete(event, &is_complete, &error));
  OK(gsh_event_cuda_handle(event, &handle, &error));
  EXPECT(is_complete && (handle != NULL) == is_gpu);

  OK(gsh_stream_cuda_handle(own, &handle, &error));
  if (is_gpu) {
    OK(gsh_stream_new_borrowed(device, handle, &borrowed, &error));
    OK(gsh_stream_cuda_handle(borrowed, &same, &error));
    EXPECT(handle != NULL && same == handle);
  } else {
    REFUSED(gsh_stream_new_borrowed(device, handle, &borrowed, &error), "needs a GPU");
  }
  gsh_stream_free(borrowed);
  gsh_event_free(event);
  gsh_context_free(context);
  gsh_stream_free(own);
  gsh_buffer_free(buffer);
}

/* Frees the resource. */
static void expect_working(gsh_resource *resource, gsh_memory_kind wanted) {
  gsh_buffer *first, *second;
  gsh_stream *own;
  gsh_memory_kind kinds[2];
  size_t len;
  char bytes[6] = "";
  OK(gsh_resource_kind(resource, &kinds[0], &error));
  OK(gsh_buffer_new(resource, 5, stream, &first, &error));
  OK(gsh_buffer_new(resource, 5, stream, &second, &error));
  gsh_resource_free(resource);
  OK(gsh_buffer_fill(first, '-', &error));
  OK(gsh_buffer_write(second, 0, "abcde", 5, &error));
  OK(gsh_buffer_stream(second, &own, &error));
  OK(gsh_buffer_move_to(first, own, &error));
  OK(gsh_buffer_copy_from(first, 1, second, 2, 3, &error));
  REFUSED(gsh_buffer_copy_from(first, 0, first, 1, 1, &error), "twice");
  REFUSED(gsh_buffer_read(first, 4, 2, bytes, &error), "outside");
  OK(gsh_buffer_read(first, 0, 5, bytes, &error));
  OK(gsh_buffer_kind(first, &kinds[1], &error));
  OK(gsh_buffer_len(first, &len, &error));
  EXPECT(strcmp(bytes, "-cde-") == 0 && len == 5 && kinds[0] == wanted && kinds[1] == wanted);
  gsh_stream_free(own);
  gsh_buffer_free(first);
  gsh_buffer_free(second);
}

static void every_source_of_memory_works(void) {
  gsh_resource *resource;
  struct heap heap = {0};
  expect_working(resource_of(&heap), GSH_MEMORY_PAGEABLE);
  EXPECT(heap.total == 2 && heap.destroyed == 1);
  OK(gsh_resource_new_pageable(&resource, &error));
  expect_working(resource, GSH_MEMORY_PAGEABLE);
  if (!is_gpu) {
    REFUSED(gsh_resource_new_cuda(device, &resource, &error), "needs a GPU");
    return;
  }
  OK(gsh_resource_new_cuda(device, &resource, &error));
  expect_working(resource, GSH_MEMORY_DEVICE);
  OK(gsh_resource_new_cuda_async(device, GSH_NO_LIMIT, &resource, &error));
  expect_working(resource, GSH_MEMORY_DEVICE);
  OK(gsh_resource_new_managed(device, &resource, &error));
  expect_working(resource, GSH_MEMORY_MANAGED);
  OK(gsh_resource_new_pinned(device, &resource, &error));
  expect_working(resource, GSH_MEMORY_PINNED);
}

static void a_pool_is_limited_and_counted(void) {
  struct heap heap = {0};
  gsh_resource *source = resource_of(&heap), *limited, *pool, *counted;
  gsh_budget *budget;
  gsh_reservation *reservation;
  gsh_scope *scope;
  void *early, *late;
  SIZED(gsh_pool_options, options);
  options.initial_size = options.max_size = 2 * MIB;
  OK(gsh_budget_new(GSH_TIER_HOST, 3 * MIB, &budget, &error));
  OK(gsh_resource_new_limited(source, budget, &limited, &error));
  OK(gsh_resource_new_pool(limited, &options, &pool, &error));
  OK(gsh_resource_new_statistics(pool, &counted, &error));
  FAILS(gsh_budget_reserve(budget, 2 * MIB, &reservation, &error), GSH_OUT_OF_MEMORY, "host");
  OK(gsh_budget_reserve(budget, 100, &reservation, &error));
  gsh_reservation_free(reservation);

  OK(gsh_resource_allocate(counted, 1000, host, &early, &error));
  OK(gsh_resource_scope(counted, &scope, &error));
  OK(gsh_resource_allocate(counted, 300, host, &late, &error));
  OK(gsh_resource_deallocate(counted, late, 300, host, &error));
  FAILS(gsh_resource_allocate(counted, 2 * MIB, host, &late, &error), GSH_OUT_OF_MEMORY, "");
  SIZED(gsh_counters, all);
  SIZED(gsh_counters, scoped);
  SIZED(gsh_pool_info, slabs);
  SIZED(gsh_budget_info, held);
  OK(gsh_resource_counters(counted, &all, &error));
  OK(gsh_scope_counters(scope, &scoped, &error));
  OK(gsh_resource_get_pool_info(pool, &slabs, &error));
  OK(gsh_budget_get_info(budget, &held, &error));
  EXPECT(all.current_bytes == 1000 && all.peak_bytes == 1300 && all.total_count == 2);
  EXPECT(scoped.current_count == 0 && scoped.peak_count == 1 && scoped.total_bytes == 300);
  EXPECT(slabs.held_bytes == 2 * MIB && slabs.used_bytes == 1024 && slabs.peak_used_bytes == 1536);
  EXPECT(held.limit == 3 * MIB && held.used == 2 * MIB && held.peak == 2 * MIB + 100);
  REFUSED(gsh_resource_counters(pool, &all, &error), "gsh_resource_new_statistics");
  OK(gsh_resource_deallocate(counted, early, 1000, host, &error));
  OK(gsh_resource_release_unused(limited, &error));
  EXPECT(heap.trims > 0);

  gsh_scope_free(scope);
  gsh_budget_free(budget);
  gsh_resource_free(source);
  gsh_resource_free(limited);
  gsh_resource_free(pool);
  EXPECT(!heap.destroyed);
  gsh_resource_free(counted);
  EXPECT(heap.destroyed == 1);
}

static bool make_room(void *user_data, size_t bytes) {
  ((struct heap *)user_data)->is_full = false;
  return bytes == 700;
}

static void add_bytes(void *sum, void *address, size_t bytes, const char *backtrace) {
  EXPECT(address != NULL && backtrace != NULL);
  *(size_t *)sum += bytes;
}

static void expect_in_file(const char *path, const char *words) {
  char text[1024] = "";
  FILE *file = fopen(path, "r");
  EXPECT(file && fread(text, 1, sizeof text - 1, file) > 0 && strstr(text, words));
  EXPECT(fclose(file) == 0 && unlink(path) == 0);
}

static void wrappers_retry_track_and_log(void) {
  struct heap heap = {.is_full = true};
  gsh_resource *source = resource_of(&heap), *retrying, *tracked, *logged;
  gsh_buffer *buffer;
  size_t live_bytes = 0;
  OK(gsh_resource_new_on_failure(source, make_room, &heap, heap_trim, &retrying, &error));
  OK(gsh_resource_new_leak_tracker(retrying, &tracked, &error));
  FAILS(gsh_resource_new_logged(tracked, "missing/log.csv", &logged, &error), GSH_IO, "missing");
  OK(gsh_resource_new_logged(tracked, "log.csv", &logged, &error));
  OK(gsh_buffer_new(logged, 700, host, &buffer, &error));
  OK(gsh_resource_visit_live(tracked, add_bytes, &live_bytes, &error));
  EXPECT(live_bytes == 700);
  OK(gsh_resource_flush_log(logged, &error));
  expect_in_file("log.csv", ",700,");
  gsh_buffer_free(buffer);

  heap.skew = 8;
  REFUSED(gsh_buffer_new(source, 1, host, &buffer, &error), "multiple of 256");
  gsh_resource_free(source);
  gsh_resource_free(retrying);
  gsh_resource_free(tracked);
  gsh_resource_free(logged);
  EXPECT(heap.trims == 1 && heap.destroyed == 1);
}

static void an_allocator_is_destroyed_after_its_last_result(void) {
  struct heap heap = {0};
  gsh_resource *resource = resource_of(&heap);
  gsh_context *context;
  gsh_shuffler *shuffler;
  SIZED(gsh_context_options, options);
  options.host_resource = resource;
  options.threads = 1;
  options.no_spill_ahead = 1;
  OK(gsh_context_new(device, &options, &context, &error));
  gsh_partitioning rule = by_id(1);
  struct ArrowDeviceArray table = host_rows(0, 100);
  OK(gsh_shuffler_new(context, &schema, &rule, &shuffler, &error));
  OK(gsh_shuffler_insert(shuffler, &schema, &table, &error));
  OK(gsh_shuffler_finish_inserting(shuffler, &error));
  OK(gsh_shuffler_extract(shuffler, 0, GSH_TIER_HOST, &table, &error));
  gsh_resource_free(resource);
  gsh_context_free(context);
  gsh_shuffler_free(shuffler);
  EXPECT(heap.live == 1 && !heap.destroyed);
  expect_rows(NULL, &table, 0, 1, 100);
  EXPECT(heap.destroyed == 1);
}

static void count_spills(void *spills, gsh_log_level level, const char *message) {
  *(int *)spills += level == GSH_LOG_DEBUG && strstr(message, "spilled");
}

static void a_context_spills_to_keep_its_limit(void) {
  SIZED(gsh_context_options, options);
  options.device_limit.text = "4MiB";
  options.host_limit.bytes = 64 * MIB;
  options.disk_limit.text = "0";
  options.device_allocation_log = "device.csv";
  options.threads = 1;
  options.no_spill_ahead = 1;
  options.stream = stream;
  gsh_context *context;
  gsh_buffer *first, *second, *third;
  gsh_spillable *spillable;
  gsh_scope *scope;
  gsh_reservation *reservation;
  gsh_tier tier;
  int spills = 0;
  OK(gsh_context_new(device, &options, &context, &error));
  OK(gsh_context_scope(context, GSH_TIER_DEVICE, &scope, &error));
  OK(gsh_context_allocate(context, 3 * MIB, &first, &error));
  OK(gsh_spillable_new(context, first, &spillable, &error));
  REFUSED(gsh_buffer_fill(first, 0, &error), "was consumed");

  OK(gsh_log_set_callback(GSH_LOG_DEBUG, count_spills, &spills, &error));
  OK(gsh_context_allocate(context, 3 * MIB, &second, &error));
  OK(gsh_spillable_tier(spillable, &tier, &error));
  EXPECT(tier == GSH_TIER_HOST && spills == 1);
  FAILS(gsh_context_allocate(context, 3 * MIB, &third, &error), GSH_OUT_OF_MEMORY, "4");
  FAILS(gsh_spillable_spill(spillable, GSH_TIER_DISK, &error), GSH_OUT_OF_MEMORY, "disk");
  gsh_buffer_free(second);
  OK(gsh_spillable_unspill(spillable, &error));
  OK(gsh_log_set_callback(GSH_LOG_INFO, count_spills, &spills, &error));
  OK(gsh_context_allocate(context, 3 * MIB, &second, &error));
  OK(gsh_log_set_callback(0, NULL, NULL, &error));
  EXPECT(spills == 1);
  gsh_buffer_free(second);

  SIZED(gsh_usage, usage);
  SIZED(gsh_counters, counters);
  SIZED(gsh_counters, scoped);
  SIZED(gsh_context_info, info);
  OK(gsh_context_usage(context, GSH_TIER_HOST, &usage, &error));
  EXPECT(usage.limit == 64 * MIB && usage.spilled_bytes == 6 * MIB);
  OK(gsh_context_release_unused(context, &error));
  OK(gsh_context_usage(context, GSH_TIER_DEVICE, &usage, &error));
  EXPECT(usage.held_bytes == 0 && usage.peak_held_bytes >= 3 * MIB && usage.limit == 4 * MIB);
  OK(gsh_context_counters(context, GSH_TIER_DEVICE, &counters, &error));
  OK(gsh_scope_counters(scope, &scoped, &error));
  EXPECT(counters.total_count == 4 && scoped.peak_bytes == 3 * MIB);
  OK(gsh_context_get_info(context, &info, &error));
  EXPECT(info.device_capacity == 4 * MIB && info.threads == 1 && !info.has_pinned_pool);
  FAILS(gsh_context_reserve_host(context, 65 * MIB, &reservation, &error), GSH_OUT_OF_MEMORY, "");
  OK(gsh_context_flush_logs(context, &error));
  expect_in_file("device.csv", ",3145728,");

  gsh_device *same;
  gsh_resource *shared;
  int64_t ordinal;
  OK(gsh_context_device(context, &same, &error));
  OK(gsh_device_ordinal(same, &ordinal, &error));
  EXPECT(ordinal == (is_gpu ? 0 : -1));
  OK(gsh_context_shared_resource(context, &shared, &error));
  expect_working(shared, is_gpu ? GSH_MEMORY_DEVICE : GSH_MEMORY_PAGEABLE);
  gsh_device_free(same);
  gsh_buffer_free(first);
  gsh_scope_free(scope);
  gsh_spillable_free(spillable);
  gsh_context_free(context);
}

static void spilled_bytes_can_be_reached_on_the_device(void) {
  gsh_context *context = new_context(0);
  gsh_spillable *spillable = spillable_of(context, "abcdefgh"), *written;
  gsh_resident *resident;
  gsh_stream *own;
  gsh_buffer *target, *copy;
  const void *address;
  void *on_host;
  char bytes[4] = "";
  OK(gsh_spillable_keep_resident(spillable, &resident, &error));
  EXPECT(resident != NULL);
  gsh_resident_free(resident);
  OK(gsh_spillable_spill(spillable, GSH_TIER_DISK, &error));
  OK(gsh_spillable_keep_resident(spillable, &resident, &error));
  EXPECT(resident == NULL);

  gsh_spillable_range ranges[] = {{spillable, 0, 2}, {spillable, 4, 3}};
  OK(gsh_context_stream(context, &own, &error));
  OK(gsh_context_fetch(context, ranges, 2, &resident, &error));
  REFUSED(gsh_resident_address(resident, 2, &address, &error), "no item 2");
  OK(gsh_resident_address(resident, 1, &address, &error));
  OK(gsh_stream_copy(own, bytes, address, 3, &error));
  gsh_resident_free(resident);
  OK(gsh_stream_synchronize(own, &error));
  EXPECT(strcmp(bytes, "efg") == 0);

  OK(gsh_context_allocate(context, 4, &target, &error));
  OK(gsh_spillable_copy_to(spillable, 2, 4, target, &error));
  OK(gsh_context_download(context, target, 1, 3, &copy, &error));
  OK(gsh_buffer_address(copy, &on_host, &error));
  EXPECT(memcmp(on_host, "def", 3) == 0);

  gsh_spill_writer *writer;
  OK(gsh_spill_writer_new(context, 4, &writer, &error));
  REFUSED(gsh_spill_writer_finish(writer, &written, &error), "4 bytes are still");
  OK(gsh_spill_writer_append(writer, target, 4, &error));
  OK(gsh_spill_writer_finish(writer, &written, &error));
  expect_text(written, "cdef");
  expect_text(spillable, "abcdefgh");
  gsh_buffer_free(copy);

  OK(gsh_context_allocate_host(context, 1, &copy, &error));
  if (is_gpu) REFUSED(gsh_spillable_new(context, copy, &written, &error), "context's stream");
  OK(gsh_buffer_fill(copy, 0, &error));
  gsh_spill_writer_free(writer);
  gsh_buffer_free(copy);
  gsh_buffer_free(target);
  gsh_stream_free(own);
  gsh_context_free(context);
}

struct store {
  char bytes[1 << 16];
  int failure, discards, destroyed;
};

static int store_write(void *user_data, uint64_t offset, const void *bytes, size_t len) {
  struct store *store = user_data;
  EXPECT(offset + len <= sizeof store->bytes);
  memcpy(store->bytes + offset, bytes, len);
  return store->failure;
}

static int store_read(void *user_data, uint64_t offset, void *out, size_t len) {
  memcpy(out, ((struct store *)user_data)->bytes + offset, len);
  return 0;
}

static void store_discard(void *user_data, uint64_t offset, uint64_t len) {
  EXPECT(offset + len <= 1 << 16);
  ((struct store *)user_data)->discards++;
}

static void store_destroy(void *user_data) { ((struct store *)user_data)->destroyed++; }

static void a_context_spills_to_the_callers_storage(void) {
  struct store store = {.failure = EIO};
  gsh_spill_storage_callbacks callbacks = {sizeof callbacks, &store,        store_write,
                                           store_read,       store_discard, store_destroy};
  gsh_spill_storage *storage;
  gsh_context *context;
  gsh_spillable *spillable;
  OK(gsh_spill_storage_new(&callbacks, &storage, &error));
  SIZED(gsh_context_options, options);
  options.spill_storage = storage;
  OK(gsh_context_new(device, &options, &context, &error));
  gsh_spill_storage_free(storage);
  OK(gsh_spillable_new_on_host(context, "kept", 4, &spillable, &error));
  FAILS(gsh_spillable_spill(spillable, GSH_TIER_DISK, &error), GSH_IO, strerror(EIO));
  memset(&store, 0, sizeof store);
  OK(gsh_spillable_spill(spillable, GSH_TIER_DISK, &error));
  EXPECT(memcmp(store.bytes, "kept", 4) == 0);
  expect_text(spillable, "kept");
  gsh_context_free(context);
  EXPECT(store.discards > 0 && store.destroyed == 1);
}

static void other_streams_allocate_within_the_limit(void) {
  gsh_context *limited = new_context(4 << 20);
  gsh_stream *other;
  gsh_buffer *first, *second;
  OK(gsh_stream_new(device, &other, &error));
  OK(gsh_context_allocate_on(limited, 3 << 20, other, &first, &error));
  FAILS(gsh_context_allocate_on(limited, 3 << 20, other, &second, &error), GSH_OUT_OF_MEMORY, "");
  OK(gsh_device_synchronize(device, &error));
  gsh_buffer_free(first);
  gsh_stream_free(other);
  gsh_context_free(limited);
}

void run_tests(void) {
  other_streams_allocate_within_the_limit();
  gsh_device *cpu;
  OK(gsh_device_new_cpu(&cpu, &error));
  OK(gsh_stream_new(cpu, &host, &error));
  OK(gsh_stream_new(device, &stream, &error));
  the_library_describes_itself_and_the_machine();
  streams_order_copies_by_events();
  every_source_of_memory_works();
  a_pool_is_limited_and_counted();
  wrappers_retry_track_and_log();
  an_allocator_is_destroyed_after_its_last_result();
  a_context_spills_to_keep_its_limit();
  spilled_bytes_can_be_reached_on_the_device();
  a_context_spills_to_the_callers_storage();
  gsh_stream_free(stream);
  gsh_stream_free(host);
  gsh_device_free(cpu);
}
