// Communicators, and the ways to join one.
// Part of gpushuffle.hpp, which is the header to include.

#pragma once

#include "memory.hpp"

namespace gpushuffle {

struct Exchange : Handle<gsh_exchange, gsh_exchange_free> {
  using Handle::Handle;
};
struct ParcelList : Handle<gsh_parcel_list, gsh_parcel_list_free> {
  using Handle::Handle;
};

class Launch : public Handle<gsh_launch, gsh_launch_free> {
public:
  using Handle::Handle;

  Launch(std::uint32_t rank, std::size_t size) : Launch(get<Launch>(gsh_launch_new, rank, size)) {}
  /// Empty if no launcher started this process.
  static Launch from_env() { return get<Launch>(gsh_launch_from_env); }

  gsh_launch_info info() const { return get<gsh_launch_info>(gsh_launch_get_info, *this); }
};

class Root;

class Communicator : public Handle<gsh_communicator, gsh_communicator_free> {
public:
  using Handle::Handle;

  static std::vector<Communicator> in_process(const std::vector<Context> &contexts) {
    std::vector<gsh_communicator *> raw(contexts.size());
    std::vector<Communicator> ranks;
    ranks.reserve(raw.size());
    call(gsh_communicator_new_in_process, detail::pointers<gsh_context>(contexts).data(),
         raw.size(), raw.data());
    for (gsh_communicator *rank : raw) ranks.emplace_back(rank);
    return ranks;
  }
  static Root
  listen(std::size_t size,
         const gsh_communicator_options &options = defaults<gsh_communicator_options>());
  static Communicator
  join(const Context &context, std::string_view address,
       const gsh_communicator_options &options = defaults<gsh_communicator_options>()) {
    return get<Communicator>(gsh_communicator_join, context, address.data(), address.size(),
                             &options);
  }
  static Communicator
  join_launched(const Context &context, const Launch &launch, const char *file = nullptr,
                const gsh_communicator_options &options = defaults<gsh_communicator_options>()) {
    return get<Communicator>(gsh_communicator_join_launched, context, launch, file, &options);
  }

  gsh_communicator_info info() const {
    return get<gsh_communicator_info>(gsh_communicator_get_info, *this);
  }
  void barrier() const { call(gsh_communicator_barrier, *this); }
  std::string broadcast(std::uint32_t root, std::string_view bytes) const {
    return get<Bytes>(gsh_communicator_broadcast, *this, root, bytes.data(), bytes.size()).string();
  }
  std::vector<std::string> all_gather(std::string_view bytes) const {
    std::vector<gsh_bytes *> raw(info().size);
    std::vector<Bytes> owned;
    owned.reserve(raw.size());
    call(gsh_communicator_all_gather, *this, bytes.data(), bytes.size(), raw.size(), raw.data());
    for (gsh_bytes *one : raw) owned.emplace_back(one);
    std::vector<std::string> all;
    for (const Bytes &one : owned) all.push_back(one.string());
    return all;
  }
};

/// Ranks that have found each other, but have not connected their contexts yet.
class Rendezvous : public Handle<gsh_rendezvous, gsh_rendezvous_free> {
public:
  using Handle::Handle;

  Rendezvous(const Device &device, const Launch &launch, const char *file = nullptr,
             const gsh_communicator_options &options = defaults<gsh_communicator_options>())
      : Rendezvous(get<Rendezvous>(gsh_rendezvous_new, device, launch, file, &options)) {}

  std::size_t ranks_on_host() const {
    return get<std::size_t>(gsh_rendezvous_ranks_on_host, *this);
  }
  std::size_t ranks_on_device() const {
    return get<std::size_t>(gsh_rendezvous_ranks_on_device, *this);
  }
  Communicator join(const Context &context) const {
    return get<Communicator>(gsh_rendezvous_join, *this, context);
  }
};

class Root : public Handle<gsh_root, gsh_root_free> {
public:
  using Handle::Handle;

  std::string address() const { return get<Bytes>(gsh_root_address, *this).string(); }
  Communicator accept(const Context &context) const {
    return get<Communicator>(gsh_root_accept, *this, context);
  }
};

inline Root Communicator::listen(std::size_t size, const gsh_communicator_options &options) {
  return get<Root>(gsh_communicator_listen, size, &options);
}

} // namespace gpushuffle
