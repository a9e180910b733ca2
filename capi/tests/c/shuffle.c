/* The shufflers: every scheme, streams, ranks and cancelling. */
#include <errno.h>
#include <pthread.h>

#include "support.h"

static gsh_context *context;

/* A finished shuffler with the ids from zero: half from the host, and half from the device. */
static gsh_shuffler *shuffled(const gsh_context *in, gsh_partitioning rule, int64_t rows) {
  gsh_shuffler *shuffler;
  struct ArrowDeviceArray halves[] = {host_rows(0, rows / 2),
                                      device_rows(context, rows / 2, rows - rows / 2)};
  OK(gsh_shuffler_new(in, &schema, &rule, &shuffler, &error));
  for (int half = 0; half < 2; half++) {
    OK(gsh_shuffler_insert(shuffler, &schema, &halves[half], &error));
    EXPECT(halves[half].array.release == NULL);
  }
  EXPECT(live_tables == 0);
  OK(gsh_shuffler_finish_inserting(shuffler, &error));
  OK(gsh_shuffler_empty_table(shuffler, GSH_TIER_HOST, &halves[0], &error));
  expect_rows(context, &halves[0], 0, 1, 0);
  return shuffler;
}

static void expect_partition(const gsh_shuffler *shuffler, uint32_t partition, int64_t first,
                             int64_t step, int64_t count) {
  struct ArrowDeviceArray table;
  OK(gsh_shuffler_extract(shuffler, partition, GSH_TIER_DEVICE, &table, &error));
  EXPECT(table.device_type == (is_gpu ? ARROW_DEVICE_CUDA : ARROW_DEVICE_CPU));
  EXPECT((table.sync_event != NULL) == is_gpu);
  expect_rows(context, &table, first, step, count);
}

static uint32_t rotate(uint32_t word, int bits) { return word << bits | word >> (32 - bits); }

/* MurmurHash3_x86_32 of an int64, which is what both cuDF and Spark hash one to. */
static uint32_t murmur(int64_t key, uint32_t hash) {
  for (int half = 0; half < 2; half++) {
    hash ^= rotate((uint32_t)(key >> 32 * half) * 0xcc9e2d51, 15) * 0x1b873593;
    hash = rotate(hash, 13) * 5 + 0xe6546b64;
  }
  hash ^= 8;
  hash = (hash ^ hash >> 16) * 0x85ebca6b;
  hash = (hash ^ hash >> 13) * 0xc2b2ae35;
  return hash ^ hash >> 16;
}

static void expect_hashed(gsh_hash_function function, const uint32_t *seed, uint32_t seed_used) {
  enum { ROWS = 6000, PARTITIONS = 7 };
  static int64_t ids[ROWS];
  gsh_column first = {.index = 0};
  gsh_partitioning rule = by_id(PARTITIONS);
  rule.on = seed ? &first : rule.on;
  rule.hash = function;
  rule.seed = seed;
  gsh_shuffler *shuffler = shuffled(context, rule, ROWS);
  int64_t total = 0;
  for (;;) {
    uint32_t partition;
    struct ArrowDeviceArray table;
    OK(gsh_shuffler_extract_any(shuffler, total ? GSH_TIER_DEVICE : GSH_TIER_HOST, &partition,
                                &table, &error));
    if (table.array.release == NULL) break;
    int64_t rows = consume(context, &table, ids);
    for (int64_t row = 0; row < rows; row++) {
      uint32_t hash = murmur(ids[row], seed_used);
      int64_t number = function == GSH_HASH_SPARK ? (int64_t)(int32_t)hash : (int64_t)hash;
      EXPECT((number % PARTITIONS + PARTITIONS) % PARTITIONS == partition);
      EXPECT(row == 0 || ids[row] > ids[row - 1]);
    }
    total += rows;
  }
  bool is_drained;
  OK(gsh_shuffler_is_drained(shuffler, &is_drained, &error));
  EXPECT(total == ROWS && is_drained);
  gsh_shuffler_free(shuffler);
}

