/* Bad input gets a status and a message, leaks nothing, and leaves the handle usable. */
#include <errno.h>

#include "support.h"

enum { ROWS = 100 };

static gsh_context *context;
static gsh_shuffler *shuffler;

static void begin(void) {
  gsh_partitioning rule = by_id(1);
  OK(gsh_shuffler_new(context, &schema, &rule, &shuffler, &error));
}

/* Inserts the table that was refused, and checks that only its rows come out. */
static void insert_and_finish(struct ArrowDeviceArray *table) {
  OK(gsh_shuffler_insert(shuffler, &schema, table, &error));
  EXPECT(table->array.release == NULL && live_tables == 0);
  OK(gsh_shuffler_finish_inserting(shuffler, &error));
  OK(gsh_shuffler_extract(shuffler, 0, GSH_TIER_HOST, table, &error));
  expect_rows(context, table, 0, 1, ROWS);
  gsh_shuffler_free(shuffler);
}

/* Sets a field to a bad value for one insert, which must leave the array exactly as it was. */
#define REFUSED_WITH(field, value, words)                                                          \
  do {                                                                                             \
    unsigned char saved[sizeof(field)], before[sizeof table];                                      \
    memcpy(saved, &(field), sizeof saved);                                                         \
    field = value;                                                                                 \
    memcpy(before, &table, sizeof table);                                                          \
    REFUSED(gsh_shuffler_insert(shuffler, &schema, &table, &error), words);                        \
    EXPECT(memcmp(before, &table.array, sizeof table.array) == 0);                                 \
    memcpy(&(field), saved, sizeof saved);                                                         \
  } while (0)

static void null_pointers(void) {
  begin();
  struct ArrowDeviceArray table = host_rows(0, ROWS);
  gsh_shuffler *untouched = shuffler;
  gsh_partitioning rule = by_id(1);
  REFUSED(gsh_shuffler_new(context, NULL, &rule, &untouched, &error), "schema is null");
  REFUSED(gsh_shuffler_new(context, &schema, NULL, &untouched, &error), "partitioning is null");
  REFUSED(gsh_shuffler_new(context, &schema, &rule, NULL, &error), "out is null");
  rule.on = NULL;
  REFUSED(gsh_shuffler_new(context, &schema, &rule, &untouched, &error), "on is null");
  EXPECT(untouched == shuffler);
  REFUSED(gsh_shuffler_insert(NULL, &schema, &table, &error), "shuffler is null");
  REFUSED(gsh_shuffler_insert(shuffler, NULL, &table, &error), "schema is null");
  REFUSED(gsh_shuffler_insert(shuffler, &schema, NULL, &error), "array is null");
  REFUSED(gsh_shuffler_insert_split(shuffler, &schema, &table, NULL, 1, &error), "offsets is null");
  REFUSED(gsh_shuffler_insert_stream(shuffler, NULL, NULL, &error), "stream is null");
  REFUSED(gsh_context_move_table(context, &schema, &table, GSH_TIER_HOST, NULL, &error),
          "out is null");
  insert_and_finish(&table);
}

static void malformed_schemas(void) {
  begin();
  struct ArrowDeviceArray table = host_rows(0, ROWS);
  struct ArrowSchema *name = schema.children[1];
  REFUSED_WITH(schema.release, NULL, "schema is not valid: it has been released");
  REFUSED_WITH(name->release, NULL, "released");
  REFUSED_WITH(schema.format, NULL, "no format");
  REFUSED_WITH(schema.format, "+us:0,1", "a struct");
  REFUSED_WITH(schema.children, NULL, "children");
  REFUSED_WITH(schema.children[0], NULL, "a child is null");
  REFUSED_WITH(schema.children[0], &schema, "nested");
  REFUSED_WITH(schema.n_children, -1, "-1 children");
  REFUSED_WITH(name->format, "+l", "0 children");
  REFUSED_WITH(name->format, "?", "schema is not valid");
  REFUSED_WITH(name->name, "\xff", "not UTF-8");
  insert_and_finish(&table);
}

