#pragma once

#include <plait/op/check.h>

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace plait::bpe {

using Json = nlohmann::json;

/// Null if there is no such member.
inline const Json& member(const Json& object, const char* name) {
  static const Json kNull;
  return object.contains(name) ? object[name] : kNull;
}

/// The value, unless it is nested too deeply to be copied or printed, which both recurse.
inline const Json& shallow(const Json& value, int levels_left = 16) {
  require(levels_left > 0, "its settings are nested too deeply");
  if (value.is_structured()) {
    for (const Json& part : value) shallow(part, levels_left - 1);
  }
  return value;
}

/// Without the code that the library's messages start with, such as "[json.exception.x.101] ".
inline std::string reason_of(const Json::exception& error) {
  const std::string text = error.what();
  return text.substr(text.find(' ') + 1);
}

/// Returns read(the parsed text). Whatever goes wrong becomes an Error that names the file.
template <class Read>
auto read_json(std::string_view text, const std::string& path, std::string_view expected,
               const Read& read) {
  try {
    return read(Json::parse(text));
  } catch (const Json::exception& error) {
    fail("'{}' is not {}: {}", path, expected, reason_of(error));
  } catch (const Error& error) {
    fail("'{}': {}", path, std::string(error.what()));
  }
}

}  // namespace plait::bpe
