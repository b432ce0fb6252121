// What an op is: a signature, and the rules that give it a meaning.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "plait/attributes.h"
#include "plait/op/fact.h"

namespace plait {

class GradContext;
class KernelContext;
class Results;
class ShapeContext;
struct OpCall;
struct Pattern;

using ShapeRule = std::function<void(ShapeContext&)>;
using Kernel = std::function<void(KernelContext&)>;
using Decomposition = std::function<Results(Builder&, const OpCall&)>;
using GradientRule = std::function<void(Builder&, GradContext&)>;
/// How many outputs a node has, for an op whose outputs are variadic.
using OutputCountRule = std::function<int(const ShapeContext&)>;

enum class Trait : unsigned {
  /// The kernel sees float32 in place of narrower floats, and int64 in place of narrower integers,
  /// in inputs and outputs alike. So it needs only float, double, int64_t, uint64_t and bool.
  Widened = 1 << 0,
  /// Output 0 is the bytes of input 0, so the planner copies nothing. The kernel is copy_kernel.
  View = 1 << 1,
  /// Outputs only hold copies of elements of the inputs that have the shared type. Inference uses
  /// the kernel to follow symbolic elements through such an op.
  MovesElements = 1 << 2,
  /// Element i of the output depends only on element i of the broadcast inputs, so the output may
  /// share the buffer of any input of its own type and size.
  Elementwise = 1 << 3,
  /// Output 0 starts as a copy of input 0, whose buffer it may share. The kernel begins with
  /// copy_elements(input, output), which does nothing if it does.
  UpdatesFirstInput = 1 << 4,
  /// The kernel makes its outputs and passes them to set_output(), as it must if their sizes depend
  /// on the data or they are not plain tensors. The shape rule leaves such sizes unknown.
  MakesOutputs = 1 << 5,
  /// Each run may give another result, so the node is never folded or merged.
  Random = 1 << 6,
};

/// A primitive has a shape rule, a kernel and a gradient. A composite has a decomposition, from
/// which the three follow, though it may still give any of them itself.
class OpDef {
 public:
  virtual OpDef& shape(ShapeRule rule) = 0;
  virtual OpDef& kernel(Kernel rule) = 0;
  /// What a CUDA back end runs in place of the kernel. Its tensors are in the device's memory.
  virtual OpDef& cuda(Kernel rule) = 0;
  virtual OpDef& decompose(Decomposition rule) = 0;
  virtual OpDef& gradient(GradientRule rule) = 0;
  /// Says that the gradient is zero, and why.
  virtual OpDef& no_gradient(std::string reason) = 0;
  virtual OpDef& output_count(OutputCountRule rule) = 0;
  virtual OpDef& with(Trait trait) = 0;
  /// Only the type and shape of this input are read, so its memory may be reused earlier.
  virtual OpDef& shape_only(size_t input) = 0;

 protected:
  ~OpDef() = default;
};

/// Where ops and patterns are defined, built-in and custom alike.
class OpRegistry {
 public:
  /// Starts the definition of an op, from a signature such as
  /// "com.example.Leaky<float>(x, bias?; slope: float = 0.1) -> y".
  virtual OpDef& define(std::string_view signature) = 0;
  /// Adds a rewrite to those that an optimising Session or Trainer applies.
  virtual void add(Pattern pattern) = 0;

 protected:
  ~OpRegistry() = default;
};

/// Makes what `define` puts in the registry known to the whole process, for good. If any of it is
/// incomplete or has a name that is taken, this throws and adds nothing. Any thread may call it.
void register_ops(const std::function<void(OpRegistry&)>& define);

}  // namespace plait
