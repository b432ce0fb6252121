// Comparing the fast path's results with the reference's, and finding where they part.
#pragma once

#include "ir/graph.h"
#include "plait/session.h"

namespace plait::cli {

/// The largest difference, as a share of the largest finite expected magnitude. It is infinite if
/// types, shapes, strings, or the places of NaNs and infinities differ.
double relative_error(const Tensor& actual, const Tensor& expected);
/// What rounding may explain in a result of the type. Zero unless it is a float.
double default_tolerance(DType dtype);

struct Comparison {
  std::string name;
  double error;
  double tolerance;

  bool differs() const { return error > tolerance; }
};

class Comparer {
 public:
  /// Without a tolerance, each type has its default.
  Comparer(const Model& model, NamedTensors feeds, SessionOptions options,
           std::optional<double> tolerance);

  /// Runs both paths for the named values; by default, for the model's outputs.
  std::vector<Comparison> compare(const Strings& names = {}) const;

  /// Given a value that differs, finds a node whose output differs although its inputs agree.
  std::pair<const Node*, Comparison> first_difference(Comparison symptom) const;

 private:
  /// It has a name for every value.
  Model model_;
  NamedTensors feeds_;
  SessionOptions options_;
  std::optional<double> tolerance_;
};

}  // namespace plait::cli
