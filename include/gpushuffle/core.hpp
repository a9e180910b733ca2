// Errors, owners of handles and of Arrow's structs, and the templates that call C functions.
// Part of gpushuffle.hpp, which is the header to include.

#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "../gpushuffle.h"

namespace gpushuffle {

/// The exception that a failed call throws.
class Error : public std::runtime_error {
public:
  explicit Error(const gsh_error *error)
      : std::runtime_error(gsh_error_message(error)), status_(gsh_error_status(error)),
        rank_(gsh_error_rank(error)) {}

  gsh_status status() const noexcept { return status_; }
  std::int64_t rank() const noexcept { return rank_; }

private:
  gsh_status status_;
  std::int64_t rank_;
};

/// Owns a C handle, or is empty.
template <typename C, void (*Free)(C *)> class Handle {
public:
  using c_type = C;

  Handle() = default;
  /// Takes ownership of a handle from the C interface.
  explicit Handle(C *handle) noexcept : handle_(handle) {}

  operator C *() const noexcept { return handle_.get(); }
  /// Frees the handle now.
  void reset() noexcept { handle_.reset(); }
  /// Gives up ownership, so the caller must free the handle.
  C *release() noexcept { return handle_.release(); }

private:
  struct Deleter {
    void operator()(C *handle) const noexcept { Free(handle); }
  };
  std::unique_ptr<C, Deleter> handle_;
};

namespace detail {

template <typename T> T &releasable(T &value) { return value; }
inline ArrowArray &releasable(ArrowDeviceArray &value) { return value.array; }
inline const ArrowArray &releasable(const ArrowDeviceArray &value) { return value.array; }

template <typename T, typename = void> inline constexpr bool is_handle = false;
template <typename T> inline constexpr bool is_handle<T, std::void_t<typename T::c_type>> = true;

template <typename T, typename = void> inline constexpr bool is_sized = false;
template <typename T>
inline constexpr bool is_sized<T, std::void_t<decltype(T::struct_size)>> = true;

template <typename C, typename H> std::vector<const C *> pointers(const std::vector<H> &handles) {
  return std::vector<const C *>(handles.begin(), handles.end());
}

} // namespace detail

/// Owns one of Arrow's structs, and releases it unless something has moved it out.
template <typename Struct> class Owned {
public:
  Owned() = default;
  /// Moves the struct, and marks the source as released.
  explicit Owned(Struct *source) noexcept : value_(*source) {
    detail::releasable(*source).release = nullptr;
  }
  Owned(Owned &&other) noexcept : Owned(&other.value_) {}
  Owned &operator=(Owned other) noexcept {
    std::swap(value_, other.value_);
    return *this;
  }
  ~Owned() { reset(); }

  Struct *get() noexcept { return &value_; }
  const Struct *get() const noexcept { return &value_; }
  Struct *operator->() noexcept { return &value_; }
  const Struct *operator->() const noexcept { return &value_; }

  /// Whether it holds something that has not been released.
  explicit operator bool() const noexcept { return detail::releasable(value_).release != nullptr; }

  /// Releases it now.
  void reset() noexcept {
    if (*this) detail::releasable(value_).release(&detail::releasable(value_));
  }

private:
  Struct value_{};
};

using Schema = Owned<ArrowSchema>;
using Table = Owned<ArrowDeviceArray>;
using TableStream = Owned<ArrowArrayStream>;
using DeviceTableStream = Owned<ArrowDeviceArrayStream>;

/// Moves an `ArrowArray` whose buffers are in host memory into a `Table`.
inline Table host_table(ArrowArray *array) noexcept {
  Table table;
  table->array = *array;
  table->device_id = -1;
  table->device_type = ARROW_DEVICE_CPU;
  array->release = nullptr;
  return table;
}

/// A struct of zeros, with its `struct_size` set if it has one.
template <typename T> T defaults() noexcept {
  T value{};
  if constexpr (detail::is_sized<T>) value.struct_size = sizeof(T);
  return value;
}

/// Calls a C function with these arguments and an `error` argument, and throws `Error` if it fails.
template <typename Function, typename... Arguments>
void call(Function function, Arguments &&...arguments) {
  gsh_error *error = nullptr;
  if (function(std::forward<Arguments>(arguments)..., &error) != GSH_OK)
    throw Error(Handle<gsh_error, gsh_error_free>(error));
}

/// Like `call`, and returns the function's last output: a handle, a struct or a number.
template <typename T, typename Function, typename... Arguments>
T get(Function function, Arguments &&...arguments) {
  if constexpr (detail::is_handle<T>) {
    return T(gpushuffle::get<typename T::c_type *>(function, arguments...));
  } else {
    T out = defaults<T>();
    gpushuffle::call(function, arguments..., &out);
    return out;
  }
}

/// Like `get`, for an output that is one of Arrow's structs.
template <typename Struct, typename Function, typename... Arguments>
Owned<Struct> get_owned(Function function, Arguments &&...arguments) {
  Owned<Struct> out;
  gpushuffle::call(function, arguments..., out.get());
  return out;
}

/// The timeout of a wait that never times out.
inline constexpr std::chrono::milliseconds forever{-1};

class Bytes : public Handle<gsh_bytes, gsh_bytes_free> {
public:
  using Handle::Handle;

  /// A copy of the bytes.
  std::string string() const {
    if (gsh_bytes_len(*this) == 0) return {};
    return {static_cast<const char *>(gsh_bytes_data(*this)), gsh_bytes_len(*this)};
  }
};

} // namespace gpushuffle
