/*
 * gpushuffle: a multi-GPU, out-of-core shuffle for Arrow tables. Apache-2.0.
 * Generated from the gpushuffle-capi crate. Do not edit.
 *
 * Statuses   A call returns GSH_OK or why it failed. If it fails and `error` is not null, `*error`
 *            is set to an object to free with gsh_error_free. Outputs are written only on success,
 *            and a call that fails takes nothing from the caller unless it says so.
 * Pointers   A null pointer is an error, unless the declaration allows it or it has a length of
 *            zero. Any other must be aligned, live, and as long as its type or length says. The
 *            library keeps none past the call, unless the declaration says so.
 * Handles    Free each once, with its `_free`, which accepts null, when no call is using it. The
 *            order does not matter: an object keeps alive what it needs. A handle that a call has
 *            used up must still be freed.
 * Structs    Set `struct_size` to the struct's sizeof, for outputs too, and the rest to zero, which
 *            is each option's default. Such structs grow in later versions. A library refuses a
 *            size that no version has had, and a field that it does not know unless that is zero.
 * Callbacks  Any threads may call them at once. They must not throw, jump out, or call the library
 *            unless their declaration allows it. `user_data` must live until `destroy` is called.
 *            Those of Arrow's structs may call the library.
 * Timeouts   A negative `timeout_ms` is no timeout.
 * Tables     A table is a struct array with a child for each column, and no null rows. A call that
 *            takes an array moves it on success and releases it before returning, once the device
 *            has finished with it. On failure the array is untouched, and still the caller's.
 *            Schemas are only read. The caller releases each array and schema that it is given.
 *            Releasing one on a GPU waits for all the work that is queued there, unless
 *            gsh_table_set_consumer_stream has named the caller's stream.
 */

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

/**
 * The header's major version.
 */
#define GSH_VERSION_MAJOR 0

/**
 * The header's minor version.
 */
#define GSH_VERSION_MINOR 1

/**
 * The header's patch version.
 */
#define GSH_VERSION_PATCH 0

/**
 * The header's version as one number, to compare with `gsh_version_number`.
 */
#define GSH_VERSION_NUMBER (((GSH_VERSION_MAJOR * 1000000) + (GSH_VERSION_MINOR * 1000)) + GSH_VERSION_PATCH)

/**
 * Every allocation starts at a multiple of this many bytes, and takes a multiple of it.
 */
#define GSH_ALIGNMENT 256

/**
 * Stands for a limit that is not set.
 */
#define GSH_NO_LIMIT UINT64_MAX

/**
 * Every piece that a `gsh_spill_writer` gets but the last must be a multiple of this many bytes.
 */
#define GSH_SPILL_PIECE_MULTIPLE 8192

/**
 * The most partitions there can be.
 */
#define GSH_MAX_PARTITIONS 1048576

/**
 * The most ranks that a job can have.
 */
#define GSH_MAX_RANKS 4096

/**
 * The rows of many small tables, in order, which cost less to pack together. One thread at a time
 * may use it.
 */
typedef struct gsh_backlog gsh_backlog;

/**
 * A count of bytes that never passes its limit. Any threads may use it at once.
 */
typedef struct gsh_budget gsh_budget;

/**
 * Bytes that belong to one stream. Every call on it runs in that stream's order, and so does the
 * free. One thread at a time may use it.
 */
typedef struct gsh_buffer gsh_buffer;

/**
 * A shuffler for engines with a format of their own. It moves and spills their buffers without
 * reading them. Any threads may use it at once.
 */
typedef struct gsh_byte_shuffler gsh_byte_shuffler;

/**
 * Bytes in host memory. Any threads may read them at once.
 */
typedef struct gsh_bytes gsh_bytes;

/**
 * One rank of a job. Any threads may use it at once.
 */
typedef struct gsh_communicator gsh_communicator;

/**
 * A device with a stream, memory under hard limits, and threads. It makes room by spilling, and
 * fails only when nothing is left to spill. Any threads may use it at once.
 */
typedef struct gsh_context gsh_context;

/**
 * Where kernels run: one GPU, or the CPU. Any threads may use it at once.
 */
typedef struct gsh_device gsh_device;

/**
 * Keeps the first row of each key, by source rank and then as inserted. Any threads may use it at once.
 */
typedef struct gsh_distinct gsh_distinct;

/**
 * Why a call failed. Any threads may read it at once.
 */
typedef struct gsh_error gsh_error;

/**
 * A point in a stream. Any threads may use it at once.
 */
typedef struct gsh_event gsh_event;

/**
 * Every rank sends parcels to any others, finishes, and then gets all that were sent to it. Any
 * threads may use it at once.
 */
typedef struct gsh_exchange gsh_exchange;

/**
 * Gives one row for each key: its key columns, and then the aggregates. Null is a key like any
 * other. Any threads may use it at once.
 */
typedef struct gsh_group_by gsh_group_by;

/**
 * Joins two tables on equal keys. The result has the left columns, and then the right ones that are
 * not keys, with `_right` added to a name that the left has. Any threads may use it at once.
 */
typedef struct gsh_join gsh_join;

/**
 * This process's place in a job that it has yet to join. Any threads may use it at once.
 */
typedef struct gsh_launch gsh_launch;

/**
 * A partition's messages, by source rank and then as they were inserted. Any threads may use it at
 * once.
 */
typedef struct gsh_message_list gsh_message_list;

/**
 * One owner's share of some rows: a part for each of its partitions that got any, in order. Its
 * context spills it when it needs room. Any threads may use it at once.
 */
typedef struct gsh_packed gsh_packed;

/**
 * What packing has made. Any threads may use it at once.
 */
typedef struct gsh_packed_list gsh_packed_list;

/**
 * A table that is packed a slice at a time, so that one slice can be sent while the next is
 * packed. One thread at a time may use it.
 */
typedef struct gsh_packing gsh_packing;

/**
 * The parcels that other ranks sent to this one. Any threads may use it at once.
 */
typedef struct gsh_parcel_list gsh_parcel_list;

/**
 * Some of one partition's rows, which keep their packed bytes alive. Any threads may use it at
 * once.
 */
typedef struct gsh_part gsh_part;

/**
 * Parts, in order. Any threads may use it at once.
 */
typedef struct gsh_part_list gsh_part_list;

/**
 * Packs tables of one schema by one partitioning, and unpacks the parts. Any threads may use it at
 * once.
 */
typedef struct gsh_partitioner gsh_partitioner;

/**
 * Ranks that have found each other, and have yet to join. Any threads may use it at once.
 */
typedef struct gsh_rendezvous gsh_rendezvous;

/**
 * Bytes set aside until this is freed, which any thread may do.
 */
typedef struct gsh_reservation gsh_reservation;

/**
 * Keeps bytes on the device, for work that is enqueued on their context's stream while it lives.
 * Any threads may use it at once.
 */
typedef struct gsh_resident gsh_resident;

/**
 * Allocates and frees memory in the order of a stream. Any threads may use it at once.
 */
typedef struct gsh_resource gsh_resource;

/**
 * The result of a join, a group-by or a distinct on one rank, which it keeps alive. It is worked out
 * as it is extracted, and its order of rows is unspecified. Any threads may use it at once.
 */
typedef struct gsh_results gsh_results;

/**
 * Rank 0 of a job that the others have yet to join. One thread at a time may use it.
 */
typedef struct gsh_root gsh_root;

/**
 * Counts from zero what all threads allocate while it lives. Any threads may use it at once.
 */
typedef struct gsh_scope gsh_scope;

/**
 * Takes rows in any number of inserts, and gives them back partition by partition: by source rank,
 * and then as they were inserted. Any threads may use it at once.
 */
typedef struct gsh_shuffler gsh_shuffler;

/**
 * A flat range of bytes for one context to spill to, in place of a file. Any thread may use it.
 */
typedef struct gsh_spill_storage gsh_spill_storage;

/**
 * Room in host memory or on disk that is being filled. One thread at a time may use it.
 */
typedef struct gsh_spill_writer gsh_spill_writer;

/**
 * Bytes that no longer change, and that their context moves to a slower tier when it needs room.
 * Any threads may use them at once.
 */
typedef struct gsh_spillable gsh_spillable;

/**
 * Work that runs in the order it was enqueued: a CUDA stream, or the host, whose work is done when
 * the call returns. Any threads may use it at once.
 */
typedef struct gsh_stream gsh_stream;

/**
 * What the dictionary indices in another partitioner's packed bytes mean here. Any threads may use
 * it at once.
 */
typedef struct gsh_translation gsh_translation;

/**
 * How a call ended. Later versions may add values, so treat an unknown one as a failure.
 */
typedef int32_t gsh_status;

/**
 * How much a log message matters.
 */
typedef int32_t gsh_log_level;

/**
 * Gets one message, which lives until it returns. It should be quick.
 */
typedef void (*gsh_log_callback)(void *user_data, gsh_log_level level, const char *message);

/**
 * What the driver says of a GPU.
 */
typedef struct gsh_gpu_info {
  /**
   * The size of this struct.
   */
  size_t struct_size;
  /**
   * Its product name.
   */
  char name[256];
  /**
   * Its major compute capability.
   */
  uint32_t compute_capability_major;
  /**
   * Its minor compute capability.
   */
  uint32_t compute_capability_minor;
  /**
   * The bytes of device memory.
   */
  size_t total_memory;
  /**
   * How many streaming multiprocessors it has.
   */
  size_t multiprocessors;
  /**
   * The most bytes of shared memory that one block can have.
   */
  size_t shared_memory_per_block;
  /**
   * The newest CUDA that the driver supports, as 1000 times major plus 10 times minor.
   */
  uint64_t driver_version;
} gsh_gpu_info;

/**
 * A place where bytes can live.
 */
typedef int32_t gsh_tier;

/**
 * The state of a budget.
 */
typedef struct gsh_budget_info {
  /**
   * The size of this struct.
   */
  size_t struct_size;
  /**
   * The most bytes that can be reserved at once, or `GSH_NO_LIMIT`.
   */
  size_t limit;
  /**
   * The bytes reserved now.
   */
  size_t used;
  /**
   * The most bytes that were ever reserved at once.
   */
  size_t peak;
} gsh_budget_info;

/**
 * Who can reach some memory.
 */
typedef int32_t gsh_memory_kind;

/**
 * The options of a pool.
 */
typedef struct gsh_pool_options {
  /**
   * The size of this struct.
   */
  size_t struct_size;
  /**
   * Takes this many bytes from the upstream at once, as one slab.
   */
  size_t initial_size;
  /**
   * Never holds more than this many bytes from the upstream. Zero is no bound.
   */
  size_t max_size;
} gsh_pool_options;

/**
 * The state of a pool.
 */
typedef struct gsh_pool_info {
  /**
   * The size of this struct.
   */
  size_t struct_size;
  /**
   * The bytes in slabs, used or not.
   */
  size_t held_bytes;
  /**
   * The bytes in live allocations, with their padding.
   */
  size_t used_bytes;
  /**
   * The highest that `used_bytes` has been.
   */
  size_t peak_used_bytes;
} gsh_pool_info;

/**
 * Is told of an allocation that found no room, and returns whether to try it again. It may free
 * memory of this resource and those beneath it, but must not use a pool or context on top of it.
 */
typedef bool (*gsh_failure_callback)(void *user_data, size_t bytes);

/**
 * Is called once, after the last of the other callbacks that get the same `user_data`.
 */
typedef void (*gsh_destroy_callback)(void *user_data);

/**
 * Is shown one live allocation. The backtrace is of use only with `RUST_BACKTRACE=1`.
 */
typedef void (*gsh_allocation_callback)(void *user_data,
                                        void *address,
                                        size_t bytes,
                                        const char *backtrace);

/**
 * Bytes asked for and allocations made. In a scope, freeing older ones goes below zero.
 */
