// gpushuffle for C++17: handles that free themselves, and statuses as exceptions. Apache-2.0.
//
// Each method is the C function of its name, which gpushuffle.h documents. Handles convert to their
// C pointers, so `call` and `get` reach every other function:
//
//   auto peak = get<gsh_pool_info>(gsh_resource_get_pool_info, pool).peak_used_bytes;

#ifndef GPUSHUFFLE_HPP
#define GPUSHUFFLE_HPP

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "gpushuffle.h"

namespace gpushuffle {

/// A call that failed.
class Error : public std::runtime_error {
public:
  explicit Error(const gsh_error *error)
      : std::runtime_error(gsh_error_message(error)), status_(gsh_error_status(error)),
        rank_(gsh_error_rank(error)) {}

  gsh_status status() const noexcept { return status_; }
  std::int64_t rank() const noexcept { return rank_; }

private:
  gsh_status status_;
  std::int64_t rank_;
};

/// Owns a C handle, or is empty.
template <typename C, void (*Free)(C *)> class Handle {
public:
  using c_type = C;

  Handle() = default;
  /// Takes over a handle from the C interface.
  explicit Handle(C *handle) noexcept : handle_(handle) {}

  operator C *() const noexcept { return handle_.get(); }
  /// Frees the handle now.
  void reset() noexcept { handle_.reset(); }
  /// Leaves the handle for the caller to free.
  C *release() noexcept { return handle_.release(); }

private:
  struct Deleter {
    void operator()(C *handle) const noexcept { Free(handle); }
  };
  std::unique_ptr<C, Deleter> handle_;
};

namespace detail {

template <typename T> T &releasable(T &value) { return value; }
inline ArrowArray &releasable(ArrowDeviceArray &value) { return value.array; }
inline const ArrowArray &releasable(const ArrowDeviceArray &value) { return value.array; }

template <typename T, typename = void> inline constexpr bool is_handle = false;
template <typename T> inline constexpr bool is_handle<T, std::void_t<typename T::c_type>> = true;

template <typename T, typename = void> inline constexpr bool is_sized = false;
template <typename T>
inline constexpr bool is_sized<T, std::void_t<decltype(T::struct_size)>> = true;

template <typename C, typename H> std::vector<const C *> pointers(const std::vector<H> &handles) {
  return std::vector<const C *>(handles.begin(), handles.end());
}

} // namespace detail

/// Owns one of Arrow's structs, and releases it unless something has moved it out.
template <typename Struct> class Owned {
public:
  Owned() = default;
  /// Moves the struct, and marks the source as released.
  explicit Owned(Struct *source) noexcept : value_(*source) {
    detail::releasable(*source).release = nullptr;
  }
  Owned(Owned &&other) noexcept : Owned(&other.value_) {}
  Owned &operator=(Owned other) noexcept {
    std::swap(value_, other.value_);
    return *this;
  }
  ~Owned() { reset(); }

  Struct *get() noexcept { return &value_; }
  const Struct *get() const noexcept { return &value_; }
  Struct *operator->() noexcept { return &value_; }
  const Struct *operator->() const noexcept { return &value_; }

  /// Whether it holds something that has not been released.
  explicit operator bool() const noexcept { return detail::releasable(value_).release != nullptr; }

  /// Releases it now.
  void reset() noexcept {
    if (*this) detail::releasable(value_).release(&detail::releasable(value_));
  }

private:
  Struct value_{};
};

using Schema = Owned<ArrowSchema>;
using Table = Owned<ArrowDeviceArray>;
using TableStream = Owned<ArrowArrayStream>;
using DeviceTableStream = Owned<ArrowDeviceArrayStream>;

/// A table of the C Data Interface, whose buffers are the CPU's. The array is moved.
inline Table host_table(ArrowArray *array) noexcept {
  Table table;
  table->array = *array;
  table->device_id = -1;
  table->device_type = ARROW_DEVICE_CPU;
  array->release = nullptr;
  return table;
}

/// A struct of zeros, with its `struct_size` set if it has one.
template <typename T> T defaults() noexcept {
  T value{};
  if constexpr (detail::is_sized<T>) value.struct_size = sizeof(T);
  return value;
}

/// Calls a C function with these arguments and then an error, which it throws.
template <typename Function, typename... Arguments>
void call(Function function, Arguments &&...arguments) {
  gsh_error *error = nullptr;
  if (function(std::forward<Arguments>(arguments)..., &error) != GSH_OK)
    throw Error(Handle<gsh_error, gsh_error_free>(error));
}

/// As `call`, for a function whose last output is a handle, a struct or a number.
template <typename T, typename Function, typename... Arguments>
T get(Function function, Arguments &&...arguments) {
  if constexpr (detail::is_handle<T>) {
    return T(gpushuffle::get<typename T::c_type *>(function, arguments...));
  } else {
    T out = defaults<T>();
    gpushuffle::call(function, arguments..., &out);
    return out;
  }
}

/// As `get`, for one of Arrow's structs.
template <typename Struct, typename Function, typename... Arguments>
Owned<Struct> get_owned(Function function, Arguments &&...arguments) {
  Owned<Struct> out;
  gpushuffle::call(function, arguments..., out.get());
  return out;
}

struct Backlog : Handle<gsh_backlog, gsh_backlog_free> {
  using Handle::Handle;
};
struct Budget : Handle<gsh_budget, gsh_budget_free> {
  using Handle::Handle;
};
struct Event : Handle<gsh_event, gsh_event_free> {
  using Handle::Handle;
};
struct Exchange : Handle<gsh_exchange, gsh_exchange_free> {
  using Handle::Handle;
};
struct MessageList : Handle<gsh_message_list, gsh_message_list_free> {
  using Handle::Handle;
};
struct PackedList : Handle<gsh_packed_list, gsh_packed_list_free> {
  using Handle::Handle;
};
struct Packing : Handle<gsh_packing, gsh_packing_free> {
  using Handle::Handle;
};
struct ParcelList : Handle<gsh_parcel_list, gsh_parcel_list_free> {
  using Handle::Handle;
};
struct PartList : Handle<gsh_part_list, gsh_part_list_free> {
  using Handle::Handle;
};
struct Reservation : Handle<gsh_reservation, gsh_reservation_free> {
  using Handle::Handle;
};
struct Resident : Handle<gsh_resident, gsh_resident_free> {
  using Handle::Handle;
};
struct Scope : Handle<gsh_scope, gsh_scope_free> {
  using Handle::Handle;
};
struct SpillStorage : Handle<gsh_spill_storage, gsh_spill_storage_free> {
  using Handle::Handle;
};
struct SpillWriter : Handle<gsh_spill_writer, gsh_spill_writer_free> {
  using Handle::Handle;
};
struct Translation : Handle<gsh_translation, gsh_translation_free> {
  using Handle::Handle;
};

/// A wait without a timeout.
inline constexpr std::chrono::milliseconds forever{-1};

class Bytes : public Handle<gsh_bytes, gsh_bytes_free> {
public:
  using Handle::Handle;

