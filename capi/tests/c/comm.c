/* Joining, collectives and exchanges. */
#include <pthread.h>

#include "support.h"

/* These calls wait for the other rank, so each rank has a thread and its own error. */
static void run_rank(const gsh_communicator *communicator, uint32_t rank) {
  SIZED(gsh_communicator_info, info);
  gsh_bytes *heard, *all[2];
  EXPECT(gsh_communicator_get_info(communicator, &info, NULL) == GSH_OK);
  EXPECT(info.rank == rank && info.size == 2 && info.transport == GSH_TRANSPORT_TCP);
  EXPECT(info.timeout_ms == 90000 && info.least_capacity == 16 << 20);
  EXPECT(gsh_communicator_broadcast(communicator, 1, rank ? "one" : "nil", 3, &heard, NULL) ==
         GSH_OK);
  EXPECT(strcmp(gsh_bytes_data(heard), "one") == 0);
  EXPECT(gsh_communicator_all_gather(communicator, "ab", rank + 1, 2, all, NULL) == GSH_OK);
  EXPECT(gsh_bytes_len(all[0]) == 1 && strcmp(gsh_bytes_data(all[1]), "ab") == 0);
  EXPECT(gsh_communicator_barrier(communicator, NULL) == GSH_OK);
  gsh_bytes_free(heard);
  gsh_bytes_free(all[0]);
  gsh_bytes_free(all[1]);
}

struct member {
  gsh_context *context;
  gsh_bytes *address;
  gsh_communicator *communicator;
};

static void *join(void *argument) {
  struct member *member = argument;
  gsh_communicator_options options = {.struct_size = sizeof options, .rank = 1};
  EXPECT(gsh_communicator_join(member->context, gsh_bytes_data(member->address),
                               gsh_bytes_len(member->address), &options, &member->communicator,
                               NULL) == GSH_OK);
  run_rank(member->communicator, 1);
  return NULL;
}

static void ranks_join_by_address_and_notice_one_that_leaves(void) {
  gsh_communicator_options options = {.struct_size = sizeof options,
                                      .interface = "127.0.0.1",
                                      .transport = GSH_TRANSPORT_TCP,
                                      .timeout_ms = 90000};
  gsh_context *context = new_context(32 << 20);
  struct member member = {.context = new_context(16 << 20)};
  gsh_root *root;
  gsh_communicator *communicator;
  pthread_t thread;
  REFUSED(gsh_communicator_join(context, "junk", 4, NULL, &communicator, &error), "root address");
  OK(gsh_communicator_listen(2, &options, &root, &error));
  OK(gsh_root_address(root, &member.address, &error));
  EXPECT(pthread_create(&thread, NULL, join, &member) == 0);
  OK(gsh_root_accept(root, context, &communicator, &error));
  REFUSED(gsh_root_address(root, &member.address, &error), "was consumed");
  run_rank(communicator, 0);
  EXPECT(pthread_join(thread, NULL) == 0);

  OK(gsh_communicator_check(communicator, &error));
  gsh_communicator_free(member.communicator);
  FAILS(gsh_communicator_barrier(communicator, &error), GSH_PEER_FAILED, "rank 1 is gone");
  EXPECT(blamed_rank == 1);
  FAILS(gsh_communicator_check(communicator, &error), GSH_PEER_FAILED, "rank 1 is gone");
  gsh_bytes_free(member.address);
  gsh_root_free(root);
  gsh_communicator_free(communicator);
  gsh_context_free(member.context);
  gsh_context_free(context);
}

static void a_rank_that_never_joins_is_named(void) {
  gsh_communicator_options options = {
      .struct_size = sizeof options, .join_timeout_ms = 50, .transport = GSH_TRANSPORT_TCP};
  gsh_context *context = new_context(32 << 20);
  gsh_launch *launch;
  gsh_communicator *communicator;
  SIZED(gsh_launch_info, info);
  REFUSED(gsh_launch_new(2, 2, &launch, &error), "no rank 2");
  OK(gsh_launch_new(0, 2, &launch, &error));
  OK(gsh_launch_get_info(launch, &info, &error));
  EXPECT(info.rank == 0 && info.size == 2 && info.local_size == 2);
  REFUSED(gsh_communicator_join_launched(context, launch, NULL, &options, &communicator, &error),
          "GPUSHUFFLE_RENDEZVOUS");
  FAILS(gsh_communicator_join_launched(context, launch, "meeting", &options, &communicator, &error),
        GSH_TIMEOUT, "did not join");
  EXPECT(blamed_rank == 1);
  gsh_launch_free(launch);

  gsh_device *device;
  gsh_rendezvous *rendezvous;
  size_t on_host = 0, on_device = 0;
  OK(gsh_device_new_cpu(&device, &error));
  OK(gsh_launch_new(0, 1, &launch, &error));
  OK(gsh_rendezvous_new(device, launch, "meeting", NULL, &rendezvous, &error));
  OK(gsh_rendezvous_ranks_on_host(rendezvous, &on_host, &error));
  OK(gsh_rendezvous_ranks_on_device(rendezvous, &on_device, &error));
  EXPECT(on_host == 1 && on_device == 1);
  OK(gsh_rendezvous_join(rendezvous, context, &communicator, &error));
  gsh_communicator_free(communicator);
  REFUSED(gsh_rendezvous_join(rendezvous, context, &communicator, &error), "only once");
  gsh_rendezvous_free(rendezvous);
  gsh_device_free(device);
  gsh_launch_free(launch);
  gsh_context_free(context);
}

