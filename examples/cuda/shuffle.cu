// Fills columns in one kernel, shuffles them with its own allocator and stream, and checks the
// result in another. The rows never leave the GPU, and the three steps are ordered only by events.
//
//   cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
//   build/shuffle
//   gpushuffle launch -n 2 -- build/shuffle
#include <algorithm>
#include <cstdio>
#include <map>
#include <mutex>

#include <cuda_runtime.h>
#include <gpushuffle.hpp>

namespace gsh = gpushuffle;

constexpr int USERS = 1024, BATCHES = 3, ROWS = 1 << 18, PARTITIONS = 16, THREADS = 256;

void expect(bool is_true, const std::string &what) {
  if (!is_true) throw std::runtime_error("expected " + what);
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

class AsyncAllocator : public gsh::MemoryResource {
public:
  void *allocate(std::size_t bytes, void *stream) override {
    void *address = nullptr;
    check(cudaMallocAsync(&address, bytes, static_cast<cudaStream_t>(stream)));
    std::lock_guard lock(mutex_);
    live_[static_cast<const char *>(address)] = bytes;
    return address;
  }

  void deallocate(void *address, std::size_t, void *stream) noexcept override {
    std::lock_guard lock(mutex_);
    live_.erase(static_cast<const char *>(address));
    cudaFreeAsync(address, static_cast<cudaStream_t>(stream));
  }

  bool holds(const void *pointer) {
    std::lock_guard lock(mutex_);
    auto address = static_cast<const char *>(pointer);
    auto after = live_.upper_bound(address);
    return after != live_.begin() && address < std::prev(after)->first + std::prev(after)->second;
  }

  bool is_empty() {
    std::lock_guard lock(mutex_);
    return live_.empty();
  }

private:
  std::mutex mutex_;
  std::map<const char *, std::size_t> live_;
};

// user: int32, visit: int64, page: string. A schema is only read, so it can be static.
const ArrowSchema *schema() {
  static auto release = [](ArrowSchema *self) { self->release = nullptr; };
  static ArrowSchema user{"i", "user", nullptr, 0, 0, nullptr, nullptr, release, nullptr};
  static ArrowSchema visit{"l", "visit", nullptr, 0, 0, nullptr, nullptr, release, nullptr};
  static ArrowSchema page{"u", "page", nullptr, 0, 0, nullptr, nullptr, release, nullptr};
  static ArrowSchema *columns[] = {&user, &visit, &page};
  static ArrowSchema table{"+s", "", nullptr, 0, 3, columns, nullptr, release, nullptr};
  return &table;
}

struct Columns {
  std::int32_t *users;
  std::int64_t *visits;
  std::int32_t *offsets;
  char *pages;
};

// A visit's page is one letter repeated 1 to 4 times, both computed from the visit's number.
__device__ int page_length(std::int64_t visit) { return visit % 4 + 1; }
__device__ char page_letter(std::int64_t visit) { return 'a' + visit % 26; }
__host__ __device__ int page_offset(int row) { return row / 4 * 10 + row % 4 * (row % 4 + 1) / 2; }

// Simulates slow work upstream, so that a shuffle which did not wait would read garbage.
__global__ void spin_delay() {
  for (long long start = clock64(); clock64() - start < 100'000'000;) __nanosleep(1000);
}

__global__ void fill(Columns out, std::int64_t first_visit) {
  int row = blockIdx.x * THREADS + threadIdx.x;
  std::int64_t visit = first_visit + row;
  out.users[row] = visit % USERS;
  out.visits[row] = visit;
  out.offsets[row + 1] = page_offset(row + 1);
  if (row == 0) out.offsets[0] = 0;
  for (int at = 0; at < page_length(visit); at++)
    out.pages[page_offset(row) + at] = page_letter(visit);
}

// A table in one allocation, which a kernel on `stream` fills.
class Batch {
public:
  static gsh::Table make(std::int64_t first_visit, int ordinal, cudaStream_t stream) {
    auto *batch = new Batch(first_visit, stream);
    gsh::Table table;
    table->array = {ROWS,    0,       0,    1, 3, batch->buffers_[0], batch->children_,
                    nullptr, release, batch};
    table->device_type = ARROW_DEVICE_CUDA;
    table->device_id = ordinal;
    table->sync_event = &batch->filled_;
    return table;
  }

private:
  // Arrow recommends padding to 64 bytes, and gpushuffle reads whole aligned words of 16.
  static constexpr std::size_t OFFSETS_BYTES = 4 * ROWS + 64;
  static constexpr std::size_t BYTES = 12 * ROWS + OFFSETS_BYTES + 4 * ROWS;

  Batch(std::int64_t first_visit, cudaStream_t stream) : stream_(stream) {
    check(cudaMallocAsync(&memory_, BYTES, stream));
    Columns columns{reinterpret_cast<std::int32_t *>(memory_),
                    reinterpret_cast<std::int64_t *>(memory_ + 4 * ROWS),
                    reinterpret_cast<std::int32_t *>(memory_ + 12 * ROWS),
                    memory_ + 12 * ROWS + OFFSETS_BYTES};
    spin_delay<<<1, 1, 0, stream>>>();
    fill<<<ROWS / THREADS, THREADS, 0, stream>>>(columns, first_visit);
    check(cudaGetLastError());
    check(cudaEventCreateWithFlags(&filled_, cudaEventDisableTiming));
    check(cudaEventRecord(filled_, stream));

    buffers_[0][1] = columns.users;
    buffers_[1][1] = columns.visits;
    buffers_[2][1] = columns.offsets;
    buffers_[2][2] = columns.pages;
    auto release_column = [](ArrowArray *self) { self->release = nullptr; };
    for (int index = 0; index < 3; index++) {
      columns_[index] = {
          ROWS,           0,      0, index == 2 ? 3 : 2, 0, buffers_[index], nullptr, nullptr,
          release_column, nullptr};
      children_[index] = &columns_[index];
    }
  }

  // The shuffler has finished with the memory, so it can be wiped without waiting for anything.
  static void release(ArrowArray *array) {
    auto *batch = static_cast<Batch *>(array->private_data);
    cudaMemsetAsync(batch->memory_, 0xFF, BYTES, batch->stream_);
    cudaFreeAsync(batch->memory_, batch->stream_);
    cudaEventDestroy(batch->filled_);
    delete batch;
    array->release = nullptr;
  }

  cudaStream_t stream_;
  cudaEvent_t filled_;
  char *memory_;
  const void *buffers_[3][3] = {};
  ArrowArray columns_[3], *children_[3];
};

struct Tally {
  unsigned wrong_rows;
  unsigned visits[PARTITIONS][USERS];
};

__global__ void tally_rows(Columns in, int rows, int partition, Tally *tally) {
  int row = blockIdx.x * THREADS + threadIdx.x;
  if (row >= rows) return;
  std::int64_t visit = in.visits[row];
  bool is_right = visit >= 0 && in.users[row] == visit % USERS &&
                  (row == 0 || in.visits[row - 1] < visit) &&
                  in.offsets[row + 1] - in.offsets[row] == page_length(visit);
  for (int at = 0; is_right && at < page_length(visit); at++)
    is_right = in.pages[in.offsets[row] + at] == page_letter(visit);
  atomicAdd(is_right ? &tally->visits[partition][in.users[row]] : &tally->wrong_rows, 1);
}

Columns columns_of(const gsh::Table &table) {
  auto buffer = [&](int column, int index) {
    expect(table->array.offset + table->array.children[column]->offset == 0, "no offset");
    return const_cast<void *>(table->array.children[column]->buffers[index]);
  };
  return {static_cast<std::int32_t *>(buffer(0, 1)), static_cast<std::int64_t *>(buffer(1, 1)),
          static_cast<std::int32_t *>(buffer(2, 1)), static_cast<char *>(buffer(2, 2))};
}

using Partitions = std::map<std::uint32_t, gsh::Table>;

void check_partitions(const Partitions &partitions, std::size_t ranks, cudaStream_t stream) {
  Tally *on_device;
  check(cudaMallocAsync(&on_device, sizeof(Tally), stream));
  check(cudaMemsetAsync(on_device, 0, sizeof(Tally), stream));
  for (const auto &[partition, table] : partitions) {
    check(cudaStreamWaitEvent(stream, *static_cast<cudaEvent_t *>(table->sync_event)));
    int rows = table->array.length;
    tally_rows<<<rows / THREADS + 1, THREADS, 0, stream>>>(columns_of(table), rows, partition,
                                                           on_device);
  }
  auto tally = std::make_unique<Tally>();
  check(cudaMemcpyAsync(tally.get(), on_device, sizeof(Tally), cudaMemcpyDeviceToHost, stream));
  check(cudaFreeAsync(on_device, stream));
  // A consumer finishes its work on an array before it releases it.
  check(cudaStreamSynchronize(stream));

  expect(tally->wrong_rows == 0, "rows to stay whole and in order");
  for (const auto &[partition, table] : partitions) {
    std::int64_t rows = 0;
    for (unsigned visits : tally->visits[partition]) {
      expect(visits == 0 || visits == ranks * BATCHES * ROWS / USERS, "a user in one partition");
      rows += visits;
    }
    expect(rows == table->array.length, "every row to be checked");
  }
}

struct Streams {
  cudaStream_t producer, shuffling, consumer;
};

Partitions shuffle(const gsh::Launch &launch, const gsh_launch_info &info, int ordinal,
                   std::shared_ptr<gsh::MemoryResource> allocator, const Streams &streams) {
  auto device = gsh::Device::cuda(ordinal);
  auto stream = gsh::Stream::borrowed(device, streams.shuffling);
  auto resource = gsh::Resource::custom(device, GSH_MEMORY_DEVICE, std::move(allocator));
  auto options = gsh::defaults<gsh_context_options>();
  options.stream = stream;
  options.device_resource = resource;
  options.device_limit.text = "1GiB";
  gsh::Context context(device, options);

  auto by_user = gsh::Partitioning::hash({"user"}, PARTITIONS);
  gsh::Communicator communicator;
  if (launch) {
    auto joining = gsh::defaults<gsh_communicator_options>();
    joining.transport = GSH_TRANSPORT_NCCL;
    communicator = gsh::Communicator::join_launched(context, launch, nullptr, joining);
  }
  auto shuffler = launch ? gsh::Shuffler::across(communicator, 0, schema(), by_user)
                         : gsh::Shuffler(context, schema(), by_user);
  for (std::int64_t index = 0; index < BATCHES; index++)
    shuffler.insert(schema(),
                    Batch::make((info.rank * BATCHES + index) * ROWS, ordinal, streams.producer));
  shuffler.finish_inserting();
  shuffler.wait();

  // The unpacking is queued behind this delay, so a reader that did not wait would read garbage.
  // Loading a kernel waits for the whole GPU, which would hide that, so `tally_rows` is loaded now.
  cudaFuncAttributes unused;
  check(cudaFuncGetAttributes(&unused, tally_rows));
  spin_delay<<<1, 1, 0, streams.shuffling>>>();
  Partitions partitions;
  std::int64_t rows = 0;
  while (auto next = shuffler.extract_any(GSH_TIER_DEVICE)) {
    rows += next->second->array.length;
    partitions.insert(std::move(*next));
  }
  check_partitions(partitions, info.size, streams.consumer);

  std::int64_t total = launch ? 0 : rows;
  if (launch)
    for (const std::string &count : communicator.all_gather(std::to_string(rows)))
      total += std::stoll(count);
  expect(total == std::int64_t(info.size) * BATCHES * ROWS, "every row to arrive");
  std::printf("rank %u has %lld of %lld rows%s\n", info.rank, (long long)rows, (long long)total,
              launch && communicator.info().transport == GSH_TRANSPORT_NCCL ? ", over NCCL" : "");
  return partitions;
}

int main() try {
  auto launch = gsh::Launch::from_env();
  gsh_launch_info info = launch ? launch.info() : gsh::Launch(0, 1).info();
  int ordinal = info.local_rank % std::max<std::size_t>(gsh::get<std::size_t>(gsh_gpu_count), 1);
  check(cudaSetDevice(ordinal));
  Streams streams;
  for (cudaStream_t *stream : {&streams.producer, &streams.shuffling, &streams.consumer})
    check(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking));

  auto allocator = std::make_shared<AsyncAllocator>();
  Partitions partitions = shuffle(launch, info, ordinal, allocator, streams);
  // The results outlive the shuffler, the communicator and the context.
  for (const auto &[partition, table] : partitions)
    expect(allocator->holds(columns_of(table).visits), "results in our own memory");
  check_partitions(partitions, info.size, streams.consumer);
  partitions.clear();
  expect(allocator->is_empty() && allocator.use_count() == 1, "the allocator to be released");

  check(cudaDeviceSynchronize());
  for (cudaStream_t stream : {streams.producer, streams.shuffling, streams.consumer})
    check(cudaStreamDestroy(stream));
  std::printf("rank %u has checked its rows\n", info.rank);
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
