/* Join, group-by and distinct. */
#include "support.h"

static struct ArrowDeviceArray next;

static struct ArrowDeviceArray *address_of(struct ArrowDeviceArray table) {
  EXPECT(next.array.release == NULL);
  next = table;
  return &next;
}

static gsh_context *context;

/* Adds up a column of int64 over all that is left, frees the handle, and returns the rows. */
static int64_t drain(gsh_results *results, int64_t column, int64_t *sum) {
  for (int64_t rows = 0;;) {
    uint32_t partition;
    struct ArrowDeviceArray table;
    OK(gsh_results_extract_any_piece(results, 500, GSH_TIER_HOST, &partition, &table, &error));
    if (!table.array.release) {
      gsh_results_free(results);
      return rows;
    }
    const struct ArrowArray *values = table.array.children[column];
    for (int64_t row = 0; row < table.array.length; row++)
      *sum += ((const int64_t *)values->buffers[1])[values->offset + row];
    rows += table.array.length;
    release(&table);
  }
}

/* The ids 0 to 99 with 60 to 149. */
static void expect_join(gsh_join_rule rule, gsh_broadcast side, int64_t rows, int64_t id_sum) {
  gsh_join *join;
  gsh_results *results;
  gsh_broadcast found;
  OK(gsh_join_new(context, &schema, &schema, &rule, &join, &error));
  OK(gsh_join_insert_left(join, &schema, address_of(host_rows(0, 100)), &error));
  OK(gsh_join_insert_right(join, &schema, address_of(device_rows(context, 60, 90)), &error));
  OK(gsh_join_finish_inserting(join, &error));
  OK(gsh_join_broadcast_side(join, &found, &error));
  OK(gsh_join_results(join, &results, &error));
  gsh_join_free(join);
  int64_t sum = 0;
  EXPECT(drain(results, 0, &sum) == rows && sum == id_sum && found == side && live_tables == 0);
}

static void every_kind_of_join_gives_its_rows(void) {
  gsh_column name = {.name = "name"}, second = {.index = 1};
  gsh_partitioning keys = by_id(3);
  gsh_join_rule rule = {.struct_size = sizeof rule, .partitioning = &keys};
  const int64_t rows[] = {40, 100, 150, 40, 60, 90}, sums[] = {3180, 4950, 11175, 3180, 1770, 9405};
  for (rule.how = GSH_JOIN_INNER; rule.how <= GSH_JOIN_RIGHT; rule.how++)
    expect_join(rule, GSH_BROADCAST_NEVER, rows[rule.how], sums[rule.how]);

  /* Of the left ids, 15 have no name: 6 from 60 on, whose sum is 483, and 9 below, with 252. */
  keys.on = &name;
  rule.right_on = &second, rule.num_right_on = 1;
  rule.how = GSH_JOIN_SEMI, rule.broadcast = GSH_BROADCAST_RIGHT;
  expect_join(rule, GSH_BROADCAST_RIGHT, 34, 3180 - 483);
  rule.nulls_match = 1, rule.broadcast = GSH_BROADCAST_AUTO;
  rule.left_bytes = 1000, rule.right_bytes = 10;
  expect_join(rule, GSH_BROADCAST_RIGHT, 49, 3180 + 252);

  gsh_join *join;
  rule.broadcast = GSH_BROADCAST_LEFT;
  REFUSED(gsh_join_new(context, &schema, &schema, &rule, &join, &error), "cannot be broadcast");
  rule.broadcast = GSH_BROADCAST_NEVER, second.index = 0;
  REFUSED(gsh_join_new(context, &schema, &schema, &rule, &join, &error), "of type Int64");
  rule.how = GSH_JOIN_INNER, rule.suffix = "", second.index = 1;
  REFUSED(gsh_join_new(context, &schema, &schema, &rule, &join, &error),
          "two columns named \"id\"");
  rule.how = 9;
  REFUSED(gsh_join_new(context, &schema, &schema, &rule, &join, &error),
          "9 is not a valid gsh_join_kind");
}

static void expect_name(const gsh_partitioning *keys, gsh_aggregate aggregate, const char *name) {
  gsh_group_by *group_by;
  gsh_results *results;
  struct ArrowSchema made;
  OK(gsh_group_by_new(context, &schema, keys, &aggregate, 1, &group_by, &error));
  OK(gsh_group_by_results(group_by, &results, &error));
  OK(gsh_results_schema(results, &made, &error));
  EXPECT(strcmp(made.children[1]->name, name) == 0);
  made.release(&made);
  gsh_results_free(results);
  gsh_group_by_free(group_by);
}

