// gpushuffle for C++17: handles that free themselves, and statuses as exceptions. Apache-2.0.
//
// Each method calls the C function of the same name, which gpushuffle.h documents. Handles convert
// to their C pointers, so `call` and `get` can call the functions that have no method:
//
//   auto peak = get<gsh_pool_info>(gsh_resource_get_pool_info, pool).peak_used_bytes;

#ifndef GPUSHUFFLE_HPP
#define GPUSHUFFLE_HPP

#include "gpushuffle/comm.hpp"
#include "gpushuffle/core.hpp"
#include "gpushuffle/memory.hpp"
#include "gpushuffle/ops.hpp"
#include "gpushuffle/partition.hpp"
#include "gpushuffle/shuffle.hpp"

#endif // GPUSHUFFLE_HPP