typedef struct gsh_counters {
  /**
   * The size of this struct.
   */
  size_t struct_size;
  /**
   * Bytes allocated and not yet freed.
   */
  int64_t current_bytes;
  /**
   * The highest that `current_bytes` has been.
   */
  int64_t peak_bytes;
  /**
   * Bytes ever allocated.
   */
  int64_t total_bytes;
  /**
   * Allocations not yet freed.
   */
  int64_t current_count;
  /**
   * The highest that `current_count` has been.
   */
  int64_t peak_count;
  /**
   * Allocations ever made.
   */
  int64_t total_count;
} gsh_counters;

/**
 * An allocator. Its callbacks run with the device's primary context current.
 *
 * Device and managed memory is allocated and freed in the order of `cuda_stream`, as by
 * `cudaMallocAsync` and `cudaFreeAsync`. Host memory gets a null stream, and is freed only once
 * nothing uses it.
 */
typedef struct gsh_resource_callbacks {
  /**
   * The size of this struct.
   */
  size_t struct_size;
  /**
   * The first argument of each callback.
   */
  void *user_data;
  /**
   * Returns memory at a multiple of `GSH_ALIGNMENT`, or null if there is no room. `bytes` is
   * such a multiple too, and never zero.
   */
  void *(*allocate)(void *user_data, size_t bytes, void *cuda_stream);
  /**
   * Frees what `allocate` returned for these `bytes`. The stream may be another.
   */
  void (*deallocate)(void *user_data, void *address, size_t bytes, void *cuda_stream);
  /**
   * Gives back what is cached and not in use. It may be null.
   */
  void (*release_unused)(void *user_data);
  /**
   * Is called when the resource and its last buffer have gone. It may be null.
   */
  gsh_destroy_callback destroy;
} gsh_resource_callbacks;

/**
 * A store that many threads read and write at once, in separate places. The context chooses the
 * places, keeps them within the disk limit, and checks what it reads.
 */
typedef struct gsh_spill_storage_callbacks {
  /**
   * The size of this struct.
   */
  size_t struct_size;
  /**
   * The first argument of each callback.
   */
  void *user_data;
  /**
   * Stores all the bytes at `offset`, and returns zero or an `errno` value.
   */
  int (*write_at)(void *user_data, uint64_t offset, const void *bytes, size_t len);
  /**
   * Fills all of `out` from `offset`, and returns zero or an `errno` value.
   */
  int (*read_at)(void *user_data, uint64_t offset, void *out, size_t len);
  /**
   * Is told that a range will not be read before it is written again. It may be null.
   */
  void (*discard)(void *user_data, uint64_t offset, uint64_t len);
  /**
   * Is called when the storage is no longer used. It may be null.
   */
  gsh_destroy_callback destroy;
} gsh_spill_storage_callbacks;

/**
 * An amount of memory. With neither field set, it is the option's default.
 */
typedef struct gsh_size {
  /**
   * So many bytes or `GSH_NO_LIMIT`, unless `text` is set. Only the text "0" means no bytes.
   */
  size_t bytes;
  /**
   * A size like "512MiB", "10GB", "80%", "auto", "none" or "0".
   */
  const char *text;
} gsh_size;

/**
 * Where a context's device memory comes from.
 */
typedef int32_t gsh_allocator;

/**
 * The options of a context. The handles and strings in it may be freed once it is made.
 */
typedef struct gsh_context_options {
  /**
   * The size of this struct.
   */
  size_t struct_size;
  /**
   * The most device memory to hold. The default, "auto", is 80% of what is free.
   */
  struct gsh_size device_limit;
  /**
   * The most host memory to hold. The default, "auto", is half of what is available.
   */
  struct gsh_size host_limit;
  /**
   * The most bytes to keep in the spill file. The default is "none", and "0" forbids the disk.
   */
  struct gsh_size disk_limit;
  /**
   * Takes a device pool of this size at once, and never more. By default it grows on demand.
   */
  struct gsh_size pool_size;
  /**
   * Pins this much host memory at once, for spills and results to use first. The default is "none".
   */
  struct gsh_size pinned_pool_size;
  /**
   * Runs device work on this stream. The default is a new one.
   */
  const struct gsh_stream *stream;
  /**
   * Takes each device allocation from this resource, within the device limit.
   */
  const struct gsh_resource *device_resource;
  /**
   * Takes each host allocation from this resource, within the host limit.
   */
  const struct gsh_resource *host_resource;
  /**
   * Takes the staging ring and the pinned pool from this resource.
   */
  const struct gsh_resource *pinned_resource;
  /**
   * Spills to this storage in place of a file.
   */
  const struct gsh_spill_storage *spill_storage;
  /**
   * The directory of the spill file. The default is the system's temporary one.
   */
  const char *spill_dir;
  /**
   * Logs the device's allocations to this file, as `gsh_resource_new_logged` does.
   */
  const char *device_allocation_log;
  /**
   * Logs the host's allocations likewise.
   */
  const char *host_allocation_log;
  /**
   * How many threads do host work, the caller's included. The default is one per core.
   */
  size_t threads;
  /**
   * How many contexts share the device, and so divide "auto" and percentages. The default is 1.
   */
  size_t shared_by_on_device;
  /**
   * The same for the host, and for the default number of threads.
   */
  size_t shared_by_on_host;
  /**
   * Where device memory comes from, unless `device_resource` is set.
   */
  gsh_allocator allocator;
  /**
   * Unless zero, no thread spills before room runs out.
   */
  int32_t no_spill_ahead;
} gsh_context_options;

/**
 * What a context has been given.
 */
typedef struct gsh_context_info {
  /**
   * The size of this struct.
   */
  size_t struct_size;
  /**
   * The most bytes that the device could ever hold, or `GSH_NO_LIMIT`.
   */
  size_t device_capacity;
  /**
   * How many threads do host work, the caller's included.
   */
  uint32_t threads;
  /**
   * Unless zero, it has the pinned pool that was asked for.
   */
  int32_t has_pinned_pool;
} gsh_context_info;

/**
 * The state of one tier of a context.
 */
typedef struct gsh_usage {
  /**
   * The size of this struct.
   */
  size_t struct_size;
  /**
   * The tier's limit, or `GSH_NO_LIMIT`.
   */
  size_t limit;
  /**
   * The bytes that count against the limit now, idle parts of slabs included.
   */
  size_t held_bytes;
  /**
   * The highest that `held_bytes` has been.
   */
  size_t peak_held_bytes;
  /**
   * The bytes ever spilled into the tier.
   */
  size_t spilled_bytes;
} gsh_usage;

/**
 * Part of a spillable.
 */
typedef struct gsh_spillable_range {
  /**
   * The spillable.
   */
  const struct gsh_spillable *spillable;
  /**
   * The first byte.
   */
  size_t offset;
  /**
   * How many bytes.
   */
  size_t len;
} gsh_spillable_range;

/**
 * A column of a schema.
 */
typedef struct gsh_column {
  /**
   * Its name, or null.
   */
  const char *name;
  /**
   * Its position, if the name is null.
   */
  size_t index;
} gsh_column;

/**
 * A kind of partitioning.
 */
typedef int32_t gsh_scheme;

/**
 * A hash that another system partitions by.
 */
typedef int32_t gsh_hash_function;

/**
 * How partitions are shared out among their owners.
 */
typedef int32_t gsh_ownership;

/**
 * The rule that gives each row a partition. A field that its scheme does not use must be zero.
 */
typedef struct gsh_partitioning {
  /**
   * The size of this struct.
   */
  size_t struct_size;
  /**
   * How many partitions there are, from 1 to `GSH_MAX_PARTITIONS`.
   */
  size_t partitions;
  /**
   * The keys that are hashed, or the one that holds the partitions.
   */
  const struct gsh_column *on;
  /**
   * How many there are.
   */
  size_t num_on;
  /**
   * Points to the hash's seed. Null is its default.
   */
  const uint32_t *seed;
  /**
   * The index that a round robin gives its first row. Ranks need not agree on it.
   */
  uint64_t start;
  /**
   * Packs each owner's partitions apart. The default is 1, and a shuffler uses its ranks.
   */
  uint32_t owners;
  /**
   * The kind of rule.
   */
  gsh_scheme scheme;
  /**
   * The hash.
   */
  gsh_hash_function hash;
  /**
   * How partitions are shared out among owners or ranks.
   */
  gsh_ownership ownership;
} gsh_partitioning;

/**
 * The options of a partitioner.
 */
typedef struct gsh_partitioner_options {
  /**
   * The size of this struct.
   */
  size_t struct_size;
  /**
   * Keeps parts small enough to be unpacked with this much device memory, as on another rank.
   */
  size_t capacity;
} gsh_partitioner_options;

/**
 * What a part holds.
 */
typedef struct gsh_part_info {
  /**
   * The size of this struct.
   */
  size_t struct_size;
  /**
   * The partition that the rows belong to.
   */
  size_t partition;
  /**
   * How many rows there are.
   */
  size_t num_rows;
  /**
   * Where the part, before any split, starts in `gsh_packed_data`: a multiple of 16.
   */
  size_t offset;
  /**
   * Its length there, a multiple of 16 too.
   */
  size_t len;
} gsh_part_info;

/**
 * The parts of one table.
 */
typedef struct gsh_part_group {
  /**
   * The parts, in order.
   */
  const struct gsh_part *const *parts;
  /**
   * How many there are.
   */
  size_t num_parts;
} gsh_part_group;

/**
 * What moves a communicator's bytes.
 */
typedef int32_t gsh_transport_kind;

/**
 * A rank's place in its job.
 */
typedef struct gsh_communicator_info {
  /**
   * The size of this struct.
   */
  size_t struct_size;
  /**
   * How many ranks there are.
   */
  size_t size;
  /**
   * This rank's number.
   */
  uint32_t rank;
  /**
   * What moves the bytes.
   */
  gsh_transport_kind transport;
  /**
   * How long a frozen rank can go unnoticed.
   */
  uint64_t timeout_ms;
  /**
   * The least device capacity of any rank, or `GSH_NO_LIMIT`.
   */
  size_t least_capacity;
} gsh_communicator_info;

/**
 * What has moved between this rank and one other.
 */
typedef struct gsh_traffic {
  /**
   * The size of this struct.
   */
  size_t struct_size;
  /**
   * The bytes sent to it, without control messages.
   */
  uint64_t bytes_sent;
  /**
   * The bytes received from it.
   */
  uint64_t bytes_received;
  /**
   * The time in rounds that sent to it.
   */
  double seconds_sending;
  /**
   * The time in rounds that received from it.
   */
  double seconds_receiving;
} gsh_traffic;

/**
 * How a process starts or joins a job.
 */
typedef struct gsh_communicator_options {
  /**
   * The size of this struct.
   */
  size_t struct_size;
  /**
   * The network interface to listen on, by name or address. By default the root listens on
   * loopback, and every other rank on the interface that reaches the root.
   */
  const char *interface;
  /**
   * The root's choice of how long a frozen rank can go unnoticed. The default is 60 s.
   */
  uint64_t timeout_ms;
  /**
   * How long to wait for the other ranks, and then for connections. The default is 120 s.
   */
  uint64_t join_timeout_ms;
  /**
   * The number that a joining rank asks for. By default it gets a free one as it arrives.
   */
  uint32_t rank;
  /**
   * The root's choice of transport.
   */
  gsh_transport_kind transport;
} gsh_communicator_options;

/**
 * What a launcher says of this process.
 */
typedef struct gsh_launch_info {
  /**
   * The size of this struct.
   */
  size_t struct_size;
  /**
   * How many ranks there are.
   */
  size_t size;
  /**
   * How many ranks its host has at least. A `gsh_rendezvous` counts them.
   */
  size_t local_size;
  /**
   * Its rank.
   */
  uint32_t rank;
  /**
   * Its number among the ranks of its host.
   */
  uint32_t local_rank;
} gsh_launch_info;

