#include "formats/onnx/lift.h"

#include <algorithm>

#include "builder/scope.h"
#include "formats/onnx/domains.h"
#include "formats/onnx/lift_table.h"
#include "plait/op/check.h"

namespace plait {
namespace {

void restore_absent_inputs(VersionedNode& n) {
  for (const int64_t position : n.attrs.ints_or(kAbsentInputs, {})) {
    require(position >= 0 && position <= std::ssize(n.inputs), "it has no input {}", position);
    n.inputs.insert(n.inputs.begin() + position, Value());
  }
  n.attrs.erase(kAbsentInputs);
}

/// The op of that name, where plait's own are named with their domain as well.
const Op* find_op(std::string_view name) {
  const bool is_own = name.starts_with(std::string(kOwnDomain) + '.');
  const Op* op = registry().find(name.substr(is_own ? kOwnDomain.size() + 1 : 0));
  if (!op) return nullptr;
  // The function of a custom op is in plait's domain too, as in "plait.com.example.Swish".
  return (is_own ? !is_public_domain(op->domain) : op->domain != kOwnDomain) ? op : nullptr;
}

}  // namespace

void VersionedNode::set_input(size_t i, const Value& value) {
  if (i >= inputs.size()) inputs.resize(i + 1);
  inputs[i] = value;
}

Results add_newest(Builder& b, VersionedNode n) {
  const Op& op = registry().get(n.op);
  for (const AttributeSpec& spec : op.signature.attributes) {
    const Attribute* given = n.attrs.find(spec.name);
    if (!given) continue;
    // Files write an element type that is not set as 0.
    if (spec.kind == AttributeKind::DType && n.attrs.integer(spec.name) == 0) {
      n.attrs.erase(spec.name);
    } else if (spec.kind == AttributeKind::Float &&
               std::holds_alternative<Tensor>(data_of(*given))) {
      // ONNX's float attributes have 32 bits, so plait's own ops keep a finer one in a tensor.
      n.attrs.set(spec.name, n.attrs.tensor(spec.name).item<double>());
    }
  }
  if (n.build_bodies) n.build_bodies(b, n);
  return Scope::of(b).add(op, n.inputs, n.attrs, n.options);
}

bool can_lift(const std::string& op) {
  const auto replaces_always = [](const Lift* lift) {
    return lift->replace && lift->until == kEvery;
  };
  return find_op(op) || std::ranges::any_of(lifts_of(op), replaces_always);
}

Results add_lifted(Builder& b, VersionedNode node) {
  for (const Lift* lift : lifts_of(node.op)) {
    if (node.version >= lift->until) continue;
    if (lift->replace) return lift->replace(b, std::move(node));
    lift->edit(b, node);
  }
  node.op = find_op(node.op)->name();
  restore_absent_inputs(node);
  return add_newest(b, std::move(node));
}

}  // namespace plait