  /// A copy of the bytes.
  std::string string() const {
    if (gsh_bytes_len(*this) == 0) return {};
    return {static_cast<const char *>(gsh_bytes_data(*this)), gsh_bytes_len(*this)};
  }
};

class Device : public Handle<gsh_device, gsh_device_free> {
public:
  using Handle::Handle;

  static Device cpu() { return get<Device>(gsh_device_new_cpu); }
  static Device cuda(std::size_t ordinal) { return get<Device>(gsh_device_new_cuda, ordinal); }

  std::int64_t ordinal() const { return get<std::int64_t>(gsh_device_ordinal, *this); }
};

class Stream : public Handle<gsh_stream, gsh_stream_free> {
public:
  using Handle::Handle;

  explicit Stream(const Device &device) : Stream(get<Stream>(gsh_stream_new, device)) {}
  static Stream borrowed(const Device &device, void *cuda_stream) {
    return get<Stream>(gsh_stream_new_borrowed, device, cuda_stream);
  }

  void *cuda_handle() const { return get<void *>(gsh_stream_cuda_handle, *this); }
  Event record() const { return get<Event>(gsh_stream_record, *this); }
  void wait(const Event &event) const { call(gsh_stream_wait, *this, event); }
  void synchronize() const { call(gsh_stream_synchronize, *this); }
  /// Promises that all device work on `table` is queued here before it is released.
  void set_as_consumer(Table &table) const {
    call(gsh_table_set_consumer_stream, table.get(), *this);
  }
};

/// An allocator of the caller's, as `gsh_resource_callbacks` describes it.
class MemoryResource {
public:
  virtual ~MemoryResource() = default;
  /// An exception means what null does: that there is no room.
  virtual void *allocate(std::size_t bytes, void *cuda_stream) = 0;
  virtual void deallocate(void *address, std::size_t bytes, void *cuda_stream) noexcept = 0;
  virtual void release_unused() noexcept {}
};

class Resource : public Handle<gsh_resource, gsh_resource_free> {
public:
  using Handle::Handle;

