/* Partitioning, packing, spilling and unpacking without a communicator. */
#include "support.h"

static gsh_context *context;

static gsh_partitioner *new_partitioner(gsh_partitioning rule, size_t capacity) {
  gsh_partitioner_options options = {sizeof options, capacity};
  gsh_partitioner *partitioner;
  OK(gsh_partitioner_new(context, &schema, &rule, &options, &partitioner, &error));
  return partitioner;
}

/* Frees the list. */
static gsh_packed *item_of(gsh_packed_list *list, size_t index, size_t len) {
  gsh_packed *packed;
  EXPECT(gsh_packed_list_len(list) == len);
  REFUSED(gsh_packed_list_get(list, len, &packed, &error), "no item");
  OK(gsh_packed_list_get(list, index, &packed, &error));
  gsh_packed_list_free(list);
  return packed;
}

static struct ArrowDeviceArray unpack(const gsh_partitioner *partitioner, const gsh_packed *packed,
                                      uint32_t partition, gsh_tier tier) {
  gsh_part *part;
  struct ArrowDeviceArray table;
  OK(gsh_packed_part(packed, partition, &part, &error));
  const gsh_part *parts[] = {part};
  OK(gsh_partitioner_unpack(partitioner, parts, part != NULL, tier, &table, &error));
  gsh_part_free(part);
  return table;
}

static void packed_bytes_survive_the_disk_and_a_trip_through_the_host(void) {
  gsh_partitioning rule = scheme_of(GSH_SCHEME_ROUND_ROBIN, 4);
  rule.owners = 2;
  rule.ownership = GSH_OWNERSHIP_CONTIGUOUS;
  gsh_partitioner *sender = new_partitioner(rule, 0), *receiver = new_partitioner(rule, 0);
  struct ArrowDeviceArray table = device_rows(context, 0, 1000);
  gsh_packed_list *list;
  OK(gsh_partitioner_pack(sender, &schema, &table, &list, &error));
  EXPECT(table.array.release == NULL && live_tables == 0);
  gsh_packed *packed = item_of(list, 1, 2), *decoded, *assembled;
  uint32_t owner, owner_of_two;
  OK(gsh_packed_owner(packed, &owner, &error));
  OK(gsh_partitioning_owner_of(&rule, 2, &owner_of_two, &error));
  EXPECT(owner == 1 && owner_of_two == 1);

  gsh_spillable *data;
  size_t len;
  OK(gsh_packed_data(packed, &data, &error));
  OK(gsh_spillable_spill(data, GSH_TIER_DISK, &error));
  table = unpack(sender, packed, 3, GSH_TIER_DEVICE);
  expect_rows(context, &table, 3, 4, 250);

  gsh_bytes *dictionaries, *index;
  gsh_translation *translation;
  OK(gsh_spillable_len(data, &len, &error));
  char *bytes = malloc(len);
  OK(gsh_spillable_read(data, 0, len, bytes, &error));
  OK(gsh_partitioner_dictionary_bytes(sender, &dictionaries, &error));
  OK(gsh_partitioner_merge_dictionaries(receiver, gsh_bytes_data(dictionaries),
                                        gsh_bytes_len(dictionaries), &translation, &error));
  REFUSED(gsh_partitioner_decode(receiver, bytes, len - 16, NULL, &decoded, &error), "not valid");
  OK(gsh_partitioner_decode(receiver, bytes, len, translation, &decoded, &error));
  table = unpack(receiver, decoded, 2, GSH_TIER_HOST);
  expect_rows(context, &table, 2, 4, 250);

  OK(gsh_packed_index_bytes(packed, &index, &error));
  OK(gsh_partitioner_assemble(receiver, gsh_bytes_data(index), gsh_bytes_len(index), data, NULL,
                              &assembled, &error));
  table = unpack(receiver, assembled, 3, GSH_TIER_HOST);
  expect_rows(context, &table, 3, 4, 250);
  table = unpack(receiver, assembled, 0, GSH_TIER_DEVICE);
  expect_rows(context, &table, 0, 0, 0);

  free(bytes);
  gsh_bytes_free(dictionaries);
  gsh_bytes_free(index);
  gsh_translation_free(translation);
  gsh_spillable_free(data);
  gsh_partitioner_free(sender);
  gsh_partitioner_free(receiver);
  gsh_packed_free(packed);
  gsh_packed_free(decoded);
  gsh_packed_free(assembled);
}

