#include "patterns/fusion/epilogue.h"

#include <algorithm>

#include "builder/scope.h"
#include "patterns/fusion/translation.h"
#include "patterns/matching.h"
#include "patterns/op_handles.h"

namespace plait {
namespace {

// The product that makes the value, if it has no activation yet and nothing else reads it.
std::optional<NodeRef> open_product(const Rewriter& b, const Value& value) {
  const std::optional<NodeRef> node = b.used_once(value) ? producer(value) : std::nullopt;
  if (!node || value.dtype() != DType::Float32 || node->attrs().has(attr::activation))
    return std::nullopt;
  const Signature& signature = op_of(*node).signature;
  return signature.attribute(attr::activation) && signature.attribute(attr::function_floats)
             ? node
             : std::nullopt;
}

Results with_addend(Builder& b, const NodeRef& product, ProductInput position,
                    const Value& addend) {
  std::vector<Value> inputs = product.inputs();
  inputs.resize(std::max<size_t>(inputs.size(), Residual + 1));
  inputs[position] = addend;
  return Scope::of(b).add(op_of(product), inputs, product.attrs(), {.name = node_of(product).name});
}

bool is_row_of(const Value& row, const Value& result) {
  if (row.rank() == 0 || row.rank() > result.rank() || !(row.dim(-1) == result.dim(-1)))
    return false;
  return std::all_of(row.shape().begin(), row.shape().end() - 1,
                     [](const Dim& dim) { return dim == 1; });
}

// Add(product, row) -> product with a bias.
Replacement fuse_bias(Rewriter& b, const NodeRef& add) {
  for (const auto& [value, row] : both_orders(add)) {
    const std::optional<NodeRef> product = open_product(b, value);
    if (!product || product->input(Bias) || !is_row_of(row, value)) continue;
    return with_addend(b, *product, Bias, reshape_to(b, row, {row.dim(-1)}));
  }
  return std::nullopt;
}

// Add(product, other) -> product with a residual, if nothing is broadcast.
Replacement fuse_residual(Rewriter& b, const NodeRef& add) {
  for (const auto& [value, other] : both_orders(add)) {
    const std::optional<NodeRef> product = open_product(b, value);
    if (!product || product->input(Residual) || other.shape() != value.shape()) continue;
    return with_addend(b, *product, Residual, other);
  }
  return std::nullopt;
}

Replacement fuse_activation(Rewriter& b, const NodeRef& node) {
  const std::optional<NodeRef> product = open_product(b, node.input(0));
  const std::optional<MapFunction> function = activation_function(node);
  if (!product || !function) return std::nullopt;
  Attributes attrs = product->attrs();
  attrs.set(attr::activation, node.op_name());
  attrs.set(attr::function_floats,
            Floats{static_cast<double>(function->op), function->alpha, function->beta});
  return Scope::of(b).add(op_of(*product), product->inputs(), attrs,
                          {.name = node_of(*product).name});
}

}  // namespace

MapFunction activation_of(const Attributes& attrs, std::string_view name) {
  if (!attrs.has(name)) return {};
  const Floats& parts = attrs.floats(name);
  return {static_cast<MapOp>(parts[0]), static_cast<float>(parts[1]), static_cast<float>(parts[2])};
}

void finish_product_shape(ShapeContext& c, Dims shape) {
  if (c.has_input(Bias)) {
    require(may_equal(c.shape(Bias), {shape.back()}), "the bias {} does not fit the result {}",
            c.shape(Bias), shape);
  }
  for (const ProductInput addend : {Residual, ResultAddend}) {
    if (!c.has_input(addend)) continue;
    require(may_equal(c.shape(addend), shape), "{} cannot be added to the result {}",
            c.shape(addend), shape);
  }
  if (is_integer(c.dtype(Left))) {
    const DType unquantized = c.has_input(SumScale) ? DType::Float32 : DType::Int32;
    c.set_dtype(0, c.has_input(ResultZero) ? c.dtype(ResultZero) : unquantized);
  }
  c.set_shape(0, std::move(shape));
}

void add_epilogue_patterns(PatternSet& set) {
  set.push_back({"fuse-bias", {op::Add}, fuse_bias});
  set.push_back({"fuse-residual", {op::Add}, fuse_residual});
  set.push_back({"fuse-activation", activation_ops(), fuse_activation});
}

}  // namespace plait
