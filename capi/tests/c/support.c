#include "support.h"

#include <stdio.h>

gsh_device *device;
bool is_gpu;
gsh_error *error;
int64_t blamed_rank;
int live_tables;

void expect(bool is_true, const char *condition, const char *file, int line) {
  if (is_true) return;
  fprintf(stderr, "%s:%d on the %s: expected %s\n", file, line, is_gpu ? "GPU" : "CPU", condition);
  exit(1);
}

void expect_status(gsh_status found, gsh_status wanted, const char *words, const char *file,
                   int line) {
  const char *message = gsh_error_message(error);
  bool is_right = found == wanted && gsh_error_status(error) == wanted && strstr(message, words) &&
                  (wanted == GSH_OK || *message);
  if (!is_right) fprintf(stderr, "status %d, not %d: %s\n", (int)found, (int)wanted, message);
  expect(is_right, *words ? words : "another status", file, line);
  if (error == NULL) return;
  blamed_rank = gsh_error_rank(error);
  gsh_error_free(error);
  error = NULL;
}

gsh_context *new_context(size_t device_limit) {
  SIZED(gsh_context_options, options);
  options.device_limit.bytes = device_limit;
  options.threads = 2;
  gsh_context *context;
  OK(gsh_context_new(device, &options, &context, &error));
  return context;
}

void new_ranks(size_t size, gsh_context **contexts, gsh_communicator **ranks) {
  for (size_t rank = 0; rank < size; rank++) contexts[rank] = new_context(32 << 20);
  OK(gsh_communicator_new_in_process((const gsh_context *const *)contexts, size, ranks, &error));
}

void free_ranks(size_t size, gsh_context **contexts, gsh_communicator **ranks) {
  for (size_t rank = 0; rank < size; rank++) {
    gsh_context_free(contexts[rank]);
    gsh_communicator_free(ranks[rank]);
  }
}

gsh_spillable *spillable_of(const gsh_context *context, const char *text) {
  gsh_buffer *buffer;
  gsh_spillable *spillable;
  OK(gsh_context_upload(context, text, strlen(text), &buffer, &error));
  OK(gsh_spillable_new(context, buffer, &spillable, &error));
  gsh_buffer_free(buffer);
  return spillable;
}

void expect_text(gsh_spillable *spillable, const char *text) {
  size_t len;
  char found[64];
  OK(gsh_spillable_len(spillable, &len, &error));
  EXPECT(len == strlen(text) && len <= sizeof found);
  OK(gsh_spillable_read(spillable, 0, len, found, &error));
  EXPECT(memcmp(found, text, len) == 0);
  gsh_spillable_free(spillable);
}

static void release_schema(struct ArrowSchema *own) { own->release = NULL; }
static struct ArrowSchema id = {.format = "l", .name = "id", .release = release_schema};
static struct ArrowSchema name = {
    .format = "u", .name = "name", .flags = ARROW_FLAG_NULLABLE, .release = release_schema};
static struct ArrowSchema *fields[] = {&id, &name};
struct ArrowSchema schema = {
    .format = "+s", .n_children = 2, .children = fields, .release = release_schema};

enum { NAME_BYTES = 24 };

struct rows {
  int64_t *ids;
  uint8_t *validity;
  int32_t *offsets;
  char *names;
  const void *buffers[3][3];
  struct ArrowArray columns[2], *children[2];
};

static void release_column(struct ArrowArray *column) { column->release = NULL; }

static void release_rows(struct ArrowArray *array) {
  struct rows *rows = array->private_data;
  free(rows->ids);
  free(rows->validity);
  free(rows->offsets);
  free(rows->names);
  free(rows);
  array->release = NULL;
  live_tables--;
}

static int write_name(char *out, int64_t of) { return sprintf(out, "n%lld", (long long)of); }