static void every_scheme_puts_rows_where_it_says(void) {
  const uint32_t zero = 0, nine = 9;
  expect_hashed(GSH_HASH_CUDF, NULL, 0);
  expect_hashed(GSH_HASH_CUDF, &nine, 9);
  expect_hashed(GSH_HASH_SPARK, NULL, 42);
  expect_hashed(GSH_HASH_SPARK, &zero, 0);

  gsh_partitioning rule = scheme_of(GSH_SCHEME_ROUND_ROBIN, 5);
  rule.start = 3;
  gsh_shuffler *shuffler = shuffled(context, rule, 100);
  expect_partition(shuffler, 0, 2, 5, 20);
  gsh_shuffler_free(shuffler);

  rule = by_id(10);
  rule.scheme = GSH_SCHEME_BY_COLUMN;
  shuffler = shuffled(context, rule, 10);
  expect_partition(shuffler, 8, 8, 1, 1);
  gsh_shuffler_free(shuffler);

  rule = scheme_of(GSH_SCHEME_BY_OFFSETS, 3);
  size_t offsets[] = {10, 35};
  struct ArrowDeviceArray table = device_rows(context, 0, 100);
  OK(gsh_shuffler_new(context, &schema, &rule, &shuffler, &error));
  REFUSED(gsh_shuffler_insert(shuffler, &schema, &table, &error), "offsets");
  OK(gsh_shuffler_insert_split(shuffler, &schema, &table, offsets, 2, &error));
  OK(gsh_shuffler_finish_inserting(shuffler, &error));
  expect_partition(shuffler, 1, 10, 1, 25);
  gsh_shuffler_free(shuffler);
}

static void a_result_outlives_its_shuffler_and_context(void) {
  gsh_context *own = new_context(0);
  gsh_shuffler *shuffler = shuffled(own, by_id(1), 1000);
  struct ArrowDeviceArray table;
  OK(gsh_shuffler_extract(shuffler, 0, GSH_TIER_DEVICE, &table, &error));
  gsh_context_free(own);
  gsh_shuffler_free(shuffler);
  expect_rows(context, &table, 0, 1, 1000);
}

static void a_partition_larger_than_the_device_comes_in_pieces(void) {
  enum { ROWS = 100000 };
  gsh_context *small = new_context(1 << 20);
  gsh_shuffler *shuffler = shuffled(small, by_id(1), ROWS);
  struct ArrowDeviceArray piece;
  SIZED(gsh_partition_size, size);
  FAILS(gsh_shuffler_extract(shuffler, 0, GSH_TIER_DEVICE, &piece, &error), GSH_OUT_OF_MEMORY, "");
  OK(gsh_shuffler_size(shuffler, 0, &size, &error));
  EXPECT(size.rows == ROWS && size.bytes > 1 << 20);
  int64_t rows = 0;
  for (int index = 0;; index++) {
    gsh_tier tier = index % 2 ? GSH_TIER_HOST : GSH_TIER_DEVICE;
    OK(gsh_shuffler_extract_piece(shuffler, 0, 200000, tier, &piece, &error));
    if (piece.array.release == NULL) break;
    int64_t count = piece.array.length;
    expect_rows(context, &piece, rows, 1, count);
    rows += count;
  }
  EXPECT(rows == ROWS);
  gsh_shuffler_free(shuffler);
  gsh_context_free(small);
}

static void one_shufflers_streams_feed_another(void) {
  gsh_partitioning rule = scheme_of(GSH_SCHEME_ROUND_ROBIN, 2);
  gsh_shuffler *source = shuffled(context, rule, 2000), *sink;
  struct ArrowArrayStream evens;
  struct ArrowDeviceArrayStream odds;
  struct ArrowSchema own;
  struct ArrowDeviceArray table;
  REFUSED(gsh_shuffler_extract_stream(source, 2, 1000, &evens, &error), "no partition 2");
  OK(gsh_shuffler_extract_stream(source, 0, 1000, &evens, &error));
  OK(gsh_shuffler_extract_device_stream(source, 1, 1000, &odds, &error));
  OK(gsh_shuffler_schema(source, &own, &error));
  gsh_shuffler_free(source);
  EXPECT(odds.device_type == (is_gpu ? ARROW_DEVICE_CUDA : ARROW_DEVICE_CPU));

  rule.partitions = 1;
  OK(gsh_shuffler_new(context, &own, &rule, &sink, &error));
  own.release(&own);
  OK(gsh_shuffler_insert_stream(sink, &evens, NULL, &error));
  OK(gsh_shuffler_insert_device_stream(sink, &odds, NULL, &error));
  EXPECT(evens.release == NULL && odds.release == NULL);
  OK(gsh_shuffler_finish_inserting(sink, &error));
  static int64_t ids[2000];
  OK(gsh_shuffler_extract(sink, 0, GSH_TIER_HOST, &table, &error));
  EXPECT(table.array.length == 2000 && consume(context, &table, ids) == 2000);
  for (int row = 0; row < 2000; row++) EXPECT(ids[row] == row % 1000 * 2 + row / 1000);
  gsh_shuffler_free(sink);
}

