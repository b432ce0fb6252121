// Formatting messages, and throwing them.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "plait/error.h"

namespace plait {

/// Thrown on asking for a rank, size or value that is known only at run time. Shape inference
/// catches it and leaves the node's outputs open; the rule runs again when more is known.
class NotYetKnown : public Error {
 public:
  using Error::Error;
};

namespace detail {
std::string number_text(double number);
std::string number_text(int64_t number);
std::string number_text(uint64_t number);
}  // namespace detail

/// Numbers, strings, anything with a to_string(), and vectors of those.
template <class T>
std::string to_text(const T& value) {
  if constexpr (std::is_floating_point_v<T>) {
    return detail::number_text(static_cast<double>(value));
  } else if constexpr (std::is_integral_v<T>) {
    return detail::number_text(std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>{value});
  } else if constexpr (std::is_convertible_v<const T&, std::string_view>) {
    return std::string(std::string_view(value));
  } else if constexpr (requires { value.begin(); }) {
    std::string text;
    for (const auto& item : value) text.append(text.empty() ? "" : ", ").append(to_text(item));
    return text.insert(0, 1, '[').append("]");
  } else {
    return to_string(value);
  }
}

namespace detail {

/// A reference to a value that is turned into text only if a message is made. It keeps the cost of
/// a check that passes, in time and in code, to almost nothing.
class MessageArgument {
 public:
  template <class T>
  MessageArgument(const T& value)
      : value_(&value), render_([](const void* p) { return to_text(*static_cast<const T*>(p)); }) {}
  std::string text() const { return render_(value_); }

 private:
  const void* value_;
  std::string (*render_)(const void*);
};

std::string render_message(std::string_view pattern, std::initializer_list<MessageArgument> args);
[[noreturn]] void throw_message(std::string_view pattern,
                                std::initializer_list<MessageArgument> args);

}  // namespace detail

/// The pattern with each {} replaced by the next argument.
template <class... Args>
std::string message(std::string_view pattern, const Args&... args) {
  return detail::render_message(pattern, {detail::MessageArgument(args)...});
}

/// Throws an Error. Say what was needed and what came; the caller adds the node and the op.
template <class... Args>
[[noreturn]] void fail(std::string_view pattern, const Args&... args) {
  detail::throw_message(pattern, {detail::MessageArgument(args)...});
}

template <class... Args>
void require(bool condition, std::string_view pattern, const Args&... args) {
  if (!condition) [[unlikely]]
    fail(pattern, args...);
}

}  // namespace plait