static void parts_are_split_measured_and_unpacked_together(void) {
  gsh_partitioner *partitioner = new_partitioner(scheme_of(GSH_SCHEME_BY_OFFSETS, 3), 0);
  struct ArrowDeviceArray table = host_rows(0, 1000), tables[2];
  size_t offsets[] = {100, 400}, bytes;
  gsh_packed_list *list;
  REFUSED(gsh_partitioner_pack_split(partitioner, &schema, &table, offsets, 1, &list, &error), "");
  OK(gsh_partitioner_pack_split(partitioner, &schema, &table, offsets, 2, &list, &error));
  gsh_packed *packed = item_of(list, 0, 1), *same;
  gsh_part_list *parts, *leading;
  gsh_part *middle, *last, *head, *tail, *restored, *first;
  OK(gsh_packed_parts(packed, 1, GSH_MAX_PARTITIONS, &parts, &error));
  gsh_packed_free(packed);
  EXPECT(gsh_part_list_len(parts) == 2);
  OK(gsh_part_list_get(parts, 0, &middle, &error));
  OK(gsh_part_list_get(parts, 1, &last, &error));
  SIZED(gsh_part_info, info);
  SIZED(gsh_part_info, next);
  OK(gsh_part_get_info(middle, &info, &error));
  OK(gsh_part_get_info(last, &next, &error));
  EXPECT(info.partition == 1 && info.num_rows == 300 && info.offset + info.len == next.offset);

  OK(gsh_partitioner_restore(partitioner, middle, &restored, &error));
  OK(gsh_part_split_at(restored, 50, &head, &tail, &error));
  const gsh_part *in_order[] = {head, tail, last};
  gsh_part_group groups[] = {{in_order, 1}, {in_order + 1, 2}};
  OK(gsh_partitioner_unpack_many(partitioner, groups, 2, GSH_TIER_DEVICE, tables, &error));
  expect_rows(context, &tables[0], 100, 1, 50);
  expect_rows(context, &tables[1], 150, 1, 850);
  OK(gsh_partitioner_unpacked_bytes(partitioner, in_order, 3, &bytes, &error));
  EXPECT(bytes > 900 * 12 && bytes < 900 * 20);
  OK(gsh_partitioner_leading_parts(partitioner, in_order, 3, 1, &leading, &error));
  OK(gsh_part_list_get(leading, 0, &first, &error));
  OK(gsh_part_get_info(first, &info, &error));
  EXPECT(gsh_part_list_len(leading) == 1 && info.num_rows == 1);
  OK(gsh_part_packed(last, &same, &error));
  table = unpack(partitioner, same, 0, GSH_TIER_HOST);
  expect_rows(context, &table, 0, 1, 100);

  gsh_part *all[] = {middle, last, head, tail, restored, first};
  for (int index = 0; index < 6; index++) gsh_part_free(all[index]);
  gsh_part_list_free(parts);
  gsh_part_list_free(leading);
  gsh_packed_free(same);
  gsh_partitioner_free(partitioner);
}

static void a_large_table_is_packed_slice_by_slice(void) {
  gsh_partitioner *partitioner = new_partitioner(by_id(1), 1 << 20);
  struct ArrowSchema own;
  struct ArrowDeviceArray table = host_rows(0, 20000);
  gsh_packing *packing;
  OK(gsh_partitioner_schema(partitioner, &own, &error));
  OK(gsh_packing_new(partitioner, &own, &table, &packing, &error));
  own.release(&own);
  int64_t rows = 0, slices = 0;
  for (gsh_packed_list *list;; slices++) {
    OK(gsh_packing_next_slice(packing, &list, &error));
    if (list == NULL) break;
    gsh_packed *packed = item_of(list, 0, 1);
    table = unpack(partitioner, packed, 0, GSH_TIER_HOST);
    int64_t count = table.array.length;
    expect_rows(context, &table, rows, 1, count);
    rows += count;
    gsh_packed_free(packed);
  }
  EXPECT(rows == 20000 && slices > 1 && live_tables == 1);
  gsh_partitioner_free(partitioner);
  gsh_packing_free(packing);
  EXPECT(live_tables == 0);
}

static void small_tables_are_packed_as_one(void) {
  gsh_partitioner *partitioner = new_partitioner(scheme_of(GSH_SCHEME_BY_OFFSETS, 2), 0);
  gsh_backlog *backlog;
  bool is_added, is_full;
  size_t rows, offset = 1;
  OK(gsh_backlog_new(partitioner, &backlog, &error));
  for (int64_t first = 0; first < 100; first += 2) {
    struct ArrowDeviceArray table = device_rows(context, first, 2);
    gsh_packing *packing;
    OK(gsh_packing_new_split(partitioner, &schema, &table, &offset, 1, &packing, &error));
    OK(gsh_backlog_try_add(backlog, packing, &is_added, &error));
    EXPECT(is_added);
    gsh_packing_free(packing);
  }
  OK(gsh_backlog_num_rows(backlog, &rows, &error));
  OK(gsh_backlog_is_full(backlog, &is_full, &error));
  EXPECT(rows == 100 && !is_full);
  gsh_packed_list *list;
  OK(gsh_backlog_pack(backlog, &list, &error));
  OK(gsh_backlog_num_rows(backlog, &rows, &error));
  EXPECT(rows == 0);
  gsh_packed *packed = item_of(list, 0, 1);
  struct ArrowDeviceArray odd = unpack(partitioner, packed, 1, GSH_TIER_HOST);
  expect_rows(context, &odd, 1, 2, 50);
  gsh_packed_free(packed);
  gsh_backlog_free(backlog);
  gsh_partitioner_free(partitioner);
}

void run_tests(void) {
  context = new_context(0);
  packed_bytes_survive_the_disk_and_a_trip_through_the_host();
  parts_are_split_measured_and_unpacked_together();
  a_large_table_is_packed_slice_by_slice();
  small_tables_are_packed_as_one();
  gsh_context_free(context);
}