/**
 * Something that must be the same on every rank of an exchange.
 */
typedef struct gsh_term {
  /**
   * What a message calls it.
   */
  const char *name;
  /**
   * Its value.
   */
  const char *value;
} gsh_term;

/**
 * Where a parcel or a message came from, and what its sender says about it.
 */
typedef struct gsh_parcel_info {
  /**
   * The size of this struct.
   */
  size_t struct_size;
  /**
   * The sender's rank.
   */
  size_t source;
  /**
   * The label, which lives as long as the list.
   */
  const void *label;
  /**
   * Its length.
   */
  size_t label_len;
} gsh_parcel_info;

/**
 * What is left of a partition.
 */
typedef struct gsh_partition_size {
  /**
   * The size of this struct.
   */
  size_t struct_size;
  /**
   * Its rows.
   */
  size_t rows;
  /**
   * The device memory that they take as one table.
   */
  size_t bytes;
} gsh_partition_size;

/**
 * Which rows a join gives.
 */
typedef int32_t gsh_join_kind;

/**
 * Whether every rank gets all of one side of a join, so that the other need not move. A side whose
 * rows the join keeps on their own never is, and to ask for it is an error.
 */
typedef int32_t gsh_broadcast;

/**
 * What a join is asked to do.
 */
typedef struct gsh_join_rule {
  /**
   * The size of this struct.
   */
  size_t struct_size;
  /**
   * A hash of the left keys, which gives the result its partitions.
   */
  const struct gsh_partitioning *partitioning;
  /**
   * The right keys. By default they are given as the left's are.
   */
  const struct gsh_column *right_on;
  /**
   * How many there are.
   */
  size_t num_right_on;
  /**
   * An estimate of the left side's bytes over all ranks, alike on every rank.
   */
  size_t left_bytes;
  /**
   * The same for the right. The sizes count as given unless both are zero.
   */
  size_t right_bytes;
  /**
   * Not zero if a null key matches a null. By default a row with any null key matches nothing.
   */
  uint64_t nulls_match;
  /**
   * Which rows it gives.
   */
  gsh_join_kind how;
  /**
   * When a side is broadcast.
   */
  gsh_broadcast broadcast;
} gsh_join_rule;

/**
 * What an aggregate gives. All but the count of rows skip nulls, and all but the counts are null for
 * a group that has nothing else.
 */
typedef int64_t gsh_aggregate_function;

/**
 * A column of a group-by's result, named as in `max_delay`.
 */
typedef struct gsh_aggregate {
  /**
   * The size of this struct, which is the same for all of an array.
   */
  size_t struct_size;
  /**
   * What it gives.
   */
  gsh_aggregate_function function;
  /**
   * Of which column.
   */
  struct gsh_column column;
} gsh_aggregate;

/**
 * The call succeeded.
 */
#define GSH_OK 0

/**
 * An argument is refused, a call is out of order, or ranks disagree.
 */
#define GSH_INVALID_ARGUMENT 1

/**
 * This rank or another can make no room within its limits.
 */
#define GSH_OUT_OF_MEMORY 2

/**
 * Another rank failed or is gone. `gsh_communicator_check` tells whether the job can go on.
 */
#define GSH_PEER_FAILED 3

/**
 * A wait ended first.
 */
#define GSH_TIMEOUT 4

/**
 * The work was cancelled or shut down.
 */
#define GSH_CANCELLED 5

/**
 * A file, the network or a stream of the caller's failed.
 */
#define GSH_IO 6

/**
 * The CUDA driver refused a call.
 */
#define GSH_CUDA 7

/**
 * NCCL refused a call.
 */
#define GSH_NCCL 8

/**
 * The machine lacks a GPU, a driver, NCCL or a thread.
 */
#define GSH_UNAVAILABLE 9

/**
 * A bug in the library. The handle that the call was on can only be freed.
 */
#define GSH_INTERNAL 10

/**
 * Memory ran out in the middle of a partition's join or group-by, and asking again cannot help.
 */
#define GSH_PARTITION_LOST 11

/**
 * A bug in the library.
 */
#define GSH_LOG_ERROR 1

/**
 * An exchange failed, or something slower than was asked for is used.
 */
#define GSH_LOG_WARN 2

/**
 * A context is made, or a rank joins or leaves.
 */
#define GSH_LOG_INFO 3

/**
 * A buffer is spilled for room.
 */
#define GSH_LOG_DEBUG 4

/**
 * The memory that kernels work on. On the CPU it is part of the host's.
 */
#define GSH_TIER_DEVICE 0

/**
 * Pinned or pageable host memory.
 */
#define GSH_TIER_HOST 1

/**
 * The spill file.
 */
#define GSH_TIER_DISK 2

/**
 * A GPU's own memory.
 */
#define GSH_MEMORY_DEVICE 0

/**
 * Memory that the driver migrates between the host and a GPU.
 */
#define GSH_MEMORY_MANAGED 1

/**
 * Page-locked host memory.
 */
#define GSH_MEMORY_PINNED 2

/**
 * Ordinary host memory.
 */
#define GSH_MEMORY_PAGEABLE 3

/**
 * The library's pool. The only one that the CPU has.
 */
#define GSH_ALLOCATOR_POOL 0

/**
 * `cuMemAlloc` with no pool: slow, but tools see every allocation.
 */
#define GSH_ALLOCATOR_CUDA 1

/**
 * The driver's stream-ordered pool.
 */
#define GSH_ALLOCATOR_ASYNC 2

/**
 * A pool of managed memory.
 */
#define GSH_ALLOCATOR_MANAGED 3

/**
 * Rows with equal keys go to the same partition.
 */
#define GSH_SCHEME_HASH 0

/**
 * Row `i` of all that are packed or inserted goes to partition `(start + i) % partitions`.
 */
#define GSH_SCHEME_ROUND_ROBIN 1

/**
 * The one key is an integer column that names each row's partition.
 */
#define GSH_SCHEME_BY_COLUMN 2

/**
 * Tables are in order of partition already, and come through a `_split` call with their offsets.
 */
#define GSH_SCHEME_BY_OFFSETS 3

/**
 * That of cuDF's `hash_partition`, whose seed is 0 by default.
 */
#define GSH_HASH_CUDF 0

/**
 * That of Spark's `HashPartitioning`, whose seed is 42 by default.
 */
#define GSH_HASH_SPARK 1

/**
 * Partition `p` belongs to owner `p % owners`.
 */
#define GSH_OWNERSHIP_ROUND_ROBIN 0

/**
 * Partition `p` belongs to owner `p * owners / partitions`.
 */
#define GSH_OWNERSHIP_CONTIGUOUS 1

/**
 * NCCL if every rank has that and a GPU, and else TCP.
 */
#define GSH_TRANSPORT_AUTO 0

/**
 * NCCL, between GPUs.
 */
#define GSH_TRANSPORT_NCCL 1

/**
 * TCP, through host memory.
 */
#define GSH_TRANSPORT_TCP 2

/**
 * Copies between ranks that are threads of one process.
 */
#define GSH_TRANSPORT_IN_PROCESS 3

/**
 * Every pair of rows that match.
 */
#define GSH_JOIN_INNER 0

/**
 * Those, and each left row that matches none, with nulls.
 */
#define GSH_JOIN_LEFT 1

/**
 * Those, and each right row that matches none too.
 */
#define GSH_JOIN_FULL 2

/**
 * Each left row that matches any, once.
 */
#define GSH_JOIN_SEMI 3

/**
 * Each left row that matches none.
 */
#define GSH_JOIN_ANTI 4

/**
 * A side is if the sizes are given, it is at most 32 MiB, and all its copies are a quarter of the
 * other or less.
 */
#define GSH_BROADCAST_AUTO 0

/**
 * Both sides are shuffled.
 */
#define GSH_BROADCAST_NEVER 1

/**
 * The left side is.
 */
#define GSH_BROADCAST_LEFT 2

/**
 * The right side is.
 */
#define GSH_BROADCAST_RIGHT 3

/**
 * The group's rows. It takes no column.
 */
#define GSH_AGGREGATE_COUNT_ROWS 0

/**
 * Its values that are not null.
 */
#define GSH_AGGREGATE_COUNT 1

/**
 * Their sum: in 64 bits, 38 digits or a float64. One that does not fit is an error.
 */
#define GSH_AGGREGATE_SUM 2

/**
 * The least.
 */
#define GSH_AGGREGATE_MIN 3

/**
 * The greatest.
 */
#define GSH_AGGREGATE_MAX 4

/**
 * The sum over the count, as a float64.
 */
#define GSH_AGGREGATE_MEAN 5

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * The status that the call returned, or `GSH_OK` for null.
 */
gsh_status gsh_error_status(const struct gsh_error *error);

/**
 * The cause in words, which live as long as the error. Null gives an empty string.
 */
const char *gsh_error_message(const struct gsh_error *error);

/**
 * The rank that failed, cancelled or owns the partition asked for, or else -1.
 */
int64_t gsh_error_rank(const struct gsh_error *error);

/**
 * Frees an error.
 */
void gsh_error_free(struct gsh_error *error);

/**
 * The library's version, like "0.1.0". The string is never freed.
 */
const char *gsh_version(void);

/**
 * The `GSH_VERSION_NUMBER` that the library was built with.
 */
uint32_t gsh_version_number(void);

/**
 * Sends the whole process's messages of `level` and graver to `callback`, or nowhere if that is
 * null. The callback that this replaces is not running, and is never called, once this returns.
 */
gsh_status gsh_log_set_callback(gsh_log_level level,
                                gsh_log_callback callback,
                                void *user_data,
                                struct gsh_error **error);

/**
 * The bytes, which live as long as the handle. A zero follows them, so that text is a C string.
 */
const void *gsh_bytes_data(const struct gsh_bytes *bytes);

/**
 * How many bytes there are. Null has none.
 */
size_t gsh_bytes_len(const struct gsh_bytes *bytes);

/**
 * Frees the bytes.
 */
void gsh_bytes_free(struct gsh_bytes *bytes);

/**
 * How many GPUs are visible. Without a driver that works, `GSH_UNAVAILABLE` says what is missing.
 */
gsh_status gsh_gpu_count(size_t *out, struct gsh_error **error);

/**
 * Describes a visible GPU, without making a CUDA context on it.
 */
gsh_status gsh_gpu_get_info(size_t ordinal, struct gsh_gpu_info *out, struct gsh_error **error);

/**
 * The CPU, whose device memory is host memory.
 */
gsh_status gsh_device_new_cpu(struct gsh_device **out, struct gsh_error **error);

/**
 * The visible GPU of this number, through its primary context, which the CUDA runtime shares.
 * Without one, `GSH_UNAVAILABLE` says what is missing.
 */
gsh_status gsh_device_new_cuda(size_t ordinal, struct gsh_device **out, struct gsh_error **error);

/**
 * The GPU's number, or -1 for the CPU.
 */
gsh_status gsh_device_ordinal(const struct gsh_device *device,
                              int64_t *out,
                              struct gsh_error **error);

/**
 * The bytes that could be allocated now.
 */
gsh_status gsh_device_available_memory(const struct gsh_device *device,
                                       size_t *out,
                                       struct gsh_error **error);

/**
 * Frees the handle.
 */
void gsh_device_free(struct gsh_device *device);

/**
 * Blocks until the work on all of the device's streams is done, other libraries' included.
 */
gsh_status gsh_device_synchronize(const struct gsh_device *device, struct gsh_error **error);

/**
 * A new stream, which does not wait for CUDA's default stream. The CPU's is the host.
 */
gsh_status gsh_stream_new(const struct gsh_device *device,
                          struct gsh_stream **out,
                          struct gsh_error **error);

/**
 * Wraps a `cudaStream_t` or `CUstream` of the caller's. Null is the default stream, and the
 * per-thread one is refused. It must outlive every context, buffer and result that is on it.
 */
