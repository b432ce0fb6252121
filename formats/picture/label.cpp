#include "formats/picture/label.h"

#include <utf8.h>

#include <algorithm>
#include <vector>

namespace plait::picture {
namespace {

struct Character {
  std::string_view xml;
  int columns = 1;
};

// Takes the first character off UTF-8 text. Returns 0, and takes one byte, if it is malformed.
char32_t take_code_point(std::string_view& text) {
  const bool is_malformed = utf8::find_invalid(text.substr(0, 4)) == 0;
  const char* next = text.data();
  const char32_t code = is_malformed ? 0 : utf8::unchecked::next(next);
  text.remove_prefix(is_malformed ? 1 : next - text.data());
  return code;
}

bool is_printable_in_xml(char32_t code) {
  return (code >= 0x20 && code < 0xD800) || (code >= 0xE000 && code < 0xFFFE) ||
         (code >= 0x10000 && code <= 0x10FFFF);
}

Character take_character(std::string_view& text) {
  constexpr char32_t kFirstWide = 0x2E80;  // East Asian scripts and emoji follow
  const char* start = text.data();
  const char32_t code = take_code_point(text);
  if (code == '&') return {"&amp;"};
  if (code == '<') return {"&lt;"};
  if (code == '>') return {"&gt;"};
  if (code == '\t' || code == '\n' || code == '\r') return {" "};
  if (!is_printable_in_xml(code)) return {"\uFFFD"};
  return {{start, text.data()}, code >= kFirstWide ? 2 : 1};
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string xml;
  while (!text.empty()) xml += take_character(text).xml;
  return xml;
}

Label::Label(std::string_view text, size_t limit) {
  std::vector<Character> characters;
  while (!text.empty()) characters.push_back(take_character(text));
  if (characters.size() > limit) {
    // The end of a long name says more than its start.
    const auto gap = characters.begin() + limit / 3;
    *gap = {"…"};
    characters.erase(gap + 1, gap + 1 + (characters.size() - limit));
  }
  for (const Character& character : characters) {
    xml += character.xml;
    columns += character.columns;
  }
}

}  // namespace plait::picture