  /// Keeps the allocator until the resource and its last buffer have gone.
  static Resource custom(const Device &device, gsh_memory_kind kind,
                         std::shared_ptr<MemoryResource> allocator) {
    using Shared = std::shared_ptr<MemoryResource>;
    if (!allocator) throw std::invalid_argument("the allocator is null");
    auto kept = std::make_unique<Shared>(std::move(allocator));
    auto callbacks = defaults<gsh_resource_callbacks>();
    callbacks.user_data = kept.get();
    callbacks.allocate = [](void *own, std::size_t bytes, void *stream) -> void * {
      try {
        return (*static_cast<Shared *>(own))->allocate(bytes, stream);
      } catch (...) {
        return nullptr;
      }
    };
    callbacks.deallocate = [](void *own, void *address, std::size_t bytes, void *stream) {
      (*static_cast<Shared *>(own))->deallocate(address, bytes, stream);
    };
    callbacks.release_unused = [](void *own) { (*static_cast<Shared *>(own))->release_unused(); };
    callbacks.destroy = [](void *own) { delete static_cast<Shared *>(own); };
    auto resource = get<Resource>(gsh_resource_new_custom, device, kind, &callbacks);
    kept.release();
    return resource;
  }

  /// A pool on top of this resource.
  Resource pool(const gsh_pool_options &options = defaults<gsh_pool_options>()) const {
    return get<Resource>(gsh_resource_new_pool, *this, &options);
  }
  /// Statistics on top of this resource.
  Resource statistics() const { return get<Resource>(gsh_resource_new_statistics, *this); }
  gsh_counters counters() const { return get<gsh_counters>(gsh_resource_counters, *this); }
};

class Buffer : public Handle<gsh_buffer, gsh_buffer_free> {
public:
  using Handle::Handle;

  Buffer(const Resource &resource, std::size_t bytes, const Stream &stream)
      : Buffer(get<Buffer>(gsh_buffer_new, resource, bytes, stream)) {}

  void *address() const { return get<void *>(gsh_buffer_address, *this); }
  std::size_t len() const { return get<std::size_t>(gsh_buffer_len, *this); }
};

class Context : public Handle<gsh_context, gsh_context_free> {
public:
  using Handle::Handle;

  explicit Context(const Device &device,
                   const gsh_context_options &options = defaults<gsh_context_options>())
      : Context(get<Context>(gsh_context_new, device, &options)) {}