struct ArrowDeviceArray host_rows(int64_t first_id, int64_t count) {
  struct rows *rows = calloc(1, sizeof *rows);
  rows->ids = calloc(count + 1, 8);
  rows->validity = calloc(count / 8 + 1, 1);
  rows->offsets = calloc(count + 1, 4);
  rows->names = calloc(count + 1, NAME_BYTES);
  for (int64_t row = 0; row < count; row++) {
    bool is_valid = (rows->ids[row] = first_id + row) % 7 != 0;
    int32_t start = rows->offsets[row];
    rows->validity[row / 8] |= is_valid << row % 8;
    rows->offsets[row + 1] =
        start + (is_valid ? write_name(rows->names + start, rows->ids[row]) : 0);
  }
  rows->buffers[0][1] = rows->ids;
  rows->buffers[1][0] = rows->validity;
  rows->buffers[1][1] = rows->offsets;
  rows->buffers[1][2] = rows->names;
  for (int column = 0; column < 2; column++) {
    rows->columns[column] = (struct ArrowArray){.length = count,
                                                .null_count = -column,
                                                .n_buffers = 2 + column,
                                                .buffers = rows->buffers[column],
                                                .release = release_column};
    rows->children[column] = &rows->columns[column];
  }
  live_tables++;
  return (struct ArrowDeviceArray){.array = {.length = count,
                                             .n_buffers = 1,
                                             .buffers = rows->buffers[2],
                                             .n_children = 2,
                                             .children = rows->children,
                                             .release = release_rows,
                                             .private_data = rows},
                                   .device_id = -1,
                                   .device_type = ARROW_DEVICE_CPU};
}

struct ArrowDeviceArray device_rows(const gsh_context *context, int64_t first_id, int64_t count) {
  struct ArrowDeviceArray table = host_rows(first_id, count);
  OK(gsh_context_move_table(context, &schema, &table, GSH_TIER_DEVICE, &table, &error));
  EXPECT(table.device_type == (is_gpu ? ARROW_DEVICE_CUDA : ARROW_DEVICE_CPU));
  gsh_stream *stream;
  OK(gsh_context_stream(context, &stream, &error));
  OK(gsh_table_set_consumer_stream(&table, stream, &error));
  gsh_stream_free(stream);
  return table;
}

int64_t consume(const gsh_context *context, struct ArrowDeviceArray *table, int64_t *ids) {
  if (table->device_type != ARROW_DEVICE_CPU)
    OK(gsh_context_move_table(context, &schema, table, GSH_TIER_HOST, table, &error));
  EXPECT(table->array.release && table->array.n_children == 2 && table->array.offset == 0);
  const struct ArrowArray *numbers = table->array.children[0], *names = table->array.children[1];
  const uint8_t *validity = names->buffers[0];
  const int32_t *offsets = names->buffers[1];
  int64_t count = table->array.length;
  for (int64_t row = 0; row < count; row++) {
    int64_t own = ((const int64_t *)numbers->buffers[1])[numbers->offset + row];
    int64_t at = names->offset + row;
    bool is_valid = validity == NULL || (validity[at / 8] >> at % 8 & 1);
    char wanted[NAME_BYTES];
    int len = write_name(wanted, own);
    EXPECT(is_valid == (own % 7 != 0));
    EXPECT(!is_valid || (offsets[at + 1] - offsets[at] == len &&
                         memcmp((const char *)names->buffers[2] + offsets[at], wanted, len) == 0));
    if (ids) ids[row] = own;
  }
  release(table);
  return count;
}

void expect_rows(const gsh_context *context, struct ArrowDeviceArray *table, int64_t first,
                 int64_t step, int64_t count) {
  EXPECT(table->array.release && table->array.length == count);
  int64_t *ids = calloc(count + 1, 8);
  consume(context, table, ids);
  for (int64_t row = 0; row < count; row++) EXPECT(ids[row] == first + row * step);
  free(ids);
}

void release(struct ArrowDeviceArray *table) {
  EXPECT(table->array.release != NULL);
  table->array.release(&table->array);
  EXPECT(table->array.release == NULL);
}

gsh_partitioning by_id(size_t partitions) {
  static const gsh_column key = {.name = "id"};
  gsh_partitioning rule = scheme_of(GSH_SCHEME_HASH, partitions);
  rule.on = &key;
  rule.num_on = 1;
  return rule;
}

gsh_partitioning scheme_of(gsh_scheme scheme, size_t partitions) {
  return (gsh_partitioning){
      .struct_size = sizeof(gsh_partitioning), .scheme = scheme, .partitions = partitions};
}

static void run_on_device(void) {
  run_tests();
  EXPECT(live_tables == 0);
  gsh_device_free(device);
  printf("passed on the %s\n", is_gpu ? "GPU" : "CPU");
}

int main(void) {
  OK(gsh_device_new_cpu(&device, &error));
  run_on_device();
  gsh_status status = gsh_device_new_cuda(0, &device, &error);
  const char *is_required = getenv("GPUSHUFFLE_REQUIRE_GPU");
  if (status != GSH_OK && !(is_required && strcmp(is_required, "1") == 0)) {
    printf("skipped on the GPU, because %s\n", gsh_error_message(error));
    FAILS(status, GSH_UNAVAILABLE, "");
    return 0;
  }
  OK(status);
  is_gpu = true;
  run_on_device();
  return 0;
}
