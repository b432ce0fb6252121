// The optimisers' updates, and the norms that decide whether they are applied.
#include "runtime/cuda/rules.h"

namespace plait::cuda {
namespace {

using kernels::Update;

// The inputs that follow the weight and its state.
enum Input { Gradient, Rate, Step, Scale, Apply };

Update settings_of(Update::Rule rule, const Attributes& attrs) {
  const auto real = [&](const char* name) { return attrs.has(name) ? attrs.real(name) : 0; };
  const auto flag = [&](const char* name) { return attrs.has(name) && attrs.flag(name); };
  return {.rule = rule,
          .norm_coefficient = real("norm_coefficient"),
          .alpha = real("alpha"),
          .beta = real("beta"),
          .epsilon = real("epsilon"),
          .momentum = real("momentum"),
          .decay_factor = real("decay_factor"),
          .decay_before = real("decoupled_weight_decay"),
          .decay_after = real("norm_coefficient_post"),
          .nesterov = flag("nesterov"),
          .centered = flag("centered"),
          .epsilon_like_pytorch = rule == Update::Adam && attrs[attr::epsilon_mode] == "pytorch"};
}

Kernel update_kernel(Update::Rule rule) {
  return [rule](KernelContext& c) {
    Update update = settings_of(rule, c.attrs());
    const int n = update.tensor_count = c.output_count();
    for (int i = 0; i < n; ++i) {
      copy_elements(c.input(i), c.output(i));
      update.tensors[i] = array_of(c.output(i));
    }
    update.count = c.output().size();
    update.gradient = array_of(c.input(n + Gradient));
    update.rate = array_of(c.input(n + Rate));
    update.step = c.input(n + Step).data<int64_t>();
    update.scale = optional_array(c, n + Scale);
    update.apply = static_cast<const bool*>(optional_array(c, n + Apply).data);
    launch(update);
  };
}

// On the CPU a bad index ends a step before any update. Here the step runs on, so its norms are
// spoiled, and it refuses itself as it would a loss that is not finite.
void squared_norms_kernel(KernelContext& c) {
  for (int i = 0; i < c.input_count(); ++i) {
    const Tensor& x = c.input(i);
    Tensor norm = Tensor::borrow_cuda(DType::Float64, {1}, address(c.output(), i));
    reduce(kernels::Combine::SumOfSquares, x.reshaped({x.size()}), {1}, norm);
  }
  launch(kernels::Spoil{Queue::current()->fault(), c.output().data<double>()});
}

}  // namespace

void add_updates(Rules& rules) {
  rules.add(op::SGDUpdate, update_kernel(Update::Sgd));
  rules.add(op::MomentumUpdate, update_kernel(Update::Momentum));
  rules.add(op::AdamUpdate, update_kernel(Update::Adam));
  rules.add(op::AdagradUpdate, update_kernel(Update::Adagrad));
  rules.add(op::RMSPropUpdate, update_kernel(Update::RmsProp));
  rules.add(op::SquaredNorms, squared_norms_kernel);
}

}  // namespace plait::cuda
