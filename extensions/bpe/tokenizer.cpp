#include <plait/bpe.h>
#include <plait/builder.h>
#include <algorithm>

#include "bpe/encoder.h"
#include "bpe/vocabulary.h"

namespace plait::bpe {

struct Tokenizer::State {
  Vocabulary vocabulary;
  EncodingTables tables;
};

Tokenizer::Tokenizer(const std::string& path, std::optional<bool> add_prefix_space) {
  const auto state = std::make_shared<State>(read_vocabulary(path));
  auto& [vocabulary, tables] = *state;
  if (add_prefix_space) vocabulary.add_prefix_space = *add_prefix_space;
  try {
    const CompiledVocabulary compiled = compile(vocabulary);
    tables = {compiled.byte_ids, compiled.merges,
              std::make_shared<TextRules>(compiled.rules, vocabulary.add_prefix_space)};
  } catch (const Error& error) {
    fail("'{}': {}", path, std::string(error.what()));
  }
  state_ = state;
}

int64_t Tokenizer::vocab_size() const {
  return std::ssize(vocabulary());
}

const Strings& Tokenizer::vocabulary() const& {
  return state_->vocabulary.tokens;
}

Ints Tokenizer::encode(std::string_view text, const TextOptions& options) const {
  Ints ids;
  Encoder(state_->tables, options).append_text(text, ids);
  return ids;
}

std::vector<Ints> Tokenizer::encode_batch(std::span<const std::string> texts,
                                          const TextOptions& options) const {
  return encode_all(state_->tables, texts, options);
}

std::vector<TextPart> Tokenizer::split_at_control_tokens(std::string_view text) const {
  std::string repaired;
  append_repaired(repaired, text, Replace::EachByte);
  std::vector<TextPart> parts;
  state_->tables.rules->control_tokens.split(
      repaired, true, [&](std::string_view part, const AddedToken* token) {
        parts.push_back({std::string(part), token ? std::optional(token->id) : std::nullopt});
      });
  return parts;
}

Ints Tokenizer::special_ids() const {
  Ints ids;
  for (const AddedToken& token : state_->tables.rules->control_tokens.all()) {
    if (token.is_special) ids.push_back(token.id);
  }
  std::ranges::sort(ids);
  return ids;
}

std::string Tokenizer::decode(std::span<const int64_t> ids) const {
  return bpe::decode(vocabulary(), ids, state_->vocabulary.add_prefix_space);
}

Results Tokenizer::add_encode(Builder& b, const Value& text, const EncodeOptions& options) const {
  const Vocabulary& source = state_->vocabulary;
  Attributes attributes{{"vocabulary", source.tokens},
                        {"add_prefix_space", state_->vocabulary.add_prefix_space},
                        {"pad_id", options.pad_id}};
  if (!source.merges.empty()) attributes.set("merges", source.merges);
  if (!source.rules.empty()) attributes.set("rules", source.rules);
  if (options.max_length) attributes.set("max_length", *options.max_length);
  return b.op("ai.plait.bpe.Encode", {text}, std::move(attributes));
}

Value Tokenizer::add_decode(Builder& b, const Value& ids, const Value& mask) const {
  return b.op(
      "ai.plait.bpe.Decode", {ids, mask},
      {{"vocabulary", vocabulary()}, {"add_prefix_space", state_->vocabulary.add_prefix_space}});
}

}  // namespace plait::bpe
