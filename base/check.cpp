#include "plait/op/check.h"

#include <fmt/format.h>

namespace plait::detail {

std::string number_text(double number) {
  // A float32 that was widened would otherwise print with digits that it never had.
  const auto narrow = static_cast<float>(number);
  return narrow == number ? fmt::to_string(narrow) : fmt::to_string(number);
}

std::string number_text(int64_t number) {
  return std::to_string(number);
}

std::string number_text(uint64_t number) {
  return std::to_string(number);
}

std::string render_message(std::string_view pattern, std::initializer_list<MessageArgument> args) {
  std::string text;
  for (const MessageArgument& argument : args) {
    const size_t hole = pattern.find("{}");
    if (hole == std::string_view::npos) break;
    text.append(pattern.substr(0, hole)).append(argument.text());
    pattern.remove_prefix(hole + 2);
  }
  return text.append(pattern);
}

void throw_message(std::string_view pattern, std::initializer_list<MessageArgument> args) {
  throw Error(render_message(pattern, args));
}

}  // namespace plait::detail