static void every_aggregate_has_its_column(void) {
  const char *names[] = {"count", "count_id", "sum_id", "min_id", "max_id", "mean_id"};
  /* The ids 0 to 20 make 19 groups by name, since 0, 7 and 14 have none. */
  const int64_t sums[] = {21, 21, 210, 189, 203};
  gsh_column name = {.name = "name"};
  gsh_partitioning keys = by_id(2);
  keys.on = &name;
  gsh_group_by *group_by;
  gsh_aggregate aggregate = {.struct_size = sizeof aggregate, .column = {.name = "id"}};
  REFUSED(gsh_group_by_new(context, &schema, &keys, &aggregate, 1, &group_by, &error), "no column");
  for (; aggregate.function <= GSH_AGGREGATE_MEAN; aggregate.function++) {
    aggregate.column.name = aggregate.function == GSH_AGGREGATE_COUNT_ROWS ? NULL : "id";
    gsh_results *results;
    expect_name(&keys, aggregate, names[aggregate.function]);
    OK(gsh_group_by_new(context, &schema, &keys, &aggregate, 1, &group_by, &error));
    OK(gsh_group_by_results(group_by, &results, &error));
    if (aggregate.function == GSH_AGGREGATE_MEAN) {
      struct ArrowDeviceArray rows = host_rows(0, 21);
      OK(gsh_results_cancel(results, &error));
      FAILS(gsh_group_by_insert(group_by, &schema, &rows, &error), GSH_CANCELLED, "cancelled");
      release(&rows);
      gsh_results_free(results);
    } else {
      int64_t sum = 0;
      OK(gsh_group_by_insert(group_by, &schema, address_of(device_rows(context, 0, 21)), &error));
      OK(gsh_group_by_finish_inserting(group_by, &error));
      EXPECT(drain(results, 1, &sum) == 19 && sum == sums[aggregate.function]);
    }
    gsh_group_by_free(group_by);
  }
  const char *others[] = {"count_distinct_id", "first_id", "last_id",
                          "list_id",           "var_id",   "stddev_id"};
  for (; aggregate.function < GSH_AGGREGATE_ANY; aggregate.function++)
    expect_name(&keys, aggregate, others[aggregate.function - GSH_AGGREGATE_COUNT_DISTINCT]);
  REFUSED(gsh_group_by_new(context, &schema, &keys, &aggregate, 1, &group_by, &error),
          "the any of");
  aggregate.function = GSH_AGGREGATE_ALL;
  REFUSED(gsh_group_by_new(context, &schema, &keys, &aggregate, 1, &group_by, &error),
          "the all of");
  aggregate.function++;
  REFUSED(gsh_group_by_new(context, &schema, &keys, &aggregate, 1, &group_by, &error),
          "14 is not a valid");
  aggregate.function = GSH_AGGREGATE_LAST, aggregate.name = "latest";
  expect_name(&keys, aggregate, "latest");
}

/* Of the ids 0 to 20, only 0, 7 and 14 have the same name, which is null. */
static void a_rule_says_which_rows_a_distinct_gives(void) {
  gsh_column name = {.name = "name"};
  gsh_partitioning keys = by_id(2);
  keys.on = &name;
  gsh_distinct_rule rule = {.struct_size = sizeof rule, .partitioning = &keys, .duplicates = 1};
  const int64_t removed[] = {7 + 14, 0 + 7, 7 + 14, 0 + 7};
  gsh_distinct *distinct;
  for (rule.keep = GSH_KEEP_FIRST; rule.keep <= GSH_KEEP_MAX; rule.keep++) {
    gsh_results *results;
    int64_t sum = 0;
    rule.column.name = rule.keep >= GSH_KEEP_MIN ? "id" : NULL;
    OK(gsh_distinct_new_with_rule(context, &schema, &rule, &distinct, &error));
    OK(gsh_distinct_insert(distinct, &schema, address_of(device_rows(context, 0, 21)), &error));
    OK(gsh_distinct_finish_inserting(distinct, &error));
    OK(gsh_distinct_results(distinct, &results, &error));
    gsh_distinct_free(distinct);
    EXPECT(drain(results, 0, &sum) == 2 && sum == removed[rule.keep]);
  }
  REFUSED(gsh_distinct_new_with_rule(context, &schema, &rule, &distinct, &error), "valid gsh_keep");
  rule.keep = GSH_KEEP_LAST;
  REFUSED(gsh_distinct_new_with_rule(context, &schema, &rule, &distinct, &error),
          "takes no column");
}

