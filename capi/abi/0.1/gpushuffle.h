/* The header of version 0.1, without its manual. It never changes. */

#ifndef GPUSHUFFLE_H
#define GPUSHUFFLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Arrow's C interfaces, under Arrow's own guards: https://arrow.apache.org/docs/format/ */

#ifndef ARROW_C_DATA_INTERFACE
#define ARROW_C_DATA_INTERFACE

/* The bits of a schema's flags. */
#define ARROW_FLAG_DICTIONARY_ORDERED 1
#define ARROW_FLAG_NULLABLE 2
#define ARROW_FLAG_MAP_KEYS_SORTED 4

/* A type, with its name and metadata. */
struct ArrowSchema {
  const char *format;
  const char *name;
  const char *metadata;
  int64_t flags;
  int64_t n_children;
  struct ArrowSchema **children;
  struct ArrowSchema *dictionary;
  void (*release)(struct ArrowSchema *);
  void *private_data;
};

/* The buffers of an array. It is released if `release` is null. */
struct ArrowArray {
  int64_t length;
  int64_t null_count;
  int64_t offset;
  int64_t n_buffers;
  int64_t n_children;
  const void **buffers;
  struct ArrowArray **children;
  struct ArrowArray *dictionary;
  void (*release)(struct ArrowArray *);
  void *private_data;
};

/* Arrow's abi.h has these under the same guard, so they would be lost if it came second. */
#define ARROW_STATISTICS_KEY_AVERAGE_BYTE_WIDTH_EXACT "ARROW:average_byte_width:exact"
#define ARROW_STATISTICS_KEY_AVERAGE_BYTE_WIDTH_APPROXIMATE "ARROW:average_byte_width:approximate"
#define ARROW_STATISTICS_KEY_DISTINCT_COUNT_EXACT "ARROW:distinct_count:exact"
#define ARROW_STATISTICS_KEY_DISTINCT_COUNT_APPROXIMATE "ARROW:distinct_count:approximate"
#define ARROW_STATISTICS_KEY_MAX_BYTE_WIDTH_EXACT "ARROW:max_byte_width:exact"
#define ARROW_STATISTICS_KEY_MAX_BYTE_WIDTH_APPROXIMATE "ARROW:max_byte_width:approximate"
#define ARROW_STATISTICS_KEY_MAX_VALUE_EXACT "ARROW:max_value:exact"
#define ARROW_STATISTICS_KEY_MAX_VALUE_APPROXIMATE "ARROW:max_value:approximate"
#define ARROW_STATISTICS_KEY_MIN_VALUE_EXACT "ARROW:min_value:exact"
#define ARROW_STATISTICS_KEY_MIN_VALUE_APPROXIMATE "ARROW:min_value:approximate"
#define ARROW_STATISTICS_KEY_NULL_COUNT_EXACT "ARROW:null_count:exact"
#define ARROW_STATISTICS_KEY_NULL_COUNT_APPROXIMATE "ARROW:null_count:approximate"
#define ARROW_STATISTICS_KEY_ROW_COUNT_EXACT "ARROW:row_count:exact"
#define ARROW_STATISTICS_KEY_ROW_COUNT_APPROXIMATE "ARROW:row_count:approximate"

#endif /* ARROW_C_DATA_INTERFACE */

#ifndef ARROW_C_DEVICE_DATA_INTERFACE
#define ARROW_C_DEVICE_DATA_INTERFACE

/* The kind of memory that buffers are in. gpushuffle takes the CPU's and CUDA's three. */
typedef int32_t ArrowDeviceType;
#define ARROW_DEVICE_CPU 1
#define ARROW_DEVICE_CUDA 2
#define ARROW_DEVICE_CUDA_HOST 3
#define ARROW_DEVICE_OPENCL 4
#define ARROW_DEVICE_VULKAN 7
#define ARROW_DEVICE_METAL 8
#define ARROW_DEVICE_VPI 9
#define ARROW_DEVICE_ROCM 10
#define ARROW_DEVICE_ROCM_HOST 11
#define ARROW_DEVICE_EXT_DEV 12
#define ARROW_DEVICE_CUDA_MANAGED 13
#define ARROW_DEVICE_ONEAPI 14
#define ARROW_DEVICE_WEBGPU 15
#define ARROW_DEVICE_HEXAGON 16

/* An array and where it is. For CUDA, `sync_event` is null or points to a cudaEvent_t. */
struct ArrowDeviceArray {
  struct ArrowArray array;
  int64_t device_id;
  ArrowDeviceType device_type;
  void *sync_event;
  int64_t reserved[3];
};

#endif /* ARROW_C_DEVICE_DATA_INTERFACE */

#ifndef ARROW_C_STREAM_INTERFACE
#define ARROW_C_STREAM_INTERFACE

/* Arrays of one schema in host memory. A released array marks the end. */
struct ArrowArrayStream {
  int (*get_schema)(struct ArrowArrayStream *, struct ArrowSchema *out);
  int (*get_next)(struct ArrowArrayStream *, struct ArrowArray *out);
  const char *(*get_last_error)(struct ArrowArrayStream *);
  void (*release)(struct ArrowArrayStream *);
  void *private_data;
};

#endif /* ARROW_C_STREAM_INTERFACE */

#ifndef ARROW_C_DEVICE_STREAM_INTERFACE
#define ARROW_C_DEVICE_STREAM_INTERFACE

/* The same for arrays in one kind of memory. */
struct ArrowDeviceArrayStream {
  ArrowDeviceType device_type;
  int (*get_schema)(struct ArrowDeviceArrayStream *, struct ArrowSchema *out);
  int (*get_next)(struct ArrowDeviceArrayStream *, struct ArrowDeviceArray *out);
  const char *(*get_last_error)(struct ArrowDeviceArrayStream *);
  void (*release)(struct ArrowDeviceArrayStream *);
  void *private_data;
};

