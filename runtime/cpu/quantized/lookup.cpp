// cpu.Lookup: whatever leads element by element from one tensor of bytes to another is a table of
// 256 entries. That covers activations, gates such as x * Sigmoid(x), and changes of scale.
#include <algorithm>
#include <array>

#include "base/parallel.h"
#include "builder/scope.h"
#include "patterns/fusion/translation.h"
#include "patterns/matching.h"
#include "runtime/cpu/elementwise/quantization.h"
#include "runtime/cpu/elementwise/tile_program.h"
#include "runtime/cpu/quantized/rules.h"
#include "runtime/cpu/simd/bytes.h"
#include "runtime/cpu/simd/map.h"
#include "runtime/cpu/simd/quantize.h"

namespace plait::cpu {
namespace {

constexpr int kCodes = 256;
using Codes = std::array<uint8_t, kCodes>;
using Numbers = std::array<float, kCodes>;

constexpr Codes kAllCodes = [] {
  Codes codes{};
  for (int i = 0; i < kCodes; ++i) codes[i] = static_cast<uint8_t>(i);
  return codes;
}();

void lookup_shape(ShapeContext& c) {
  c.set_dtype(0, c.attrs()[attr::table].dtype());
  c.set_shape(0, c.shape(0));
}

const Op& lookup_op() {
  static const Op op = Op(op::cpu::Lookup).shape(lookup_shape).with(Trait::Elementwise);
  return op;
}

void lookup_kernel(KernelContext& c) {
  constexpr int64_t kPiece = 64;
  const uint8_t *table = bytes_of(c.attrs()[attr::table]), *x = bytes_of(c.input(0));
  auto* y = static_cast<uint8_t*>(c.output().raw());
  const int64_t size = c.output().size();
  parallel_for((size + kPiece - 1) / kPiece, kPiece / 2, [&](int64_t begin, int64_t end) {
    const int64_t start = begin * kPiece;
    simd::look_up(table, x + start, y + start, 1, 0, std::min(end * kPiece, size) - start);
  });
}

// Computes values for each code of the one tensor of bytes that they come from.
class Tabulator {
 public:
  /// Nothing, unless that is all that the value depends on.
  std::optional<Numbers> numbers(const Value& value) {
    Numbers result;
    if (const std::optional<double> number = known_scalar(value)) {
      result.fill(static_cast<float>(*number));
      return result;
    }
    const std::optional<NodeRef> node = producer(value);
    if (!node || --visits_left_ < 0) return std::nullopt;
    if (!node->is(op::DequantizeLinear)) return computed(*node);
    const std::optional<Quantization> q = known_quantization(*node);
    const std::optional<Codes> x = q ? codes(node->input(0)) : std::nullopt;
    if (!x) return std::nullopt;
    simd::dequantize(x->data(), sign_flip(node->input(0).dtype()), q->scale, q->zero, result.data(),
                     kCodes);
    return result;
  }

  const Value& source() const { return source_; }

 private:
  std::optional<Codes> codes(Value value) {
    Codes result = kAllCodes;
    if (const std::optional<NodeRef> lookup = producer(value, op::cpu::Lookup)) {
      std::copy_n(bytes_of(lookup->attrs()[attr::table]), kCodes, result.begin());
      value = lookup->input(0);
    }
    if (!source_) source_ = value;
    return value == source_ ? std::optional(result) : std::nullopt;
  }

  std::optional<Numbers> computed(const NodeRef& node) {
    const std::optional<MapProgram> program = translate(node);
    if (!program || !fits_tiles(*program)) return std::nullopt;
    std::vector<Numbers> registers(program->length());
    for (int k = 0; k < program->length(); ++k) {
      const MapInstruction& instruction = program->code()[k];
      const auto [first, second, third] = instruction.operands;
      if (instruction.op == MapOp::Constant) {
        registers[k].fill(number_of(instruction));
      } else if (instruction.op == MapOp::Input) {
        const std::optional<Numbers> input = numbers(node.input(first));
        if (!input) return std::nullopt;
        registers[k] = *input;
      } else {
        const simd::MapOperand operands[] = {
            {registers[first].data()}, {registers[second].data()}, {registers[third].data()}};
        simd::map(instruction.function(), operands, registers[k].data(), kCodes);
      }
    }
    return registers.back();
  }

  Value source_;
  int visits_left_ = 64;
};

Replacement tabulate(Rewriter& b, const NodeRef& quantize) {
  const std::optional<Quantization> q = known_quantization(quantize);
  Tabulator tabulator;
  const std::optional<Numbers> numbers = q ? tabulator.numbers(quantize.input(0)) : std::nullopt;
  const Value x = tabulator.source(), y = quantize.output();
  if (!numbers || !x || x.rank() != y.rank()) return std::nullopt;
  Tensor table(y.dtype(), {kCodes});
  auto* entries = static_cast<uint8_t*>(table.raw());
  simd::quantize(numbers->data(), q->scale, q->zero, sign_flip(y.dtype()), entries, kCodes);
  if (x.dtype() == y.dtype() && std::equal(kAllCodes.begin(), kAllCodes.end(), entries)) return x;
  return Scope::of(b).add(lookup_op(), {x}, Attributes().set(attr::table, table));
}

}  // namespace

void add_lookups(Rules& rules) {
  rules.fusions.push_back({"tabulate", {op::QuantizeLinear}, tabulate});
  rules.add(op::cpu::Lookup, lookup_kernel);
}

}  // namespace plait::cpu