gsh_status gsh_stream_new_borrowed(const struct gsh_device *device,
                                   void *cuda_stream,
                                   struct gsh_stream **out,
                                   struct gsh_error **error);

/**
 * The `cudaStream_t`, which lives at least as long as the handle. The host's is null.
 */
gsh_status gsh_stream_cuda_handle(const struct gsh_stream *stream,
                                  void **out,
                                  struct gsh_error **error);

/**
 * An event that completes when all the work enqueued so far has.
 */
gsh_status gsh_stream_record(const struct gsh_stream *stream,
                             struct gsh_event **out,
                             struct gsh_error **error);

/**
 * Makes later work wait for an event. Only the host stream blocks the caller.
 */
gsh_status gsh_stream_wait(const struct gsh_stream *stream,
                           const struct gsh_event *event,
                           struct gsh_error **error);

/**
 * Blocks until all the work enqueued so far is done.
 */
gsh_status gsh_stream_synchronize(const struct gsh_stream *stream, struct gsh_error **error);

/**
 * Enqueues a copy between any two kinds of memory that the stream's device can reach. The ranges
 * must not overlap, and must be left alone until it is done.
 */
gsh_status gsh_stream_copy(const struct gsh_stream *stream,
                           void *to,
                           const void *from,
                           size_t len,
                           struct gsh_error **error);

/**
 * Enqueues setting `len` bytes to `value`. They must be left alone until it is done.
 */
gsh_status gsh_stream_fill(const struct gsh_stream *stream,
                           void *to,
                           uint8_t value,
                           size_t len,
                           struct gsh_error **error);

/**
 * Frees the handle.
 */
void gsh_stream_free(struct gsh_stream *stream);

/**
 * The `cudaEvent_t`, which lives as long as the handle. An event of the host has null.
 */
gsh_status gsh_event_cuda_handle(const struct gsh_event *event,
                                 void **out,
                                 struct gsh_error **error);

/**
 * Whether the work before the event is done. Never blocks.
 */
gsh_status gsh_event_is_complete(const struct gsh_event *event,
                                 bool *out,
                                 struct gsh_error **error);

/**
 * Blocks until the work before the event is done.
 */
gsh_status gsh_event_synchronize(const struct gsh_event *event, struct gsh_error **error);

/**
 * Frees the handle.
 */
void gsh_event_free(struct gsh_event *event);

/**
 * A budget whose errors name `tier`. With `GSH_NO_LIMIT` it only counts.
 */
gsh_status gsh_budget_new(gsh_tier tier,
                          size_t limit,
                          struct gsh_budget **out,
                          struct gsh_error **error);

/**
 * Sets bytes aside, or fails with `GSH_OUT_OF_MEMORY`.
 */
gsh_status gsh_budget_reserve(const struct gsh_budget *budget,
                              size_t bytes,
                              struct gsh_reservation **out,
                              struct gsh_error **error);

/**
 * The limit, and what is and has been reserved.
 */
gsh_status gsh_budget_get_info(const struct gsh_budget *budget,
                               struct gsh_budget_info *out,
                               struct gsh_error **error);

/**
 * Frees the handle.
 */
void gsh_budget_free(struct gsh_budget *budget);

/**
 * Gives the bytes back.
 */
void gsh_reservation_free(struct gsh_reservation *reservation);

/**
 * Host memory mapped straight from the system. Freeing waits for the stream.
 */
gsh_status gsh_resource_new_pageable(struct gsh_resource **out, struct gsh_error **error);

/**
 * A GPU's memory from `cuMemAlloc`. Freeing waits for the stream.
 */
gsh_status gsh_resource_new_cuda(const struct gsh_device *device,
                                 struct gsh_resource **out,
                                 struct gsh_error **error);

/**
 * A stream-ordered pool of the driver's, of at most `max_size` bytes or `GSH_NO_LIMIT`.
 */
gsh_status gsh_resource_new_cuda_async(const struct gsh_device *device,
                                       size_t max_size,
                                       struct gsh_resource **out,
                                       struct gsh_error **error);

/**
 * Managed memory from `cuMemAllocManaged`. Freeing waits for the stream.
 */
gsh_status gsh_resource_new_managed(const struct gsh_device *device,
                                    struct gsh_resource **out,
                                    struct gsh_error **error);

/**
 * Page-locked host memory that every GPU can reach. Freeing waits for the stream.
 */
gsh_status gsh_resource_new_pinned(const struct gsh_device *device,
                                   struct gsh_resource **out,
                                   struct gsh_error **error);

/**
 * The address of `bytes` bytes that later work on `stream` may use. Unlike a `gsh_buffer`, they
 * do not keep the resource alive.
 */
gsh_status gsh_resource_allocate(const struct gsh_resource *resource,
                                 size_t bytes,
                                 const struct gsh_stream *stream,
                                 void **out,
                                 struct gsh_error **error);

/**
 * Frees a live allocation of this resource once the work now on `stream` is done. `bytes` must be
 * what was asked for, and every use must be ordered before this point of the stream.
 */
gsh_status gsh_resource_deallocate(const struct gsh_resource *resource,
                                   void *address,
                                   size_t bytes,
                                   const struct gsh_stream *stream,
                                   struct gsh_error **error);

/**
 * Who can reach the memory.
 */
gsh_status gsh_resource_kind(const struct gsh_resource *resource,
                             gsh_memory_kind *out,
                             struct gsh_error **error);

/**
 * Gives back to the driver or the system what is cached and not in use.
 */
gsh_status gsh_resource_release_unused(const struct gsh_resource *resource,
                                       struct gsh_error **error);

/**
 * Frees the handle. The resource lives until its last wrapper, context, buffer and result go.
 */
void gsh_resource_free(struct gsh_resource *resource);

/**
 * Takes large slabs from `upstream`, and serves allocations from them. `options` may be null.
 */
gsh_status gsh_resource_new_pool(const struct gsh_resource *upstream,
                                 const struct gsh_pool_options *options,
                                 struct gsh_resource **out,
                                 struct gsh_error **error);

/**
 * What a resource from `gsh_resource_new_pool` holds.
 */
gsh_status gsh_resource_get_pool_info(const struct gsh_resource *resource,
                                      struct gsh_pool_info *out,
                                      struct gsh_error **error);

/**
 * Charges each allocation, with its padding, to a budget that others may share.
 */
gsh_status gsh_resource_new_limited(const struct gsh_resource *upstream,
                                    const struct gsh_budget *budget,
                                    struct gsh_resource **out,
                                    struct gsh_error **error);

/**
 * Calls back when `upstream` is out of memory. `destroy` may be null.
 */
gsh_status gsh_resource_new_on_failure(const struct gsh_resource *upstream,
                                       gsh_failure_callback callback,
                                       void *user_data,
                                       gsh_destroy_callback destroy,
                                       struct gsh_resource **out,
                                       struct gsh_error **error);

/**
 * Remembers every live allocation.
 */
gsh_status gsh_resource_new_leak_tracker(const struct gsh_resource *upstream,
                                         struct gsh_resource **out,
                                         struct gsh_error **error);

/**
 * Shows `callback` the live allocations of a resource from `gsh_resource_new_leak_tracker`.
 */
gsh_status gsh_resource_visit_live(const struct gsh_resource *resource,
                                   gsh_allocation_callback callback,
                                   void *user_data,
                                   struct gsh_error **error);

/**
 * Replaces the file at `path` with a CSV log of every call, in RMM's columns.
 */
gsh_status gsh_resource_new_logged(const struct gsh_resource *upstream,
                                   const char *path,
                                   struct gsh_resource **out,
                                   struct gsh_error **error);

/**
 * Writes out the log of a resource from `gsh_resource_new_logged`, and reports its first error.
 */
gsh_status gsh_resource_flush_log(const struct gsh_resource *resource, struct gsh_error **error);

/**
 * Counts what passes through to `upstream`.
 */
gsh_status gsh_resource_new_statistics(const struct gsh_resource *upstream,
                                       struct gsh_resource **out,
                                       struct gsh_error **error);

/**
 * What a resource from `gsh_resource_new_statistics` has counted.
 */
gsh_status gsh_resource_counters(const struct gsh_resource *resource,
                                 struct gsh_counters *out,
                                 struct gsh_error **error);

/**
 * Begins a scope on a resource from `gsh_resource_new_statistics`. Scopes may nest and overlap.
 */
gsh_status gsh_resource_scope(const struct gsh_resource *resource,
                              struct gsh_scope **out,
                              struct gsh_error **error);

/**
 * What has happened since the scope began.
 */
gsh_status gsh_scope_counters(const struct gsh_scope *scope,
                              struct gsh_counters *out,
                              struct gsh_error **error);

/**
 * Ends the scope.
 */
void gsh_scope_free(struct gsh_scope *scope);

/**
 * A resource whose memory, of this kind, comes from callbacks. The struct is copied.
 */
gsh_status gsh_resource_new_custom(const struct gsh_device *device,
                                   gsh_memory_kind kind,
                                   const struct gsh_resource_callbacks *callbacks,
                                   struct gsh_resource **out,
                                   struct gsh_error **error);

/**
 * A storage for `gsh_context_options`. The struct is copied.
 */
gsh_status gsh_spill_storage_new(const struct gsh_spill_storage_callbacks *callbacks,
                                 struct gsh_spill_storage **out,
                                 struct gsh_error **error);

/**
 * Frees the handle.
 */
void gsh_spill_storage_free(struct gsh_spill_storage *storage);

/**
 * Makes a context. `options` may be null. A limit that is too small to work is refused here.
 */
gsh_status gsh_context_new(const struct gsh_device *device,
                           const struct gsh_context_options *options,
                           struct gsh_context **out,
                           struct gsh_error **error);

/**
 * A new handle on the context's device.
 */
gsh_status gsh_context_device(const struct gsh_context *context,
                              struct gsh_device **out,
                              struct gsh_error **error);

/**
 * A new handle on the stream that all of the context's device work and device buffers are on.
 */
gsh_status gsh_context_stream(const struct gsh_context *context,
                              struct gsh_stream **out,
                              struct gsh_error **error);

/**
 * The device's pool, for other work to allocate from. Nothing is spilled for such work.
 */
gsh_status gsh_context_shared_resource(const struct gsh_context *context,
                                       struct gsh_resource **out,
                                       struct gsh_error **error);

/**
 * What the context has been given.
 */
gsh_status gsh_context_get_info(const struct gsh_context *context,
                                struct gsh_context_info *out,
                                struct gsh_error **error);

/**
 * What a tier holds and has held.
 */
gsh_status gsh_context_usage(const struct gsh_context *context,
                             gsh_tier tier,
                             struct gsh_usage *out,
                             struct gsh_error **error);

/**
 * The allocations made in a tier.
 */
gsh_status gsh_context_counters(const struct gsh_context *context,
                                gsh_tier tier,
                                struct gsh_counters *out,
                                struct gsh_error **error);

/**
 * Counts a tier's allocations from now on.
 */
gsh_status gsh_context_scope(const struct gsh_context *context,
                             gsh_tier tier,
                             struct gsh_scope **out,
                             struct gsh_error **error);

/**
 * Counts memory that the caller gets elsewhere against the host limit.
 */
gsh_status gsh_context_reserve_host(const struct gsh_context *context,
                                    size_t bytes,
                                    struct gsh_reservation **out,
                                    struct gsh_error **error);

/**
 * Gives the slabs that hold nothing back to the driver and the system.
 */
gsh_status gsh_context_release_unused(const struct gsh_context *context, struct gsh_error **error);

/**
 * Writes out the allocation logs, and reports the first error that any met.
 */
gsh_status gsh_context_flush_logs(const struct gsh_context *context, struct gsh_error **error);

/**
 * Frees the handle.
 */
void gsh_context_free(struct gsh_context *context);

/**
 * Allocates `len` bytes on `stream`. They hold whatever was there before.
 */
