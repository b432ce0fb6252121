// Each optimiser's update of one element. A formula is written once, for any `Math`: on numbers it
// is the op's kernel, and on graph values its decomposition.
//
// formula() does in float64 what is the same for all elements, narrows the results to the element
// type, and returns a function of (x, state..., gradient) that updates x and the state. `step` is 1
// on the first update.
#pragma once

#include "plait/attributes.h"

namespace plait {

struct SgdFormula {
  static constexpr int kTensors = 1;

  template <class Math, class Setting>
  static auto formula(const Math& m, const Attributes& attrs, Setting rate, Setting) {
    const auto l2 = m.narrow(attrs[attr::norm_coefficient]);
    return [l2, r = m.narrow(rate)](auto& x, auto g) { x = x - r * (g + l2 * x); };
  }
};

struct MomentumFormula {
  static constexpr int kTensors = 2;

  template <class Math, class Setting>
  static auto formula(const Math& m, const Attributes& attrs, Setting rate, Setting step) {
    const auto l2 = m.narrow(attrs[attr::norm_coefficient]);
    const auto alpha = m.narrow(attrs[attr::alpha]);
    // The first gradient enters the velocity undampened.
    const auto beta = m.narrow(m.if_above(step, 1, attrs[attr::beta], 1.0));
    const bool nesterov = attrs[attr::nesterov];
    return [=, r = m.narrow(rate)](auto& x, auto& v, auto g) {
      g = g + l2 * x;
      v = alpha * v + beta * g;
      x = x - r * (nesterov ? g + alpha * v : v);
    };
  }
};

struct AdamFormula {
  static constexpr int kTensors = 3;

  template <class Math, class Setting>
  static auto formula(const Math& m, const Attributes& attrs, Setting rate, Setting step) {
    const double alpha = attrs[attr::alpha], beta = attrs[attr::beta];
    const Setting c1 = m.if_above(step, 0, 1.0 - m.pow(alpha, step), 1.0);
    const Setting root_c2 = m.sqrt(m.if_above(step, 0, 1.0 - m.pow(beta, step), 1.0));
    // PyTorch adds epsilon to sqrt(h / c2) and ONNX to sqrt(h), which comes to scaling it.
    const bool like_pytorch = attrs[attr::epsilon_mode] == "pytorch";
    const auto epsilon = m.narrow((like_pytorch ? root_c2 : m.setting(1)) * attrs[attr::epsilon]);
    const auto r = m.narrow(rate * root_c2 / c1);
    const auto l2 = m.narrow(attrs[attr::norm_coefficient]);
    const auto kept_before = m.narrow(1.0 - rate * attrs[attr::decoupled_weight_decay]);
    const auto kept_after = m.narrow(1 - attrs[attr::norm_coefficient_post]);
    const auto old_v = m.narrow(alpha), new_v = m.narrow(1 - alpha);
    const auto old_h = m.narrow(beta), new_h = m.narrow(1 - beta);
    return [=](auto& x, auto& v, auto& h, auto g) {
      g = g + l2 * x;
      v = old_v * v + new_v * g;
      h = old_h * h + new_h * g * g;
      x = kept_after * (kept_before * x - r * v / (m.sqrt(h) + epsilon));
    };
  }
};

struct AdagradFormula {
  static constexpr int kTensors = 2;

  template <class Math, class Setting>
  static auto formula(const Math& m, const Attributes& attrs, Setting rate, Setting step) {
    const auto r = m.narrow(rate / (1.0 + (step - 1.0) * attrs[attr::decay_factor]));
    const auto l2 = m.narrow(attrs[attr::norm_coefficient]);
    const auto epsilon = m.narrow(attrs[attr::epsilon]);
    return [=](auto& x, auto& h, auto g) {
      g = g + l2 * x;
      h = h + g * g;
      x = x - r * g / (m.sqrt(h) + epsilon);
    };
  }
};

struct RmsPropFormula {
  static constexpr int kTensors = 4;

  template <class Math, class Setting>
  static auto formula(const Math& m, const Attributes& attrs, Setting rate, Setting) {
    const double alpha = attrs[attr::alpha];
    const auto old_share = m.narrow(alpha), new_share = m.narrow(1 - alpha);
    // Unless it is centred, the mean stays zero.
    const auto mean_share = m.narrow(attrs[attr::centered] ? 1 - alpha : 0);
    const auto l2 = m.narrow(attrs[attr::norm_coefficient]);
    const auto epsilon = m.narrow(attrs[attr::epsilon]);
    const auto momentum = m.narrow(attrs[attr::momentum]);
    return [=, r = m.narrow(rate)](auto& x, auto& square, auto& mean, auto& v, auto g) {
      g = g + l2 * x;
      square = old_share * square + new_share * g * g;
      mean = old_share * mean + mean_share * g;
      // Under a steady gradient, rounding can take the variance just below zero.
      v = momentum * v + g / (m.sqrt(m.abs(square - mean * mean)) + epsilon);
      x = x - r * v;
    };
  }
};

}  // namespace plait
