/* Shuffles (user, visit) rows by user across ranks, on GPUs if there are any, and checks the
 * result.
 *
 *   cc shuffle.c $(pkg-config --cflags --libs gpushuffle) -o shuffle
 *   gpushuffle launch -n 3 -- ./shuffle
 *   mpirun -n 3 ./shuffle /tmp/shuffle.rendezvous
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <gpushuffle.h>

enum { USERS = 500, BATCHES = 4, BATCH_ROWS = 5000, PARTITIONS = 8 };

static gsh_error *error;

static void check(gsh_status status) {
  if (status == GSH_OK) return;
  fprintf(stderr, "error %d: %s\n", (int)status, gsh_error_message(error));
  exit(1);
}

static void expect(bool is_true, const char *what) {
  if (is_true) return;
  fprintf(stderr, "expected %s\n", what);
  exit(1);
}

/* A schema is only read, so it can be static. */
static void release_schema(struct ArrowSchema *schema) { schema->release = NULL; }
static struct ArrowSchema user = {.format = "l", .name = "user", .release = release_schema};
static struct ArrowSchema visit = {.format = "l", .name = "visit", .release = release_schema};
static struct ArrowSchema *fields[] = {&user, &visit};
static struct ArrowSchema schema = {
    .format = "+s", .n_children = 2, .children = fields, .release = release_schema};

struct batch {
  int64_t values[2][BATCH_ROWS];
  const void *buffers[2][2], *no_validity;
  struct ArrowArray columns[2], *children[2];
};

static void release_column(struct ArrowArray *column) { column->release = NULL; }

static void release_batch(struct ArrowArray *array) {
  free(array->private_data);
  array->release = NULL;
}

static struct ArrowDeviceArray make_batch(int64_t first_visit) {
  struct batch *batch = calloc(1, sizeof *batch);
  expect(batch != NULL, "memory for a batch");
  for (int row = 0; row < BATCH_ROWS; row++) {
    batch->values[0][row] = (first_visit + row) % USERS;
    batch->values[1][row] = first_visit + row;
  }
  for (int column = 0; column < 2; column++) {
    batch->buffers[column][1] = batch->values[column];
    batch->columns[column] = (struct ArrowArray){.length = BATCH_ROWS,
                                                 .n_buffers = 2,
                                                 .buffers = batch->buffers[column],
                                                 .release = release_column};
    batch->children[column] = &batch->columns[column];
  }
  return (struct ArrowDeviceArray){.array = {.length = BATCH_ROWS,
                                             .n_buffers = 1,
                                             .buffers = &batch->no_validity,
                                             .n_children = 2,
                                             .children = batch->children,
                                             .release = release_batch,
                                             .private_data = batch},
                                   .device_id = -1,
                                   .device_type = ARROW_DEVICE_CPU};
}

static const int64_t *column_of(const struct ArrowArray *table, int index) {
  const struct ArrowArray *column = table->children[index];
  return (const int64_t *)column->buffers[1] + column->offset + table->offset;
}

/* A partition has every visit of its users, in the order of the ranks and then of their inserts. */
static void check_partition(const struct ArrowArray *table, size_t ranks) {
  const int64_t *users = column_of(table, 0), *visits = column_of(table, 1);
  size_t counts[USERS] = {0};
  for (int64_t row = 0; row < table->length; row++) {
    expect(users[row] == visits[row] % USERS, "rows to stay whole");
    expect(row == 0 || visits[row] > visits[row - 1], "rows to stay in order");
    counts[users[row]]++;
  }
  for (int id = 0; id < USERS; id++)
    expect(counts[id] == 0 || counts[id] == ranks * BATCHES * BATCH_ROWS / USERS,
           "all of a user's visits in one partition");
}

static int64_t sum_over_ranks(const gsh_communicator *communicator, size_t ranks, int64_t own) {
  static gsh_bytes *all[GSH_MAX_RANKS];
  check(gsh_communicator_all_gather(communicator, &own, sizeof own, ranks, all, &error));
  int64_t sum = 0;
  for (size_t rank = 0; rank < ranks; rank++) {
    memcpy(&own, gsh_bytes_data(all[rank]), sizeof own);
    sum += own;
    gsh_bytes_free(all[rank]);
  }
  return sum;
}

static gsh_device *open_device(const gsh_launch_info *info) {
  size_t gpus = 0;
  gsh_device *device;
  if (gsh_gpu_count(&gpus, NULL) == GSH_OK && gpus > 0)
    check(gsh_device_new_cuda(info->local_rank % gpus, &device, &error));
  else check(gsh_device_new_cpu(&device, &error));
  printf("rank %u is on %s\n", (unsigned)info->rank, gpus > 0 ? "a GPU" : "the CPU");
  return device;
}

int main(int argc, char **argv) {
  gsh_launch *launch;
  check(gsh_launch_from_env(&launch, &error));
  expect(launch != NULL, "to be started by gpushuffle launch, mpirun, srun or torchrun");
  gsh_launch_info info = {.struct_size = sizeof info};
  check(gsh_launch_get_info(launch, &info, &error));

  gsh_device *device = open_device(&info);
  gsh_rendezvous *rendezvous;
  const char *file = argc > 1 ? argv[1] : NULL;
  check(gsh_rendezvous_new(device, launch, file, NULL, &rendezvous, &error));
  gsh_context_options options = {.struct_size = sizeof options, .device_limit = {.text = "64MiB"}};
  check(gsh_rendezvous_ranks_on_host(rendezvous, &options.shared_by_on_host, &error));
  gsh_context *context;
  check(gsh_context_new(device, &options, &context, &error));
  gsh_communicator *communicator;
  check(gsh_rendezvous_join(rendezvous, context, &communicator, &error));
  gsh_rendezvous_free(rendezvous);
  gsh_device_free(device);

  gsh_column key = {.name = "user"};
  gsh_partitioning by_user = {
      .struct_size = sizeof by_user, .partitions = PARTITIONS, .on = &key, .num_on = 1};
  gsh_shuffler *shuffler;
  check(gsh_shuffler_new_across(communicator, 0, &schema, &by_user, &shuffler, &error));
  for (int64_t index = 0; index < BATCHES; index++) {
    struct ArrowDeviceArray batch = make_batch((info.rank * BATCHES + index) * BATCH_ROWS);
    check(gsh_shuffler_insert(shuffler, &schema, &batch, &error));
  }
  check(gsh_shuffler_finish_inserting(shuffler, &error));
  check(gsh_shuffler_wait(shuffler, -1, &error));

  int64_t rows = 0;
  for (;;) {
    uint32_t partition;
    struct ArrowDeviceArray table;
    check(gsh_shuffler_extract_any(shuffler, GSH_TIER_HOST, &partition, &table, &error));
    if (table.array.release == NULL) break;
    check_partition(&table.array, info.size);
    rows += table.array.length;
    table.array.release(&table.array);
  }
  int64_t total = sum_over_ranks(communicator, info.size, rows);
  expect(total == (int64_t)info.size * BATCHES * BATCH_ROWS, "every row to arrive");
  printf("rank %u has %lld of %lld rows\n", (unsigned)info.rank, (long long)rows, (long long)total);

  gsh_shuffler_free(shuffler);
  gsh_communicator_free(communicator);
  gsh_context_free(context);
  gsh_launch_free(launch);
  return 0;
}
