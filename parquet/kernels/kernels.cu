// The Parquet kernels. Each takes an array of tasks, and gives each task to one block. A task holds
// both the kernel's inputs and its outputs. `src/kernels` declares the same structs, documents
// their fields, and defines the terms.

#include "checksum.cuh"
#include "decode_page.cuh"
#include "decode_structure.cuh"
#include "decode_values.cuh"
#include "encode_dictionary.cuh"
#include "encode_levels.cuh"
#include "encode_page.cuh"
#include "lz4_check.cuh"
#include "snappy_compress.cuh"
#include "snappy_decompress.cuh"
#include "zstd_decompress.cuh"

#ifndef KERNEL
#define KERNEL(name, Task, threads, bytes)                                                         \
  static_assert(sizeof(Task) == bytes);                                                            \
  extern "C" __global__ void __launch_bounds__(threads) name(Task *tasks) {                        \
    run(tasks[blockIdx.x]);                                                                        \
  }
#endif

KERNEL(check_page, CheckPage, THREADS, 24)
KERNEL(decompress_snappy, DecompressSnappy, THREADS, 32)
KERNEL(decompress_zstd, DecompressZstd, THREADS, 32)
KERNEL(check_lz4, CheckLz4, WARP, 24)
KERNEL(measure_page, MeasurePage, THREADS, 240)
KERNEL(expand_prefixes, ExpandPrefixes, THREADS, 56)
KERNEL(decode_structure, DecodeStructure, THREADS, 88)
KERNEL(decode_values, DecodeValues, THREADS, 144)
KERNEL(encode_levels, EncodeLevels, THREADS, 352)
KERNEL(encode_dictionary, EncodeDictionary, DICTIONARY_THREADS, 96)
KERNEL(encode_page, EncodePage, THREADS, 112)
KERNEL(compress_snappy, CompressSnappy, THREADS, 24)
KERNEL(copy_range, CopyRange, THREADS, 24)