static void distinct_rows_come_out_on_the_device(void) {
  gsh_partitioning keys = by_id(1);
  gsh_distinct *distinct;
  gsh_results *results;
  struct ArrowDeviceArray table;
  OK(gsh_distinct_new(context, &schema, &keys, &distinct, &error));
  OK(gsh_distinct_results(distinct, &results, &error));
  OK(gsh_distinct_insert(distinct, &schema, address_of(device_rows(context, 0, 5000)), &error));
  OK(gsh_distinct_insert(distinct, &schema, address_of(host_rows(4000, 3000)), &error));
  FAILS(gsh_results_wait(results, 1, &error), GSH_TIMEOUT, "not complete");
  OK(gsh_distinct_finish_inserting(distinct, &error));
  OK(gsh_results_set_concurrency(results, 2, &error));
  OK(gsh_results_empty_table(results, GSH_TIER_DEVICE, &table, &error));
  expect_rows(context, &table, 0, 1, 0);
  REFUSED(gsh_results_extract_piece(results, 1, 9, GSH_TIER_HOST, &table, &error), "no partition");
  OK(gsh_results_extract_piece(results, 0, SIZE_MAX, GSH_TIER_DEVICE, &table, &error));
  gsh_results_free(results);
  gsh_distinct_free(distinct);
  EXPECT(consume(context, &table, NULL) == 7000);
}

/* Both ranks insert the ids 0 to 49. */
static void ranks_share_the_work(void) {
  gsh_context *contexts[2];
  gsh_communicator *ranks[2];
  gsh_results *results[3][2];
  gsh_partitioning keys = by_id(5);
  gsh_join_rule rule = {.struct_size = sizeof rule, .partitioning = &keys};
  new_ranks(2, contexts, ranks);
  for (int rank = 0; rank < 2; rank++) {
    gsh_join *join;
    gsh_group_by *group_by;
    gsh_distinct *distinct;
    OK(gsh_join_new_across(ranks[rank], 0, &schema, &schema, &rule, &join, &error));
    OK(gsh_group_by_new_across(ranks[rank], 1, &schema, &keys, NULL, 0, &group_by, &error));
    /* A rule without options is the same as none. */
    gsh_distinct_rule plain = {.struct_size = sizeof plain, .partitioning = &keys};
    if (rank == 0) OK(gsh_distinct_new_across(ranks[rank], 2, &schema, &keys, &distinct, &error));
    else OK(gsh_distinct_new_across_with_rule(ranks[rank], 2, &schema, &plain, &distinct, &error));
    OK(gsh_join_insert_left(join, &schema, address_of(host_rows(0, 50)), &error));
    OK(gsh_join_insert_right(join, &schema, address_of(host_rows(0, 50)), &error));
    OK(gsh_group_by_insert(group_by, &schema, address_of(host_rows(0, 50)), &error));
    OK(gsh_distinct_insert(distinct, &schema, address_of(host_rows(0, 50)), &error));
    OK(gsh_join_finish_inserting(join, &error));
    OK(gsh_group_by_finish_inserting(group_by, &error));
    OK(gsh_distinct_finish_inserting(distinct, &error));
    OK(gsh_join_results(join, &results[0][rank], &error));
    OK(gsh_group_by_results(group_by, &results[1][rank], &error));
    OK(gsh_distinct_results(distinct, &results[2][rank], &error));
    gsh_join_free(join);
    gsh_group_by_free(group_by);
    gsh_distinct_free(distinct);
  }
  uint32_t owned[2];
  size_t count;
  OK(gsh_results_partitions(results[0][1], 2, owned, &count, &error));
  EXPECT(count == 2 && owned[0] == 1 && owned[1] == 3);
  for (int work = 0; work < 3; work++) {
    int64_t sum = 0, copies = work == 0 ? 4 : 1, rows = drain(results[work][0], 0, &sum);
    EXPECT(rows + drain(results[work][1], 0, &sum) == 50 * copies && sum == 1225 * copies);
  }
  free_ranks(2, contexts, ranks);
}

void run_tests(void) {
  context = new_context(0);
  every_kind_of_join_gives_its_rows();
  every_aggregate_has_its_column();
  a_rule_says_which_rows_a_distinct_gives();
  distinct_rows_come_out_on_the_device();
  ranks_share_the_work();
  gsh_context_free(context);
}