gsh_status gsh_buffer_new(const struct gsh_resource *resource,
                          size_t len,
                          const struct gsh_stream *stream,
                          struct gsh_buffer **out,
                          struct gsh_error **error);

/**
 * Allocates device memory on the context's stream, and spills for it if need be.
 */
gsh_status gsh_context_allocate(const struct gsh_context *context,
                                size_t len,
                                struct gsh_buffer **out,
                                struct gsh_error **error);

/**
 * The same for other work, on another stream of the device.
 */
gsh_status gsh_context_allocate_on(const struct gsh_context *context,
                                   size_t len,
                                   const struct gsh_stream *stream,
                                   struct gsh_buffer **out,
                                   struct gsh_error **error);

/**
 * Allocates host memory, which can be used at once.
 */
gsh_status gsh_context_allocate_host(const struct gsh_context *context,
                                     size_t len,
                                     struct gsh_buffer **out,
                                     struct gsh_error **error);

/**
 * A device buffer with a copy of host bytes, which are no longer needed on return.
 */
gsh_status gsh_context_upload(const struct gsh_context *context,
                              const void *bytes,
                              size_t len,
                              struct gsh_buffer **out,
                              struct gsh_error **error);

/**
 * Copies part of a buffer from `gsh_context_allocate` to new host memory, and waits for that.
 */
gsh_status gsh_context_download(const struct gsh_context *context,
                                const struct gsh_buffer *buffer,
                                size_t offset,
                                size_t len,
                                struct gsh_buffer **out,
                                struct gsh_error **error);

/**
 * The address of the first byte.
 */
gsh_status gsh_buffer_address(const struct gsh_buffer *buffer,
                              void **out,
                              struct gsh_error **error);

/**
 * The length in bytes.
 */
gsh_status gsh_buffer_len(const struct gsh_buffer *buffer, size_t *out, struct gsh_error **error);

/**
 * Who can reach the memory.
 */
gsh_status gsh_buffer_kind(const struct gsh_buffer *buffer,
                           gsh_memory_kind *out,
                           struct gsh_error **error);

/**
 * A new handle on the stream that orders the buffer's use and its free.
 */
gsh_status gsh_buffer_stream(const struct gsh_buffer *buffer,
                             struct gsh_stream **out,
                             struct gsh_error **error);

/**
 * Hands the buffer to `stream`, which waits for the work on the old one.
 */
gsh_status gsh_buffer_move_to(const struct gsh_buffer *buffer,
                              const struct gsh_stream *stream,
                              struct gsh_error **error);

/**
 * Enqueues setting every byte to `value`.
 */
gsh_status gsh_buffer_fill(const struct gsh_buffer *buffer,
                           uint8_t value,
                           struct gsh_error **error);

/**
 * Copies host bytes in at `offset`, and waits for that.
 */
gsh_status gsh_buffer_write(const struct gsh_buffer *buffer,
                            size_t offset,
                            const void *bytes,
                            size_t len,
                            struct gsh_error **error);

/**
 * Copies `len` bytes from `offset` to the host, and waits for that.
 */
gsh_status gsh_buffer_read(const struct gsh_buffer *buffer,
                           size_t offset,
                           size_t len,
                           void *out,
                           struct gsh_error **error);

/**
 * Enqueues copying part of another buffer to `offset`, in the order of both buffers' streams.
 */
gsh_status gsh_buffer_copy_from(const struct gsh_buffer *buffer,
                                size_t offset,
                                const struct gsh_buffer *source,
                                size_t source_offset,
                                size_t len,
                                struct gsh_error **error);

/**
 * Frees the memory, once the work now on its stream is done.
 */
void gsh_buffer_free(struct gsh_buffer *buffer);

/**
 * Lets the context spill a buffer from `gsh_context_allocate`. This uses the buffer up.
 */
gsh_status gsh_spillable_new(const struct gsh_context *context,
                             const struct gsh_buffer *buffer,
                             struct gsh_spillable **out,
                             struct gsh_error **error);

/**
 * A copy of host bytes that starts out in host memory.
 */
gsh_status gsh_spillable_new_on_host(const struct gsh_context *context,
                                     const void *bytes,
                                     size_t len,
                                     struct gsh_spillable **out,
                                     struct gsh_error **error);

/**
 * The length in bytes.
 */
gsh_status gsh_spillable_len(const struct gsh_spillable *spillable,
                             size_t *out,
                             struct gsh_error **error);

/**
 * Where the bytes are now.
 */
gsh_status gsh_spillable_tier(const struct gsh_spillable *spillable,
                              gsh_tier *out,
                              struct gsh_error **error);

/**
 * Moves the bytes down to `tier`, unless they are there or lower already.
 */
gsh_status gsh_spillable_spill(const struct gsh_spillable *spillable,
                               gsh_tier tier,
                               struct gsh_error **error);

/**
 * Moves the bytes back to the device, from where they may be spilled again.
 */
gsh_status gsh_spillable_unspill(const struct gsh_spillable *spillable, struct gsh_error **error);

/**
 * Copies `len` bytes from `offset` to the host, from wherever they are.
 */
gsh_status gsh_spillable_read(const struct gsh_spillable *spillable,
                              size_t offset,
                              size_t len,
                              void *out,
                              struct gsh_error **error);

/**
 * Enqueues copying `len` bytes from `offset` to the start of a buffer from `gsh_context_allocate`.
 */
gsh_status gsh_spillable_copy_to(const struct gsh_spillable *spillable,
                                 size_t offset,
                                 size_t len,
                                 const struct gsh_buffer *target,
                                 struct gsh_error **error);

/**
 * Frees the handle.
 */
void gsh_spillable_free(struct gsh_spillable *spillable);

/**
 * Keeps the whole of it from being spilled, for any time. `*out` is null if it has been already.
 */
gsh_status gsh_spillable_keep_resident(const struct gsh_spillable *spillable,
                                       struct gsh_resident **out,
                                       struct gsh_error **error);

/**
 * Makes ranges readable on the device: in place, or else in a copy. Other threads that are out of
 * room wait for the result, so free it as soon as the work is enqueued.
 */
gsh_status gsh_context_fetch(const struct gsh_context *context,
                             const struct gsh_spillable_range *ranges,
                             size_t num_ranges,
                             struct gsh_resident **out,
                             struct gsh_error **error);

/**
 * The address of the range of this index, or of the whole spillable at index 0.
 */
gsh_status gsh_resident_address(const struct gsh_resident *resident,
                                size_t index,
                                const void **out,
                                struct gsh_error **error);

/**
 * Lets the bytes be spilled again.
 */
void gsh_resident_free(struct gsh_resident *resident);

/**
 * Takes room for `len` bytes in host memory, or else on disk.
 */
gsh_status gsh_spill_writer_new(const struct gsh_context *context,
                                size_t len,
                                struct gsh_spill_writer **out,
                                struct gsh_error **error);

/**
 * Appends the first `len` bytes of a buffer from `gsh_context_allocate`, and waits for that.
 */
gsh_status gsh_spill_writer_append(const struct gsh_spill_writer *writer,
                                   const struct gsh_buffer *source,
                                   size_t len,
                                   struct gsh_error **error);

/**
 * The bytes, once all have been written. This uses the writer up.
 */
gsh_status gsh_spill_writer_finish(const struct gsh_spill_writer *writer,
                                   struct gsh_spillable **out,
                                   struct gsh_error **error);

/**
 * Frees the handle, and the room unless it was finished.
 */
void gsh_spill_writer_free(struct gsh_spill_writer *writer);

/**
 * Takes a table, and gives it back on the context's device or on the host, as `tier` says. `out`
 * may be `array`. The result may share the array's memory, which is then released with it.
 */
gsh_status gsh_context_move_table(const struct gsh_context *context,
                                  const struct ArrowSchema *schema,
                                  struct ArrowDeviceArray *array,
                                  gsh_tier tier,
                                  struct ArrowDeviceArray *out,
                                  struct gsh_error **error);

/**
 * Promises that all device work on a table from this library is queued on `stream` before it is
 * released. Its memory is then reused in that stream's order, and releasing it does not wait for
 * the GPU. A borrowed stream must live until then. For a table on the host this does nothing.
 */
gsh_status gsh_table_set_consumer_stream(const struct ArrowDeviceArray *table,
                                         const struct gsh_stream *stream,
                                         struct gsh_error **error);

/**
 * The owner of a partition, from zero.
 */
gsh_status gsh_partitioning_owner_of(const struct gsh_partitioning *partitioning,
                                     uint32_t partition,
                                     uint32_t *out,
                                     struct gsh_error **error);

/**
 * Checks the schema, the partitioning and the context's limits, and loads the kernels. `options`
 * may be null.
 */
gsh_status gsh_partitioner_new(const struct gsh_context *context,
                               const struct ArrowSchema *schema,
                               const struct gsh_partitioning *partitioning,
                               const struct gsh_partitioner_options *options,
                               struct gsh_partitioner **out,
                               struct gsh_error **error);

/**
 * The schema of what it packs and unpacks.
 */
gsh_status gsh_partitioner_schema(const struct gsh_partitioner *partitioner,
                                  struct ArrowSchema *out,
                                  struct gsh_error **error);

/**
 * Takes a table from the host or the device, and partitions and packs it. A large table is taken
 * in slices, so an owner may get several results, in row order. One that gets no rows gets none.
 */
gsh_status gsh_partitioner_pack(const struct gsh_partitioner *partitioner,
                                const struct ArrowSchema *schema,
                                struct ArrowDeviceArray *array,
                                struct gsh_packed_list **out,
                                struct gsh_error **error);

/**
 * The same for `GSH_SCHEME_BY_OFFSETS`. `offsets` has the row at which each partition but the
 * first begins.
 */
gsh_status gsh_partitioner_pack_split(const struct gsh_partitioner *partitioner,
                                      const struct ArrowSchema *schema,
                                      struct ArrowDeviceArray *array,
                                      const size_t *offsets,
                                      size_t num_offsets,
                                      struct gsh_packed_list **out,
                                      struct gsh_error **error);

/**
 * Frees the handle.
 */
void gsh_partitioner_free(struct gsh_partitioner *partitioner);

/**
 * Takes a table from the host or the device. Its array is released when the packing is freed.
 */
gsh_status gsh_packing_new(const struct gsh_partitioner *partitioner,
                           const struct ArrowSchema *schema,
                           struct ArrowDeviceArray *array,
                           struct gsh_packing **out,
                           struct gsh_error **error);

/**
 * The same with offsets, as `gsh_partitioner_pack_split` takes them.
 */
gsh_status gsh_packing_new_split(const struct gsh_partitioner *partitioner,
                                 const struct ArrowSchema *schema,
                                 struct ArrowDeviceArray *array,
                                 const size_t *offsets,
                                 size_t num_offsets,
                                 struct gsh_packing **out,
                                 struct gsh_error **error);

/**
 * Packs the next slice. `*out` is null if none is left. After a failure, the next call tries the
 * same slice again.
 */
gsh_status gsh_packing_next_slice(const struct gsh_packing *packing,
                                  struct gsh_packed_list **out,
                                  struct gsh_error **error);

/**
 * Frees it, and releases its array once the device has finished with that.
 */
void gsh_packing_free(struct gsh_packing *packing);

/**
 * An empty backlog.
 */
gsh_status gsh_backlog_new(const struct gsh_partitioner *partitioner,
                           struct gsh_backlog **out,
                           struct gsh_error **error);

/**
 * Copies the rows that are left of a packing, and says so. It does not if they are too many to be
 * worth it, or if the backlog is full.
 */
gsh_status gsh_backlog_try_add(const struct gsh_backlog *backlog,
                               const struct gsh_packing *packing,
                               bool *out,
                               struct gsh_error **error);

/**
 * How many rows it holds.
 */
gsh_status gsh_backlog_num_rows(const struct gsh_backlog *backlog,
                                size_t *out,
                                struct gsh_error **error);

