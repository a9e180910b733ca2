/* What the test programs share. Each defines run_tests, which runs on the CPU and then on a GPU. */
#ifndef SUPPORT_H
#define SUPPORT_H

#include <stdlib.h>
#include <string.h>

#include <gpushuffle.h>

void run_tests(void);

extern gsh_device *device;
extern bool is_gpu;
extern gsh_error *error;
/* gsh_error_rank of the last failure that was expected. */
extern int64_t blamed_rank;

#define EXPECT(condition) expect(condition, #condition, __FILE__, __LINE__)
#define OK(call) expect_status(call, GSH_OK, "", __FILE__, __LINE__)
/* The call must set `error`, with a message that has `words` in it. */
#define FAILS(call, status, words) expect_status(call, status, words, __FILE__, __LINE__)
#define REFUSED(call, words) FAILS(call, GSH_INVALID_ARGUMENT, words)
#define SIZED(type, name) type name = {.struct_size = sizeof(type)}

void expect(bool is_true, const char *condition, const char *file, int line);
void expect_status(gsh_status found, gsh_status wanted, const char *words, const char *file,
                   int line);

/* A context on `device`, with a device limit unless that is zero. */
gsh_context *new_context(size_t device_limit);
void new_ranks(size_t size, gsh_context **contexts, gsh_communicator **ranks);
void free_ranks(size_t size, gsh_context **contexts, gsh_communicator **ranks);
gsh_spillable *spillable_of(const gsh_context *context, const char *text);
/* Frees the spillable. */
void expect_text(gsh_spillable *spillable, const char *text);

/* id: int64, and name: a nullable string, which is "n" and the id, or null for a multiple of 7. */
extern struct ArrowSchema schema;
/* How many tables from host_rows have not been released. */
extern int live_tables;

struct ArrowDeviceArray host_rows(int64_t first_id, int64_t count);
struct ArrowDeviceArray device_rows(const gsh_context *context, int64_t first_id, int64_t count);
/* Checks each row's name, copies the ids to `ids` unless that is null, and releases the table. */
int64_t consume(const gsh_context *context, struct ArrowDeviceArray *table, int64_t *ids);
/* Like `consume`, for a table whose ids must count up from `first` in steps. */
void expect_rows(const gsh_context *context, struct ArrowDeviceArray *table, int64_t first,
                 int64_t step, int64_t count);
void release(struct ArrowDeviceArray *table);
gsh_partitioning by_id(size_t partitions);
gsh_partitioning scheme_of(gsh_scheme scheme, size_t partitions);

#endif
