#include "bpe/ops.h"

#include <plait/op.h>

#include <algorithm>
#include <bit>

#include "bpe/alphabet.h"
#include "bpe/encoder.h"

namespace plait::bpe {
namespace {

const Strings& strings_or_none(const Attributes& attrs, std::string_view name) {
  static const Strings kNone;
  return attrs.has(name) ? attrs.strings(name) : kNone;
}

int64_t max_length_of(const Attributes& attrs) {
  return attrs.has("max_length") ? attrs.integer("max_length") : INT64_MAX;
}

void encode_shape(ShapeContext& c) {
  require(max_length_of(c.attrs()) > 0, "max_length must be above 0, got {}",
          max_length_of(c.attrs()));
  Dims shape = c.shape(0);
  shape.push_back(Dim::unknown());
  c.set_shape(0, shape);
  c.set_shape(1, shape);
}

std::string rules_in(const Attributes& attrs) {
  return attrs.has("rules") ? attrs.text("rules") : "";
}

// Encode -> Lookup, whose tables are thus made once for a Session, and are freed with it.
Results encode_by_lookup(Builder& b, const OpCall& call) {
  const Strings& tokens = call.attrs.strings("vocabulary");
  const CompiledVocabulary compiled =
      compile({tokens, strings_or_none(call.attrs, "merges"), rules_in(call.attrs)});
  Attributes attrs = call.attrs;
  attrs.erase("vocabulary").set("byte_ids", compiled.byte_ids).set("merges", compiled.merges);
  if (!compiled.rules.empty()) attrs.set("rules", compiled.rules);
  Ints special_ids;
  for (const std::string& token : strings_or_none(attrs, "special_tokens")) {
    special_ids.push_back(std::ranges::find(tokens, token) - tokens.begin());
    require(special_ids.back() < std::ssize(tokens),
            "the vocabulary lacks '{}', which the list of special tokens needs", token);
  }
  if (!special_ids.empty()) attrs.set("special_ids", special_ids);
  return b.op("ai.plait.bpe.Lookup", {call.input(0)}, std::move(attrs));
}

// A thread keeps the last rules that it read, since their patterns are slow to compile.
EncodingTables tables_of(const Attributes& attrs) {
  const auto source =
      std::tuple(rules_in(attrs), attrs.flag("add_prefix_space"),
                 strings_or_none(attrs, "special_tokens"), attrs.ints_or("special_ids", {}));
  thread_local std::remove_const_t<decltype(source)> last_source;
  thread_local std::shared_ptr<const TextRules> last_rules;
  if (!last_rules || source != last_source) {
    const auto& [json, add_prefix_space, tokens, ids] = source;
    require(ids.size() == tokens.size(), "needs an id for each special token");
    std::vector<AddedToken> special;
    for (size_t i = 0; i < ids.size(); ++i) special.push_back({tokens[i], ids[i]});
    last_rules = std::make_shared<TextRules>(json, add_prefix_space, std::move(special));
    last_source = source;
  }
  return {attrs.tensor("byte_ids"), attrs.tensor("merges"), last_rules};
}

void lookup_shape(ShapeContext& c) {
  const EncodingTables tables = tables_of(c.attrs());
  const Tensor &byte_ids = tables.byte_ids, &merges = tables.merges;
  require(byte_ids.dtype() == DType::Int32 && byte_ids.size() == kAlphabetSize,
          "byte_ids must be int32[256], got {}", byte_ids);
  require(merges.dtype() == DType::Int32 && merges.rank() == 2 && merges.dim(1) == 4 &&
              std::has_single_bit(static_cast<uint64_t>(merges.dim(0))),
          "merges must be int32[a power of two, 4], got {}", merges);
  encode_shape(c);
}

void lookup_kernel(KernelContext& c) {
  const EncodingTables tables = tables_of(c.attrs());
  std::vector<Ints> rows = encode_all(tables, c.input(0).values<std::string>());
  // A row that is cut keeps what the post-processor put at its end.
  const int64_t most = max_length_of(c.attrs());
  const int64_t kept = std::min(most, std::ssize(tables.rules->trailing_ids));
  int64_t width = 0;
  for (Ints& row : rows) {
    if (std::ssize(row) > most) row.erase(row.begin() + most - kept, row.end() - kept);
    width = std::max(width, std::ssize(row));
  }

  Shape shape = c.input(0).shape();
  shape.push_back(width);
  Tensor ids = Tensor::uninitialized(DType::Int64, shape);
  Tensor mask = Tensor::uninitialized(DType::Int64, shape);
  const int64_t pad_id = c.attrs().integer("pad_id");
  parallel_for(rows.size(), 2 * width, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t length = std::ssize(rows[i]);
      int64_t* row_ids = ids.data<int64_t>() + i * width;
      int64_t* row_mask = mask.data<int64_t>() + i * width;
      std::copy_n(rows[i].begin(), length, row_ids);
      std::fill(row_ids + length, row_ids + width, pad_id);
      std::fill_n(row_mask, length, 1);
      std::fill(row_mask + length, row_mask + width, 0);
    }
  });
  c.set_output(0, std::move(ids));
  c.set_output(1, std::move(mask));
}

void decode_shape(ShapeContext& c) {
  Dims shape = c.shape(0);
  require(!shape.empty(), "ids needs an axis to join along, got a scalar");
  if (c.has_input(1)) {
    require(may_equal(c.shape(1), shape), "mask needs the shape of ids {}, got {}", shape,
            c.shape(1));
  }
  shape.pop_back();
  c.set_shape(0, std::move(shape));
}

void decode_kernel(KernelContext& c) {
  const Strings& tokens = c.attrs().strings("vocabulary");
  const bool add_prefix_space = c.attrs().flag("add_prefix_space");
  const Ints ids = c.ints(0), mask = c.has_input(1) ? c.ints(1) : Ints();
  const int64_t width = c.input(0).dim(-1);
  std::string* texts = c.output().data<std::string>();
  parallel_for(c.output().size(), 50 * width, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      Ints kept;
      for (int64_t i = row * width; i < (row + 1) * width; ++i) {
        if (mask.empty() || mask[i]) kept.push_back(ids[i]);
      }
      texts[row] = decode(tokens, kept, add_prefix_space);
    }
  });
}

}  // namespace

void register_tokenizer_ops(OpRegistry& r) {
  const auto define_encoder = [&](std::string_view name, std::string_view tables) -> OpDef& {
    return r.define(
        message("ai.plait.bpe.{}<string>(text; {}, special_tokens: strings?, rules: string?, "
                "add_prefix_space: bool = true, pad_id: int = 0, max_length: int?) "
                "-> ids[int64], mask[int64]",
                name, tables));
  };
  define_encoder("Encode", "vocabulary: strings, merges: strings?")
      .shape(encode_shape)
      .decompose(encode_by_lookup);
  define_encoder("Lookup", "byte_ids: tensor, merges: tensor, special_ids: ints?")
      .shape(lookup_shape)
      .kernel(lookup_kernel)
      .with(Trait::MakesOutputs);
  r.define(
       "ai.plait.bpe.Decode<integer>(ids, mask[integer|bool]?; vocabulary: strings, "
       "add_prefix_space: bool = true) -> text[string]")
      .shape(decode_shape)
      .kernel(decode_kernel);
}

}  // namespace plait::bpe