  Stream stream() const { return get<Stream>(gsh_context_stream, *this); }
  Resource shared_resource() const { return get<Resource>(gsh_context_shared_resource, *this); }
  gsh_usage usage(gsh_tier tier) const { return get<gsh_usage>(gsh_context_usage, *this, tier); }
  gsh_counters counters(gsh_tier tier) const {
    return get<gsh_counters>(gsh_context_counters, *this, tier);
  }
  Buffer allocate(std::size_t len) const { return get<Buffer>(gsh_context_allocate, *this, len); }
  Buffer upload(std::string_view bytes) const {
    return get<Buffer>(gsh_context_upload, *this, bytes.data(), bytes.size());
  }
  /// Replaces `table`, unless this throws.
  void move_table(const ArrowSchema *schema, Table &table, gsh_tier tier) const {
    call(gsh_context_move_table, *this, schema, table.get(), tier, table.get());
  }
};

class Spillable : public Handle<gsh_spillable, gsh_spillable_free> {
public:
  using Handle::Handle;

  Spillable(const Context &context, Buffer &&buffer)
      : Spillable(get<Spillable>(gsh_spillable_new, context, buffer)) {}

  std::size_t len() const { return get<std::size_t>(gsh_spillable_len, *this); }
  gsh_tier tier() const { return get<gsh_tier>(gsh_spillable_tier, *this); }
  void spill(gsh_tier to) const { call(gsh_spillable_spill, *this, to); }
  void unspill() const { call(gsh_spillable_unspill, *this); }
  /// A copy of all the bytes.
  std::string read() const {
    std::string bytes(len(), '\0');
    call(gsh_spillable_read, *this, std::size_t{0}, bytes.size(), bytes.data());
    return bytes;
  }
};

class Launch : public Handle<gsh_launch, gsh_launch_free> {
public:
  using Handle::Handle;

  Launch(std::uint32_t rank, std::size_t size) : Launch(get<Launch>(gsh_launch_new, rank, size)) {}
  /// Empty if no launcher started this process.
  static Launch from_env() { return get<Launch>(gsh_launch_from_env); }

  gsh_launch_info info() const { return get<gsh_launch_info>(gsh_launch_get_info, *this); }
};

class Root;

class Communicator : public Handle<gsh_communicator, gsh_communicator_free> {
public:
  using Handle::Handle;

  static std::vector<Communicator> in_process(const std::vector<Context> &contexts) {
    std::vector<gsh_communicator *> raw(contexts.size());
    std::vector<Communicator> ranks;
    ranks.reserve(raw.size());
    call(gsh_communicator_new_in_process, detail::pointers<gsh_context>(contexts).data(),
         raw.size(), raw.data());
    for (gsh_communicator *rank : raw) ranks.emplace_back(rank);
    return ranks;
  }
  static Root
  listen(std::size_t size,
         const gsh_communicator_options &options = defaults<gsh_communicator_options>());
  static Communicator
  join(const Context &context, std::string_view address,
       const gsh_communicator_options &options = defaults<gsh_communicator_options>()) {
    return get<Communicator>(gsh_communicator_join, context, address.data(), address.size(),
                             &options);
  }
  static Communicator
  join_launched(const Context &context, const Launch &launch, const char *file = nullptr,
                const gsh_communicator_options &options = defaults<gsh_communicator_options>()) {
    return get<Communicator>(gsh_communicator_join_launched, context, launch, file, &options);
  }

  gsh_communicator_info info() const {
    return get<gsh_communicator_info>(gsh_communicator_get_info, *this);
  }
  void barrier() const { call(gsh_communicator_barrier, *this); }
  std::string broadcast(std::uint32_t root, std::string_view bytes) const {
    return get<Bytes>(gsh_communicator_broadcast, *this, root, bytes.data(), bytes.size()).string();
  }
  std::vector<std::string> all_gather(std::string_view bytes) const {
    std::vector<gsh_bytes *> raw(info().size);
    std::vector<Bytes> owned;
    owned.reserve(raw.size());
    call(gsh_communicator_all_gather, *this, bytes.data(), bytes.size(), raw.size(), raw.data());
    for (gsh_bytes *one : raw) owned.emplace_back(one);
    std::vector<std::string> all;
    for (const Bytes &one : owned) all.push_back(one.string());
    return all;
  }
};

/// Ranks that have found each other, and have yet to join.
class Rendezvous : public Handle<gsh_rendezvous, gsh_rendezvous_free> {
public:
  using Handle::Handle;

