#include "patterns/fusion/elementwise.h"

#include <algorithm>

#include "builder/scope.h"
#include "patterns/fusion/translation.h"
#include "patterns/op_handles.h"
#include "plait/op/shape_context.h"

namespace plait {
namespace {

void elementwise_shape(ShapeContext& c) {
  c.set_dtype(0, c.attrs()[attr::dtype]);
  Dims shape = c.shape(0);
  for (int i = 1; i < c.input_count(); ++i) shape = broadcast(shape, c.shape(i));
  c.set_shape(0, std::move(shape));
}

bool is_fused(const NodeRef& node) {
  return node.is(op::fused::Elementwise);
}

// A program, and the value that each of its inputs is.
struct Chain {
  /// `link`, if the other program reads it, is the result so far.
  void append(const MapProgram& other, const std::vector<Value>& operands, const Value& link = {}) {
    const MapProgram::Register so_far = program.length() - 1;
    program.append(other, [&](int position) {
      const Value& value = operands[position];
      if (value == link) return so_far;
      if (!std::ranges::count(inputs, value)) inputs.push_back(value);
      const auto place = std::ranges::find(inputs, value) - inputs.begin();
      return program.input(static_cast<int>(place), value.dtype());
    });
  }

  Value emit(Builder& b, const Strings& ops) const {
    const Attributes attrs{{attr::ops, ops},
                           {attr::dtype, program.code().back().dtype},
                           {attr::code, program.encoded()}};
    return Scope::of(b).add(fused_elementwise_op(), inputs, attrs);
  }

  MapProgram program;
  std::vector<Value> inputs;
};

// Fused, a value that is broadcast afterwards would be computed again for each copy.
bool is_repeated(const Value& link, const Value& result) {
  if (!link.type().shape || !result.type().shape) return false;
  const auto long_axes = [](const Value& value) {
    return value.rank() - std::ranges::count(value.shape(), Dim(1));
  };
  return long_axes(link) < long_axes(result);
}

Replacement fuse_chain(Rewriter& b, const NodeRef& outer, const FusionTarget& target) {
  if (!is_fusable(outer, target)) return std::nullopt;
  for (const Value& link : outer.inputs()) {
    const std::optional<NodeRef> inner = chained_producer(b, link, outer);
    if (!inner || !is_fusable(*inner, target)) continue;
    Chain chain;
    chain.append(*program_of(*inner), inner->inputs());
    chain.append(*program_of(outer), outer.inputs(), link);
    if (!target.runs(chain.program)) continue;
    Strings ops = ops_within(*inner);
    std::ranges::copy(ops_within(outer), std::back_inserter(ops));
    return chain.emit(b, ops);
  }
  return std::nullopt;
}

}  // namespace

const Op& fused_elementwise_op() {
  static const Op op = Op(op::fused::Elementwise).shape(elementwise_shape).with(Trait::Elementwise);
  return op;
}

std::optional<MapProgram> program_of(const NodeRef& node) {
  return is_fused(node) ? MapProgram(node.attrs()[attr::code]) : translate(node);
}

Value add_program(Builder& b, const MapProgram& program, const std::vector<Value>& inputs,
                  const Strings& ops) {
  Chain chain;
  chain.append(program, inputs);
  return chain.emit(b, ops);
}

Strings ops_within(const NodeRef& node) {
  return is_fused(node) ? node.attrs()[attr::ops] : Strings{node.op_name()};
}

bool is_fusable(const NodeRef& node, const FusionTarget& target) {
  if (is_fused(node)) return true;
  const std::optional<MapProgram> program = translate(node);
  if (!program || program->input_count() == 0 || !target.runs(*program)) return false;
  const Fact& result = fact_of(node.output());
  if (target.leaves_sizes && result.has_static_shape() &&
      provably_le(product(*result.shape), kMaxTrackedElements)) {
    return false;
  }
  // Clip's bounds are not broadcast.
  const auto is_scalar = [](const Value& bound) { return !bound || bound.type().shape == Dims(); };
  return !node.is(op::Clip) || activation_function(node) ||
         (is_scalar(node.input(1)) && is_scalar(node.input(2)));
}

std::optional<NodeRef> chained_producer(const Rewriter& b, const Value& link,
                                        const NodeRef& reader) {
  if (!link || known_value(link) || b.uses(link) != std::ranges::count(reader.inputs(), link))
    return std::nullopt;
  return is_repeated(link, reader.output()) ? std::nullopt : producer(link);
}

Pattern elementwise_fusion(const FusionTarget& target) {
  Strings ops = translated_ops();
  ops.push_back(op::fused::Elementwise);
  return {std::string(kFuseElementwise), ops,
          [target](Rewriter& b, const NodeRef& node) { return fuse_chain(b, node, target); }};
}

}  // namespace plait
