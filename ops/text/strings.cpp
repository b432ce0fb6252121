// Joining, splitting, cleaning and matching strings.
#include <algorithm>
#include <unordered_set>

#include "ops/op_kit.h"
#include "ops/tensor/broadcasting.h"
#include "ops/text/families.h"
#include "ops/text/prepared.h"
#include "ops/text/unicode.h"

namespace plait {
namespace {

void concat_shape(ShapeContext& c) {
  c.set_shape(0, broadcast(c.shape(0), c.shape(1)));
}

void concat_kernel(KernelContext& c) {
  const Tensor &a = c.input(0), &b = c.input(1);
  std::string* y = c.output().data<std::string>();
  StridedWalk::broadcasting(c.output().shape(), {&a, &b})
      .in_order([&](const StridedWalk::Run& run) {
        for (int64_t i = 0; i < run.count; ++i)
          y[run.position + i] =
              a.data<std::string>()[run.at(0, i)] + b.data<std::string>()[run.at(1, i)];
      });
}

using Parts = std::vector<std::string_view>;

// A negative limit allows any number of splits.
Parts split_at(std::string_view text, std::string_view delimiter, int64_t limit) {
  Parts parts;
  while (std::ssize(parts) != limit) {
    const size_t end = text.find(delimiter);
    if (end == std::string_view::npos) break;
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + delimiter.size());
  }
  parts.push_back(text);
  return parts;
}

Parts split_at_spaces(std::string_view text, int64_t limit) {
  constexpr std::string_view kSpaces = " \t\n\v\f\r";
  Parts parts;
  text = text.substr(0, text.find_last_not_of(kSpaces) + 1);
  while (!text.empty()) {
    text.remove_prefix(text.find_first_not_of(kSpaces));
    parts.push_back(std::ssize(parts) == limit ? text
                                               : text.substr(0, text.find_first_of(kSpaces)));
    text.remove_prefix(parts.back().size());
  }
  return parts;
}

void split_shape(ShapeContext& c) {
  Dims shape = c.shape(0);
  c.set_shape(1, shape);
  shape.push_back(Dim::unknown());
  c.set_shape(0, std::move(shape));
}

void split_kernel(KernelContext& c) {
  const Tensor& x = c.input(0);
  const std::string delimiter = c.attrs().has(attr::delimiter) ? c.attrs()[attr::delimiter] : "";
  const int64_t limit = value_or(c.attrs(), attr::maxsplit, -1);
  std::vector<Parts> rows;
  Ints counts;
  for (const std::string& text : x.values<std::string>()) {
    rows.push_back(delimiter.empty() ? split_at_spaces(text, limit)
                                     : split_at(text, delimiter, limit));
    counts.push_back(std::ssize(rows.back()));
  }
  Shape shape = x.shape();
  shape.push_back(counts.empty() ? 0 : std::ranges::max(counts));
  Tensor parts(DType::String, shape);
  for (size_t row = 0; row < rows.size(); ++row)
    std::ranges::copy(rows[row], parts.data<std::string>() + row * shape.back());
  c.set_output(0, std::move(parts));
  c.set_output(1, Tensor(x.shape(), counts));
}

std::optional<Case> case_change(const Attributes& attrs) {
  const std::string& action = attrs[attr::case_change_action];
  if (action == "LOWER") return Case::Lower;
  if (action == "UPPER") return Case::Upper;
  require(action == "NONE", "case_change_action needs to be LOWER, UPPER or NONE, got '{}'",
          action);
  return std::nullopt;
}

// Turkish and Azerbaijani keep the dot of an i, or its absence. No other language changes Unicode's
// one-to-one mappings.
std::string with_local_case(std::string text, Case wanted, std::string_view locale) {
  const std::string_view language = locale.substr(0, locale.find_first_of("_-."));
  if (language != "tr" && language != "az") return with_case(text, wanted);
  using Letters = std::pair<std::string_view, std::string_view>;
  for (auto [from, to] : {Letters("I", "ı"), Letters("İ", "i")}) {
    if (wanted == Case::Upper) std::swap(from, to);
    for (size_t at = 0; (at = text.find(from, at)) != text.npos;) text.replace(at, from.size(), to);
  }
  return with_case(text, wanted);
}

class StopWords {
 public:
  explicit StopWords(const Attributes& attrs)
      : case_matters_(attrs[attr::is_case_sensitive]), locale_(value_or(attrs, attr::locale)) {
    if (!attrs.has(attr::stopwords)) return;
    for (const std::string& word : attrs[attr::stopwords]) words_.insert(key(word));
  }

  bool contains(const std::string& word) const {
    return !words_.empty() && words_.contains(key(word));
  }

 private:
  std::string key(const std::string& word) const {
    return case_matters_ ? word : with_local_case(word, Case::Lower, locale_);
  }

  bool case_matters_;
  std::string locale_;
  std::unordered_set<std::string> words_;
};

void normalizer_shape(ShapeContext& c) {
  case_change(c.attrs());
  Dims shape = c.shape(0);
  require(shape.size() == 1 || (shape.size() == 2 && may_equal(shape[0], 1)),
          "needs shape [C] or [1, C], got {}", shape);
  const bool drops = c.attrs().has(attr::stopwords) && !c.attrs()[attr::stopwords].empty();
  shape.back() = drops ? Dim::unknown() : max(shape.back(), 1);
  c.set_shape(0, std::move(shape));
}

void normalizer_kernel(KernelContext& c) {
  const std::optional<Case> wanted = case_change(c.attrs());
  const auto stop_words = prepared<StopWords>(c);
  const std::string locale = value_or(c.attrs(), attr::locale);
  Strings kept;
  for (const std::string& word : c.input(0).values<std::string>()) {
    if (stop_words->contains(word)) continue;
    kept.push_back(wanted ? with_local_case(word, *wanted, locale) : word);
  }
  if (kept.empty()) kept.emplace_back();
  Shape shape = c.input(0).shape();
  shape.back() = std::ssize(kept);
  c.set_output(0, Tensor(shape, kept));
}

struct NodePattern : Regex {
  explicit NodePattern(const Attributes& attrs) : Regex(value_or(attrs, attr::pattern)) {}
};

void full_match_shape(ShapeContext& c) {
  const NodePattern well_formed(c.attrs());
  same_shape(c);
}

void full_match_kernel(KernelContext& c) {
  const auto pattern = prepared<NodePattern>(c);
  std::ranges::transform(c.input(0).values<std::string>(), c.output().data<bool>(),
                         [&](const std::string& text) { return pattern->matches_whole(text); });
}

}  // namespace

void register_string_ops(OpRegistry& r) {
  r.define(op::StringConcat).shape(concat_shape).kernel(concat_kernel);
  r.define(op::StringSplit).shape(split_shape).kernel(split_kernel).with(Trait::MakesOutputs);
  r.define(op::StringNormalizer)
      .shape(normalizer_shape)
      .kernel(normalizer_kernel)
      .with(Trait::MakesOutputs);
  r.define(op::RegexFullMatch).shape(full_match_shape).kernel(full_match_kernel);
}

}  // namespace plait