  Rendezvous(const Device &device, const Launch &launch, const char *file = nullptr,
             const gsh_communicator_options &options = defaults<gsh_communicator_options>())
      : Rendezvous(get<Rendezvous>(gsh_rendezvous_new, device, launch, file, &options)) {}

  std::size_t ranks_on_host() const {
    return get<std::size_t>(gsh_rendezvous_ranks_on_host, *this);
  }
  std::size_t ranks_on_device() const {
    return get<std::size_t>(gsh_rendezvous_ranks_on_device, *this);
  }
  Communicator join(const Context &context) const {
    return get<Communicator>(gsh_rendezvous_join, *this, context);
  }
};

class Root : public Handle<gsh_root, gsh_root_free> {
public:
  using Handle::Handle;

  std::string address() const { return get<Bytes>(gsh_root_address, *this).string(); }
  Communicator accept(const Context &context) const {
    return get<Communicator>(gsh_root_accept, *this, context);
  }
};

inline Root Communicator::listen(std::size_t size, const gsh_communicator_options &options) {
  return get<Root>(gsh_communicator_listen, size, &options);
}

/// A `gsh_partitioning` that owns its keys and its seed.
class Partitioning {
public:
  static Partitioning hash(std::vector<std::string> on, std::size_t partitions) {
    return {GSH_SCHEME_HASH, std::move(on), partitions};
  }
  static Partitioning round_robin(std::size_t partitions) {
    return {GSH_SCHEME_ROUND_ROBIN, {}, partitions};
  }
  static Partitioning by_column(std::string column, std::size_t partitions) {
    return {GSH_SCHEME_BY_COLUMN, {std::move(column)}, partitions};
  }
  static Partitioning by_offsets(std::size_t partitions) {
    return {GSH_SCHEME_BY_OFFSETS, {}, partitions};
  }

  Partitioning with_hash(gsh_hash_function function) const {
    return with(&gsh_partitioning::hash, function);
  }
  Partitioning with_seed(std::uint32_t seed) const {
    Partitioning changed = *this;
    changed.seed_ = seed;
    return changed;
  }
  Partitioning starting_at(std::uint64_t index) const {
    return with(&gsh_partitioning::start, index);
  }
  Partitioning with_owners(std::uint32_t owners) const {
    return with(&gsh_partitioning::owners, owners);
  }
  Partitioning with_ownership(gsh_ownership ownership) const {
    return with(&gsh_partitioning::ownership, ownership);
  }

  /// Calls `use` with a pointer to the C struct, which lives until that returns.
  template <typename Use> auto lend(Use use) const {
    std::vector<gsh_column> columns;
    for (const std::string &name : keys_) columns.push_back({name.c_str(), 0});
    gsh_partitioning rule = rule_;
    rule.on = columns.data();
    rule.num_on = columns.size();
    rule.seed = seed_ ? &*seed_ : nullptr;
    return use(&std::as_const(rule));
  }

private:
  Partitioning(gsh_scheme scheme, std::vector<std::string> keys, std::size_t partitions)
      : keys_(std::move(keys)) {
    rule_.scheme = scheme;
    rule_.partitions = partitions;
  }

  template <typename T> Partitioning with(T gsh_partitioning::*field, T value) const {
    Partitioning changed = *this;
    changed.rule_.*field = value;
    return changed;
  }

  gsh_partitioning rule_ = defaults<gsh_partitioning>();
  std::vector<std::string> keys_;
  std::optional<std::uint32_t> seed_;
};

class Part : public Handle<gsh_part, gsh_part_free> {
public:
  using Handle::Handle;

  gsh_part_info info() const { return get<gsh_part_info>(gsh_part_get_info, *this); }
};

class Packed : public Handle<gsh_packed, gsh_packed_free> {
public:
  using Handle::Handle;

