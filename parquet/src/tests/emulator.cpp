// This crate's kernels on the host.

#include "../../../testing/emulator/cuda.hpp"

#define KERNEL(name, Task, threads, bytes)                                                         \
  extern "C" void name(Task *tasks, size_t count) {                                                \
    static thread_local unsigned blocks_run;                                                       \
    for (Task *task = tasks; task < tasks + count; task++)                                         \
      emulator::run_block([](void *argument) { run(*static_cast<Task *>(argument)); }, task,       \
                          threads, blocks_run++ % 2);                                              \
  }

#include "../../kernels/kernels.cu"
