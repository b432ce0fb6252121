#include "bpe/splitting.h"

#include <plait/op/check.h>
#include <utf8.h>

#include <algorithm>

#include "bpe/utf8.h"

namespace plait::bpe {
namespace {

// Both are empty at that end of the text.
std::string_view character_after(std::string_view text, size_t place) {
  auto end = text.begin() + place;
  if (end != text.end()) utf8::unchecked::next(end);
  return {text.begin() + place, end};
}

std::string_view character_before(std::string_view text, size_t place) {
  auto begin = text.begin() + place;
  if (place > 0) utf8::unchecked::prior(begin);
  return {begin, text.begin() + place};
}

bool is_space(std::string_view character) {
  static const Regex space(R"(\s)");
  return space.find(character).has_value();
}

bool is_of_a_word(std::string_view character) {
  static const Regex word(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])");
  return word.find(character).has_value();
}

// Calls visit(piece, is_match) for the matches, which may be empty, and for the text between them.
void for_each_stretch(const Regex& pattern, std::string_view text,
                      Callback<std::string_view, bool> visit) {
  size_t done = 0;
  for (size_t from = 0; from < text.size();) {
    const std::optional<std::string_view> match = pattern.find(text, from);
    if (!match) break;
    const size_t begin = match->data() - text.data();
    if (begin > done) visit(text.substr(done, begin - done), false);
    if (!match->empty() || begin > done || begin == 0) visit(*match, true);
    done = begin + match->size();
    from = match->empty() ? done + character_after(text, done).size() : done;
  }
  if (done < text.size()) visit(text.substr(done), false);
}

bool joins(Split::Behavior behavior, bool follows_match, bool is_match) {
  if (behavior == Split::MergedWithPrevious) return is_match && !follows_match;
  if (behavior == Split::MergedWithNext) return follows_match && !is_match;
  return behavior == Split::Contiguous && is_match == follows_match;
}

}  // namespace

AddedTokens::AddedTokens(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::ranges::stable_sort(tokens_, {}, &AddedToken::content);
  for (const AddedToken& token : tokens_) {
    require(!token.content.empty(), "a special token cannot be empty");
    require(is_utf8(token.content), "a special token must be UTF-8");
    first_bytes_.set(static_cast<uint8_t>(token.content[0]));
  }
}

const AddedToken* AddedTokens::longest_at_start(std::string_view text) const {
  const AddedToken* longest = nullptr;
  std::span<const AddedToken> candidates = tokens_;
  for (size_t at = 0; at < text.size() && !candidates.empty(); ++at) {
    const auto byte_there = [at](const AddedToken& token) {
      return at < token.content.size() ? static_cast<uint8_t>(token.content[at]) : -1;
    };
    candidates =
        std::ranges::equal_range(candidates, int{static_cast<uint8_t>(text[at])}, {}, byte_there);
    if (!candidates.empty() && candidates[0].content.size() == at + 1) longest = candidates.data();
  }
  return longest;
}

void AddedTokens::split(std::string_view text, bool finds_control_tokens,
                        Callback<std::string_view, const AddedToken*> visit) const {
  size_t done = 0;
  for (size_t next = 0; !tokens_.empty() && next < text.size();) {
    size_t begin = next++;
    if (!first_bytes_[static_cast<uint8_t>(text[begin])]) continue;
    const AddedToken* token = longest_at_start(text.substr(begin));
    if (!token) continue;
    size_t end = next = begin + token->content.size();
    if (!finds_control_tokens && token->is_control()) continue;
    if (token->is_single_word &&
        (is_of_a_word(character_before(text, begin)) || is_of_a_word(character_after(text, end)))) {
      continue;
    }
    while (token->strips_left && begin > done && is_space(character_before(text, begin)))
      begin -= character_before(text, begin).size();
    while (token->strips_right && is_space(character_after(text, end)))
      end += character_after(text, end).size();
    if (begin > done) visit(text.substr(done, begin - done), nullptr);
    visit(text.substr(begin, end - begin), token);
    done = end;
  }
  if (done < text.size()) visit(text.substr(done), nullptr);
}

void split_in_turn(std::span<const Split> splits, std::string_view text,
                   Callback<std::string_view> visit) {
  if (text.empty()) return;
  if (splits.empty()) return visit(text);
  const Split& split = splits.front();
  std::string_view piece = text.substr(0, 0);
  bool follows_match = false;
  for_each_stretch(split.pattern, text, [&](std::string_view stretch, bool is_match) {
    is_match ^= split.inverts;
    if (is_match && split.behavior == Split::Removed) return;
    if (joins(split.behavior, std::exchange(follows_match, is_match), is_match)) {
      piece = {piece.data(), piece.size() + stretch.size()};
    } else {
      split_in_turn(splits.subspan(1), std::exchange(piece, stretch), visit);
    }
  });
  split_in_turn(splits.subspan(1), piece, visit);
}

}  // namespace plait::bpe
