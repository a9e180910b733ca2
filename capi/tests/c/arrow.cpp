// Arrow C++ as the producer and the consumer, through the C++ wrapper.
#include <cstdlib>
#include <iostream>

#include <arrow/array.h>
#include <arrow/array/concatenate.h>
#include <arrow/c/bridge.h>
#include <arrow/json/from_string.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/util/key_value_metadata.h>
#include <gpushuffle.hpp>

namespace gsh = gpushuffle;
using Batch = std::shared_ptr<arrow::RecordBatch>;

void expect(bool is_true, const std::string &what) {
  if (!is_true) throw std::runtime_error("expected " + what);
}

void check(const arrow::Status &status) { expect(status.ok(), "no error: " + status.ToString()); }

template <typename T> T check(arrow::Result<T> result) {
  check(result.status());
  return *std::move(result);
}

constexpr int ROWS = 40;

// Each column is a slice of a longer one, and so is the whole.
Batch every_type() {
  using namespace arrow;
  FieldVector fields;
  ArrayVector columns;
  auto add_array = [&](const std::shared_ptr<Array> &some) {
    int index = columns.size();
    fields.push_back(field("c" + std::to_string(index), some->type(), true,
                           key_value_metadata({"unit"}, {"none"})));
    columns.push_back(check(Concatenate(ArrayVector(ROWS, some)))->Slice(index % 11, ROWS + 3));
  };
  auto of = [](const std::shared_ptr<DataType> &type, const char *json) {
    return check(json::ArrayFromJSONString(type, json));
  };
  auto add = [&](const std::shared_ptr<DataType> &type, const char *json) {
    add_array(of(type, json));
  };
  for (auto type : {int8(), uint16(), int32(), int64(), float32(), float64(), date32(),
                    timestamp(TimeUnit::MICRO, "UTC"), duration(TimeUnit::NANO)})
    add(type, "[1, null, 3, 4, 100, 6, 7]");
  for (auto type : {utf8(), large_utf8(), utf8_view(), binary(), large_binary(), binary_view()})
    add(type, R"(["a", null, "", "longer than a view holds", "é"])");
  for (auto type :
       {list(int32()), large_list(int32()), list_view(int32()), large_list_view(int32())})
    add(type, "[[1, 2], null, [], [null, 3, 4], [5]]");
  add(null(), "[null, null]");
  add(boolean(), "[true, null, false, false, true]");
  add(decimal128(10, 2), R"(["1.50", null, "-3.25"])");
  add(decimal256(50, 0), R"(["12345678901234567890123456789012345678901", null, "7"])");
  add(fixed_size_binary(3), R"(["abc", null, "def"])");
  add(month_day_nano_interval(), "[[1, 2, 3], null, [4, 5, 6]]");
  add(fixed_size_list(utf8(), 2), R"([["a", "b"], null, [null, "ccc"]])");
  add(map(utf8(), list(boolean()), true), R"([[["a", [true]], ["b", null]], null, []])");
  add(struct_({field("inner", struct_({field("text", utf8())})), field("flag", boolean())}),
      R"([[["x"], true], null, [null, false], [[null], null], [["yy"], true]])");
  FieldVector members{field("number", int16()), field("text", utf8())};
  for (auto type : {sparse_union(members, {2, 7}), dense_union(members, {2, 7})})
    add(type, R"([[2, 1], [7, "b"], [7, null], [2, 4], [2, 5]])");
  add_array(check(json::DictArrayFromJSONString(dictionary(int8(), utf8(), true), "[1, null, 0]",
                                                R"(["low", "high"])")));
  add_array(check(
      RunEndEncodedArray::Make(7, of(int32(), "[2, 3, 7]"), of(utf8(), R"(["a", null, "c"])"))));
  auto schema = arrow::schema(fields, key_value_metadata({"source"}, {"a test"}));
  return RecordBatch::Make(schema, ROWS + 3, columns)->Slice(3);
}

gsh::Schema schema_of(const Batch &batch) {
  gsh::Schema schema;
  check(arrow::ExportSchema(*batch->schema(), schema.get()));
  return schema;
}

gsh::Table table_of(const Batch &batch) {
  gsh::Table table;
  check(arrow::ExportDeviceRecordBatch(*batch, nullptr, table.get()));
  return table;
}

Batch batch_of(const gsh::Context &context, gsh::Table table, gsh::Schema schema) {
  if (table->device_type != ARROW_DEVICE_CPU)
    context.move_table(schema.get(), table, GSH_TIER_HOST);
  Batch batch = check(arrow::ImportDeviceRecordBatch(table.get(), schema.get()));
  check(batch->ValidateFull());
  return batch;
}

// `found` must be the rows of `all` from `first` on, in steps.
void expect_rows(const Batch &found, const Batch &all, int first, int step, int count) {
  expect(found->schema()->Equals(*all->schema(), true), "the schema, with its metadata");
  expect(found->num_rows() == count, std::to_string(count) + " rows");
  for (int column = 0; column < all->num_columns(); column++)
    for (int row = 0; row < count; row++)
      expect(
          found->column(column)->RangeEquals(row, row + 1, first + row * step, all->column(column)),
          "equal values of " + all->column(column)->type()->ToString());
}