static void nccl_is_found_or_reported_missing(void) {
  uint32_t version;
  gsh_bytes *path;
  gsh_status status = gsh_nccl_version(&version, &path, &error);
  if (status != GSH_OK) {
    FAILS(status, GSH_UNAVAILABLE, "libnccl");
    return;
  }
  EXPECT(version >= 21900 && strstr(gsh_bytes_data(path), "nccl"));
  gsh_bytes_free(path);
}

static gsh_context *contexts[2];
static gsh_communicator *ranks[2];

static void open_exchange(gsh_exchange **sides, const char *second_value) {
  gsh_term terms[] = {{"the format", "1"}, {"the format", second_value}};
  for (int rank = 0; rank < 2; rank++)
    OK(gsh_exchange_new(ranks[rank], 5, &terms[rank], 1, &sides[rank], &error));
}

static void parcels_arrive_in_order(void) {
  gsh_exchange *sides[2];
  gsh_context *own;
  gsh_parcel_list *parcels;
  bool has_left;
  uint64_t sent;
  open_exchange(sides, "1");
  OK(gsh_communicator_context(ranks[0], &own, &error));
  gsh_spillable *data = spillable_of(own, "payload");
  REFUSED(gsh_exchange_send(sides[0], 0, "", 0, data, &error), "cannot send to rank 0");
  OK(gsh_exchange_send(sides[0], 1, "first", 5, data, &error));
  gsh_spillable_free(data);
  OK(gsh_exchange_wait_for_sends(sides[0], 0, &has_left, &error));
  OK(gsh_exchange_parcels_sent(sides[0], &sent, &error));
  EXPECT(has_left && sent == 1);
  OK(gsh_exchange_send(sides[0], 1, "second", 6, NULL, &error));
  gsh_exchange_detach(sides[0]);
  FAILS(gsh_exchange_wait(sides[1], 0, &error), GSH_TIMEOUT, "not complete");
  FAILS(gsh_exchange_take_parcels(sides[1], &parcels, &error), GSH_TIMEOUT, "not complete");
  OK(gsh_exchange_finish(sides[1], &error));
  OK(gsh_exchange_wait(sides[1], -1, &error));
  OK(gsh_exchange_take_parcels(sides[1], &parcels, &error));

  SIZED(gsh_parcel_info, info);
  OK(gsh_parcel_list_get_info(parcels, 1, &info, &error));
  EXPECT(gsh_parcel_list_len(parcels) == 2 && info.source == 0);
  EXPECT(info.label_len == 6 && memcmp(info.label, "second", 6) == 0);
  OK(gsh_parcel_list_data(parcels, 1, &data, &error));
  EXPECT(data == NULL);
  OK(gsh_parcel_list_data(parcels, 0, &data, &error));
  gsh_parcel_list_free(parcels);
  expect_text(data, "payload");
  SIZED(gsh_traffic, traffic);
  OK(gsh_communicator_traffic(ranks[1], 0, &traffic, &error));
  EXPECT(traffic.bytes_received == 7 && traffic.bytes_sent == 0 && traffic.seconds_receiving > 0);
  REFUSED(gsh_communicator_traffic(ranks[1], 1, &traffic, &error), "no peer 1");
  gsh_exchange_free(sides[1]);
  gsh_context_free(own);
}

static void one_ranks_failure_reaches_the_other(void) {
  gsh_exchange *sides[3][2];
  open_exchange(sides[0], "1");
  OK(gsh_exchange_check(sides[0][0], &error));
  OK(gsh_exchange_cancel(sides[0][1], &error));
  FAILS(gsh_exchange_wait(sides[0][0], -1, &error), GSH_CANCELLED, "rank 1");
  FAILS(gsh_exchange_check(sides[0][0], &error), GSH_CANCELLED, "rank 1");
  open_exchange(sides[1], "1");
  OK(gsh_exchange_fail(sides[1][0], "its input is gone", &error));
  FAILS(gsh_exchange_wait(sides[1][1], -1, &error), GSH_PEER_FAILED, "its input is gone");
  open_exchange(sides[2], "2");
  REFUSED(gsh_exchange_wait(sides[2][1], -1, &error), "the format");
  for (int index = 0; index < 6; index++) gsh_exchange_free(sides[index / 2][index % 2]);
  OK(gsh_communicator_check(ranks[0], &error));
}

void run_tests(void) {
  ranks_join_by_address_and_notice_one_that_leaves();
  a_rank_that_never_joins_is_named();
  nccl_is_found_or_reported_missing();
  new_ranks(2, contexts, ranks);
  one_ranks_failure_reaches_the_other();
  parcels_arrive_in_order();
  OK(gsh_communicator_leave(ranks[1], &error));
  FAILS(gsh_communicator_barrier(ranks[0], &error), GSH_PEER_FAILED, "rank 1");
  free_ranks(2, contexts, ranks);
}