/**
 * Whether it takes no more.
 */
gsh_status gsh_backlog_is_full(const struct gsh_backlog *backlog,
                               bool *out,
                               struct gsh_error **error);

/**
 * Packs its rows, which leaves it empty.
 */
gsh_status gsh_backlog_pack(const struct gsh_backlog *backlog,
                            struct gsh_packed_list **out,
                            struct gsh_error **error);

/**
 * Frees it, with any rows that it holds.
 */
void gsh_backlog_free(struct gsh_backlog *backlog);

/**
 * How many items there are. Null has none.
 */
size_t gsh_packed_list_len(const struct gsh_packed_list *list);

/**
 * A new handle on an item.
 */
gsh_status gsh_packed_list_get(const struct gsh_packed_list *list,
                               size_t index,
                               struct gsh_packed **out,
                               struct gsh_error **error);

/**
 * Frees the list.
 */
void gsh_packed_list_free(struct gsh_packed_list *list);

/**
 * Whose partitions these are.
 */
gsh_status gsh_packed_owner(const struct gsh_packed *packed,
                            uint32_t *out,
                            struct gsh_error **error);

/**
 * A new handle on the bytes, to read, send, spill or unspill.
 */
gsh_status gsh_packed_data(const struct gsh_packed *packed,
                           struct gsh_spillable **out,
                           struct gsh_error **error);

/**
 * The index, which `gsh_partitioner_assemble` takes with the data.
 */
gsh_status gsh_packed_index_bytes(const struct gsh_packed *packed,
                                  struct gsh_bytes **out,
                                  struct gsh_error **error);

/**
 * One partition's rows. `*out` is null if it got none.
 */
gsh_status gsh_packed_part(const struct gsh_packed *packed,
                           uint32_t partition,
                           struct gsh_part **out,
                           struct gsh_error **error);

/**
 * The parts of the partitions from `start` to before `end`. Their bytes follow each other.
 */
gsh_status gsh_packed_parts(const struct gsh_packed *packed,
                            uint32_t start,
                            uint32_t end,
                            struct gsh_part_list **out,
                            struct gsh_error **error);

/**
 * Frees the handle.
 */
void gsh_packed_free(struct gsh_packed *packed);

/**
 * How many items there are. Null has none.
 */
size_t gsh_part_list_len(const struct gsh_part_list *list);

/**
 * A new handle on an item.
 */
gsh_status gsh_part_list_get(const struct gsh_part_list *list,
                             size_t index,
                             struct gsh_part **out,
                             struct gsh_error **error);

/**
 * Frees the list.
 */
void gsh_part_list_free(struct gsh_part_list *list);

/**
 * What the part holds.
 */
gsh_status gsh_part_get_info(const struct gsh_part *part,
                             struct gsh_part_info *out,
                             struct gsh_error **error);

/**
 * A new handle on what it is part of.
 */
gsh_status gsh_part_packed(const struct gsh_part *part,
                           struct gsh_packed **out,
                           struct gsh_error **error);

/**
 * The first `rows` rows, or all if there are fewer, and the others.
 */
gsh_status gsh_part_split_at(const struct gsh_part *part,
                             size_t rows,
                             struct gsh_part **out_first,
                             struct gsh_part **out_rest,
                             struct gsh_error **error);

/**
 * Frees the handle.
 */
void gsh_part_free(struct gsh_part *part);

/**
 * The dictionaries of all that has been packed so far, which packed bytes do not hold. There are
 * no bytes if the schema has none.
 */
gsh_status gsh_partitioner_dictionary_bytes(const struct gsh_partitioner *partitioner,
                                            struct gsh_bytes **out,
                                            struct gsh_error **error);

/**
 * Checks another partitioner's dictionary bytes, and adds the entries that are new here.
 */
gsh_status gsh_partitioner_merge_dictionaries(const struct gsh_partitioner *partitioner,
                                              const void *bytes,
                                              size_t len,
                                              struct gsh_translation **out,
                                              struct gsh_error **error);

/**
 * Frees the handle.
 */
void gsh_translation_free(struct gsh_translation *translation);

/**
 * Checks the bytes of a `gsh_packed_data` in full, and copies them to the device. They must be of
 * the same library version, schema and partitioning. `translation` may be null if the schema has
 * no dictionaries, or if this partitioner packed them.
 */
gsh_status gsh_partitioner_decode(const struct gsh_partitioner *partitioner,
                                  const void *bytes,
                                  size_t len,
                                  const struct gsh_translation *translation,
                                  struct gsh_packed **out,
                                  struct gsh_error **error);

/**
 * The same for data that is in this context already. It is not checked, so `index` and `data` must
 * hold exactly what `gsh_packed_index_bytes` and `gsh_packed_data` held.
 */
gsh_status gsh_partitioner_assemble(const struct gsh_partitioner *partitioner,
                                    const void *index,
                                    size_t index_len,
                                    const struct gsh_spillable *data,
                                    const struct gsh_translation *translation,
                                    struct gsh_packed **out,
                                    struct gsh_error **error);

/**
 * Joins parts, in the order given, into one table on the device or the host, as `tier` says. They
 * must have been packed in this context. Those that are spilled stay so.
 */
gsh_status gsh_partitioner_unpack(const struct gsh_partitioner *partitioner,
                                  const struct gsh_part *const *parts,
                                  size_t num_parts,
                                  gsh_tier tier,
                                  struct ArrowDeviceArray *out,
                                  struct gsh_error **error);

/**
 * The same for each group, but in one launch. `out` has room for `num_groups` arrays.
 */
gsh_status gsh_partitioner_unpack_many(const struct gsh_partitioner *partitioner,
                                       const struct gsh_part_group *groups,
                                       size_t num_groups,
                                       gsh_tier tier,
                                       struct ArrowDeviceArray *out,
                                       struct gsh_error **error);

/**
 * The device memory that the table unpacked from these parts takes.
 */
gsh_status gsh_partitioner_unpacked_bytes(const struct gsh_partitioner *partitioner,
                                          const struct gsh_part *const *parts,
                                          size_t num_parts,
                                          size_t *out,
                                          struct gsh_error **error);

/**
 * The parts' leading rows that unpack into one table of at most `max_bytes`, or else one row.
 */
gsh_status gsh_partitioner_leading_parts(const struct gsh_partitioner *partitioner,
                                         const struct gsh_part *const *parts,
                                         size_t num_parts,
                                         size_t max_bytes,
                                         struct gsh_part_list **out,
                                         struct gsh_error **error);

/**
 * The same rows on the device: in place, or else in a spillable copy of that part alone. A split
 * part is fetched whole, so do this before unpacking a spilled one range by range.
 */
gsh_status gsh_partitioner_restore(const struct gsh_partitioner *partitioner,
                                   const struct gsh_part *part,
                                   struct gsh_part **out,
                                   struct gsh_error **error);

/**
 * Loads NCCL, and gives its version as `ncclGetVersion` does and, unless `out_path` is null, the
 * name that it was loaded by. Without it, `GSH_UNAVAILABLE` says where it was looked for.
 */
gsh_status gsh_nccl_version(uint32_t *out, struct gsh_bytes **out_path, struct gsh_error **error);

/**
 * A job whose ranks are threads of this process. `out` gets a rank for each of the `size`
 * contexts, which must be all on the CPU or all on GPUs.
 */
gsh_status gsh_communicator_new_in_process(const struct gsh_context *const *contexts,
                                           size_t size,
                                           struct gsh_communicator **out,
                                           struct gsh_error **error);

/**
 * This rank's place in its job.
 */
gsh_status gsh_communicator_get_info(const struct gsh_communicator *communicator,
                                     struct gsh_communicator_info *out,
                                     struct gsh_error **error);

/**
 * A new handle on the context that this rank sends from and receives into.
 */
gsh_status gsh_communicator_context(const struct gsh_communicator *communicator,
                                    struct gsh_context **out,
                                    struct gsh_error **error);

/**
 * What has moved between this rank and another.
 */
gsh_status gsh_communicator_traffic(const struct gsh_communicator *communicator,
                                    uint32_t peer,
                                    struct gsh_traffic *out,
                                    struct gsh_error **error);

/**
 * Fails if a rank has been lost or has left, after which no new exchange or shuffle can work.
 */
gsh_status gsh_communicator_check(const struct gsh_communicator *communicator,
                                  struct gsh_error **error);

/**
 * Leaves the job now, without waiting. Exchanges and shuffles that are not complete fail on every rank.
 */
gsh_status gsh_communicator_leave(const struct gsh_communicator *communicator,
                                  struct gsh_error **error);

/**
 * Frees the handle. The rank leaves the job once its shufflers and exchanges are freed too.
 */
void gsh_communicator_free(struct gsh_communicator *communicator);

/**
 * Starts listening for a job of `size` ranks. `options` may be null.
 */
gsh_status gsh_communicator_listen(size_t size,
                                   const struct gsh_communicator_options *options,
                                   struct gsh_root **out,
                                   struct gsh_error **error);

/**
 * The bytes that the other ranks join by. They hold a secret, so pass them only to those ranks.
 */
gsh_status gsh_root_address(const struct gsh_root *root,
                            struct gsh_bytes **out,
                            struct gsh_error **error);

/**
 * Waits for the other ranks. This uses the root up, even if they do not come.
 */
gsh_status gsh_root_accept(const struct gsh_root *root,
                           const struct gsh_context *context,
                           struct gsh_communicator **out,
                           struct gsh_error **error);

/**
 * Frees the handle, and stops listening.
 */
void gsh_root_free(struct gsh_root *root);

/**
 * Joins the job of a `gsh_root_address`, and waits until all ranks have. `options` may be null.
 */
gsh_status gsh_communicator_join(const struct gsh_context *context,
                                 const void *address,
                                 size_t address_len,
                                 const struct gsh_communicator_options *options,
                                 struct gsh_communicator **out,
                                 struct gsh_error **error);

/**
 * For ranks that the caller has started, all on one host.
 */
gsh_status gsh_launch_new(uint32_t rank,
                          size_t size,
                          struct gsh_launch **out,
                          struct gsh_error **error);

/**
 * Reads what `gpushuffle launch`, `torchrun`, `mpirun` or `srun` put in the environment. `*out`
 * is null if none of them started this process.
 */
gsh_status gsh_launch_from_env(struct gsh_launch **out, struct gsh_error **error);

/**
 * This process's place in the job.
 */
gsh_status gsh_launch_get_info(const struct gsh_launch *launch,
                               struct gsh_launch_info *out,
                               struct gsh_error **error);

/**
 * Frees the handle.
 */
void gsh_launch_free(struct gsh_launch *launch);

/**
 * Joins as the launch's rank, and waits until all ranks have. They meet through `file`, which
 * every host must see. If that is null, `GPUSHUFFLE_RENDEZVOUS` names it. `options` may be null.
 */
gsh_status gsh_communicator_join_launched(const struct gsh_context *context,
                                          const struct gsh_launch *launch,
                                          const char *file,
                                          const struct gsh_communicator_options *options,
                                          struct gsh_communicator **out,
                                          struct gsh_error **error);

/**
 * The first half of `gsh_communicator_join_launched`, which needs no context yet. So a rank can
 * learn how many share its host and its device before it chooses limits.
 */
gsh_status gsh_rendezvous_new(const struct gsh_device *device,
                              const struct gsh_launch *launch,
                              const char *file,
                              const struct gsh_communicator_options *options,
                              struct gsh_rendezvous **out,
                              struct gsh_error **error);

/**
 * How many ranks this host has, for a context's `shared_by_on_host`.
 */
gsh_status gsh_rendezvous_ranks_on_host(const struct gsh_rendezvous *rendezvous,
                                        size_t *out,
                                        struct gsh_error **error);

/**
 * How many ranks have this rank's GPU, or this host's CPU, for `shared_by_on_device`.
 */
