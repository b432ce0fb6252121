// Tokenizer is of com.microsoft, but every text pipeline from scikit-learn starts with it.
#include <algorithm>

#include "ops/ml/families.h"
#include "ops/op_kit.h"
#include "ops/text/prepared.h"
#include "ops/text/unicode.h"

namespace plait {
namespace {

using Tokens = std::vector<std::string_view>;

// ASCII's "start of text" and "end of text".
constexpr std::string_view kStartMark = "\x02";
constexpr std::string_view kEndMark = "\x03";

int64_t character_count(std::string_view text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0) != 0x80; });
}

Tokens split_all(const Tokens& texts, const Regex& separator) {
  Tokens pieces;
  for (const std::string_view text : texts) {
    const char* start = text.data();
    for (const std::string_view gap : separator.find_all(text)) {
      pieces.emplace_back(start, gap.data());
      start = gap.data() + gap.size();
    }
    pieces.emplace_back(start, text.data() + text.size());
  }
  return pieces;
}

class Tokenizer {
 public:
  explicit Tokenizer(const Attributes& attrs)
      : shortest_(std::max<int64_t>(attrs[attr::mincharnum], 1)), marks_(attrs[attr::mark]) {
    const Strings separators = value_or(attrs, attr::separators);
    require(separators.empty() == attrs.has(attr::tokenexp), "needs either tokenexp or separators");
    if (separators.empty()) {
      token_.emplace(attrs[attr::tokenexp]);
    } else if (separators == Strings{""}) {
      token_.emplace("(?s).");
    } else {
      for (const std::string& separator : separators) separators_.emplace_back(separator);
    }
  }

  Tokens operator()(std::string_view text) const {
    Tokens tokens = token_ ? token_->find_all(text) : Tokens{text};
    for (const Regex& separator : separators_) tokens = split_all(tokens, separator);
    std::erase_if(tokens,
                  [&](std::string_view token) { return character_count(token) < shortest_; });
    if (marks_) {
      tokens.insert(tokens.begin(), kStartMark);
      tokens.push_back(kEndMark);
    }
    return tokens;
  }

 private:
  int64_t shortest_;
  bool marks_;
  std::optional<Regex> token_;
  std::vector<Regex> separators_;
};

void tokenizer_shape(ShapeContext& c) {
  Dims shape = c.shape(0);
  shape.push_back(Dim::unknown());
  c.set_shape(0, shape);
}

// Each text's tokens lie along a new last axis, padded to the longest.
void tokenizer_kernel(KernelContext& c) {
  const std::shared_ptr<Tokenizer> tokenize = prepared<Tokenizer>(c);
  std::vector<Tokens> rows;
  int64_t width = 0;
  for (const std::string& text : c.input(0).values<std::string>()) {
    width = std::max(width, std::ssize(rows.emplace_back((*tokenize)(text))));
  }
  Shape shape = c.input(0).shape();
  shape.push_back(width);
  Tensor tokens(DType::String, shape);
  std::string* next = tokens.data<std::string>();
  for (const Tokens& row : rows) {
    next = std::ranges::copy(row, next).out;
    next = std::fill_n(next, width - std::ssize(row), c.attrs()[attr::pad_value]);
  }
  c.set_output(0, std::move(tokens));
}

}  // namespace

void register_ml_tokenizer(OpRegistry& r) {
  r.define(op::microsoft::Tokenizer)
      .shape(tokenizer_shape)
      .kernel(tokenizer_kernel)
      .with(Trait::MakesOutputs);
}

}  // namespace plait