void arrays_round_trip(const gsh::Context &context, const Batch &all) {
  for (gsh_tier tier : {GSH_TIER_HOST, GSH_TIER_DEVICE}) {
    auto schema = schema_of(all);
    gsh::Shuffler shuffler(context, schema.get(), gsh::Partitioning::round_robin(4).starting_at(1));
    ArrowArray plain;
    check(arrow::ExportRecordBatch(*all->Slice(0, 9), &plain));
    shuffler.insert(schema.get(), gsh::host_table(&plain));
    auto rest = table_of(all->Slice(9));
    context.move_table(schema.get(), rest, tier);
    shuffler.insert(schema.get(), std::move(rest));
    shuffler.finish_inserting();
    expect(shuffler.size(0).rows == ROWS / 4, "a quarter of the rows");
    while (auto next = shuffler.extract_any(tier)) {
      Batch found = batch_of(context, std::move(next->second), shuffler.schema());
      expect_rows(found, all, (next->first + 3) % 4, 4, ROWS / 4);
    }
    expect(shuffler.is_drained(), "every partition");
  }
}

void streams_round_trip(const gsh::Context &context, const Batch &all, bool is_gpu) {
  gsh::Shuffler shuffler(context, schema_of(all).get(), gsh::Partitioning::round_robin(2));
  auto reader_of = [&](int first) {
    return check(arrow::RecordBatchReader::Make({all->Slice(first, 7), all->Slice(first + 7, 13)}));
  };
  gsh::TableStream host;
  gsh::DeviceTableStream device;
  check(arrow::ExportRecordBatchReader(reader_of(0), host.get()));
  check(arrow::ExportDeviceRecordBatchReader(reader_of(20), device.get()));
  shuffler.insert(std::move(host));
  shuffler.insert(std::move(device));
  shuffler.finish_inserting();

  std::vector readers{
      check(arrow::ImportRecordBatchReader(shuffler.extract_stream(0, 4000).get()))};
  // This build of Arrow has no CUDA.
  if (!is_gpu)
    readers.push_back(
        check(arrow::ImportDeviceRecordBatchReader(shuffler.extract_device_stream(1, 4000).get())));
  shuffler.reset();
  for (std::size_t partition = 0; partition < readers.size(); partition++) {
    int rows = 0;
    auto pieces = check(readers[partition]->ToRecordBatches());
    for (const Batch &piece : pieces) {
      check(piece->ValidateFull());
      expect_rows(piece, all, partition + 2 * rows, 2, piece->num_rows());
      rows += piece->num_rows();
    }
    expect(rows == ROWS / 2 && pieces.size() > 1, "half of the rows, in pieces");
  }
}

void packed_bytes_round_trip_with_their_dictionaries(const gsh::Context &context,
                                                     const Batch &all) {
  auto schema = schema_of(all);
  auto rule = gsh::Partitioning::by_offsets(2);
  gsh::Partitioner sender(context, schema.get(), rule), receiver(context, schema.get(), rule);
  auto packed = sender.pack_split(schema.get(), table_of(all), {15});
  packed.at(0).data().spill(GSH_TIER_DISK);

  gsh::ByteShuffler post(context, 1);
  post.insert(0, sender.dictionary_bytes(), packed.at(0).data());
  post.finish_inserting();
  auto messages = post.extract(0);
  auto translation = receiver.merge_dictionaries(messages.at(0).label);
  std::vector<gsh::Part> parts;
  parts.push_back(receiver.decode(messages.at(0).data.read(), translation).part(1));
  Batch found = batch_of(context, receiver.unpack(parts, GSH_TIER_DEVICE), std::move(schema));
  expect_rows(found, all, 15, 1, ROWS - 15);
}

// A dictionary that has been merged must not keep the caller's array.
void a_refused_table_stays_the_callers(const gsh::Context &context, const Batch &all) {
  auto schema = schema_of(all);
  gsh::Shuffler shuffler(context, schema.get(), gsh::Partitioning::by_column("c2", 200));
  auto table = table_of(all);
  try {
    shuffler.insert(schema.get(), std::move(table));
    expect(false, "a null partition to be refused");
  } catch (const gsh::Error &error) {
    expect(error.status() == GSH_INVALID_ARGUMENT, std::string("a refusal: ") + error.what());
  }
  expect_rows(batch_of(context, std::move(table), std::move(schema)), all, 0, 1, ROWS);
}

void run_on(const gsh::Device &device) {
  {
    gsh::Context context(device);
    Batch all = every_type();
    arrays_round_trip(context, all);
    streams_round_trip(context, all, device.ordinal() >= 0);
    packed_bytes_round_trip_with_their_dictionaries(context, all);
    a_refused_table_stays_the_callers(context, all);
    expect(context.counters(GSH_TIER_DEVICE).current_bytes == 0, "Arrow to release every result");
  }
  expect(arrow::default_memory_pool()->bytes_allocated() == 0, "every input to be released");
  std::cout << "passed on the " << (device.ordinal() < 0 ? "CPU" : "GPU") << "\n";
}

int main() try {
  run_on(gsh::Device::cpu());
  const char *is_required = std::getenv("GPUSHUFFLE_REQUIRE_GPU");
  std::size_t gpus = 0;
  gsh_gpu_count(&gpus, nullptr);
  if (gpus > 0 || (is_required && is_required == std::string("1"))) run_on(gsh::Device::cuda(0));
  else std::cout << "skipped on the GPU, because there is none\n";
} catch (const std::exception &error) {
  std::cerr << error.what() << "\n";
  return 1;
}