gsh_status gsh_rendezvous_ranks_on_device(const struct gsh_rendezvous *rendezvous,
                                          size_t *out,
                                          struct gsh_error **error);

/**
 * Connects the ranks' contexts, once, and waits until all have.
 */
gsh_status gsh_rendezvous_join(const struct gsh_rendezvous *rendezvous,
                               const struct gsh_context *context,
                               struct gsh_communicator **out,
                               struct gsh_error **error);

/**
 * Frees the handle.
 */
void gsh_rendezvous_free(struct gsh_rendezvous *rendezvous);

/**
 * Waits until every rank has called this. Ranks must make this call and the next two in one order.
 */
gsh_status gsh_communicator_barrier(const struct gsh_communicator *communicator,
                                    struct gsh_error **error);

/**
 * Gives every rank the bytes that `root` passed. The other ranks' are ignored.
 */
gsh_status gsh_communicator_broadcast(const struct gsh_communicator *communicator,
                                      uint32_t root,
                                      const void *bytes,
                                      size_t len,
                                      struct gsh_bytes **out,
                                      struct gsh_error **error);

/**
 * Gives every rank the bytes that each passed, in rank order. `out` has room for `size` handles,
 * which must be the job's size.
 */
gsh_status gsh_communicator_all_gather(const struct gsh_communicator *communicator,
                                       const void *bytes,
                                       size_t len,
                                       size_t size,
                                       struct gsh_bytes **out,
                                       struct gsh_error **error);

/**
 * Opens an exchange, without waiting for the other ranks to. Each rank's first exchange of an id
 * meets the others' first, and so on. If the terms differ, it fails on all.
 */
gsh_status gsh_exchange_new(const struct gsh_communicator *communicator,
                            uint64_t id,
                            const struct gsh_term *terms,
                            size_t num_terms,
                            struct gsh_exchange **out,
                            struct gsh_error **error);

/**
 * Queues a parcel for another rank, and returns at once. The label is under 63 MiB. `data` is
 * null or of the communicator's context, and its handle may be freed on return.
 */
gsh_status gsh_exchange_send(const struct gsh_exchange *exchange,
                             uint32_t to,
                             const void *label,
                             size_t label_len,
                             const struct gsh_spillable *data,
                             struct gsh_error **error);

/**
 * Says that this rank sends no more. Saying it again does nothing.
 */
gsh_status gsh_exchange_finish(const struct gsh_exchange *exchange, struct gsh_error **error);

/**
 * Waits until every rank has finished and has all its parcels. After a timeout it goes on.
 */
gsh_status gsh_exchange_wait(const struct gsh_exchange *exchange,
                             int64_t timeout_ms,
                             struct gsh_error **error);

/**
 * Fails if the exchange has.
 */
gsh_status gsh_exchange_check(const struct gsh_exchange *exchange, struct gsh_error **error);

/**
 * Takes the parcels of a complete exchange, by source and then in the order they were sent.
 */
gsh_status gsh_exchange_take_parcels(const struct gsh_exchange *exchange,
                                     struct gsh_parcel_list **out,
                                     struct gsh_error **error);

/**
 * How many parcels have left this rank, and no longer take its memory.
 */
gsh_status gsh_exchange_parcels_sent(const struct gsh_exchange *exchange,
                                     uint64_t *out,
                                     struct gsh_error **error);

/**
 * Waits until more than `sent` parcels have left, and says whether they have. It gives up when
 * none is queued, or after the communicator's timeout.
 */
gsh_status gsh_exchange_wait_for_sends(const struct gsh_exchange *exchange,
                                       uint64_t sent,
                                       bool *out,
                                       struct gsh_error **error);

/**
 * Fails the exchange with `GSH_CANCELLED` on every rank where it is not complete.
 */
gsh_status gsh_exchange_cancel(const struct gsh_exchange *exchange, struct gsh_error **error);

/**
 * Fails it likewise with `GSH_PEER_FAILED`, for a reason that the other ranks are told.
 */
gsh_status gsh_exchange_fail(const struct gsh_exchange *exchange,
                             const char *reason,
                             struct gsh_error **error);

/**
 * Finishes and frees it, but lets its parcels go on their way for as long as the communicator
 * lives. What this rank receives is thrown away.
 */
void gsh_exchange_detach(struct gsh_exchange *exchange);

/**
 * Frees it. Unless it is complete, that fails it on every rank.
 */
void gsh_exchange_free(struct gsh_exchange *exchange);

/**
 * How many parcels there are. Null has none.
 */
size_t gsh_parcel_list_len(const struct gsh_parcel_list *list);

/**
 * A parcel's source and label.
 */
gsh_status gsh_parcel_list_get_info(const struct gsh_parcel_list *list,
                                    size_t index,
                                    struct gsh_parcel_info *out,
                                    struct gsh_error **error);

/**
 * A new handle on a parcel's bytes, in whichever tier had room. `*out` is null if it has none.
 */
gsh_status gsh_parcel_list_data(const struct gsh_parcel_list *list,
                                size_t index,
                                struct gsh_spillable **out,
                                struct gsh_error **error);

/**
 * Frees the list.
 */
void gsh_parcel_list_free(struct gsh_parcel_list *list);

/**
 * A shuffle on one device. Checks the schema, the partitioning and the context's limits.
 */
gsh_status gsh_shuffler_new(const struct gsh_context *context,
                            const struct ArrowSchema *schema,
                            const struct gsh_partitioning *partitioning,
                            struct gsh_shuffler **out,
                            struct gsh_error **error);

/**
 * One rank's side of a shuffle across all the ranks of a communicator, in its context. Every rank
 * makes one with the same `id`, schema and partitioning, at any time, and this does not wait for
 * them. Shuffles of different ids can run at once, and an id can be reused.
 */
gsh_status gsh_shuffler_new_across(const struct gsh_communicator *communicator,
                                   uint64_t id,
                                   const struct ArrowSchema *schema,
                                   const struct gsh_partitioning *partitioning,
                                   struct gsh_shuffler **out,
                                   struct gsh_error **error);

/**
 * The same, but every rank gets the rows of all, as its partition 0.
 */
gsh_status gsh_shuffler_new_all_gather(const struct gsh_communicator *communicator,
                                       uint64_t id,
                                       const struct ArrowSchema *schema,
                                       struct gsh_shuffler **out,
                                       struct gsh_error **error);

/**
 * The schema of what goes in and comes out.
 */
gsh_status gsh_shuffler_schema(const struct gsh_shuffler *shuffler,
                               struct ArrowSchema *out,
                               struct gsh_error **error);

/**
 * How many partitions can be extracted here. `out` gets the first `capacity` of them, in order.
 */
gsh_status gsh_shuffler_partitions(const struct gsh_shuffler *shuffler,
                                   size_t capacity,
                                   uint32_t *out,
                                   size_t *out_count,
                                   struct gsh_error **error);

/**
 * Says that no more inserts will begin, and waits for those under way. It may be said again.
 */
gsh_status gsh_shuffler_finish_inserting(const struct gsh_shuffler *shuffler,
                                         struct gsh_error **error);

/**
 * Waits until the partitions are complete: every rank has finished inserting and has its rows.
 */
gsh_status gsh_shuffler_wait(const struct gsh_shuffler *shuffler,
                             int64_t timeout_ms,
                             struct gsh_error **error);

/**
 * Whether every partition has been extracted.
 */
gsh_status gsh_shuffler_is_drained(const struct gsh_shuffler *shuffler,
                                   bool *out,
                                   struct gsh_error **error);

/**
 * Frees the rows that are left, and makes every waiting and later call fail with `GSH_CANCELLED`.
 * Ranks that are not complete get `GSH_PEER_FAILED`. Tables that were extracted stay valid.
 */
gsh_status gsh_shuffler_shut_down(const struct gsh_shuffler *shuffler, struct gsh_error **error);

/**
 * The same, but the other ranks get `GSH_CANCELLED` too.
 */
gsh_status gsh_shuffler_cancel(const struct gsh_shuffler *shuffler, struct gsh_error **error);

/**
 * Frees the handle. Once its streams are released too, the shuffle is shut down.
 */
void gsh_shuffler_free(struct gsh_shuffler *shuffler);

/**
 * Takes a table from the host or the device, which may be more than the device can hold. Its
 * schema must have the shuffler's names and types. A failure changes nothing, except that across
 * ranks one after the rows have been checked ends the shuffle.
 */
gsh_status gsh_shuffler_insert(const struct gsh_shuffler *shuffler,
                               const struct ArrowSchema *schema,
                               struct ArrowDeviceArray *array,
                               struct gsh_error **error);

/**
 * The same for `GSH_SCHEME_BY_OFFSETS`. `offsets` has the row at which each partition but the
 * first begins.
 */
gsh_status gsh_shuffler_insert_split(const struct gsh_shuffler *shuffler,
                                     const struct ArrowSchema *schema,
                                     struct ArrowDeviceArray *array,
                                     const size_t *offsets,
                                     size_t num_offsets,
                                     struct gsh_error **error);

/**
 * Inserts every table of a stream, and then releases it. On failure the tables so far are in the
 * shuffle, and the stream is still the caller's. So is an array that was drawn and could not be
 * inserted: `refused`, which may be null, is always set to that or to a released array.
 */
gsh_status gsh_shuffler_insert_stream(const struct gsh_shuffler *shuffler,
                                      struct ArrowArrayStream *stream,
                                      struct ArrowDeviceArray *refused,
                                      struct gsh_error **error);

/**
 * The same for a stream of device arrays.
 */
gsh_status gsh_shuffler_insert_device_stream(const struct gsh_shuffler *shuffler,
                                             struct ArrowDeviceArrayStream *stream,
                                             struct ArrowDeviceArray *refused,
                                             struct gsh_error **error);

/**
 * The size of what is left of a partition, without unpacking it. This call and those that extract
 * need inserting to have been finished, and wait until the partitions are complete.
 */
gsh_status gsh_shuffler_size(const struct gsh_shuffler *shuffler,
                             uint32_t partition,
                             struct gsh_partition_size *out,
                             struct gsh_error **error);

/**
 * Takes out what is left of a partition, to the device or the host, as `tier` says. The table
 * counts against the limits until it is released. After `GSH_OUT_OF_MEMORY` no row is lost, so
 * release some tables and call again.
 */
gsh_status gsh_shuffler_extract(const struct gsh_shuffler *shuffler,
                                uint32_t partition,
                                gsh_tier tier,
                                struct ArrowDeviceArray *out,
                                struct gsh_error **error);

/**
 * The same for whichever partition is ready. Once all have been taken, `out` is a released array.
 */
gsh_status gsh_shuffler_extract_any(const struct gsh_shuffler *shuffler,
                                    gsh_tier tier,
                                    uint32_t *out_partition,
                                    struct ArrowDeviceArray *out,
                                    struct gsh_error **error);

/**
 * Takes out a partition's next rows, as a table of at most `max_bytes` or else of one row. So a
 * partition may be larger than the device. Once it has no rows left, `out` is a released array.
 */
gsh_status gsh_shuffler_extract_piece(const struct gsh_shuffler *shuffler,
                                      uint32_t partition,
                                      size_t max_bytes,
                                      gsh_tier tier,
                                      struct ArrowDeviceArray *out,
                                      struct gsh_error **error);

/**
 * A table without rows that has the shuffle's dictionaries. It waits as an extraction does.
 */
gsh_status gsh_shuffler_empty_table(const struct gsh_shuffler *shuffler,
                                    gsh_tier tier,
                                    struct ArrowDeviceArray *out,
                                    struct gsh_error **error);

/**
 * A stream of a partition's pieces on the host, each as `gsh_shuffler_extract_piece` gives it. It
 * keeps the shuffler alive. After `ENOMEM` no row is lost, and `get_next` may be called again.
 */
