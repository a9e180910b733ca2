// Devices, streams, memory resources, contexts and buffers.
// Part of gpushuffle.hpp, which is the header to include.

#pragma once

#include "core.hpp"

namespace gpushuffle {

struct Budget : Handle<gsh_budget, gsh_budget_free> {
  using Handle::Handle;
};
struct Event : Handle<gsh_event, gsh_event_free> {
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
  /// Declares that all device work on `table` is queued on this stream before it is released.
  void set_as_consumer(Table &table) const {
    call(gsh_table_set_consumer_stream, table.get(), *this);
  }
};

/// The base class of a custom allocator. `gsh_resource_callbacks` documents the methods.
class MemoryResource {
public:
  virtual ~MemoryResource() = default;
  /// Throwing, like returning null, means that there is no room.
  virtual void *allocate(std::size_t bytes, void *cuda_stream) = 0;
  virtual void deallocate(void *address, std::size_t bytes, void *cuda_stream) noexcept = 0;
  virtual void release_unused() noexcept {}
};

class Resource : public Handle<gsh_resource, gsh_resource_free> {
public:
  using Handle::Handle;

  /// Keeps the allocator until the resource and its last buffer have been freed.
  static Resource custom(const Device &device, gsh_memory_kind kind,
                         std::shared_ptr<MemoryResource> allocator) {
    using Shared = std::shared_ptr<MemoryResource>;
    if (!allocator) throw std::invalid_argument("the allocator is null");
    auto kept = std::make_unique<Shared>(std::move(allocator));
    auto callbacks = defaults<gsh_resource_callbacks>();
    callbacks.user_data = kept.get();
    callbacks.allocate = [](void *self, std::size_t bytes, void *stream) -> void * {
      try {
        return (*static_cast<Shared *>(self))->allocate(bytes, stream);
      } catch (...) {
        return nullptr;
      }
    };
    callbacks.deallocate = [](void *self, void *address, std::size_t bytes, void *stream) {
      (*static_cast<Shared *>(self))->deallocate(address, bytes, stream);
    };
    callbacks.release_unused = [](void *self) { (*static_cast<Shared *>(self))->release_unused(); };
    callbacks.destroy = [](void *self) { delete static_cast<Shared *>(self); };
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

} // namespace gpushuffle