static void tables_of_another_schema(void) {
  begin();
  struct ArrowDeviceArray table = device_rows(context, 0, ROWS);
  REFUSED_WITH(schema.children[0]->format, "g", "\"id\" is Float64, not Int64");
  REFUSED_WITH(schema.children[1]->name, "label", "\"label\", not \"name\"");
  REFUSED_WITH(schema.n_children, 1, "1 columns, not 2");
  REFUSED_WITH(table.array.n_children, 1, "1 columns, not 2");
  REFUSED_WITH(table.array.children[0], table.array.children[1], "3 buffers, not 2");

  struct ArrowArray *id = table.array.children[0];
  id->null_count = -1;
  REFUSED_WITH(id->buffers[0], table.array.children[1]->buffers[0], "\"id\" cannot hold nulls");
  /* A nullable column fits one that is not, as long as it holds no null. */
  schema.children[0]->flags = ARROW_FLAG_NULLABLE;
  insert_and_finish(&table);
  schema.children[0]->flags = 0;
}

static void malformed_arrays(void) {
  begin();
  struct ArrowDeviceArray table = host_rows(0, ROWS);
  struct ArrowArray *id = table.array.children[0], *name = table.array.children[1];
  int32_t *offsets = (int32_t *)name->buffers[1];
  REFUSED_WITH(table.array.release, NULL, "array is not valid: it has been released");
  REFUSED_WITH(name->release, NULL, "\"name\", it has been released");
  REFUSED_WITH(table.array.children, NULL, "children is null");
  REFUSED_WITH(table.array.children[1], NULL, "an array is null");
  REFUSED_WITH(table.array.length, -1, "length is -1");
  REFUSED_WITH(table.array.offset, 1, "its parent needs 101");
  REFUSED_WITH(table.array.n_buffers, 0, "0 buffers, not 1");
  REFUSED_WITH(id->offset, INT64_MAX, "offset is");
  REFUSED_WITH(id->buffers, NULL, "buffers is null");
  REFUSED_WITH(id->buffers[1], NULL, "a buffer of Int64 is null");
  REFUSED_WITH(id->null_count, 5, "no validity bitmap");
  REFUSED_WITH(id->dictionary, name, "dictionary");
  REFUSED_WITH(name->null_count, ROWS + 1, "null_count");
  REFUSED_WITH(name->buffers[2], NULL, "bytes is null");
  REFUSED_WITH(offsets[50], 1 << 30, "\"name\"");
  REFUSED_WITH(offsets[50], 0, "\"name\"");
  REFUSED_WITH(offsets[ROWS], -4, "is -4");
  table.array.null_count = -1;
  REFUSED_WITH(table.array.buffers[0], name->buffers[0], "rows that are null");
  EXPECT(live_tables == 1);
  insert_and_finish(&table);
}

static void arrays_on_other_devices(void) {
  begin();
  struct ArrowDeviceArray table = device_rows(context, 0, ROWS);
  ArrowDeviceType own = table.device_type;
  REFUSED_WITH(table.device_type, ARROW_DEVICE_ROCM, "a device of type 10");
  table.device_type = ARROW_DEVICE_CUDA;
  REFUSED_WITH(table.device_id, 1, "the table is on GPU 1, and the work is on");
  table.device_type = own;
  insert_and_finish(&table);
}

static void structs_of_other_sizes(void) {
  struct {
    gsh_context_options known;
    uint64_t unknown;
  } options = {.known = {.threads = 3}};
  struct {
    gsh_context_info known;
    uint64_t unknown;
  } info = {.known = {.struct_size = sizeof info}, .unknown = 7};
  gsh_context *made = NULL;
  REFUSED(gsh_context_new(device, &options.known, &made, &error), "struct_size is 0");
  options.known.struct_size = sizeof options.known - 8;
  REFUSED(gsh_context_new(device, &options.known, &made, &error), "sizeof(gsh_context_options)");
  options.known.struct_size = SIZE_MAX;
  REFUSED(gsh_context_new(device, &options.known, &made, &error), "struct_size");
  options.known.struct_size = sizeof options;
  options.unknown = 1;
  REFUSED(gsh_context_new(device, &options.known, &made, &error), "does not know");
  EXPECT(made == NULL);

  /* A program of a later version works as long as it asks for nothing new. */
  options.unknown = 0;
  OK(gsh_context_new(device, &options.known, &made, &error));
  OK(gsh_context_get_info(made, &info.known, &error));
  EXPECT(info.known.struct_size == sizeof info && info.known.threads == 3 && info.unknown == 0);
  info.known.struct_size = 8;
  REFUSED(gsh_context_get_info(made, &info.known, &error), "sizeof(gsh_context_info)");
  gsh_context_free(made);
}

