// From a language model's folder to text. docs/language-models.md is the guide.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "plait/bpe.h"
#include "plait/session.h"

namespace plait {

struct GenerateOptions {
  /// The end of the model's context ends a reply too.
  std::optional<int64_t> max_tokens = {};
  /// 0 takes the likeliest token. That is the default, unless top_k or top_p is given: then it
  /// is 1.
  std::optional<double> temperature = {};
  /// Draws from this many of the likeliest tokens.
  std::optional<int64_t> top_k = {};
  /// Of those, draws from the fewest whose probabilities sum to this.
  std::optional<double> top_p = {};
  /// Without one, each reply draws other tokens.
  std::optional<uint64_t> seed = {};
  /// A reply ends before any of these texts or tokens, as before the model's own end of text.
  Strings stop = {};
  Ints stop_ids = {};
};

/// What a Reply has cost so far.
struct Usage {
  /// The tokens of the prompt that were read, which those still in the cache were not.
  int64_t prompt_tokens = 0;
  double prompt_seconds = 0;
  /// The runs of the model after the prompt's, each for one token.
  int64_t steps = 0;
  double step_seconds = 0;
};

/// The text that follows a prompt. It is generated as it is asked for. For one thread at a time.
class Reply {
 public:
  /// The next piece, in whole UTF-8 characters and without special tokens; at the end, nothing.
  std::optional<std::string> next();
  /// Generates the rest, and returns all of the text.
  std::string text();

  /// The tokens so far, without one that ended the reply.
  Ints ids() const;
  /// Whether max_tokens or the end of the context has ended it.
  bool is_cut_short() const;
  Usage usage() const;

 private:
  friend class Generator;
  class State;
  explicit Reply(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

/// A decoder with its tokenizer. It keeps the cache of the last text, and reads of a prompt only
/// what differs from that. Copies share the cache, and replies on several threads take turns.
class Generator {
 public:
  /// From a folder as onnxruntime-genai's builder or Optimum writes it, or an ONNX file in one.
  explicit Generator(const std::string& path, const SessionOptions& options = {});

  /// The text may name control tokens. To keep a stranger's from that, see bpe::TextOptions.
  Reply generate(std::string_view prompt, const GenerateOptions& options = {}) const;
  Reply generate(Ints prompt, const GenerateOptions& options = {}) const;

  bpe::Tokenizer tokenizer() const;
  /// The most tokens of a prompt and its reply, if the folder says.
  std::optional<int64_t> context_length() const;
  /// The folder's Jinja template for conversations, or an empty string.
  std::string chat_template() const;
  /// The tokens that such a template knows by names such as "bos_token".
  std::map<std::string, std::string> named_tokens() const;

 private:
  friend class Reply;
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace plait