  std::uint32_t owner() const { return get<std::uint32_t>(gsh_packed_owner, *this); }
  Spillable data() const { return get<Spillable>(gsh_packed_data, *this); }
  /// Empty if the partition got no rows.
  Part part(std::uint32_t partition) const { return get<Part>(gsh_packed_part, *this, partition); }
};

/// A method that takes a table leaves it empty, unless it throws.
class Partitioner : public Handle<gsh_partitioner, gsh_partitioner_free> {
public:
  using Handle::Handle;

  Partitioner(const Context &context, const ArrowSchema *schema, const Partitioning &partitioning,
              const gsh_partitioner_options &options = defaults<gsh_partitioner_options>())
      : Partitioner(partitioning.lend([&](auto rule) {
          return get<Partitioner>(gsh_partitioner_new, context, schema, rule, &options);
        })) {}

  std::vector<Packed> pack(const ArrowSchema *schema, Table &&table) const {
    return items(get<PackedList>(gsh_partitioner_pack, *this, schema, table.get()));
  }
  std::vector<Packed> pack_split(const ArrowSchema *schema, Table &&table,
                                 const std::vector<std::size_t> &offsets) const {
    return items(get<PackedList>(gsh_partitioner_pack_split, *this, schema, table.get(),
                                 offsets.data(), offsets.size()));
  }
  std::string dictionary_bytes() const {
    return get<Bytes>(gsh_partitioner_dictionary_bytes, *this).string();
  }
  Translation merge_dictionaries(std::string_view bytes) const {
    return get<Translation>(gsh_partitioner_merge_dictionaries, *this, bytes.data(), bytes.size());
  }
  Packed decode(std::string_view bytes, const Translation &translation = {}) const {
    return get<Packed>(gsh_partitioner_decode, *this, bytes.data(), bytes.size(), translation);
  }
  Table unpack(const std::vector<Part> &parts, gsh_tier tier) const {
    return get_owned<ArrowDeviceArray>(gsh_partitioner_unpack, *this,
                                       detail::pointers<gsh_part>(parts).data(), parts.size(),
                                       tier);
  }

private:
  static std::vector<Packed> items(const PackedList &list) {
    std::vector<Packed> all;
    for (std::size_t index = 0; index < gsh_packed_list_len(list); index++)
      all.push_back(get<Packed>(gsh_packed_list_get, list, index));
    return all;
  }
};

/// A method that takes a table or a stream leaves it empty, unless it throws.
class Shuffler : public Handle<gsh_shuffler, gsh_shuffler_free> {
public:
  using Handle::Handle;

  Shuffler(const Context &context, const ArrowSchema *table_schema,
           const Partitioning &partitioning)
      : Shuffler(partitioning.lend([&](auto rule) {
          return get<Shuffler>(gsh_shuffler_new, context, table_schema, rule);
        })) {}
  static Shuffler across(const Communicator &communicator, std::uint64_t id,
                         const ArrowSchema *schema, const Partitioning &partitioning) {
    return partitioning.lend([&](auto rule) {
      return get<Shuffler>(gsh_shuffler_new_across, communicator, id, schema, rule);
    });
  }
  static Shuffler all_gather(const Communicator &communicator, std::uint64_t id,
                             const ArrowSchema *schema) {
    return get<Shuffler>(gsh_shuffler_new_all_gather, communicator, id, schema);
  }

  Schema schema() const { return get_owned<ArrowSchema>(gsh_shuffler_schema, *this); }
  std::vector<std::uint32_t> partitions() const {
    std::vector<std::uint32_t> ids(
        get<std::size_t>(gsh_shuffler_partitions, *this, std::size_t{0}, nullptr));
    get<std::size_t>(gsh_shuffler_partitions, *this, ids.size(), ids.data());
    return ids;
  }

