// Every kernel, as one module. `compile_kernels.py` turns this into the PTX that the crate embeds.

#include "count.cuh"
#include "count_valid.cuh"
#include "fill_ids.cuh"
#include "gather_offsets.cuh"
#include "plan_copies.cuh"
#include "prepare.cuh"
#include "remap.cuh"
#include "row_hash.cuh"
#include "runs.cuh"
#include "scan.cuh"
#include "scatter.cuh"
#include "unpack.cuh"
