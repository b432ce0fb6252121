#include "bpe/text_rules.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "bpe/alphabet.h"
#include "bpe/json_file.h"

namespace plait::bpe {
namespace {

// A Sequence's parts, under the key `list`, and theirs in turn.
std::vector<const Json*> parts_of(const Json& stage, const char* list) {
  constexpr size_t kMaxParts = 64;
  std::vector<const Json*> parts, pending = {&stage};
  while (!pending.empty()) {
    const Json& next = *pending.back();
    pending.pop_back();
    if (member(next, "type") == "Sequence") {
      const Json& inner = next.at(list);
      for (auto part = inner.rbegin(); part != inner.rend(); ++part) pending.push_back(&*part);
    } else if (!next.is_null()) {
      parts.push_back(&next);
    }
  }
  require(parts.size() <= kMaxParts, "there are {} {}, and at most {} are supported", parts.size(),
          std::string(list), kMaxParts);
  return parts;
}

template <class T>
T named(const std::map<std::string, T>& choices, std::string_view what, const std::string& name) {
  require(choices.contains(name), "the {} {} is not supported", what, name);
  return choices.at(name);
}

int normal_form_of(const Json& normalizer) {
  return UTF8PROC_STABLE | named<int>({{"NFC", UTF8PROC_COMPOSE},
                                       {"NFD", UTF8PROC_DECOMPOSE},
                                       {"NFKC", UTF8PROC_COMPOSE | UTF8PROC_COMPAT},
                                       {"NFKD", UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT}},
                                      "normalizer", normalizer.at("type"));
}

Split split_of(const Json& step) {
  const std::string type = step.at("type");
  if (type == "Digits") {
    const bool is_each_alone = step.value("individual_digits", false);
    return {Regex(is_each_alone ? R"(\p{N})" : R"(\p{N}+)")};
  }
  require(type == "Split" || type == "Punctuation", "the pre-tokenizer {} is not supported", type);
  const Split::Behavior behavior =
      named<Split::Behavior>({{"Isolated", Split::Isolated},
                              {"Removed", Split::Removed},
                              {"MergedWithPrevious", Split::MergedWithPrevious},
                              {"MergedWithNext", Split::MergedWithNext},
                              {"Contiguous", Split::Contiguous}},
                             "behavior", step.value("behavior", "Isolated"));
  if (type == "Punctuation") return {Regex(R"([\p{P}$+<=>^`|~])"), behavior};
  const Json& pattern = step.at("pattern");
  return {pattern.contains("Regex") ? Regex(pattern["Regex"].get<std::string>())
                                    : Regex::literal(pattern.at("String").get<std::string>()),
          behavior, step.value("invert", false)};
}

void add_pre_tokenizers(const Json& stage, TextRules& rules) {
  bool has_bytes = false;
  for (const Json* step : parts_of(stage, "pretokenizers")) {
    if (step->at("type") != "ByteLevel" || has_bytes) {
      (has_bytes ? rules.splits_of_spellings : rules.splits).push_back(split_of(*step));
      continue;
    }
    has_bytes = true;
    rules.uses_gpt2_pattern = step->value("use_regex", true);
  }
}

void add_post_processor(const Json& processor, TextRules& rules) {
  const std::string type = processor.at("type");
  Ints sides[2];
  if (type == "RobertaProcessing" || type == "BertProcessing") {
    sides[0].push_back(processor.at("cls").at(1));
    sides[1].push_back(processor.at("sep").at(1));
  } else if (type == "TemplateProcessing") {
    int texts = 0;
    for (const Json& item : processor.at("single")) {
      texts += item.contains("Sequence");
      if (item.contains("Sequence")) continue;
      const std::string name = item.at("SpecialToken").at("id");
      for (const Json& id : processor.at("special_tokens").at(name).at("ids"))
        sides[texts > 0].push_back(id);
    }
    require(texts == 1, "a TemplateProcessing that has the text {} times is not supported", texts);
  } else {
    require(type == "ByteLevel", "the post-processor {} is not supported", type);
  }
  rules.leading_ids.insert(rules.leading_ids.begin(), sides[0].begin(), sides[0].end());
  rules.trailing_ids.insert(rules.trailing_ids.end(), sides[1].begin(), sides[1].end());
}

void set_added_tokens(std::vector<AddedToken> tokens, TextRules& rules) {
  std::vector<AddedToken> raw, normalized, control;
  for (AddedToken& token : tokens) {
    if (token.is_control()) {
      control.push_back(token);
      rules.control_ids.push_back(token.id);
    }
    if (token.is_normalized) token.content = rules.normalized(token.content);
    (token.is_normalized ? normalized : raw).push_back(std::move(token));
  }
  std::ranges::sort(rules.control_ids);
  rules.raw_tokens = AddedTokens(std::move(raw));
  rules.normalized_tokens = AddedTokens(std::move(normalized));
  rules.control_tokens = AddedTokens(std::move(control));
}

}  // namespace

TextRules::TextRules(std::string_view json, bool add_prefix_space, std::vector<AddedToken> tokens)
    : add_prefix_space(add_prefix_space) {
  try {
    const Json rules = json.empty() ? Json::object() : Json::parse(json);
    for (const Json* part : parts_of(member(rules, "normalizer"), "normalizers"))
      normal_forms.push_back(normal_form_of(*part));
    add_pre_tokenizers(member(rules, "pre_tokenizer"), *this);
    for (const Json* part : parts_of(member(rules, "post_processor"), "processors"))
      add_post_processor(*part, *this);
    for (const Json& token : member(rules, "added_tokens")) {
      const bool is_special = token.value("special", false);
      tokens.push_back({token.at("content"), token.at("id"), is_special,
                        token.value("normalized", !is_special), token.value("single_word", false),
                        token.value("lstrip", false), token.value("rstrip", false)});
    }
    set_added_tokens(std::move(tokens), *this);
    for (const auto& [spelling, id] : member(rules, "whole_words").items()) {
      if (whole_words.insert(bytes_of(spelling).value_or("")) == whole_word_ids.size())
        whole_word_ids.push_back(id);
    }
    if (rules.contains("unk_id")) unknown_id = rules["unk_id"].get<int32_t>();
    fuses_unknown = member(rules, "fuse_unk") == true;
  } catch (const Json::exception& error) {
    fail("the tokenizer's settings are malformed: {}", reason_of(error));
  }
}

std::string TextRules::normalized(std::string_view text) const {
  std::string result(text);
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) return result;
  for (const int form : normal_forms) {
    uint8_t* bytes = nullptr;
    const auto size =
        utf8proc_map(reinterpret_cast<const uint8_t*>(result.data()), std::ssize(result), &bytes,
                     static_cast<utf8proc_option_t>(form));
    const std::unique_ptr<uint8_t, decltype(&std::free)> owner(bytes, std::free);
    if (size < 0) fail("cannot normalise the text: {}", std::string(utf8proc_errmsg(size)));
    result.assign(bytes, bytes + size);
  }
  return result;
}

}  // namespace plait::bpe
