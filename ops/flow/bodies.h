// What the ops with bodies share: inferring through a body, and gathering what it gives.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "builder/inference.h"
#include "ir/kernel_context.h"
#include "plait/op/shape_context.h"

namespace plait {

/// The facts, or the tensors, of the node's inputs in [begin, end).
std::vector<Fact> input_facts(const ShapeContext& c, int begin, int end);
std::vector<Tensor> input_tensors(const KernelContext& c, int begin, int end);
/// Makes the first of the tensors the node's outputs.
void set_outputs(KernelContext& c, std::vector<Tensor> tensors);

/// A sequence that is known to be empty says so with an empty list of elements. It has no item
/// shape, and yet does not blur that of the items which are added to it.
inline bool is_empty_sequence(const Fact& fact) {
  return fact.kind == Kind::Sequence && fact.elements && !fact.optional;
}
/// join(), for values that may be such sequences.
Fact either(const Fact& a, const Fact& b);

/// False if no value can have both types. Shapes are not compared.
bool may_agree(const Type& a, const Type& b);

/// The facts of the named body's outputs, given those of its own inputs. Throws unless these agree
/// with the body in number and type.
std::vector<Fact> body_outputs(const ShapeContext& c, AttributeName body,
                               std::vector<Fact> arguments, Faults faults);

/// The values that each iteration of a loop hands to the next: where they are among the body's
/// inputs and among its outputs.
struct Carried {
  int first_input;
  int first_output;
  int count;
};

/// What holds of the inputs and outputs of a loop's body in every iteration.
struct IterationFacts {
  std::vector<Fact> inputs;
  std::vector<Fact> outputs;
};

/// Widens the facts of the first iteration's inputs until they hold for all.
IterationFacts settle_iterations(const ShapeContext& c, std::vector<Fact> first, Carried carried);
/// The fact of the i-th carried value once the loop has ended, perhaps without having run.
Fact final_fact(const IterationFacts& facts, Carried carried, int i);

/// Collects the outputs that a loop's body gives after its carried ones.
class ScannedOutputs {
 public:
  /// `first` is the position of the first of them among the body's outputs.
  ScannedOutputs(const KernelContext& c, int first);

  int count() const { return static_cast<int>(items_.size()); }
  /// Takes them from one iteration's outputs.
  void add(std::vector<Tensor>& outputs);
  /// For a loop that never ran: finds the shapes that its first iteration would have given.
  void shape_without_running(std::vector<Fact> arguments);
  Tensor stacked(int i, int64_t axis, bool reversed);

 private:
  const KernelContext& context_;
  const Graph& body_;
  int first_;
  std::vector<std::vector<Tensor>> items_;
  std::vector<Fact> inferred_;
};

}  // namespace plait
