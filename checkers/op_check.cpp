#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <random>

#include "autodiff/rules.h"
#include "builder/scope.h"
#include "ir/convert.h"
#include "ir/dims.h"
#include "ir/kernel_context.h"
#include "plait/check_op.h"
#include "plait/gradients.h"
#include "plait/session.h"

namespace plait {
namespace {

using Tensors = std::vector<Tensor>;

std::string input_name(size_t position) {
  return message("input {}", position);
}

bool is_plain(const Tensor& tensor) {
  return tensor.kind() == Kind::Tensor && tensor.dtype() != DType::String;
}

double default_tolerance(DType dtype) {
  if (dtype == DType::Float64) return 1e-9;
  return dtype == DType::Float32 ? 1e-4 : 2e-2;
}

// The first element that differs, in words; empty if none does.
std::string difference(const Tensor& got, const Tensor& wanted, std::optional<double> given) {
  if (got.kind() != wanted.kind() || got.shape() != wanted.shape()) {
    return message("it is {}, not {}", got, wanted);
  }
  if (got.kind() == Kind::None) return "";
  if (got.kind() != Kind::Tensor) {
    if (got.items().size() != wanted.items().size()) return "it has another number of items";
    for (size_t i = 0; i < got.items().size(); ++i) {
      const std::string found = difference(got.items()[i], wanted.items()[i], given);
      if (!found.empty()) return message("in item {}, {}", i, found);
    }
    return "";
  }
  if (!is_float(got.dtype())) {
    // A reference may give whole numbers as floats, whose fractions must not be cut off.
    const DType common = is_float(wanted.dtype()) ? wanted.dtype() : got.dtype();
    return identical(got.astype(common), wanted.astype(common)) ? "" : "its elements differ";
  }
  const double tolerance = given.value_or(default_tolerance(got.dtype()));
  const Floats a = to_floats(got), b = to_floats(wanted);
  for (size_t i = 0; i < a.size(); ++i) {
    const bool close =
        std::isfinite(b[i]) && std::abs(a[i] - b[i]) <= tolerance * (1 + std::abs(b[i]));
    if (close || a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
    return message("element {} is {}, not {}", i, a[i], b[i]);
  }
  return "";
}

// An output between two margins, all three filled with one byte.
class GuardedOutput {
 public:
  GuardedOutput(const Type& type, uint8_t filling)
      : tensor(Tensor::borrow(type.dtype, to_shape(*type.shape), nullptr)),
        margin_((tensor.bytes() / kPage + 16) * kPage),
        memory_(Tensor::uninitialized(DType::UInt8, {int64_t(2 * margin_ + tensor.bytes())})),
        filling_(filling) {
    std::memset(memory_.raw(), filling, memory_.bytes());
    tensor = Tensor::borrow(type.dtype, tensor.shape(), memory_.data<uint8_t>() + margin_);
  }

  bool margins_are_intact() const {
    const std::span<const uint8_t> bytes = memory_.values<uint8_t>();
    return untouched(bytes.first(margin_)) && untouched(bytes.last(margin_));
  }
  bool element_is_untouched(int64_t i) const {
    const size_t size = size_of(tensor.dtype());
    return untouched(memory_.values<uint8_t>().subspan(margin_ + i * size, size));
  }

  Tensor tensor;

 private:
  static constexpr size_t kPage = 4096;

  bool untouched(std::span<const uint8_t> bytes) const {
    return std::ranges::all_of(bytes, [&](uint8_t byte) { return byte == filling_; });
  }

  size_t margin_;
  Tensor memory_;
  uint8_t filling_;
};

class OpChecker {
 public:
  OpChecker(const Op& op, const Tensors& inputs, const OpCheckOptions& options)
      : op_(op), inputs_(inputs), options_(options) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].kind() != Kind::None) feeds_.set(input_name(i), inputs[i]);
    }
  }

  Strings run() const {
    Strings checks{"shape"};
    Builder b;
    const Results node = add_node(b, declare_inputs(b));
    if (op_.reference_kernel) check_memory(*producer(node[0]));
    const Tensors results = results_of(b, node, /*optimize=*/false);
    check_symbolic_shapes(results);
    if (options_.reference) {
      compare(results, options_.reference(inputs_), "the reference");
      checks.emplace_back("reference");
    }
    // Two runs of a random op may agree by chance, so their agreeing says nothing of a third.
    const bool draws = op_.has(Trait::Random);
    require(draws || same_results(results, results_of(b, node, /*optimize=*/false)),
            "two runs differ, but the op is not marked as random");
    if (op_.reference_kernel && op_.decomposition && !draws) {
      Results parts = op_.decomposition(b, producer(node[0])->call());
      parts.resize(node.size());
      compare(results, results_of(b, parts, /*optimize=*/false), "the decomposition");
      checks.emplace_back("decomposition");
    }
    if (!draws) {
      compare(results, results_of(b, node, /*optimize=*/true), "an optimising Session");
      checks.emplace_back("optimized");
    }
    if (check_gradient(results)) checks.emplace_back("gradient");
    return checks;
  }

 private:
  // Given a table, each size becomes a symbol, which is entered there.
  std::vector<Value> declare_inputs(Builder& b, std::map<std::string, Dim>* sizes = nullptr) const {
    std::vector<Value> values(inputs_.size());
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (inputs_[i].kind() == Kind::None) continue;
      Type type = type_of(inputs_[i]);
      for (int axis = 0; sizes && axis < inputs_[i].rank() && type.shape; ++axis) {
        const std::string symbol = message("input{}_axis{}", i, axis);
        sizes->emplace(symbol, std::exchange((*type.shape)[axis], symbol));
      }
      values[i] = b.input(input_name(i), type);
    }
    return values;
  }

  Results add_node(Builder& b, const std::vector<Value>& inputs) const {
    return Scope::of(b).add(op_, inputs, options_.attributes, {.outputs = options_.outputs});
  }

  Tensors results_of(const Builder& b, const Results& values, bool optimize) const {
    Graph graph = Scope::of(b).graph;
    for (const Value& value : values) {
      graph.outputs.push_back({message("output {}", graph.outputs.size()), Scope::id_of(value)});
      graph.names.emplace(graph.outputs.back().name, Scope::id_of(value));
    }
    const Session session(model_of(std::move(graph)), {.optimize = optimize});
    Tensors results;
    for (const auto& [name, tensor] : session.run(feeds_)) results.push_back(tensor);
    return results;
  }

  bool same_results(const Tensors& a, const Tensors& b) const {
    return std::ranges::equal(a, b, [&](const Tensor& x, const Tensor& y) {
      return difference(x, y, options_.tolerance).empty();
    });
  }

  void compare(const Tensors& got, const Tensors& wanted, std::string_view source) const {
    require(got.size() == wanted.size(), "it has {} outputs, but {} gives {}", got.size(), source,
            wanted.size());
    for (size_t i = 0; i < got.size(); ++i) {
      const std::string found = difference(got[i], wanted[i], options_.tolerance);
      require(found.empty(), "output {} differs from that of {}: {}", i, source, found);
    }
  }

  std::vector<GuardedOutput> run_guarded(const NodeRef& node, const std::vector<Fact>& facts,
                                         uint8_t filling) const {
    Tensors copies;
    for (const Tensor& input : inputs_) copies.push_back(is_plain(input) ? input.clone() : input);
    std::vector<const Tensor*> arguments;
    for (int i = 0; i < node.input_count(); ++i) {
      arguments.push_back(node.input(i) ? &copies[i] : nullptr);
    }
    std::vector<GuardedOutput> outputs;
    for (const Fact& fact : facts) outputs.emplace_back(fact, filling);
    std::vector<Tensor*> targets;
    for (GuardedOutput& output : outputs) targets.push_back(&output.tensor);
    KernelCall context(node.attrs(), arguments, 0, targets, nullptr);
    if (std::ranges::any_of(targets, &Tensor::size)) run_reference(op_, context);
    for (size_t i = 0; i < copies.size(); ++i) {
      require(!is_plain(copies[i]) || identical(copies[i], inputs_[i]),
              "the kernel writes to input {}", i);
    }
    return outputs;
  }

  // A kernel is handed outputs of the inferred shapes, so a disagreement shows in what it writes.
  void check_memory(const NodeRef& node) const {
    if (op_.has(Trait::MakesOutputs) || op_.has_bodies()) return;
    std::vector<Fact> facts;
    for (const Value& output : node.outputs()) facts.push_back(fact_of(output));
    if (!std::ranges::all_of(facts, &Fact::has_static_shape)) facts = facts_given_values(node);
    const auto plain = [](const Fact& f) {
      return f.has_static_shape() && f.dtype != DType::String;
    };
    if (!std::ranges::all_of(facts, plain)) return;

    const auto first = run_guarded(node, facts, 0x5A), second = run_guarded(node, facts, 0x3C);
    for (size_t i = 0; i < facts.size(); ++i) {
      require(first[i].margins_are_intact() && second[i].margins_are_intact(),
              "the kernel writes outside output {}, which the shape rule says is {}", i,
              first[i].tensor);
      for (int64_t k = 0; k < first[i].tensor.size(); ++k) {
        require(
            !first[i].element_is_untouched(k) || !second[i].element_is_untouched(k),
            "the kernel does not write element {} of output {}, which the shape rule says is {}", k,
            i, first[i].tensor);
      }
    }
  }

  std::vector<Fact> facts_given_values(const NodeRef& node) const {
    std::vector<Fact> known(node.input_count());
    std::vector<const Fact*> pointers(known.size());
    for (size_t i = 0; i < known.size(); ++i) {
      if (!node.input(i)) continue;
      known[i] = fact_of(inputs_[i]);
      pointers[i] = &known[i];
    }
    // Without a kernel in the way, inference cannot run the one that is under suspicion.
    Op rule_alone = op_;
    rule_alone.reference_kernel = nullptr;
    Node stand_in = node_of(node);
    stand_in.op = &rule_alone;
    return infer(stand_in, pointers);
  }

  void check_symbolic_shapes(const Tensors& results) const {
    Builder b;
    std::map<std::string, Dim> sizes;
    Results node;
    try {
      node = add_node(b, declare_inputs(b, &sizes));
    } catch (const Error& error) {
      fail("it cannot be added to a graph whose sizes are symbolic: {}", error.what());
    }
    const auto size_of_symbol = [&](const std::string& symbol) {
      return sizes.contains(symbol) ? sizes.at(symbol) : Dim::unknown();
    };
    for (size_t i = 0; i < results.size(); ++i) {
      const Type& inferred = node[i].type();
      if (results[i].kind() != Kind::Tensor || !inferred.shape) continue;
      Dims shape;
      for (const Dim& dim : *inferred.shape) shape.push_back(substitute(dim, size_of_symbol));
      require(may_equal(shape, to_dims(results[i].shape())),
              "from symbolic sizes output {} is inferred to be {}, or here {}, but it is {}", i,
              inferred, shape, results[i]);
    }
  }

  // A random weighting of all float outputs, so that no two faults cancel. Empty if there are none.
  static Value loss_of(Builder& b, const Results& outputs, const Tensors& results) {
    std::mt19937 generator(0);
    std::uniform_real_distribution<double> weight(0.5, 1.5);
    Value loss;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!is_plain(results[i]) || !is_float(results[i].dtype())) continue;
      Floats weights(results[i].size());
      std::ranges::generate(weights, [&] { return weight(generator); });
      const Value terms = b.cast(outputs[i], DType::Float64) * Tensor(results[i].shape(), weights);
      const Value sum = b.reduce_sum(terms, {}, {.keepdims = false});
      loss = loss ? loss + sum : sum;
    }
    return loss;
  }

  // For an op that does not take float64, in which check_gradients would work.
  NamedTensors coarse_differences(const Model& model, const Strings& names) const {
    const Session session(model, {.optimize = false});
    NamedTensors gradients;
    for (const std::string& name : names) {
      const Tensor& original = feeds_[name];
      const double step = std::cbrt(default_tolerance(original.dtype())) / 8;
      Floats point = to_floats(original), slopes;
      NamedTensors feeds = feeds_;
      for (size_t i = 0; i < point.size(); ++i) {
        const auto probe = [&](double at) {
          const double was = std::exchange(point[i], at);
          feeds.set(name, Tensor(original.shape(), point).astype(original.dtype()));
          point[i] = was;
          return std::pair(to_floats(feeds[name])[i], session.run(feeds)["loss"].item<double>());
        };
        const double reach = step * std::max(1.0, std::abs(point[i]));
        const auto [low, at_low] = probe(point[i] - reach);
        const auto [high, at_high] = probe(point[i] + reach);
        slopes.push_back((at_high - at_low) / (high - low));
      }
      gradients.set(name, Tensor(original.shape(), slopes));
    }
    return gradients;
  }

  bool check_gradient(const Tensors& results) const {
    Builder b;
    const Value loss = loss_of(b, add_node(b, declare_inputs(b)), results);
    Strings names;
    bool takes_float64 = true;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const Tensor& input = inputs_[i];
      if (!is_plain(input) || !is_float(input.dtype()) || op_.reads_only_shape_of(i)) continue;
      names.push_back(input_name(i));
      takes_float64 &=
          op_.signature.input(i).types.value_or(op_.signature.shared).allows(DType::Float64);
    }
    if (!loss || names.empty() || !has_gradient(op_)) return false;
    b.output("loss", loss);
    GradientCheckOptions options;
    if (!takes_float64)
      options = {.reference = coarse_differences(b.build(), names), .tolerance = 2e-2};
    check_gradients(b.build(), feeds_, "loss", names, options);
    return true;
  }

  const Op& op_;
  const Tensors& inputs_;
  const OpCheckOptions& options_;
  NamedTensors feeds_;
};

}  // namespace

Strings check_op(const std::string& op, const std::vector<Tensor>& inputs,
                 const OpCheckOptions& options) {
  const Op& definition = registry().get(op);
  try {
    return OpChecker(definition, inputs, options).run();
  } catch (const Error& error) {
    fail("{} fails its check: {}", op, error.what());
  }
}

}  // namespace plait
