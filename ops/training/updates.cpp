// The optimisers' updates, each one pass over a tensor and its state, in place.
//
// Inputs: x, its state..., gradient, rate, step, scale?, apply?. Outputs: the new x and state. The
// gradient is first multiplied by `scale`, and if `apply` is false nothing changes.
#pragma GCC optimize("O3")

#include <array>
#include <cmath>
#include <tuple>

#include "base/parallel.h"
#include "ops/op_kit.h"
#include "ops/tensor/indices.h"
#include "ops/training/families.h"
#include "ops/training/update_formulas.h"

namespace plait {
namespace {

// The inputs that follow x and its state.
enum Input { Gradient, Rate, Step, Scale, Apply };

template <class T>
struct OnNumbers {
  static T narrow(double x) { return static_cast<T>(x); }
  static double setting(double x) { return x; }
  static double pow(double base, double exponent) { return std::pow(base, exponent); }
  static double if_above(double x, double limit, double a, double b) { return x > limit ? a : b; }
  static auto sqrt(auto x) { return std::sqrt(x); }
  static T abs(T x) { return std::abs(x); }
};

struct OnValues {
  Builder& b;
  DType dtype;

  Value narrow(double x) const { return scalar(b, x, dtype); }
  Value narrow(const Value& x) const { return as_type(b, x, dtype); }
  Value setting(double x) const { return scalar(b, x, DType::Float64); }
  Value setting(const Value& x) const { return b.squeeze(as_type(b, x, DType::Float64)); }
  Value pow(double base, const Value& exponent) const { return b.pow(setting(base), exponent); }
  Value if_above(const Value& x, double limit, const auto& then, double otherwise) const {
    return b.where(b.greater(x, limit), setting(then), setting(otherwise));
  }
  Value sqrt(const Value& x) const { return b.sqrt(x); }
  Value abs(const Value& x) const { return b.abs(x); }
};

template <class Formula>
void update_shape(ShapeContext& c) {
  constexpr int n = Formula::kTensors;
  if (c.attrs().has(attr::epsilon_mode)) {
    const std::string& mode = c.attrs()[attr::epsilon_mode];
    require(mode == "onnx" || mode == "pytorch",
            "epsilon_mode must be \"onnx\" or \"pytorch\", got \"{}\"", mode);
  }
  for (int i = 0; i < n; ++i) c.set_shape(i, c.shape(0));
  for (int i = 1; i <= n + Gradient; ++i) {
    require(may_equal(c.shape(i), c.shape(0)), "input {} needs the shape of x, {}, got {}", i,
            c.shape(0), c.shape(i));
  }
  for (int i = n + Rate; i < c.input_count(); ++i) {
    if (c.has_input(i)) require_one_element(c, i, "each of rate, step, scale and apply");
  }
}

// The formula is passed by value, so that its coefficients stay in registers.
template <class Function, class T, class... Pointers>
void update_range(const Function formula, T scale, const T* gradient, int64_t begin, int64_t end,
                  Pointers... tensors) {
#pragma GCC ivdep
  for (int64_t i = begin; i < end; ++i) formula(tensors[i]..., gradient[i] * scale);
}

template <class Formula>
void update_kernel(KernelContext& c) {
  constexpr int n = Formula::kTensors;
  for (int i = 0; i < n; ++i) copy_elements(c.input(i), c.output(i));
  if (c.has_input(n + Apply) && !c.input(n + Apply).item<bool>()) return;
  const auto number = [&](Input which) {
    const Tensor& input = c.input(n + which);
    return input.dtype() == DType::Float32 ? input.item<float>() : input.item<double>();
  };
  const auto step = static_cast<double>(c.input(n + Step).item<int64_t>());
  dispatch_float(c.input(0).dtype(), [&]<class T>() {
    const auto formula = Formula::formula(OnNumbers<T>{}, c.attrs(), number(Rate), step);
    const T scale = c.has_input(n + Scale) ? number(Scale) : 1;
    const T* gradient = c.input(n + Gradient).data<T>();
    std::array<T*, n> tensors;
    for (int i = 0; i < n; ++i) tensors[i] = c.output(i).data<T>();
    parallel_for(c.output().size(), n, [&](int64_t begin, int64_t end) {
      std::apply([&](auto... each) { update_range(formula, scale, gradient, begin, end, each...); },
                 tensors);
    });
  });
}

template <class Formula>
Results decompose_update(Builder& b, const OpCall& c) {
  constexpr int n = Formula::kTensors;
  const DType dtype = c.input(0).dtype();
  const OnValues math{b, widened(dtype)};
  const auto formula = Formula::formula(math, c.attrs, math.setting(c.input(n + Rate)),
                                        math.setting(c.input(n + Step)));
  Value gradient = math.narrow(c.input(n + Gradient));
  if (c.input(n + Scale)) gradient = gradient * math.narrow(math.setting(c.input(n + Scale)));
  std::array<Value, n> tensors;
  for (int i = 0; i < n; ++i) tensors[i] = math.narrow(c.input(i));
  std::apply([&](auto&... each) { formula(each..., gradient); }, tensors);

  Results results;
  for (int i = 0; i < n; ++i) {
    const Value updated = as_type(b, tensors[i], dtype);
    const Value apply = c.input(n + Apply);
    results.push_back(apply ? b.where(b.squeeze(apply), updated, c.input(i)) : updated);
  }
  return results;
}

template <class Formula>
void define_update(OpRegistry& r, OpHandle op) {
  r.define(op)
      .shape(update_shape<Formula>)
      .kernel(update_kernel<Formula>)
      .decompose(decompose_update<Formula>)
      .with(Trait::Widened)
      .with(Trait::UpdatesFirstInput);
}

}  // namespace

void register_update_ops(OpRegistry& r) {
  define_update<SgdFormula>(r, op::SGDUpdate);
  define_update<MomentumFormula>(r, op::MomentumUpdate);
  define_update<AdamFormula>(r, op::AdamUpdate);
  define_update<AdagradFormula>(r, op::AdagradUpdate);
  define_update<RmsPropFormula>(r, op::RMSPropUpdate);
}

}  // namespace plait
