// A model's text in a picture. It may hold markup, control characters, or bytes that are not UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace plait::picture {

/// As the content of an XML element. What XML cannot hold becomes U+FFFD.
std::string escaped(std::string_view text);

struct Label {
  /// Escapes the text, and cuts out its middle if it is longer than `limit`.
  Label(std::string_view text, size_t limit);

  std::string xml;
  /// Its width in a monospaced font.
  int columns = 0;
};

}  // namespace plait::picture