static void a_stream_that_runs_out_of_memory_goes_on_later(void) {
  gsh_context *small = new_context(1 << 20);
  gsh_shuffler *shuffler = shuffled(small, by_id(1), 30000);
  struct ArrowDeviceArrayStream stream;
  struct ArrowDeviceArray table;
  gsh_buffer *hog;
  OK(gsh_shuffler_extract_device_stream(shuffler, 0, SIZE_MAX, &stream, &error));
  OK(gsh_context_allocate(small, 900000, &hog, &error));
  EXPECT(stream.get_next(&stream, &table) == ENOMEM);
  EXPECT(strstr(stream.get_last_error(&stream), "out of device memory"));
  gsh_buffer_free(hog);
  EXPECT(stream.get_next(&stream, &table) == 0);
  expect_rows(context, &table, 0, 1, 30000);
  EXPECT(stream.get_next(&stream, &table) == 0 && table.array.release == NULL);
  stream.release(&stream);
  gsh_shuffler_free(shuffler);
  gsh_context_free(small);
}

static gsh_context *contexts[2];
static gsh_communicator *ranks[2];

static void ranks_shuffle_and_all_gather_rows(void) {
  gsh_shuffler *dealt[2], *gathered[2];
  gsh_partitioning rule = scheme_of(GSH_SCHEME_ROUND_ROBIN, 4);
  rule.ownership = GSH_OWNERSHIP_CONTIGUOUS;
  for (int rank = 0; rank < 2; rank++) {
    OK(gsh_shuffler_new_across(ranks[rank], 1, &schema, &rule, &dealt[rank], &error));
    OK(gsh_shuffler_new_all_gather(ranks[rank], 2, &schema, &gathered[rank], &error));
    gsh_shuffler *both[] = {dealt[rank], gathered[rank]};
    for (int index = 0; index < 2; index++) {
      struct ArrowDeviceArray table = device_rows(contexts[rank], 4000 * rank, 4000);
      OK(gsh_shuffler_insert(both[index], &schema, &table, &error));
      OK(gsh_shuffler_finish_inserting(both[index], &error));
    }
    if (rank == 0) FAILS(gsh_shuffler_wait(dealt[0], 1, &error), GSH_TIMEOUT, "not complete");
  }
  uint32_t owned[3] = {9, 9, 9};
  size_t count;
  OK(gsh_shuffler_partitions(dealt[1], 1, owned, &count, &error));
  EXPECT(count == 2 && owned[0] == 2 && owned[1] == 9);
  for (int rank = 0; rank < 2; rank++) {
    expect_partition(dealt[rank], 2 * rank + 1, 2 * rank + 1, 4, 2000);
    expect_partition(gathered[rank], 0, 0, 1, 8000);
  }
  for (int rank = 0; rank < 2; rank++) {
    gsh_shuffler_free(dealt[rank]);
    gsh_shuffler_free(gathered[rank]);
  }
}

static void *cancel(void *shuffler) {
  EXPECT(gsh_shuffler_cancel(shuffler, NULL) == GSH_OK);
  return NULL;
}

