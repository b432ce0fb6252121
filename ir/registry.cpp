#include "ir/registry.h"

#include <algorithm>
#include <cctype>

#include "plait/op/check.h"

namespace plait {
namespace {

// Never destroyed: rules may belong to a plug-in or an interpreter that has gone by then.
OpTable& table() {
  static OpTable* const ops = [] {
    auto* built_in = new OpTable;
    register_built_in_ops(*built_in);
    return built_in;
  }();
  return *ops;
}

bool is_identifier(std::string_view name, std::string_view also = "") {
  return !name.empty() && std::ranges::all_of(name, [&](unsigned char letter) {
    return std::isalnum(letter) || letter == '_' || also.find(letter) != also.npos;
  });
}

void check_parameters(const Op& op, const std::vector<Parameter>& parameters) {
  for (const Parameter& parameter : parameters) {
    require(is_identifier(parameter.name), "the op {} has a malformed parameter '{}'", op.name(),
            parameter.name);
    require(!parameter.variadic || &parameter == &parameters.back(),
            "in the op {}, the variadic '{}' must come last", op.name(), parameter.name);
  }
}

void check_definition(const Op& op) {
  const std::string& name = op.name();
  const bool has_own_domain = !op.domain.empty() && op.domain != "plait" && op.domain != "ai.onnx";
  require(is_identifier(name, ".-") && has_own_domain && !name.starts_with("plait.") &&
              !name.ends_with('.'),
          "an op's name needs a domain of your own, as in 'com.example.Swish', got '{}'", name);
  check_parameters(op, op.signature.inputs);
  check_parameters(op, op.signature.outputs);
  require(!op.signature.outputs[0].optional, "the first output of the op {} cannot be optional",
          name);
  require(op.reference_kernel ? op.shape_rule || op.decomposition : bool(op.decomposition),
          "the op {} needs a shape rule and a kernel, or a decomposition", name);
  // A Trainer puts a keyed stand-in, which has no gradient, in the place of every random kernel.
  require(
      !(op.has(Trait::Random) && op.reference_kernel && op.gradient_rule),
      "the op {} has a random kernel, so it can have no gradient; make it a composite of one op "
      "that draws and one that uses the draw",
      name);
}

}  // namespace

const OpTable& registry() {
  return table();
}

void register_ops(const std::function<void(OpRegistry&)>& define) {
  register_ops(define, nullptr);
}

void register_ops(const std::function<void(OpRegistry&)>& define,
                  const std::function<bool(const Op&)>& may_replace) {
  OpTable added;
  define(added);
  for (const Op* op : added.all()) check_definition(*op);
  table().merge(added, may_replace);
}

}  // namespace plait
