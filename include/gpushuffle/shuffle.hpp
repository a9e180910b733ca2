// The table shuffler and the byte shuffler.
// Part of gpushuffle.hpp, which is the header to include.

#pragma once

#include "comm.hpp"
#include "partition.hpp"

namespace gpushuffle {

struct MessageList : Handle<gsh_message_list, gsh_message_list_free> {
  using Handle::Handle;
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
  /// If this throws, `refused` has any table that was read but not inserted. Pass it empty.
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

/// The label and the buffer of one `ByteShuffler::insert`, and the rank that inserted them.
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

} // namespace gpushuffle