static void count(void *calls) { ++*(int *)calls; }

static void invalid_options(void) {
  SIZED(gsh_context_options, options);
  gsh_context *made;
  options.device_limit.text = "lots";
  REFUSED(gsh_context_new(device, &options, &made, &error), "\"lots\" is not a size");
  options.device_limit.text = "1KiB";
  REFUSED(gsh_context_new(device, &options, &made, &error), "too small");
  options.allocator = 99;
  REFUSED(gsh_context_new(device, &options, &made, &error), "99 is not a valid gsh_allocator");

  gsh_partitioning rules[] = {by_id(0), by_id(1), by_id(1), by_id(1), scheme_of(1, 1), by_id(1)};
  const char *causes[] = {"not 0", "valid gsh_scheme", "num_on is 1", "no column 5", "hash",
                          "start"};
  gsh_column missing = {.index = 5};
  rules[1].scheme = 99;
  rules[2].scheme = GSH_SCHEME_ROUND_ROBIN;
  rules[3].on = &missing;
  rules[4].hash = GSH_HASH_SPARK;
  rules[5].start = 1;
  for (int index = 0; index < 6; index++)
    REFUSED(gsh_shuffler_new(context, &schema, &rules[index], &shuffler, &error), causes[index]);

  int destroyed = 0;
  gsh_resource *resource;
  gsh_resource_callbacks callbacks = {
      .struct_size = sizeof callbacks, .user_data = &destroyed, .destroy = count};
  REFUSED(gsh_resource_new_custom(device, GSH_MEMORY_PAGEABLE, &callbacks, &resource, &error),
          "allocate callback is null");
  EXPECT(destroyed == 0);
}

static int give_schema(struct ArrowArrayStream *stream, struct ArrowSchema *out) {
  (void)stream;
  *out = schema;
  return 0;
}

/* Gives one table, and then fails. */
static int give_next(struct ArrowArrayStream *stream, struct ArrowArray *out) {
  if ((*(int *)stream->private_data)++ > 0) return EIO;
  *out = host_rows(0, ROWS / 2).array;
  return 0;
}

static const char *give_error(struct ArrowArrayStream *stream) {
  (void)stream;
  return "the tape has snapped";
}

static void release_stream(struct ArrowArrayStream *stream) { stream->release = NULL; }

static void streams_that_fail(void) {
  begin();
  int drawn = 0;
  struct ArrowArrayStream stream = {give_schema, NULL, give_error, NULL, &drawn};
  REFUSED(gsh_shuffler_insert_stream(shuffler, &stream, NULL, &error), "has been released");
  stream.release = release_stream;
  REFUSED(gsh_shuffler_insert_stream(shuffler, &stream, NULL, &error), "lacks a callback");
  stream.get_next = give_next;
  schema.n_children = 1;
  REFUSED(gsh_shuffler_insert_stream(shuffler, &stream, NULL, &error), "1 columns, not 2");
  schema.n_children = 2;
  EXPECT(drawn == 0);
  FAILS(gsh_shuffler_insert_stream(shuffler, &stream, NULL, &error), GSH_IO,
        "at array 1 of the stream: the Arrow stream failed with code 5: the tape has snapped");
  EXPECT(stream.release != NULL);
  struct ArrowDeviceArray rest = host_rows(ROWS / 2, ROWS / 2);
  insert_and_finish(&rest);

  struct ArrowDeviceArray refused;
  begin();
  OK(gsh_shuffler_finish_inserting(shuffler, &error));
  REFUSED(gsh_shuffler_insert_stream(shuffler, &stream, &refused, &error), "has been finished");
  EXPECT(drawn == 2 && refused.array.release == NULL);
  gsh_shuffler_free(shuffler);

  gsh_partitioning too_few = by_id(10);
  too_few.scheme = GSH_SCHEME_BY_COLUMN;
  OK(gsh_shuffler_new(context, &schema, &too_few, &shuffler, &error));
  drawn = 0;
  REFUSED(gsh_shuffler_insert_stream(shuffler, &stream, &refused, &error), "at array 0");
  expect_rows(context, &refused, 0, 1, ROWS / 2);
  drawn = 0;
  REFUSED(gsh_shuffler_insert_stream(shuffler, &stream, NULL, &error), "at array 0");
  EXPECT(live_tables == 0);
  gsh_shuffler_free(shuffler);
}

