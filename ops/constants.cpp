// Constant, and DimValues: sizes computed from the shapes of other values.
#include <charconv>
#include <string>

#include "ops/groups.h"
#include "ops/op_kit.h"

namespace plait {
namespace {

void constant_shape(ShapeContext& c) {
  c.output() = fact_of(c.attrs()[attr::value]);
}

void constant_kernel(KernelContext& c) {
  copy_elements(c.attrs()[attr::value], c.output());
}

// In the expressions of DimValues, the symbol "d2" stands for dimension axes[2] of input 2.
int source_of(std::string_view symbol, int64_t input_count) {
  int source = -1;
  if (symbol.starts_with('d')) std::from_chars(symbol.begin() + 1, symbol.end(), source);
  require(0 <= source && source < input_count, "the symbol '{}' names none of its {} inputs",
          symbol, input_count);
  return source;
}

template <class SizeOf>
Dims with_sizes(const Attributes& attrs, int input_count, const SizeOf& size_of_source) {
  const Ints& axes = attrs[attr::axes];
  require(std::ssize(axes) == input_count, "needs an axis for each of its {} inputs", input_count);
  Dims values;
  for (const Dim& expression : attrs[attr::values]) {
    values.push_back(substitute(expression, [&](const std::string& symbol) {
      const int source = source_of(symbol, input_count);
      return size_of_source(source, axes[source]);
    }));
  }
  return values;
}

void dim_values_shape(ShapeContext& c) {
  const size_t count = c.attrs()[attr::values].size();
  require(count == 1 || !c.attrs()[attr::scalar], "a scalar needs one value, got {}", count);
  c.set_shape(0, c.attrs()[attr::scalar] ? Dims{} : Dims{count});
  c.output().elements = with_sizes(c.attrs(), c.input_count(), [&](int source, int64_t axis) {
    return c.shape(source)[normalize_axis(axis, c.rank(source))];
  });
}

void dim_values_kernel(KernelContext& c) {
  const Dims values = with_sizes(c.attrs(), c.input_count(), [&](int source, int64_t axis) {
    return Dim(c.input(source).dim(static_cast<int>(axis)));
  });
  int64_t* next = c.output().data<int64_t>();
  for (const Dim& value : values) *next++ = value.value();
}

// The expression as a vector of one element, from standard ops.
Value spell_out(Builder& b, const Dim& expression, const OpCall& c) {
  const auto [kind, operands] = outermost_operation(expression);
  if (kind == DimOperation::Constant) return b.constant(Tensor({1}, {expression.value()}));
  if (kind == DimOperation::Symbol) {
    const int source = source_of(*symbol_name(expression), std::ssize(c.inputs));
    const int64_t axis = c.attrs[attr::axes][source];
    return b.shape(c.input(source), {.start = axis, .end = axis + 1});
  }
  Value result = spell_out(b, operands[0], c);
  for (size_t i = 1; i < operands.size(); ++i) {
    const Value next = spell_out(b, operands[i], c);
    if (kind == DimOperation::Sum) result = b.add(result, next);
    if (kind == DimOperation::Product) result = b.mul(result, next);
    if (kind == DimOperation::Min) result = b.min({result, next});
    if (kind == DimOperation::Max) result = b.max({result, next});
    if (kind == DimOperation::Broadcast) result = b.where(b.equal(result, 1), next, result);
    // Div truncates, so it rounds down only once the remainder is gone.
    if (kind == DimOperation::FloorDiv) result = b.div(b.sub(result, b.mod(result, next)), next);
  }
  return result;
}

Results decompose_dim_values(Builder& b, const OpCall& c) {
  std::vector<Value> parts;
  for (const Dim& expression : c.attrs[attr::values]) parts.push_back(spell_out(b, expression, c));
  return c.attrs[attr::scalar] ? b.squeeze(parts[0], {0}) : b.concat(parts, 0);
}

}  // namespace

void register_constant_ops(OpRegistry& r) {
  r.define(op::Constant)
      .shape(constant_shape)
      .kernel(constant_kernel)
      .no_gradient("it has no inputs");
  OpDef& dim_values = r.define(op::DimValues)
                          .shape(dim_values_shape)
                          .kernel(dim_values_kernel)
                          .decompose(decompose_dim_values)
                          .no_gradient("it reads only shapes");
  as_op(dim_values).shape_only_inputs = ~uint64_t{0};
}

}  // namespace plait