  void insert(const ArrowSchema *table_schema, Table &&table) const {
    call(gsh_shuffler_insert, *this, table_schema, table.get());
  }
  void insert_split(const ArrowSchema *table_schema, Table &&table,
                    const std::vector<std::size_t> &offsets) const {
    call(gsh_shuffler_insert_split, *this, table_schema, table.get(), offsets.data(),
         offsets.size());
  }
  /// If this throws, `refused` has any table that was drawn and not inserted. It must be empty.
  void insert(TableStream &&stream, Table *refused = nullptr) const {
    call(gsh_shuffler_insert_stream, *this, stream.get(), refused ? refused->get() : nullptr);
  }
  void insert(DeviceTableStream &&stream, Table *refused = nullptr) const {
    call(gsh_shuffler_insert_device_stream, *this, stream.get(),
         refused ? refused->get() : nullptr);
  }
  void finish_inserting() const { call(gsh_shuffler_finish_inserting, *this); }
  void wait(std::chrono::milliseconds timeout = forever) const {
    call(gsh_shuffler_wait, *this, timeout.count());
  }

  gsh_partition_size size(std::uint32_t partition) const {
    return get<gsh_partition_size>(gsh_shuffler_size, *this, partition);
  }
  Table extract(std::uint32_t partition, gsh_tier tier) const {
    return get_owned<ArrowDeviceArray>(gsh_shuffler_extract, *this, partition, tier);
  }
  std::optional<std::pair<std::uint32_t, Table>> extract_any(gsh_tier tier) const {
    std::uint32_t partition = 0;
    auto table = get_owned<ArrowDeviceArray>(gsh_shuffler_extract_any, *this, tier, &partition);
    if (!table) return std::nullopt;
    return std::pair(partition, std::move(table));
  }
  /// Empty once the partition has no rows left.
  Table extract_piece(std::uint32_t partition, std::size_t max_bytes, gsh_tier tier) const {
    return get_owned<ArrowDeviceArray>(gsh_shuffler_extract_piece, *this, partition, max_bytes,
                                       tier);
  }
  TableStream extract_stream(std::uint32_t partition, std::size_t max_bytes) const {
    return get_owned<ArrowArrayStream>(gsh_shuffler_extract_stream, *this, partition, max_bytes);
  }
  DeviceTableStream extract_device_stream(std::uint32_t partition, std::size_t max_bytes) const {
    return get_owned<ArrowDeviceArrayStream>(gsh_shuffler_extract_device_stream, *this, partition,
                                             max_bytes);
  }

  bool is_drained() const { return get<bool>(gsh_shuffler_is_drained, *this); }
  void shut_down() const { call(gsh_shuffler_shut_down, *this); }
  void cancel() const { call(gsh_shuffler_cancel, *this); }
};

/// What one `ByteShuffler::insert` gave.
struct Message {
  std::uint32_t source;
  std::string label;
  Spillable data;
};

class ByteShuffler : public Handle<gsh_byte_shuffler, gsh_byte_shuffler_free> {
public:
  using Handle::Handle;

  ByteShuffler(const Context &context, std::size_t partitions)
      : ByteShuffler(get<ByteShuffler>(gsh_byte_shuffler_new, context, partitions)) {}
  static ByteShuffler across(const Communicator &communicator, std::uint64_t id,
                             std::size_t partitions,
                             gsh_ownership ownership = GSH_OWNERSHIP_ROUND_ROBIN) {
    return get<ByteShuffler>(gsh_byte_shuffler_new_across, communicator, id, partitions, ownership);
  }