static void an_insert_without_room_can_be_repeated(void) {
  enum { MANY = 50000 };
  SIZED(gsh_context_options, options);
  options.device_limit.text = "4MiB";
  gsh_context *small;
  gsh_buffer *hog;
  gsh_partitioning rule = by_id(1);
  struct ArrowDeviceArray table = host_rows(0, MANY);
  OK(gsh_context_new(device, &options, &small, &error));
  OK(gsh_shuffler_new(small, &schema, &rule, &shuffler, &error));
  OK(gsh_context_allocate(small, 4 << 20, &hog, &error));
  FAILS(gsh_shuffler_insert(shuffler, &schema, &table, &error), GSH_OUT_OF_MEMORY, "device");
  EXPECT(table.array.release != NULL && live_tables == 1);
  gsh_buffer_free(hog);
  OK(gsh_shuffler_insert(shuffler, &schema, &table, &error));
  OK(gsh_shuffler_finish_inserting(shuffler, &error));
  OK(gsh_shuffler_extract(shuffler, 0, GSH_TIER_HOST, &table, &error));
  expect_rows(context, &table, 0, 1, MANY);
  gsh_shuffler_free(shuffler);
  gsh_context_free(small);
}

static void calls_out_of_order(void) {
  gsh_context *contexts[2];
  gsh_communicator *ranks[2];
  gsh_shuffler *sides[2];
  gsh_partitioning rule = scheme_of(GSH_SCHEME_ROUND_ROBIN, 4);
  struct ArrowDeviceArray table = host_rows(0, ROWS), late = device_rows(context, 0, ROWS), out;
  new_ranks(2, contexts, ranks);
  for (int rank = 0; rank < 2; rank++)
    OK(gsh_shuffler_new_across(ranks[rank], 0, &schema, &rule, &sides[rank], &error));
  shuffler = sides[0];
  REFUSED(gsh_shuffler_extract(shuffler, 0, GSH_TIER_HOST, &out, &error), "before inserting");
  REFUSED_WITH(table.array.n_children, 1, "1 columns, not 2");
  OK(gsh_shuffler_insert(shuffler, &schema, &table, &error));
  REFUSED(gsh_shuffler_insert(shuffler, &schema, &table, &error), "has been released");
  for (int rank = 0; rank < 2; rank++) OK(gsh_shuffler_finish_inserting(sides[rank], &error));
  REFUSED(gsh_shuffler_insert(shuffler, &schema, &late, &error), "inserting has been finished");
  expect_rows(context, &late, 0, 1, ROWS);

  REFUSED(gsh_shuffler_extract(shuffler, 1, GSH_TIER_HOST, &out, &error), "belongs to rank 1");
  EXPECT(blamed_rank == 1);
  REFUSED(gsh_shuffler_extract(shuffler, 4, GSH_TIER_HOST, &out, &error), "no partition 4");
  REFUSED(gsh_shuffler_extract(shuffler, 0, GSH_TIER_DISK, &out, &error), "device or the host");
  REFUSED(gsh_shuffler_extract(shuffler, 0, GSH_TIER_HOST, NULL, &error), "out is null");
  REFUSED(gsh_shuffler_extract_any(shuffler, GSH_TIER_HOST, NULL, &out, &error), "out_partition");
  OK(gsh_shuffler_extract(shuffler, 0, GSH_TIER_DEVICE, &out, &error));
  REFUSED(gsh_shuffler_extract(shuffler, 0, GSH_TIER_DEVICE, &out, &error), "extracted already");
  expect_rows(context, &out, 0, 4, ROWS / 4);
  for (uint32_t partition = 1; partition < 4; partition++) {
    OK(gsh_shuffler_extract(sides[partition % 2], partition, GSH_TIER_HOST, &out, &error));
    expect_rows(context, &out, partition, 4, ROWS / 4);
  }
  for (int rank = 0; rank < 2; rank++) gsh_shuffler_free(sides[rank]);
  free_ranks(2, contexts, ranks);
}

void run_tests(void) {
  context = new_context(0);
  null_pointers();
  malformed_schemas();
  tables_of_another_schema();
  malformed_arrays();
  arrays_on_other_devices();
  structs_of_other_sizes();
  invalid_options();
  streams_that_fail();
  an_insert_without_room_can_be_repeated();
  calls_out_of_order();
  gsh_context_free(context);
}
