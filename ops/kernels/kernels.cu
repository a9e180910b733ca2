// Every kernel, as one module. Each has a twin for the CPU in `src/kernels`, which says what its
// argument means. All have blocks of `THREADS` threads.

#include "aggregate.cuh"
#include "describe.cuh"
#include "gather.cuh"
#include "index.cuh"
#include "prefix.cuh"
#include "widen.cuh"