  void insert(std::uint32_t partition, std::string_view label, const Spillable &data) const {
    call(gsh_byte_shuffler_insert, *this, partition, label.data(), label.size(), data);
  }
  void finish_inserting() const { call(gsh_byte_shuffler_finish_inserting, *this); }
  void wait(std::chrono::milliseconds timeout = forever) const {
    call(gsh_byte_shuffler_wait, *this, timeout.count());
  }
  std::vector<Message> extract(std::uint32_t partition) const {
    auto list = get<MessageList>(gsh_byte_shuffler_extract, *this, partition);
    std::vector<Message> messages;
    for (std::size_t index = 0; index < gsh_message_list_len(list); index++) {
      auto info = get<gsh_parcel_info>(gsh_message_list_get_info, list, index);
      messages.push_back({static_cast<std::uint32_t>(info.source),
                          std::string(static_cast<const char *>(info.label), info.label_len),
                          get<Spillable>(gsh_message_list_data, list, index)});
    }
    return messages;
  }
  void cancel() const { call(gsh_byte_shuffler_cancel, *this); }
};

/// What a join, a group-by or a distinct gives on one rank.
class Results : public Handle<gsh_results, gsh_results_free> {
public:
  using Handle::Handle;

  Schema schema() const { return get_owned<ArrowSchema>(gsh_results_schema, *this); }
  /// Empty once the partition has no rows left.
  Table extract_piece(std::uint32_t partition, std::size_t max_bytes, gsh_tier tier) const {
    return get_owned<ArrowDeviceArray>(gsh_results_extract_piece, *this, partition, max_bytes,
                                       tier);
  }
  std::optional<std::pair<std::uint32_t, Table>> extract_any_piece(std::size_t max_bytes,
                                                                   gsh_tier tier) const {
    std::uint32_t partition = 0;
    auto table = get_owned<ArrowDeviceArray>(gsh_results_extract_any_piece, *this, max_bytes, tier,
                                             &partition);
    if (!table) return std::nullopt;
    return std::pair(partition, std::move(table));
  }
};

class Join : public Handle<gsh_join, gsh_join_free> {
public:
  using Handle::Handle;

  /// `partitioning` stands for that of `rule`.
  Join(const Context &context, const ArrowSchema *left, const ArrowSchema *right,
       const Partitioning &partitioning, gsh_join_rule rule = defaults<gsh_join_rule>())
      : Join(partitioning.lend([&](auto keys) {
          rule.partitioning = keys;
          return get<Join>(gsh_join_new, context, left, right, &rule);
        })) {}

  void insert_left(const ArrowSchema *schema, Table &&table) const {
    call(gsh_join_insert_left, *this, schema, table.get());
  }
  void insert_right(const ArrowSchema *schema, Table &&table) const {
    call(gsh_join_insert_right, *this, schema, table.get());
  }
  void finish_inserting() const { call(gsh_join_finish_inserting, *this); }
  Results results() const { return get<Results>(gsh_join_results, *this); }
};

class GroupBy : public Handle<gsh_group_by, gsh_group_by_free> {
public:
  using Handle::Handle;

  GroupBy(const Context &context, const ArrowSchema *schema, const Partitioning &partitioning,
          const std::vector<gsh_aggregate> &aggregates)
      : GroupBy(partitioning.lend([&](auto keys) {
          return get<GroupBy>(gsh_group_by_new, context, schema, keys, aggregates.data(),
                              aggregates.size());
        })) {}

  void insert(const ArrowSchema *schema, Table &&table) const {
    call(gsh_group_by_insert, *this, schema, table.get());
  }
  void finish_inserting() const { call(gsh_group_by_finish_inserting, *this); }
  Results results() const { return get<Results>(gsh_group_by_results, *this); }
};

class Distinct : public Handle<gsh_distinct, gsh_distinct_free> {
public:
  using Handle::Handle;

  Distinct(const Context &context, const ArrowSchema *schema, const Partitioning &partitioning)
      : Distinct(partitioning.lend(
            [&](auto keys) { return get<Distinct>(gsh_distinct_new, context, schema, keys); })) {}

  void insert(const ArrowSchema *schema, Table &&table) const {
    call(gsh_distinct_insert, *this, schema, table.get());
  }
  void finish_inserting() const { call(gsh_distinct_finish_inserting, *this); }
  Results results() const { return get<Results>(gsh_distinct_results, *this); }
};

} // namespace gpushuffle

#endif // GPUSHUFFLE_HPP