#endif /* ARROW_C_DEVICE_STREAM_INTERFACE */
#define GSH_VERSION_MAJOR 0
#define GSH_VERSION_MINOR 1
#define GSH_VERSION_PATCH 0
#define GSH_VERSION_NUMBER (((GSH_VERSION_MAJOR * 1000000) + (GSH_VERSION_MINOR * 1000)) + GSH_VERSION_PATCH)
#define GSH_ALIGNMENT 256
#define GSH_NO_LIMIT UINT64_MAX
#define GSH_SPILL_PIECE_MULTIPLE 8192
#define GSH_MAX_PARTITIONS 1048576
#define GSH_MAX_RANKS 4096
typedef struct gsh_backlog gsh_backlog;
typedef struct gsh_budget gsh_budget;
typedef struct gsh_buffer gsh_buffer;
typedef struct gsh_byte_shuffler gsh_byte_shuffler;
typedef struct gsh_bytes gsh_bytes;
typedef struct gsh_communicator gsh_communicator;
typedef struct gsh_context gsh_context;
typedef struct gsh_device gsh_device;
typedef struct gsh_error gsh_error;
typedef struct gsh_event gsh_event;
typedef struct gsh_exchange gsh_exchange;
typedef struct gsh_launch gsh_launch;
typedef struct gsh_message_list gsh_message_list;
typedef struct gsh_packed gsh_packed;
typedef struct gsh_packed_list gsh_packed_list;
typedef struct gsh_packing gsh_packing;
typedef struct gsh_parcel_list gsh_parcel_list;
typedef struct gsh_part gsh_part;
typedef struct gsh_part_list gsh_part_list;
typedef struct gsh_partitioner gsh_partitioner;
typedef struct gsh_reservation gsh_reservation;
typedef struct gsh_resident gsh_resident;
typedef struct gsh_resource gsh_resource;
typedef struct gsh_root gsh_root;
typedef struct gsh_scope gsh_scope;
typedef struct gsh_shuffler gsh_shuffler;
typedef struct gsh_spill_storage gsh_spill_storage;
typedef struct gsh_spill_writer gsh_spill_writer;
typedef struct gsh_spillable gsh_spillable;
typedef struct gsh_stream gsh_stream;
typedef struct gsh_translation gsh_translation;
typedef int32_t gsh_status;
typedef int32_t gsh_log_level;
typedef void (*gsh_log_callback)(void *user_data, gsh_log_level level, const char *message);
typedef struct gsh_gpu_info {
  size_t struct_size;
  char name[256];
  uint32_t compute_capability_major;
  uint32_t compute_capability_minor;
  size_t total_memory;
  size_t multiprocessors;
  size_t shared_memory_per_block;
  uint64_t driver_version;
} gsh_gpu_info;
typedef int32_t gsh_tier;
typedef struct gsh_budget_info {
  size_t struct_size;
  size_t limit;
  size_t used;
  size_t peak;
} gsh_budget_info;
typedef int32_t gsh_memory_kind;
typedef struct gsh_pool_options {
  size_t struct_size;
  size_t initial_size;
  size_t max_size;
} gsh_pool_options;
typedef struct gsh_pool_info {
  size_t struct_size;
  size_t held_bytes;
  size_t used_bytes;
  size_t peak_used_bytes;
} gsh_pool_info;
typedef bool (*gsh_failure_callback)(void *user_data, size_t bytes);
typedef void (*gsh_destroy_callback)(void *user_data);
typedef void (*gsh_allocation_callback)(void *user_data,
                                        void *address,
                                        size_t bytes,
                                        const char *backtrace);