gsh_status gsh_shuffler_extract_stream(const struct gsh_shuffler *shuffler,
                                       uint32_t partition,
                                       size_t max_bytes,
                                       struct ArrowArrayStream *out,
                                       struct gsh_error **error);

/**
 * The same with the pieces on the device.
 */
gsh_status gsh_shuffler_extract_device_stream(const struct gsh_shuffler *shuffler,
                                              uint32_t partition,
                                              size_t max_bytes,
                                              struct ArrowDeviceArrayStream *out,
                                              struct gsh_error **error);

/**
 * A shuffle of bytes on one device.
 */
gsh_status gsh_byte_shuffler_new(const struct gsh_context *context,
                                 size_t partitions,
                                 struct gsh_byte_shuffler **out,
                                 struct gsh_error **error);

/**
 * As `gsh_shuffler_new_across`.
 */
gsh_status gsh_byte_shuffler_new_across(const struct gsh_communicator *communicator,
                                        uint64_t id,
                                        size_t partitions,
                                        gsh_ownership ownership,
                                        struct gsh_byte_shuffler **out,
                                        struct gsh_error **error);

/**
 * As `gsh_shuffler_partitions`.
 */
gsh_status gsh_byte_shuffler_partitions(const struct gsh_byte_shuffler *shuffler,
                                        size_t capacity,
                                        uint32_t *out,
                                        size_t *out_count,
                                        struct gsh_error **error);

/**
 * Adds bytes of the shuffle's context to a partition, without copying them. Their handle may be
 * freed on return. The label is copied, and across ranks it is at most 62 MiB.
 */
gsh_status gsh_byte_shuffler_insert(const struct gsh_byte_shuffler *shuffler,
                                    uint32_t partition,
                                    const void *label,
                                    size_t label_len,
                                    const struct gsh_spillable *data,
                                    struct gsh_error **error);

/**
 * As `gsh_shuffler_finish_inserting`.
 */
gsh_status gsh_byte_shuffler_finish_inserting(const struct gsh_byte_shuffler *shuffler,
                                              struct gsh_error **error);

/**
 * As `gsh_shuffler_wait`.
 */
gsh_status gsh_byte_shuffler_wait(const struct gsh_byte_shuffler *shuffler,
                                  int64_t timeout_ms,
                                  struct gsh_error **error);

/**
 * Takes out a partition. Inserting must have been finished, and this waits until it is complete.
 */
gsh_status gsh_byte_shuffler_extract(const struct gsh_byte_shuffler *shuffler,
                                     uint32_t partition,
                                     struct gsh_message_list **out,
                                     struct gsh_error **error);

/**
 * The same for the first partition that is left. Once all have been taken, `*out` is null.
 */
gsh_status gsh_byte_shuffler_extract_any(const struct gsh_byte_shuffler *shuffler,
                                         uint32_t *out_partition,
                                         struct gsh_message_list **out,
                                         struct gsh_error **error);

/**
 * Whether every partition has been extracted.
 */
gsh_status gsh_byte_shuffler_is_drained(const struct gsh_byte_shuffler *shuffler,
                                        bool *out,
                                        struct gsh_error **error);

/**
 * As `gsh_shuffler_shut_down`.
 */
gsh_status gsh_byte_shuffler_shut_down(const struct gsh_byte_shuffler *shuffler,
                                       struct gsh_error **error);

/**
 * As `gsh_shuffler_cancel`.
 */
gsh_status gsh_byte_shuffler_cancel(const struct gsh_byte_shuffler *shuffler,
                                    struct gsh_error **error);

/**
 * Frees it, which shuts the shuffle down.
 */
void gsh_byte_shuffler_free(struct gsh_byte_shuffler *shuffler);

/**
 * How many messages there are. Null has none.
 */
size_t gsh_message_list_len(const struct gsh_message_list *list);

/**
 * A message's source and label.
 */
gsh_status gsh_message_list_get_info(const struct gsh_message_list *list,
                                     size_t index,
                                     struct gsh_parcel_info *out,
                                     struct gsh_error **error);

/**
 * A new handle on a message's bytes, in whichever tier had room.
 */
gsh_status gsh_message_list_data(const struct gsh_message_list *list,
                                 size_t index,
                                 struct gsh_spillable **out,
                                 struct gsh_error **error);

/**
 * Frees the list.
 */
void gsh_message_list_free(struct gsh_message_list *list);

/**
 * The schema of the result.
 */
gsh_status gsh_results_schema(const struct gsh_results *results,
                              struct ArrowSchema *out,
                              struct gsh_error **error);

/**
 * How many partitions can be extracted here. `out` gets the first `capacity` of them, in order.
 */
gsh_status gsh_results_partitions(const struct gsh_results *results,
                                  size_t capacity,
                                  uint32_t *out,
                                  size_t *out_count,
                                  struct gsh_error **error);

/**
 * Says how many partitions will be under way at once, so that they share the memory limit. The
 * default is one.
 */
gsh_status gsh_results_set_concurrency(const struct gsh_results *results,
                                       size_t partitions,
                                       struct gsh_error **error);

/**
 * Waits until every rank has finished inserting and has its rows.
 */
gsh_status gsh_results_wait(const struct gsh_results *results,
                            int64_t timeout_ms,
                            struct gsh_error **error);

/**
 * Takes out a partition's next rows, as a table of at most `max_bytes` or else of one row. Once it
 * has no rows left, `out` is a released array. A failure either loses no row, or ends the partition
 * and is repeated by every later call.
 */
gsh_status gsh_results_extract_piece(const struct gsh_results *results,
                                     uint32_t partition,
                                     size_t max_bytes,
                                     gsh_tier tier,
                                     struct ArrowDeviceArray *out,
                                     struct gsh_error **error);

/**
 * The same for the first partition that has rows left. Once none has, `out` is a released array.
 */
gsh_status gsh_results_extract_any_piece(const struct gsh_results *results,
                                         size_t max_bytes,
                                         gsh_tier tier,
                                         uint32_t *out_partition,
                                         struct ArrowDeviceArray *out,
                                         struct gsh_error **error);

/**
 * A table without rows that has the result's dictionaries. It waits as an extraction does.
 */
gsh_status gsh_results_empty_table(const struct gsh_results *results,
                                   gsh_tier tier,
                                   struct ArrowDeviceArray *out,
                                   struct gsh_error **error);

/**
 * Frees what is left, and makes every waiting and later call fail with `GSH_CANCELLED`, on every
 * rank that is not complete.
 */
gsh_status gsh_results_cancel(const struct gsh_results *results, struct gsh_error **error);

/**
 * Frees the handle.
 */
void gsh_results_free(struct gsh_results *results);

/**
 * A join on one device. Keys that differ in width, layout or encoding are brought to one type.
 */
gsh_status gsh_join_new(const struct gsh_context *context,
                        const struct ArrowSchema *left,
                        const struct ArrowSchema *right,
                        const struct gsh_join_rule *rule,
                        struct gsh_join **out,
                        struct gsh_error **error);

/**
 * One rank's side of the same across a communicator, as for `gsh_shuffler_new_across`.
 */
gsh_status gsh_join_new_across(const struct gsh_communicator *communicator,
                               uint64_t id,
                               const struct ArrowSchema *left,
                               const struct ArrowSchema *right,
                               const struct gsh_join_rule *rule,
                               struct gsh_join **out,
                               struct gsh_error **error);

/**
 * Takes a table of the left side, as `gsh_shuffler_insert` does. A failure after the rows
 * have been checked ends the work on every rank.
 */
gsh_status gsh_join_insert_left(const struct gsh_join *join,
                                const struct ArrowSchema *schema,
                                struct ArrowDeviceArray *array,
                                struct gsh_error **error);

/**
 * The same for the right side.
 */
gsh_status gsh_join_insert_right(const struct gsh_join *join,
                                 const struct ArrowSchema *schema,
                                 struct ArrowDeviceArray *array,
                                 struct gsh_error **error);

/**
 * The side that every rank gets whole, or `GSH_BROADCAST_NEVER`. If there is one, the result is spread
 * evenly and not by its keys.
 */
gsh_status gsh_join_broadcast_side(const struct gsh_join *join,
                                   gsh_broadcast *out,
                                   struct gsh_error **error);

/**
 * Says that no more inserts will begin, and waits for those under way. It may be said again.
 */
gsh_status gsh_join_finish_inserting(const struct gsh_join *join, struct gsh_error **error);

/**
 * A new handle to the result.
 */
gsh_status gsh_join_results(const struct gsh_join *join,
                            struct gsh_results **out,
                            struct gsh_error **error);

/**
 * Frees the handle. The work ends once the handles to its result have been freed too.
 */
void gsh_join_free(struct gsh_join *join);

/**
 * A group-by on one device. `partitioning` is a hash of the keys.
 */
gsh_status gsh_group_by_new(const struct gsh_context *context,
                            const struct ArrowSchema *schema,
                            const struct gsh_partitioning *partitioning,
                            const struct gsh_aggregate *aggregates,
                            size_t num_aggregates,
                            struct gsh_group_by **out,
                            struct gsh_error **error);

/**
 * One rank's side of the same across a communicator, as for `gsh_shuffler_new_across`.
 */
gsh_status gsh_group_by_new_across(const struct gsh_communicator *communicator,
                                   uint64_t id,
                                   const struct ArrowSchema *schema,
                                   const struct gsh_partitioning *partitioning,
                                   const struct gsh_aggregate *aggregates,
                                   size_t num_aggregates,
                                   struct gsh_group_by **out,
                                   struct gsh_error **error);

/**
 * Takes a table, as `gsh_shuffler_insert` does. A failure after the rows
 * have been checked ends the work on every rank.
 */
gsh_status gsh_group_by_insert(const struct gsh_group_by *group_by,
                               const struct ArrowSchema *schema,
                               struct ArrowDeviceArray *array,
                               struct gsh_error **error);

/**
 * Says that no more inserts will begin, and waits for those under way. It may be said again.
 */
gsh_status gsh_group_by_finish_inserting(const struct gsh_group_by *group_by,
                                         struct gsh_error **error);

/**
 * A new handle to the result.
 */
gsh_status gsh_group_by_results(const struct gsh_group_by *group_by,
                                struct gsh_results **out,
                                struct gsh_error **error);

/**
 * Frees the handle. The work ends once the handles to its result have been freed too.
 */
void gsh_group_by_free(struct gsh_group_by *group_by);

/**
 * A distinct on one device. `partitioning` is a hash of the keys.
 */
gsh_status gsh_distinct_new(const struct gsh_context *context,
                            const struct ArrowSchema *schema,
                            const struct gsh_partitioning *partitioning,
                            struct gsh_distinct **out,
                            struct gsh_error **error);

/**
 * One rank's side of the same across a communicator, as for `gsh_shuffler_new_across`.
 */
gsh_status gsh_distinct_new_across(const struct gsh_communicator *communicator,
                                   uint64_t id,
                                   const struct ArrowSchema *schema,
                                   const struct gsh_partitioning *partitioning,
                                   struct gsh_distinct **out,
                                   struct gsh_error **error);

/**
 * Takes a table, as `gsh_shuffler_insert` does. A failure after the rows
 * have been checked ends the work on every rank.
 */
gsh_status gsh_distinct_insert(const struct gsh_distinct *distinct,
                               const struct ArrowSchema *schema,
                               struct ArrowDeviceArray *array,
                               struct gsh_error **error);

/**
 * Says that no more inserts will begin, and waits for those under way. It may be said again.
 */
gsh_status gsh_distinct_finish_inserting(const struct gsh_distinct *distinct,
                                         struct gsh_error **error);

/**
 * A new handle to the result.
 */
gsh_status gsh_distinct_results(const struct gsh_distinct *distinct,
                                struct gsh_results **out,
                                struct gsh_error **error);

/**
 * Frees the handle. The work ends once the handles to its result have been freed too.
 */
void gsh_distinct_free(struct gsh_distinct *distinct);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GPUSHUFFLE_H */
