#include "ir/op_definition.h"

#include "plait/op/check.h"

namespace plait {

Op::Op(std::string_view signature_text) : signature(parse_signature(signature_text)) {
  const size_t dot = name().rfind('.');
  domain = dot == std::string::npos ? "plait" : name().substr(0, dot);
}

Op& Op::shape(ShapeRule rule) {
  shape_rule = std::move(rule);
  return *this;
}

Op& Op::kernel(Kernel rule) {
  reference_kernel = std::move(rule);
  return *this;
}

Op& Op::cuda(Kernel rule) {
  cuda_kernel = std::move(rule);
  return *this;
}

Op& Op::decompose(Decomposition rule) {
  decomposition = std::move(rule);
  return *this;
}

Op& Op::gradient(GradientRule rule) {
  gradient_rule = std::move(rule);
  return *this;
}

Op& Op::no_gradient(std::string reason) {
  no_gradient_reason = std::move(reason);
  return *this;
}

Op& Op::bodies(BodyRule rule) {
  body_rule = std::move(rule);
  return *this;
}

Op& Op::output_count(OutputCountRule rule) {
  output_count_rule = std::move(rule);
  return *this;
}

Op& Op::with(Trait trait) {
  traits |= static_cast<unsigned>(trait);
  return *this;
}

Op& Op::shape_only(size_t input) {
  require(input < 64, "only the first 64 inputs of {} can be shape_only, got {}", name(), input);
  shape_only_inputs |= uint64_t{1} << input;
  return *this;
}

Op::Op() = default;
Op::Op(const Op&) = default;
Op::Op(Op&&) noexcept = default;
Op& Op::operator=(const Op&) = default;
Op& Op::operator=(Op&&) noexcept = default;
Op::~Op() = default;

}  // namespace plait
