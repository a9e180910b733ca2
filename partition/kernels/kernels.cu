// Every kernel, as one module. `compile.py` turns this into the PTX that the crate embeds.

#include "count.cuh"
#include "prepare.cuh"
#include "runs.cuh"
#include "scan.cuh"
#include "scatter.cuh"
#include "unpack.cuh"
