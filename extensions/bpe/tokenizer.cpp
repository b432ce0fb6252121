#include <plait/bpe.h>
#include <plait/builder.h>

#include "bpe/encoder.h"
#include "bpe/vocabulary.h"

namespace plait::bpe {

struct Tokenizer::State {
  Vocabulary vocabulary;
  CompiledVocabulary compiled;
  EncodingTables tables;
};

Tokenizer::Tokenizer(const std::string& path, std::optional<bool> add_prefix_space) {
  const auto state = std::make_shared<State>(read_vocabulary(path));
  auto& [vocabulary, compiled, tables] = *state;
  try {
    compiled = compile(vocabulary.tokens, vocabulary.merges, vocabulary.special_tokens);
  } catch (const Error& error) {
    fail("'{}': {}", path, std::string(error.what()));
  }
  tables = {compiled.byte_ids, compiled.merges, vocabulary.special_tokens, compiled.special_ids,
            add_prefix_space.value_or(vocabulary.add_prefix_space)};
  state_ = state;
}

int64_t Tokenizer::vocab_size() const {
  return std::ssize(vocabulary());
}

const Strings& Tokenizer::vocabulary() const& {
  return state_->vocabulary.tokens;
}

Ints Tokenizer::encode(std::string_view text) const {
  Ints ids;
  Encoder(state_->tables).append_text(text, ids);
  return ids;
}

std::vector<Ints> Tokenizer::encode_batch(std::span<const std::string> texts) const {
  return encode_all(state_->tables, texts);
}

std::string Tokenizer::decode(std::span<const int64_t> ids) const {
  return bpe::decode(vocabulary(), ids, state_->tables.add_prefix_space);
}

Results Tokenizer::add_encode(Builder& b, const Value& text, const EncodeOptions& options) const {
  const Vocabulary& source = state_->vocabulary;
  Attributes attributes{{"vocabulary", source.tokens},
                        {"add_prefix_space", state_->tables.add_prefix_space},
                        {"pad_id", options.pad_id}};
  if (!source.merges.empty()) attributes.set("merges", source.merges);
  if (!source.special_tokens.empty()) attributes.set("special_tokens", source.special_tokens);
  if (options.max_length) attributes.set("max_length", *options.max_length);
  return b.op("ai.plait.bpe.Encode", {text}, std::move(attributes));
}

Value Tokenizer::add_decode(Builder& b, const Value& ids, const Value& mask) const {
  return b.op(
      "ai.plait.bpe.Decode", {ids, mask},
      {{"vocabulary", vocabulary()}, {"add_prefix_space", state_->tables.add_prefix_space}});
}

}  // namespace plait::bpe
