// Layer norms that come with the sums before them.
#include "ops/contrib/families.h"
#include "ops/contrib/pieces.h"

namespace plait {
namespace {

// The outputs of both skip norms. The statistics are computed apart, so that the norm itself has
// the one output that a fast kernel gives, and they cost nothing unless they are read.
Results with_statistics(Builder& b, const OpCall& c, const Value& y, const Value& sum,
                        bool centred) {
  if (c.output_count == 1) return y;
  const Value x = as_type(b, sum, DType::Float32);
  const Value mean = b.reduce_mean(x, {-1});
  const Value deviation = centred ? x - mean : x;
  const Value variance = b.reduce_mean(deviation * deviation, {-1});
  return {y, mean, b.reciprocal(b.sqrt(variance + c.attrs[attr::epsilon])), sum};
}

Results skip_layer_norm(Builder& b, const OpCall& c) {
  enum { X, Skip, Scale, Shift, Bias };
  const Value sum = plus_optional(b, c.input(X), c.input(Bias)) + c.input(Skip);
  const Value y = b.op(op::LayerNormalization, {sum, c.input(Scale), c.input(Shift)}, c.attrs);
  return with_statistics(b, c, y, sum, true);
}

Results skip_rms_norm(Builder& b, const OpCall& c) {
  enum { X, Skip, Scale, Bias };
  const Value sum = plus_optional(b, c.input(X), c.input(Bias)) + c.input(Skip);
  const Value y = b.op(op::RMSNormalization, {sum, c.input(Scale)}, c.attrs);
  return with_statistics(b, c, y, sum, false);
}

// BERT's first layer. The second output counts each sample's tokens, as Attention takes its mask.
Results embed_layer_norm(Builder& b, const OpCall& c) {
  enum { Ids, SegmentIds, Words, Places, Segments, Scale, Shift, Mask, PlaceIds };
  const Value ids = c.input(Ids);
  require_rank(ids, "ids", 2);
  const Value places = c.input(PlaceIds) ? c.input(PlaceIds) : positions(b, ids.dim(1));
  Value sum = b.gather(c.input(Words), ids) + b.gather(c.input(Places), places);
  if (c.input(SegmentIds)) sum = sum + b.gather(c.input(Segments), c.input(SegmentIds));
  const Value y = b.op(op::LayerNormalization, {sum, c.input(Scale), c.input(Shift)},
                       {{attr::epsilon, c.attrs[attr::epsilon]}});
  if (!c.input(Mask)) return {y, filled(b, {ids.dim(0)}, 0, DType::Int32), sum};
  const Value is_token = b.cast(b.equal(c.input(Mask), 1), DType::Int32);
  return {y, b.reduce_sum(is_token, {1}, {.keepdims = false}), sum};
}

// The five tables are bytes. After the mask come their five scales, then their five zero points.
Results quantized_embed_layer_norm(Builder& b, const OpCall& c) {
  enum { FirstTable = 2, Mask = 7, FirstScale, FirstZeroPoint = FirstScale + 5 };
  std::vector<Value> inputs(c.inputs.begin(), c.inputs.begin() + Mask + 1);
  for (int i = 0; FirstTable + i < Mask; ++i) {
    Value& table = inputs[FirstTable + i];
    if (!table) continue;
    table = b.dequantize_linear(table, c.input(FirstScale + i), c.input(FirstZeroPoint + i));
  }
  return embed_layer_norm(b, {c.attrs, inputs, c.output_count});
}

}  // namespace

void register_contrib_normalization(OpRegistry& r) {
  r.define(op::microsoft::SkipLayerNormalization).decompose(skip_layer_norm);
  r.define(op::microsoft::SkipSimplifiedLayerNormalization).decompose(skip_rms_norm);
  r.define(op::microsoft::EmbedLayerNormalization).decompose(embed_layer_norm);
  r.define(op::microsoft::QEmbedLayerNormalization).decompose(quantized_embed_layer_norm);
}

}  // namespace plait