typedef struct gsh_counters {
  size_t struct_size;
  int64_t current_bytes;
  int64_t peak_bytes;
  int64_t total_bytes;
  int64_t current_count;
  int64_t peak_count;
  int64_t total_count;
} gsh_counters;
typedef struct gsh_resource_callbacks {
  size_t struct_size;
  void *user_data;
  void *(*allocate)(void *user_data, size_t bytes, void *cuda_stream);
  void (*deallocate)(void *user_data, void *address, size_t bytes, void *cuda_stream);
  void (*release_unused)(void *user_data);
  gsh_destroy_callback destroy;
} gsh_resource_callbacks;
typedef struct gsh_spill_storage_callbacks {
  size_t struct_size;
  void *user_data;
  int (*write_at)(void *user_data, uint64_t offset, const void *bytes, size_t len);
  int (*read_at)(void *user_data, uint64_t offset, void *out, size_t len);
  void (*discard)(void *user_data, uint64_t offset, uint64_t len);
  gsh_destroy_callback destroy;
} gsh_spill_storage_callbacks;
typedef struct gsh_size {
  size_t bytes;
  const char *text;
} gsh_size;
typedef int32_t gsh_allocator;
typedef struct gsh_context_options {
  size_t struct_size;
  struct gsh_size device_limit;
  struct gsh_size host_limit;
  struct gsh_size disk_limit;
  struct gsh_size pool_size;
  struct gsh_size pinned_pool_size;
  const struct gsh_stream *stream;
  const struct gsh_resource *device_resource;
  const struct gsh_resource *host_resource;
  const struct gsh_resource *pinned_resource;
  const struct gsh_spill_storage *spill_storage;
  const char *spill_dir;
  const char *device_allocation_log;
  const char *host_allocation_log;
  size_t threads;
  size_t shared_by_on_device;
  size_t shared_by_on_host;
  gsh_allocator allocator;
  int32_t no_spill_ahead;
} gsh_context_options;
typedef struct gsh_context_info {
  size_t struct_size;
  size_t device_capacity;
  uint32_t threads;
  int32_t has_pinned_pool;
} gsh_context_info;
typedef struct gsh_usage {
  size_t struct_size;
  size_t limit;
  size_t held_bytes;
  size_t peak_held_bytes;
  size_t spilled_bytes;
} gsh_usage;
typedef struct gsh_spillable_range {
  const struct gsh_spillable *spillable;
  size_t offset;
  size_t len;
} gsh_spillable_range;
typedef struct gsh_column {
  const char *name;
  size_t index;
} gsh_column;
typedef int32_t gsh_scheme;
typedef int32_t gsh_hash_function;
typedef int32_t gsh_ownership;
typedef struct gsh_partitioning {
  size_t struct_size;
  size_t partitions;
  const struct gsh_column *keys;
  size_t num_keys;
  const uint32_t *seed;
  uint64_t start;
  uint32_t owners;
  gsh_scheme scheme;
  gsh_hash_function hash;
  gsh_ownership ownership;
} gsh_partitioning;
typedef struct gsh_partitioner_options {
  size_t struct_size;
  size_t capacity;
} gsh_partitioner_options;
typedef struct gsh_part_info {
  size_t struct_size;
  size_t partition;
  size_t num_rows;
  size_t offset;
  size_t len;
} gsh_part_info;
typedef struct gsh_part_group {
  const struct gsh_part *const *parts;
  size_t num_parts;
} gsh_part_group;
typedef int32_t gsh_transport;
typedef struct gsh_communicator_info {
  size_t struct_size;
  size_t size;
  uint32_t rank;
  gsh_transport transport;
  uint64_t timeout_ms;
  size_t least_capacity;
} gsh_communicator_info;
typedef struct gsh_traffic {
  size_t struct_size;
  uint64_t bytes_sent;
  uint64_t bytes_received;
  double seconds_sending;
  double seconds_receiving;
} gsh_traffic;
typedef struct gsh_join_options {
  size_t struct_size;
  const char *interface;
  uint64_t timeout_ms;
  uint64_t join_timeout_ms;
  uint32_t rank;
  gsh_transport transport;
} gsh_join_options;
typedef struct gsh_launch_info {
  size_t struct_size;
  size_t size;
  size_t local_size;
  uint32_t rank;
  uint32_t local_rank;
} gsh_launch_info;
typedef struct gsh_term {
  const char *name;
  const char *value;
} gsh_term;
typedef struct gsh_parcel_info {
  size_t struct_size;
  size_t source;
  const void *label;
  size_t label_len;
} gsh_parcel_info;
typedef struct gsh_partition_size {
  size_t struct_size;
  size_t rows;
  size_t bytes;
} gsh_partition_size;
#define GSH_OK 0
#define GSH_INVALID_ARGUMENT 1
#define GSH_OUT_OF_MEMORY 2
#define GSH_PEER_FAILED 3
#define GSH_TIMEOUT 4
#define GSH_CANCELLED 5
#define GSH_IO 6
#define GSH_CUDA 7
#define GSH_NCCL 8
#define GSH_UNAVAILABLE 9
#define GSH_INTERNAL 10
#define GSH_LOG_ERROR 1
#define GSH_LOG_WARN 2
#define GSH_LOG_INFO 3
#define GSH_LOG_DEBUG 4
#define GSH_TIER_DEVICE 0
#define GSH_TIER_HOST 1
#define GSH_TIER_DISK 2
#define GSH_MEMORY_DEVICE 0
#define GSH_MEMORY_MANAGED 1
#define GSH_MEMORY_PINNED 2
#define GSH_MEMORY_PAGEABLE 3
#define GSH_ALLOCATOR_POOL 0
#define GSH_ALLOCATOR_CUDA 1
#define GSH_ALLOCATOR_ASYNC 2
#define GSH_ALLOCATOR_MANAGED 3
#define GSH_SCHEME_HASH 0
#define GSH_SCHEME_ROUND_ROBIN 1
#define GSH_SCHEME_BY_COLUMN 2
#define GSH_SCHEME_BY_OFFSETS 3
#define GSH_HASH_CUDF 0
#define GSH_HASH_SPARK 1
#define GSH_OWNERSHIP_ROUND_ROBIN 0
#define GSH_OWNERSHIP_CONTIGUOUS 1
#define GSH_TRANSPORT_AUTO 0
#define GSH_TRANSPORT_NCCL 1
#define GSH_TRANSPORT_TCP 2
#define GSH_TRANSPORT_IN_PROCESS 3
#ifdef __cplusplus
extern "C" {
#endif // __cplusplus
gsh_status gsh_error_status(const struct gsh_error *error);
const char *gsh_error_message(const struct gsh_error *error);
int64_t gsh_error_rank(const struct gsh_error *error);
void gsh_error_free(struct gsh_error *error);
const char *gsh_version(void);
uint32_t gsh_version_number(void);
gsh_status gsh_log_set_callback(gsh_log_level level,
                                gsh_log_callback callback,
                                void *user_data,
                                struct gsh_error **error);
const void *gsh_bytes_data(const struct gsh_bytes *bytes);
size_t gsh_bytes_len(const struct gsh_bytes *bytes);
void gsh_bytes_free(struct gsh_bytes *bytes);
gsh_status gsh_gpu_count(size_t *out, struct gsh_error **error);
gsh_status gsh_gpu_get_info(size_t ordinal, struct gsh_gpu_info *out, struct gsh_error **error);
gsh_status gsh_device_new_cpu(struct gsh_device **out, struct gsh_error **error);
gsh_status gsh_device_new_cuda(size_t ordinal, struct gsh_device **out, struct gsh_error **error);
gsh_status gsh_device_ordinal(const struct gsh_device *device,
                              int64_t *out,
                              struct gsh_error **error);
gsh_status gsh_device_available_memory(const struct gsh_device *device,
                                       size_t *out,
                                       struct gsh_error **error);
void gsh_device_free(struct gsh_device *device);
gsh_status gsh_stream_new(const struct gsh_device *device,
                          struct gsh_stream **out,
                          struct gsh_error **error);
gsh_status gsh_stream_new_borrowed(const struct gsh_device *device,
                                   void *cuda_stream,
                                   struct gsh_stream **out,
                                   struct gsh_error **error);
gsh_status gsh_stream_cuda_handle(const struct gsh_stream *stream,
                                  void **out,
                                  struct gsh_error **error);
gsh_status gsh_stream_record(const struct gsh_stream *stream,
                             struct gsh_event **out,
                             struct gsh_error **error);
gsh_status gsh_stream_wait(const struct gsh_stream *stream,
                           const struct gsh_event *event,
                           struct gsh_error **error);
gsh_status gsh_stream_synchronize(const struct gsh_stream *stream, struct gsh_error **error);
gsh_status gsh_stream_copy(const struct gsh_stream *stream,
                           void *to,
                           const void *from,
                           size_t len,
                           struct gsh_error **error);
gsh_status gsh_stream_fill(const struct gsh_stream *stream,
                           void *to,
                           uint8_t value,
                           size_t len,
                           struct gsh_error **error);
void gsh_stream_free(struct gsh_stream *stream);
gsh_status gsh_event_cuda_handle(const struct gsh_event *event,
                                 void **out,
                                 struct gsh_error **error);
gsh_status gsh_event_is_complete(const struct gsh_event *event,
                                 bool *out,
                                 struct gsh_error **error);
gsh_status gsh_event_synchronize(const struct gsh_event *event, struct gsh_error **error);
void gsh_event_free(struct gsh_event *event);
gsh_status gsh_budget_new(gsh_tier tier,
                          size_t limit,
                          struct gsh_budget **out,
                          struct gsh_error **error);
gsh_status gsh_budget_reserve(const struct gsh_budget *budget,
                              size_t bytes,
                              struct gsh_reservation **out,
                              struct gsh_error **error);
gsh_status gsh_budget_get_info(const struct gsh_budget *budget,
                               struct gsh_budget_info *out,
                               struct gsh_error **error);
void gsh_budget_free(struct gsh_budget *budget);
void gsh_reservation_free(struct gsh_reservation *reservation);
gsh_status gsh_resource_new_pageable(struct gsh_resource **out, struct gsh_error **error);
gsh_status gsh_resource_new_cuda(const struct gsh_device *device,
                                 struct gsh_resource **out,
                                 struct gsh_error **error);
gsh_status gsh_resource_new_cuda_async(const struct gsh_device *device,
                                       size_t max_size,
                                       struct gsh_resource **out,
                                       struct gsh_error **error);
gsh_status gsh_resource_new_managed(const struct gsh_device *device,
                                    struct gsh_resource **out,
                                    struct gsh_error **error);
gsh_status gsh_resource_new_pinned(const struct gsh_device *device,
                                   struct gsh_resource **out,
                                   struct gsh_error **error);
gsh_status gsh_resource_allocate(const struct gsh_resource *resource,
                                 size_t bytes,
                                 const struct gsh_stream *stream,
                                 void **out,
                                 struct gsh_error **error);
gsh_status gsh_resource_deallocate(const struct gsh_resource *resource,
                                   void *address,
                                   size_t bytes,
                                   const struct gsh_stream *stream,
                                   struct gsh_error **error);
gsh_status gsh_resource_kind(const struct gsh_resource *resource,
                             gsh_memory_kind *out,
                             struct gsh_error **error);
gsh_status gsh_resource_release_unused(const struct gsh_resource *resource,
                                       struct gsh_error **error);
void gsh_resource_free(struct gsh_resource *resource);
gsh_status gsh_resource_new_pool(const struct gsh_resource *upstream,
                                 const struct gsh_pool_options *options,
                                 struct gsh_resource **out,
                                 struct gsh_error **error);
gsh_status gsh_resource_get_pool_info(const struct gsh_resource *resource,
                                      struct gsh_pool_info *out,
                                      struct gsh_error **error);
gsh_status gsh_resource_new_limited(const struct gsh_resource *upstream,
                                    const struct gsh_budget *budget,
                                    struct gsh_resource **out,
                                    struct gsh_error **error);
gsh_status gsh_resource_new_on_failure(const struct gsh_resource *upstream,
                                       gsh_failure_callback callback,
                                       void *user_data,
                                       gsh_destroy_callback destroy,
                                       struct gsh_resource **out,
                                       struct gsh_error **error);
gsh_status gsh_resource_new_leak_tracker(const struct gsh_resource *upstream,
                                         struct gsh_resource **out,
                                         struct gsh_error **error);
gsh_status gsh_resource_visit_live(const struct gsh_resource *resource,
                                   gsh_allocation_callback callback,
                                   void *user_data,
                                   struct gsh_error **error);
gsh_status gsh_resource_new_logged(const struct gsh_resource *upstream,
                                   const char *path,
                                   struct gsh_resource **out,
                                   struct gsh_error **error);
gsh_status gsh_resource_flush_log(const struct gsh_resource *resource, struct gsh_error **error);
gsh_status gsh_resource_new_statistics(const struct gsh_resource *upstream,
                                       struct gsh_resource **out,
                                       struct gsh_error **error);
gsh_status gsh_resource_counters(const struct gsh_resource *resource,
                                 struct gsh_counters *out,
                                 struct gsh_error **error);
gsh_status gsh_resource_scope(const struct gsh_resource *resource,
                              struct gsh_scope **out,
                              struct gsh_error **error);
gsh_status gsh_scope_counters(const struct gsh_scope *scope,
                              struct gsh_counters *out,
                              struct gsh_error **error);
void gsh_scope_free(struct gsh_scope *scope);
gsh_status gsh_resource_new_custom(const struct gsh_device *device,
                                   gsh_memory_kind kind,
                                   const struct gsh_resource_callbacks *callbacks,
                                   struct gsh_resource **out,
                                   struct gsh_error **error);
gsh_status gsh_spill_storage_new(const struct gsh_spill_storage_callbacks *callbacks,
                                 struct gsh_spill_storage **out,
                                 struct gsh_error **error);
void gsh_spill_storage_free(struct gsh_spill_storage *storage);
gsh_status gsh_context_new(const struct gsh_device *device,
                           const struct gsh_context_options *options,
                           struct gsh_context **out,
                           struct gsh_error **error);
gsh_status gsh_context_device(const struct gsh_context *context,
                              struct gsh_device **out,
                              struct gsh_error **error);
gsh_status gsh_context_stream(const struct gsh_context *context,
                              struct gsh_stream **out,
                              struct gsh_error **error);
gsh_status gsh_context_shared_resource(const struct gsh_context *context,
                                       struct gsh_resource **out,
                                       struct gsh_error **error);
gsh_status gsh_context_get_info(const struct gsh_context *context,
                                struct gsh_context_info *out,
                                struct gsh_error **error);
gsh_status gsh_context_usage(const struct gsh_context *context,
                             gsh_tier tier,
                             struct gsh_usage *out,
                             struct gsh_error **error);
gsh_status gsh_context_counters(const struct gsh_context *context,
                                gsh_tier tier,
                                struct gsh_counters *out,
                                struct gsh_error **error);
gsh_status gsh_context_scope(const struct gsh_context *context,
                             gsh_tier tier,
                             struct gsh_scope **out,
                             struct gsh_error **error);
gsh_status gsh_context_reserve_host(const struct gsh_context *context,
                                    size_t bytes,
                                    struct gsh_reservation **out,
                                    struct gsh_error **error);
gsh_status gsh_context_release_unused(const struct gsh_context *context, struct gsh_error **error);
gsh_status gsh_context_flush_logs(const struct gsh_context *context, struct gsh_error **error);
void gsh_context_free(struct gsh_context *context);
gsh_status gsh_buffer_new(const struct gsh_resource *resource,
                          size_t len,
                          const struct gsh_stream *stream,
                          struct gsh_buffer **out,
                          struct gsh_error **error);
gsh_status gsh_context_allocate(const struct gsh_context *context,
                                size_t len,
                                struct gsh_buffer **out,
                                struct gsh_error **error);
gsh_status gsh_context_allocate_host(const struct gsh_context *context,
                                     size_t len,
                                     struct gsh_buffer **out,
                                     struct gsh_error **error);
gsh_status gsh_context_upload(const struct gsh_context *context,
                              const void *bytes,
                              size_t len,
                              struct gsh_buffer **out,
                              struct gsh_error **error);
gsh_status gsh_context_download(const struct gsh_context *context,
                                const struct gsh_buffer *buffer,
                                size_t offset,
                                size_t len,
                                struct gsh_buffer **out,
                                struct gsh_error **error);
gsh_status gsh_buffer_address(const struct gsh_buffer *buffer,
                              void **out,
                              struct gsh_error **error);
gsh_status gsh_buffer_len(const struct gsh_buffer *buffer, size_t *out, struct gsh_error **error);
gsh_status gsh_buffer_kind(const struct gsh_buffer *buffer,
                           gsh_memory_kind *out,
                           struct gsh_error **error);
gsh_status gsh_buffer_stream(const struct gsh_buffer *buffer,
                             struct gsh_stream **out,
                             struct gsh_error **error);
gsh_status gsh_buffer_move_to(const struct gsh_buffer *buffer,
                              const struct gsh_stream *stream,
                              struct gsh_error **error);
gsh_status gsh_buffer_fill(const struct gsh_buffer *buffer,
                           uint8_t value,
                           struct gsh_error **error);
gsh_status gsh_buffer_write(const struct gsh_buffer *buffer,
                            size_t offset,
                            const void *bytes,
                            size_t len,
                            struct gsh_error **error);
gsh_status gsh_buffer_read(const struct gsh_buffer *buffer,
                           size_t offset,
                           size_t len,
                           void *out,
                           struct gsh_error **error);
gsh_status gsh_buffer_copy_from(const struct gsh_buffer *buffer,
                                size_t offset,
                                const struct gsh_buffer *source,
                                size_t source_offset,
                                size_t len,
                                struct gsh_error **error);
void gsh_buffer_free(struct gsh_buffer *buffer);
gsh_status gsh_spillable_new(const struct gsh_context *context,
                             const struct gsh_buffer *buffer,
                             struct gsh_spillable **out,
                             struct gsh_error **error);
gsh_status gsh_spillable_new_on_host(const struct gsh_context *context,
                                     const void *bytes,
                                     size_t len,
                                     struct gsh_spillable **out,
                                     struct gsh_error **error);
gsh_status gsh_spillable_len(const struct gsh_spillable *spillable,
                             size_t *out,
                             struct gsh_error **error);
gsh_status gsh_spillable_tier(const struct gsh_spillable *spillable,
                              gsh_tier *out,
                              struct gsh_error **error);
gsh_status gsh_spillable_spill(const struct gsh_spillable *spillable,
                               gsh_tier tier,
                               struct gsh_error **error);
gsh_status gsh_spillable_unspill(const struct gsh_spillable *spillable, struct gsh_error **error);
gsh_status gsh_spillable_read(const struct gsh_spillable *spillable,
                              size_t offset,
                              size_t len,
                              void *out,
                              struct gsh_error **error);
gsh_status gsh_spillable_copy_to(const struct gsh_spillable *spillable,
                                 size_t offset,
                                 size_t len,
                                 const struct gsh_buffer *target,
                                 struct gsh_error **error);
void gsh_spillable_free(struct gsh_spillable *spillable);
gsh_status gsh_spillable_keep_resident(const struct gsh_spillable *spillable,
                                       struct gsh_resident **out,
                                       struct gsh_error **error);
gsh_status gsh_context_fetch(const struct gsh_context *context,
                             const struct gsh_spillable_range *ranges,
                             size_t num_ranges,
                             struct gsh_resident **out,
                             struct gsh_error **error);
gsh_status gsh_resident_address(const struct gsh_resident *resident,
                                size_t index,
                                const void **out,
                                struct gsh_error **error);
void gsh_resident_free(struct gsh_resident *resident);
gsh_status gsh_spill_writer_new(const struct gsh_context *context,
                                size_t len,
                                struct gsh_spill_writer **out,
                                struct gsh_error **error);
gsh_status gsh_spill_writer_append(const struct gsh_spill_writer *writer,
                                   const struct gsh_buffer *source,
                                   size_t len,
                                   struct gsh_error **error);
gsh_status gsh_spill_writer_finish(const struct gsh_spill_writer *writer,
                                   struct gsh_spillable **out,
                                   struct gsh_error **error);
void gsh_spill_writer_free(struct gsh_spill_writer *writer);
gsh_status gsh_context_move_table(const struct gsh_context *context,
                                  const struct ArrowSchema *schema,
                                  struct ArrowDeviceArray *array,
                                  gsh_tier tier,
                                  struct ArrowDeviceArray *out,
                                  struct gsh_error **error);
gsh_status gsh_partitioning_owner_of(const struct gsh_partitioning *partitioning,
                                     uint32_t partition,
                                     uint32_t *out,
                                     struct gsh_error **error);
gsh_status gsh_partitioner_new(const struct gsh_context *context,
                               const struct ArrowSchema *schema,
                               const struct gsh_partitioning *partitioning,
                               const struct gsh_partitioner_options *options,
                               struct gsh_partitioner **out,
                               struct gsh_error **error);
gsh_status gsh_partitioner_schema(const struct gsh_partitioner *partitioner,
                                  struct ArrowSchema *out,
                                  struct gsh_error **error);
gsh_status gsh_partitioner_pack(const struct gsh_partitioner *partitioner,
                                const struct ArrowSchema *schema,
                                struct ArrowDeviceArray *array,
                                struct gsh_packed_list **out,
                                struct gsh_error **error);
gsh_status gsh_partitioner_pack_split(const struct gsh_partitioner *partitioner,
                                      const struct ArrowSchema *schema,
                                      struct ArrowDeviceArray *array,
                                      const size_t *offsets,
                                      size_t num_offsets,
                                      struct gsh_packed_list **out,
                                      struct gsh_error **error);
void gsh_partitioner_free(struct gsh_partitioner *partitioner);
gsh_status gsh_packing_new(const struct gsh_partitioner *partitioner,
                           const struct ArrowSchema *schema,
                           struct ArrowDeviceArray *array,
                           struct gsh_packing **out,
                           struct gsh_error **error);
gsh_status gsh_packing_new_split(const struct gsh_partitioner *partitioner,
                                 const struct ArrowSchema *schema,
                                 struct ArrowDeviceArray *array,
                                 const size_t *offsets,
                                 size_t num_offsets,
                                 struct gsh_packing **out,
                                 struct gsh_error **error);
gsh_status gsh_packing_next_slice(const struct gsh_packing *packing,
                                  struct gsh_packed_list **out,
                                  struct gsh_error **error);
void gsh_packing_free(struct gsh_packing *packing);
gsh_status gsh_backlog_new(const struct gsh_partitioner *partitioner,
                           struct gsh_backlog **out,
                           struct gsh_error **error);
gsh_status gsh_backlog_try_add(const struct gsh_backlog *backlog,
                               const struct gsh_packing *packing,
                               bool *out,
                               struct gsh_error **error);
gsh_status gsh_backlog_num_rows(const struct gsh_backlog *backlog,
                                size_t *out,
                                struct gsh_error **error);
gsh_status gsh_backlog_is_full(const struct gsh_backlog *backlog,
                               bool *out,
                               struct gsh_error **error);
gsh_status gsh_backlog_pack(const struct gsh_backlog *backlog,
                            struct gsh_packed_list **out,
                            struct gsh_error **error);
void gsh_backlog_free(struct gsh_backlog *backlog);
size_t gsh_packed_list_len(const struct gsh_packed_list *list);
gsh_status gsh_packed_list_get(const struct gsh_packed_list *list,
                               size_t index,
                               struct gsh_packed **out,
                               struct gsh_error **error);
void gsh_packed_list_free(struct gsh_packed_list *list);
gsh_status gsh_packed_owner(const struct gsh_packed *packed,
                            uint32_t *out,
                            struct gsh_error **error);
gsh_status gsh_packed_data(const struct gsh_packed *packed,
                           struct gsh_spillable **out,
                           struct gsh_error **error);
gsh_status gsh_packed_index_bytes(const struct gsh_packed *packed,
                                  struct gsh_bytes **out,
                                  struct gsh_error **error);
gsh_status gsh_packed_part(const struct gsh_packed *packed,
                           uint32_t partition,
                           struct gsh_part **out,
                           struct gsh_error **error);
gsh_status gsh_packed_parts(const struct gsh_packed *packed,
                            uint32_t start,
                            uint32_t end,
                            struct gsh_part_list **out,
                            struct gsh_error **error);
void gsh_packed_free(struct gsh_packed *packed);
size_t gsh_part_list_len(const struct gsh_part_list *list);
gsh_status gsh_part_list_get(const struct gsh_part_list *list,
                             size_t index,
                             struct gsh_part **out,
                             struct gsh_error **error);
void gsh_part_list_free(struct gsh_part_list *list);
gsh_status gsh_part_get_info(const struct gsh_part *part,
                             struct gsh_part_info *out,
                             struct gsh_error **error);
gsh_status gsh_part_packed(const struct gsh_part *part,
                           struct gsh_packed **out,
                           struct gsh_error **error);
gsh_status gsh_part_split_at(const struct gsh_part *part,
                             size_t rows,
                             struct gsh_part **out_first,
                             struct gsh_part **out_rest,
                             struct gsh_error **error);
void gsh_part_free(struct gsh_part *part);
gsh_status gsh_partitioner_dictionary_bytes(const struct gsh_partitioner *partitioner,
                                            struct gsh_bytes **out,
                                            struct gsh_error **error);
gsh_status gsh_partitioner_merge_dictionaries(const struct gsh_partitioner *partitioner,
                                              const void *bytes,
                                              size_t len,
                                              struct gsh_translation **out,
                                              struct gsh_error **error);
void gsh_translation_free(struct gsh_translation *translation);
gsh_status gsh_partitioner_decode(const struct gsh_partitioner *partitioner,
                                  const void *bytes,
                                  size_t len,
                                  const struct gsh_translation *translation,
                                  struct gsh_packed **out,
                                  struct gsh_error **error);
gsh_status gsh_partitioner_assemble(const struct gsh_partitioner *partitioner,
                                    const void *index,
                                    size_t index_len,
                                    const struct gsh_spillable *data,
                                    const struct gsh_translation *translation,
                                    struct gsh_packed **out,
                                    struct gsh_error **error);
gsh_status gsh_partitioner_unpack(const struct gsh_partitioner *partitioner,
                                  const struct gsh_part *const *parts,
                                  size_t num_parts,
                                  gsh_tier tier,
                                  struct ArrowDeviceArray *out,
                                  struct gsh_error **error);
gsh_status gsh_partitioner_unpack_many(const struct gsh_partitioner *partitioner,
                                       const struct gsh_part_group *groups,
                                       size_t num_groups,
                                       gsh_tier tier,
                                       struct ArrowDeviceArray *out,
                                       struct gsh_error **error);
gsh_status gsh_partitioner_unpacked_bytes(const struct gsh_partitioner *partitioner,
                                          const struct gsh_part *const *parts,
                                          size_t num_parts,
                                          size_t *out,
                                          struct gsh_error **error);
gsh_status gsh_partitioner_leading_parts(const struct gsh_partitioner *partitioner,
                                         const struct gsh_part *const *parts,
                                         size_t num_parts,
                                         size_t max_bytes,
                                         struct gsh_part_list **out,
                                         struct gsh_error **error);
gsh_status gsh_partitioner_restore(const struct gsh_partitioner *partitioner,
                                   const struct gsh_part *part,
                                   struct gsh_part **out,
                                   struct gsh_error **error);
gsh_status gsh_nccl_version(uint32_t *out, struct gsh_bytes **out_path, struct gsh_error **error);
gsh_status gsh_communicator_new_in_process(const struct gsh_context *const *contexts,
                                           size_t size,
                                           struct gsh_communicator **out,
                                           struct gsh_error **error);
gsh_status gsh_communicator_get_info(const struct gsh_communicator *communicator,
                                     struct gsh_communicator_info *out,
                                     struct gsh_error **error);
gsh_status gsh_communicator_context(const struct gsh_communicator *communicator,
                                    struct gsh_context **out,
                                    struct gsh_error **error);
gsh_status gsh_communicator_traffic(const struct gsh_communicator *communicator,
                                    uint32_t peer,
                                    struct gsh_traffic *out,
                                    struct gsh_error **error);
gsh_status gsh_communicator_check(const struct gsh_communicator *communicator,
                                  struct gsh_error **error);
void gsh_communicator_free(struct gsh_communicator *communicator);
gsh_status gsh_root_new(size_t size,
                        const struct gsh_join_options *options,
                        struct gsh_root **out,
                        struct gsh_error **error);
gsh_status gsh_root_address(const struct gsh_root *root,
                            struct gsh_bytes **out,
                            struct gsh_error **error);
gsh_status gsh_root_accept(const struct gsh_root *root,
                           const struct gsh_context *context,
                           struct gsh_communicator **out,
                           struct gsh_error **error);
void gsh_root_free(struct gsh_root *root);
gsh_status gsh_communicator_join(const struct gsh_context *context,
                                 const void *address,
                                 size_t address_len,
                                 const struct gsh_join_options *options,
                                 struct gsh_communicator **out,
                                 struct gsh_error **error);
gsh_status gsh_launch_new(uint32_t rank,
                          size_t size,
                          struct gsh_launch **out,
                          struct gsh_error **error);
gsh_status gsh_launch_from_env(struct gsh_launch **out, struct gsh_error **error);
gsh_status gsh_launch_get_info(const struct gsh_launch *launch,
                               struct gsh_launch_info *out,
                               struct gsh_error **error);
void gsh_launch_free(struct gsh_launch *launch);
gsh_status gsh_communicator_join_launched(const struct gsh_context *context,
                                          const struct gsh_launch *launch,
                                          const char *file,
                                          const struct gsh_join_options *options,
                                          struct gsh_communicator **out,
                                          struct gsh_error **error);
gsh_status gsh_communicator_barrier(const struct gsh_communicator *communicator,
                                    struct gsh_error **error);
gsh_status gsh_communicator_broadcast(const struct gsh_communicator *communicator,
                                      uint32_t root,
                                      const void *bytes,
                                      size_t len,
                                      struct gsh_bytes **out,
                                      struct gsh_error **error);
gsh_status gsh_communicator_all_gather(const struct gsh_communicator *communicator,
                                       const void *bytes,
                                       size_t len,
                                       size_t size,
                                       struct gsh_bytes **out,
                                       struct gsh_error **error);
gsh_status gsh_exchange_new(const struct gsh_communicator *communicator,
                            uint64_t id,
                            const struct gsh_term *terms,
                            size_t num_terms,
                            struct gsh_exchange **out,
                            struct gsh_error **error);
gsh_status gsh_exchange_send(const struct gsh_exchange *exchange,
                             uint32_t to,
                             const void *label,
                             size_t label_len,
                             const struct gsh_spillable *data,
                             struct gsh_error **error);
gsh_status gsh_exchange_finish(const struct gsh_exchange *exchange, struct gsh_error **error);
gsh_status gsh_exchange_wait(const struct gsh_exchange *exchange,
                             int64_t timeout_ms,
                             struct gsh_error **error);
gsh_status gsh_exchange_check(const struct gsh_exchange *exchange, struct gsh_error **error);
gsh_status gsh_exchange_take_parcels(const struct gsh_exchange *exchange,
                                     struct gsh_parcel_list **out,
                                     struct gsh_error **error);
gsh_status gsh_exchange_parcels_sent(const struct gsh_exchange *exchange,
                                     uint64_t *out,
                                     struct gsh_error **error);
gsh_status gsh_exchange_wait_for_sends(const struct gsh_exchange *exchange,
                                       uint64_t sent,
                                       bool *out,
                                       struct gsh_error **error);
gsh_status gsh_exchange_cancel(const struct gsh_exchange *exchange, struct gsh_error **error);
gsh_status gsh_exchange_fail(const struct gsh_exchange *exchange,
                             const char *reason,
                             struct gsh_error **error);
void gsh_exchange_detach(struct gsh_exchange *exchange);
void gsh_exchange_free(struct gsh_exchange *exchange);
size_t gsh_parcel_list_len(const struct gsh_parcel_list *list);
gsh_status gsh_parcel_list_get_info(const struct gsh_parcel_list *list,
                                    size_t index,
                                    struct gsh_parcel_info *out,
                                    struct gsh_error **error);
gsh_status gsh_parcel_list_data(const struct gsh_parcel_list *list,
                                size_t index,
                                struct gsh_spillable **out,
                                struct gsh_error **error);
void gsh_parcel_list_free(struct gsh_parcel_list *list);
gsh_status gsh_shuffler_new(const struct gsh_context *context,
                            const struct ArrowSchema *schema,
                            const struct gsh_partitioning *partitioning,
                            struct gsh_shuffler **out,
                            struct gsh_error **error);
gsh_status gsh_shuffler_new_across(const struct gsh_communicator *communicator,
                                   uint64_t id,
                                   const struct ArrowSchema *schema,
                                   const struct gsh_partitioning *partitioning,
                                   struct gsh_shuffler **out,
                                   struct gsh_error **error);
gsh_status gsh_shuffler_new_all_gather(const struct gsh_communicator *communicator,
                                       uint64_t id,
                                       const struct ArrowSchema *schema,
                                       struct gsh_shuffler **out,
                                       struct gsh_error **error);
gsh_status gsh_shuffler_schema(const struct gsh_shuffler *shuffler,
                               struct ArrowSchema *out,
                               struct gsh_error **error);
gsh_status gsh_shuffler_partitions(const struct gsh_shuffler *shuffler,
                                   size_t capacity,
                                   uint32_t *out,
                                   size_t *out_count,
                                   struct gsh_error **error);
gsh_status gsh_shuffler_finish_inserting(const struct gsh_shuffler *shuffler,
                                         struct gsh_error **error);
gsh_status gsh_shuffler_wait(const struct gsh_shuffler *shuffler,
                             int64_t timeout_ms,
                             struct gsh_error **error);
gsh_status gsh_shuffler_is_finished(const struct gsh_shuffler *shuffler,
                                    bool *out,
                                    struct gsh_error **error);
gsh_status gsh_shuffler_shut_down(const struct gsh_shuffler *shuffler, struct gsh_error **error);
gsh_status gsh_shuffler_cancel(const struct gsh_shuffler *shuffler, struct gsh_error **error);
void gsh_shuffler_free(struct gsh_shuffler *shuffler);
gsh_status gsh_shuffler_insert(const struct gsh_shuffler *shuffler,
                               const struct ArrowSchema *schema,
                               struct ArrowDeviceArray *array,
                               struct gsh_error **error);
gsh_status gsh_shuffler_insert_split(const struct gsh_shuffler *shuffler,
                                     const struct ArrowSchema *schema,
                                     struct ArrowDeviceArray *array,
                                     const size_t *offsets,
                                     size_t num_offsets,
                                     struct gsh_error **error);
gsh_status gsh_shuffler_insert_stream(const struct gsh_shuffler *shuffler,
                                      struct ArrowArrayStream *stream,
                                      struct ArrowDeviceArray *refused,
                                      struct gsh_error **error);
gsh_status gsh_shuffler_insert_device_stream(const struct gsh_shuffler *shuffler,
                                             struct ArrowDeviceArrayStream *stream,
                                             struct ArrowDeviceArray *refused,
                                             struct gsh_error **error);
gsh_status gsh_shuffler_size(const struct gsh_shuffler *shuffler,
                             uint32_t partition,
                             struct gsh_partition_size *out,
                             struct gsh_error **error);
gsh_status gsh_shuffler_extract(const struct gsh_shuffler *shuffler,
                                uint32_t partition,
                                gsh_tier tier,
                                struct ArrowDeviceArray *out,
                                struct gsh_error **error);
gsh_status gsh_shuffler_extract_any(const struct gsh_shuffler *shuffler,
                                    gsh_tier tier,
                                    uint32_t *out_partition,
                                    struct ArrowDeviceArray *out,
                                    struct gsh_error **error);
gsh_status gsh_shuffler_extract_piece(const struct gsh_shuffler *shuffler,
                                      uint32_t partition,
                                      size_t max_bytes,
                                      gsh_tier tier,
                                      struct ArrowDeviceArray *out,
                                      struct gsh_error **error);
gsh_status gsh_shuffler_extract_stream(const struct gsh_shuffler *shuffler,
                                       uint32_t partition,
                                       size_t max_bytes,
                                       struct ArrowArrayStream *out,
                                       struct gsh_error **error);
gsh_status gsh_shuffler_extract_device_stream(const struct gsh_shuffler *shuffler,
                                              uint32_t partition,
                                              size_t max_bytes,
                                              struct ArrowDeviceArrayStream *out,
                                              struct gsh_error **error);
gsh_status gsh_byte_shuffler_new(const struct gsh_context *context,
                                 size_t partitions,
                                 struct gsh_byte_shuffler **out,
                                 struct gsh_error **error);
gsh_status gsh_byte_shuffler_new_across(const struct gsh_communicator *communicator,
                                        uint64_t id,
                                        size_t partitions,
                                        gsh_ownership ownership,
                                        struct gsh_byte_shuffler **out,
                                        struct gsh_error **error);
gsh_status gsh_byte_shuffler_partitions(const struct gsh_byte_shuffler *shuffler,
                                        size_t capacity,
                                        uint32_t *out,
                                        size_t *out_count,
                                        struct gsh_error **error);
gsh_status gsh_byte_shuffler_insert(const struct gsh_byte_shuffler *shuffler,
                                    uint32_t partition,
                                    const void *label,
                                    size_t label_len,
                                    const struct gsh_spillable *data,
                                    struct gsh_error **error);
gsh_status gsh_byte_shuffler_finish_inserting(const struct gsh_byte_shuffler *shuffler,
                                              struct gsh_error **error);
gsh_status gsh_byte_shuffler_wait(const struct gsh_byte_shuffler *shuffler,
                                  int64_t timeout_ms,
                                  struct gsh_error **error);
gsh_status gsh_byte_shuffler_extract(const struct gsh_byte_shuffler *shuffler,
                                     uint32_t partition,
                                     struct gsh_message_list **out,
                                     struct gsh_error **error);
gsh_status gsh_byte_shuffler_extract_any(const struct gsh_byte_shuffler *shuffler,
                                         uint32_t *out_partition,
                                         struct gsh_message_list **out,
                                         struct gsh_error **error);
gsh_status gsh_byte_shuffler_is_finished(const struct gsh_byte_shuffler *shuffler,
                                         bool *out,
                                         struct gsh_error **error);
gsh_status gsh_byte_shuffler_shut_down(const struct gsh_byte_shuffler *shuffler,
                                       struct gsh_error **error);
gsh_status gsh_byte_shuffler_cancel(const struct gsh_byte_shuffler *shuffler,
                                    struct gsh_error **error);
void gsh_byte_shuffler_free(struct gsh_byte_shuffler *shuffler);
size_t gsh_message_list_len(const struct gsh_message_list *list);
gsh_status gsh_message_list_get_info(const struct gsh_message_list *list,
                                     size_t index,
                                     struct gsh_parcel_info *out,
                                     struct gsh_error **error);
gsh_status gsh_message_list_data(const struct gsh_message_list *list,
                                 size_t index,
                                 struct gsh_spillable **out,
                                 struct gsh_error **error);
void gsh_message_list_free(struct gsh_message_list *list);
#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus
#endif  /* GPUSHUFFLE_H */