static void a_cancel_or_a_shutdown_reaches_every_rank(void) {
  gsh_shuffler *sides[4];
  gsh_partitioning rule = by_id(2);
  pthread_t thread;
  for (int index = 0; index < 4; index++)
    OK(gsh_shuffler_new_across(ranks[index % 2], 3, &schema, &rule, &sides[index], &error));
  EXPECT(pthread_create(&thread, NULL, cancel, sides[1]) == 0);
  FAILS(gsh_shuffler_wait(sides[1], -1, &error), GSH_CANCELLED, "rank 1 cancelled");
  FAILS(gsh_shuffler_wait(sides[0], -1, &error), GSH_CANCELLED, "rank 1 cancelled");
  EXPECT(blamed_rank == 1 && pthread_join(thread, NULL) == 0);
  OK(gsh_shuffler_shut_down(sides[2], &error));
  FAILS(gsh_shuffler_wait(sides[2], -1, &error), GSH_CANCELLED, "shut down");
  FAILS(gsh_shuffler_wait(sides[3], -1, &error), GSH_PEER_FAILED, "rank 0");
  for (int index = 0; index < 4; index++) gsh_shuffler_free(sides[index]);
}

static void bytes_are_shuffled_unread(void) {
  const char *texts[] = {"from zero", "from one"};
  gsh_byte_shuffler *sides[2];
  for (int rank = 0; rank < 2; rank++) {
    gsh_spillable *data = spillable_of(contexts[rank], texts[rank]);
    OK(gsh_byte_shuffler_new_across(ranks[rank], 4, 4, GSH_OWNERSHIP_CONTIGUOUS, &sides[rank],
                                    &error));
    OK(gsh_byte_shuffler_insert(sides[rank], 2, &"ab"[rank], 1, data, &error));
    OK(gsh_byte_shuffler_finish_inserting(sides[rank], &error));
    gsh_spillable_free(data);
  }
  for (int rank = 0; rank < 2; rank++) OK(gsh_byte_shuffler_wait(sides[rank], -1, &error));
  gsh_message_list *messages;
  REFUSED(gsh_byte_shuffler_extract(sides[0], 2, &messages, &error), "belongs to rank 1");
  OK(gsh_byte_shuffler_extract(sides[1], 2, &messages, &error));
  EXPECT(gsh_message_list_len(messages) == 2);
  for (size_t index = 0; index < 2; index++) {
    gsh_spillable *data;
    SIZED(gsh_parcel_info, info);
    OK(gsh_message_list_get_info(messages, index, &info, &error));
    EXPECT(info.source == index && info.label_len == 1 && *(const char *)info.label == "ab"[index]);
    OK(gsh_message_list_data(messages, index, &data, &error));
    expect_text(data, texts[index]);
  }
  gsh_message_list_free(messages);

  uint32_t partition, owned[2];
  size_t count;
  bool is_drained;
  OK(gsh_byte_shuffler_partitions(sides[1], 2, owned, &count, &error));
  OK(gsh_byte_shuffler_extract_any(sides[1], &partition, &messages, &error));
  EXPECT(count == 2 && partition == owned[1] && messages && gsh_message_list_len(messages) == 0);
  gsh_message_list_free(messages);
  OK(gsh_byte_shuffler_extract_any(sides[1], &partition, &messages, &error));
  OK(gsh_byte_shuffler_is_drained(sides[1], &is_drained, &error));
  EXPECT(messages == NULL && is_drained);
  OK(gsh_byte_shuffler_shut_down(sides[0], &error));
  FAILS(gsh_byte_shuffler_extract(sides[0], 0, &messages, &error), GSH_CANCELLED, "shut down");
  for (int rank = 0; rank < 2; rank++) gsh_byte_shuffler_free(sides[rank]);

  OK(gsh_byte_shuffler_new(context, 1, &sides[0], &error));
  OK(gsh_byte_shuffler_cancel(sides[0], &error));
  FAILS(gsh_byte_shuffler_finish_inserting(sides[0], &error), GSH_CANCELLED, "cancelled");
  gsh_byte_shuffler_free(sides[0]);
}

void run_tests(void) {
  context = new_context(0);
  every_scheme_puts_rows_where_it_says();
  a_result_outlives_its_shuffler_and_context();
  a_partition_larger_than_the_device_comes_in_pieces();
  one_shufflers_streams_feed_another();
  a_stream_that_runs_out_of_memory_goes_on_later();
  new_ranks(2, contexts, ranks);
  a_cancel_or_a_shutdown_reaches_every_rank();
  ranks_shuffle_and_all_gather_rows();
  bytes_are_shuffled_unread();
  free_ranks(2, contexts, ranks);
  gsh_context_free(context);
}
