#include "runtime/cuda/cuda_backend.h"

#include <algorithm>

#include "builder/scope.h"
#include "ir/convert.h"
#include "patterns/patterns.h"
#include "runtime/cuda/nccl_link.h"
#include "runtime/cuda/rules.h"

namespace plait::cuda {
namespace {

// A custom op's kernel, on the wide types that Trait::Widened promises it.
void run_widened(const Op& op, KernelContext& c) {
  std::vector<Tensor> inputs(c.input_count()), outputs(c.output_count());
  std::vector<const Tensor*> input_pointers(inputs.size());
  std::vector<Tensor*> output_pointers;
  for (int i = 0; i < c.input_count(); ++i) {
    if (!c.has_input(i)) continue;
    const DType wide = widened(c.input(i).dtype());
    inputs[i] = op.reads_only_shape_of(i) ? Tensor::borrow(wide, c.input(i).shape(), nullptr)
                                          : cast(c.input(i), wide);
    input_pointers[i] = &inputs[i];
  }
  for (int i = 0; i < c.output_count(); ++i) {
    const DType wide = widened(c.output(i).dtype());
    outputs[i] = wide == c.output(i).dtype() ? c.output(i) : temporary(wide, c.output(i).shape());
    output_pointers.push_back(&outputs[i]);
  }
  KernelCall wide(c.attrs(), input_pointers, 0, output_pointers, host_if_any(c));
  op.cuda_kernel(wide);
  for (int i = 0; i < c.output_count(); ++i) {
    if (op.has(Trait::MakesOutputs)) {
      c.set_output(i, outputs[i].astype(c.output(i).dtype()));
    } else if (outputs[i].dtype() != c.output(i).dtype()) {
      cast_into(outputs[i], c.output(i));
    }
  }
}

class CudaBackend final : public DeviceBackend {
 public:
  CudaBackend(const Rules& rules, const SessionOptions& options)
      : rules_(rules), optimizes_(options.optimize), disabled_(options.disabled_patterns) {}

  Graph lower(Graph graph) const override {
    PatternSet patterns = optimizes_ ? simplifying_patterns() : PatternSet();
    if (optimizes_) patterns.insert(patterns.end(), rules_.fusions.begin(), rules_.fusions.end());
    patterns.insert(patterns.end(), rules_.preparations.begin(), rules_.preparations.end());
    patterns.push_back(decomposing_pattern([&](const NodeRef& node) {
      if (support(node) || node.is(op::DimValues)) return false;
      return !op_of(node).reference_kernel || fits_device(node);
    }));
    if (!optimizes_)
      return rewrite(std::move(graph), patterns, {std::string(kCommonSubexpressions)});
    graph = simplify(std::exchange(graph, {}), disabled_);
    graph = rewrite(std::exchange(graph, {}), patterns, disabled_);
    graph = rewrite(std::exchange(graph, {}), rules_.adaptations, disabled_);
    return rewrite(std::exchange(graph, {}), rules_.closing, disabled_);
  }

  std::optional<DeviceSupport> support(const NodeRef& node) const override {
    if (!fits_device(node)) return std::nullopt;
    if (op_of(node).cuda_kernel) {
      // What a custom kernel does on the host would be missing from a replay. A Trainer puts a key
      // in front of a random op's inputs.
      const bool is_keyed = node.op_name().starts_with("Keyed") && op_of(node).domain == "plait";
      return DeviceSupport{.host_inputs = is_keyed ? 1U : 0U, .recordable = false};
    }
    const KernelRule* rule = rules_.find(node);
    return rule ? std::optional(rule->support) : std::nullopt;
  }

  Kernel kernel(const NodeRef& node, std::vector<bool>& absorbed) const override {
    const Op& op = op_of(node);
    if (!op.cuda_kernel) return rules_.find(node)->make(node, absorbed);
    if (!op.has(Trait::Widened)) return op.cuda_kernel;
    return [&op](KernelContext& c) { run_widened(op, c); };
  }

  bool has_kernel(const Op& op) const override {
    return op.cuda_kernel || std::ranges::count(rules_.kernels, op.name(), &KernelRule::op);
  }
  void require_device() const override { cuda::require_device(); }
  Tensor upload(const Tensor& tensor) const override { return cuda::upload(tensor); }
  std::unique_ptr<DeviceQueue> make_queue() const override {
    cuda::require_device();
    return std::make_unique<Queue>();
  }
  std::unique_ptr<distributed::Link> make_link(distributed::Job& job) const override {
    return make_nccl_link(job);
  }

 private:
  const Rules& rules_;
  bool optimizes_;
  Strings disabled_;
};

}  // namespace

Rules make_rules(Precision precision) {
  const bool tf32 = precision != Precision::Float32;
  Rules rules;
  add_elementwise(rules);
  add_movement(rules);
  add_reductions(rules);
  add_ordering(rules);
  add_matmul(rules, tf32);
  add_convolution(rules, tf32);
  if (tf32) add_fused_convolution(rules);
  add_attention(rules, precision);
  add_quantized_products(rules, tf32);
  add_pooling(rules);
  add_normalization(rules);
  add_batch_norm(rules);
  add_signals(rules);
  add_ctc(rules);
  add_random(rules);
  add_updates(rules);
  if (precision == Precision::BFloat16) add_narrowing(rules);
  return rules;
}

std::shared_ptr<const Backend> make_backend(const Rules& rules, const SessionOptions& options) {
  return std::make_shared<CudaBackend>(rules, options);
}

}  // namespace plait::cuda
