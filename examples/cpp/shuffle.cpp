// Shuffles numbers between three ranks that are threads, with a custom allocator.
//
//   cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build && build/shuffle
#include <atomic>
#include <cstdlib>
#include <future>
#include <iostream>
#include <numeric>

#include <gpushuffle.hpp>

namespace gsh = gpushuffle;

constexpr int RANKS = 3, ROWS = 10000, PARTITIONS = 6;

void expect(bool is_true, const std::string &what) {
  if (!is_true) throw std::runtime_error("expected " + what);
}

struct CountingAllocator : gsh::MemoryResource {
  std::atomic<std::size_t> live_bytes{0};

  void *allocate(std::size_t bytes, void *) override {
    void *address = std::aligned_alloc(GSH_ALIGNMENT, bytes);
    if (address) live_bytes += bytes;
    return address;
  }

  void deallocate(void *address, std::size_t bytes, void *) noexcept override {
    live_bytes -= bytes;
    std::free(address);
  }
};

// One int32 column, named "n". A schema is only read, so it can be static.
const ArrowSchema *schema() {
  static auto release = [](ArrowSchema *self) { self->release = nullptr; };
  static ArrowSchema column{"i", "n", nullptr, 0, 0, nullptr, nullptr, release, nullptr};
  static ArrowSchema *columns[] = {&column};
  static ArrowSchema table{"+s", "", nullptr, 0, 1, columns, nullptr, release, nullptr};
  return &table;
}

gsh::Table numbers_from(int first) {
  struct Storage {
    std::vector<std::int32_t> values = std::vector<std::int32_t>(ROWS);
    const void *buffers[2] = {nullptr, values.data()};
    ArrowArray column{ROWS, 0, 0, 2, 0, buffers, nullptr, nullptr, release_column, nullptr};
    ArrowArray *columns[1] = {&column};

    static void release_column(ArrowArray *self) { self->release = nullptr; }
    static void release(ArrowArray *self) {
      delete static_cast<Storage *>(self->private_data);
      self->release = nullptr;
    }
  };
  auto *data = new Storage;
  std::iota(data->values.begin(), data->values.end(), first);
  ArrowArray array{ROWS, 0, 0, 1, 1, data->buffers, data->columns, nullptr, Storage::release, data};
  return gsh::host_table(&array);
}

std::vector<gsh::Table> run_rank(const gsh::Communicator &communicator) {
  auto shuffler =
      gsh::Shuffler::across(communicator, 0, schema(), gsh::Partitioning::hash({"n"}, PARTITIONS));
  shuffler.insert(schema(), numbers_from(static_cast<int>(communicator.info().rank) * ROWS));
  shuffler.finish_inserting();

  gsh::Table late = numbers_from(0);
  try {
    shuffler.insert(schema(), std::move(late));
    expect(false, "an insert after the finish to throw");
  } catch (const gsh::Error &error) {
    expect(error.status() == GSH_INVALID_ARGUMENT && late, "a refused table to stay ours");
  }

  std::vector<gsh::Table> tables;
  for (std::uint32_t partition : shuffler.partitions())
    tables.push_back(shuffler.extract(partition, GSH_TIER_HOST));
  communicator.barrier();
  return tables;
}

std::vector<gsh::Table> shuffle(std::shared_ptr<gsh::MemoryResource> allocator) {
  auto device = gsh::Device::cpu();
  auto resource = gsh::Resource::custom(device, GSH_MEMORY_PAGEABLE, std::move(allocator));
  auto options = gsh::defaults<gsh_context_options>();
  options.device_resource = resource;
  std::vector<gsh::Context> contexts;
  for (int rank = 0; rank < RANKS; rank++) contexts.emplace_back(device, options);

  auto communicators = gsh::Communicator::in_process(contexts);
  std::vector<std::future<std::vector<gsh::Table>>> ranks;
  for (const auto &communicator : communicators)
    ranks.push_back(std::async(std::launch::async, run_rank, std::cref(communicator)));
  std::vector<gsh::Table> tables;
  for (auto &rank : ranks)
    for (auto &table : rank.get()) tables.push_back(std::move(table));
  return tables;
}

int main() try {
  auto allocator = std::make_shared<CountingAllocator>();
  // The results outlive the shufflers and contexts that made them.
  std::vector<gsh::Table> tables = shuffle(allocator);
  expect(allocator->live_bytes >= sizeof(std::int32_t) * RANKS * ROWS, "results in our memory");

  std::vector<int> seen(RANKS * ROWS);
  for (const gsh::Table &table : tables) {
    const ArrowArray *column = table->array.children[0];
    const auto *values = static_cast<const std::int32_t *>(column->buffers[1]) + column->offset;
    for (std::int64_t row = 0; row < column->length; row++) seen.at(values[row])++;
  }
  expect(seen == std::vector<int>(RANKS * ROWS, 1), "every number once");
  std::cout << RANKS * ROWS << " rows in " << tables.size() << " partitions\n";

  tables.clear();
  expect(allocator->live_bytes == 0 && allocator.use_count() == 1, "the allocator to be released");
} catch (const std::exception &error) {
  std::cerr << error.what() << "\n";
  return 1;
}
