#include "plait/generator.h"

#include <algorithm>
#include <bit>
#include <chrono>

#include "bpe/encoder.h"
#include "generation/decoder.h"
#include "generation/model_folder.h"
#include "generation/sampler.h"

namespace plait {
namespace {

Model load_decoder(const std::string& file) {
  Model model = load(file);
  try {
    const DecoderPorts ports(graph_of(model));
  } catch (const Error& error) {
    fail("'{}' is not a language model's decoder: {}", file, std::string(error.what()));
  }
  return model;
}

// How many bytes at the end begin a UTF-8 character that is not yet whole.
size_t unfinished_character(std::string_view bytes) {
  for (size_t size = 1; size <= std::min<size_t>(bytes.size(), 3); ++size) {
    const size_t ones = std::countl_one(static_cast<uint8_t>(bytes[bytes.size() - size]));
    if (ones != 1) return ones > size ? size : 0;
  }
  return 0;
}

// How many bytes at the end begin one of the texts.
size_t unfinished_text(std::string_view bytes, const Strings& texts) {
  size_t longest = 0;
  for (const std::string_view text : texts) {
    for (size_t size = longest + 1; size <= std::min(bytes.size(), text.size()); ++size) {
      if (bytes.ends_with(text.substr(0, size))) longest = size;
    }
  }
  return longest;
}

}  // namespace

struct Generator::State {
  State(const std::string& path, const SessionOptions& options)
      : folder(path),
        tokenizer(folder.tokenizer_file),
        special_ids(tokenizer.special_ids()),
        decoder(load_decoder(folder.model_file), options) {
    if (!folder.named_tokens.contains("eos_token")) return;
    const Strings& tokens = tokenizer.vocabulary();
    const auto end = std::ranges::find(tokens, folder.named_tokens["eos_token"]);
    if (end != tokens.end()) folder.end_ids.push_back(end - tokens.begin());
  }

  ModelFolder folder;
  bpe::Tokenizer tokenizer;
  Ints special_ids;
  Decoder decoder;
};

class Reply::State {
 public:
  State(std::shared_ptr<Generator::State> model, Ints prompt, const GenerateOptions& options)
      : prompt_size(std::ssize(prompt)),
        ids(std::move(prompt)),
        model_(std::move(model)),
        options_(options),
        sampler_(options) {
    const int64_t context = model_->folder.context_length.value_or(INT64_MAX);
    require(prompt_size > 0, "the prompt has no tokens");
    require(prompt_size < context,
            "the prompt has {} tokens, which leave no room for a reply in the model's context "
            "length of {}",
            prompt_size, context);
    for (const int64_t id : ids) {
      require(0 <= id && id < model_->tokenizer.vocab_size(),
              "the id {} is outside a vocabulary of {} tokens", id, model_->tokenizer.vocab_size());
    }
    require(options.max_tokens.value_or(0) >= 0, "max_tokens must be 0 or more, got {}",
            options.max_tokens.value_or(0));
    require(std::ranges::none_of(options.stop, &std::string::empty), "a stop text cannot be empty");
    most_ids_ = prompt_size + std::min(options.max_tokens.value_or(context), context - prompt_size);
    std::ranges::copy(model_->folder.end_ids, std::back_inserter(options_.stop_ids));
  }

  std::optional<std::string> next() {
    const size_t before = text.size();
    while (text.size() == before && !has_ended_) {
      add_token();
      const size_t waiting =
          std::max(unfinished_character(held_), unfinished_text(held_, options_.stop));
      const size_t ready = held_.size() - (has_ended_ ? 0 : waiting);
      bpe::append_repaired(text, held_.substr(0, ready), bpe::Replace::EachCharacter);
      held_.erase(0, ready);
    }
    return text.size() > before ? std::optional(text.substr(before)) : std::nullopt;
  }

  int64_t prompt_size;
  /// The prompt's, and then the reply's.
  Ints ids;
  std::string text;
  bool is_cut_short = false;
  Usage usage;

 private:
  int64_t choose_token() {
    const auto start = std::chrono::steady_clock::now();
    const auto [logits, tokens_read] = model_->decoder.predict(ids);
    // A head may be padded to more rows than there are tokens.
    const int64_t known = std::min(logits.size(), model_->tokenizer.vocab_size());
    require(known > 0, "the model gave no logits");
    const int64_t id = sampler_.choose(logits.values<float>().first(known));
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    const bool is_first = std::ssize(ids) == prompt_size;
    (is_first ? usage.prompt_tokens : usage.steps) += is_first ? tokens_read : 1;
    (is_first ? usage.prompt_seconds : usage.step_seconds) += time.count();
    return id;
  }

  void add_token() {
    has_ended_ = is_cut_short = std::ssize(ids) == most_ids_;
    if (has_ended_) return;
    const int64_t id = choose_token();
    const std::string bytes = bpe::token_bytes(model_->tokenizer.vocabulary(), id);
    has_ended_ = std::ranges::count(options_.stop_ids, id) > 0;
    if (has_ended_) return;
    ids.push_back(id);
    if (std::ranges::binary_search(model_->special_ids, id)) {
      has_ended_ = std::ranges::count(options_.stop, bytes) > 0;
      return;
    }
    held_ += bytes;
    size_t end = held_.size();
    for (const std::string& stop : options_.stop) end = std::min(end, held_.find(stop));
    has_ended_ = end < held_.size();
    held_.resize(end);
  }

  std::shared_ptr<Generator::State> model_;
  GenerateOptions options_;
  Sampler sampler_;
  int64_t most_ids_;
  /// The bytes that may yet turn out to be part of a character, or of a stop text.
  std::string held_;
  bool has_ended_ = false;
};

std::optional<std::string> Reply::next() {
  return state_->next();
}

std::string Reply::text() {
  while (next()) {
  }
  return state_->text;
}

Ints Reply::ids() const {
  return {state_->ids.begin() + state_->prompt_size, state_->ids.end()};
}

bool Reply::is_cut_short() const {
  return state_->is_cut_short;
}

Usage Reply::usage() const {
  return state_->usage;
}

Generator::Generator(const std::string& path, const SessionOptions& options)
    : state_(std::make_shared<State>(path, options)) {}

Reply Generator::generate(std::string_view prompt, const GenerateOptions& options) const {
  return generate(state_->tokenizer.encode(prompt), options);
}

Reply Generator::generate(Ints prompt, const GenerateOptions& options) const {
  return Reply(std::make_shared<Reply::State>(state_, std::move(prompt), options));
}

bpe::Tokenizer Generator::tokenizer() const {
  return state_->tokenizer;
}

std::optional<int64_t> Generator::context_length() const {
  return state_->folder.context_length;
}

std::string Generator::chat_template() const {
  return state_->folder.chat_template;
}

std::map<std::string, std::string> Generator::named_tokens() const {
  return state_->folder.named_tokens;
}

}  // namespace plait
