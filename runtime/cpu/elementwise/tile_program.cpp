#include "runtime/cpu/elementwise/tile_program.h"

#include <algorithm>
#include <bit>

#include "base/parallel.h"
#include "ir/axes.h"
#include "ops/tensor/broadcasting.h"
#include "runtime/cpu/elementwise/quantization.h"
#include "runtime/cpu/rules.h"
#include "runtime/cpu/simd/map.h"

namespace plait::cpu {
namespace {

constexpr int64_t kTile = 256;
// So many tiles fit the first-level cache.
constexpr int kMaxRegisters = 24;

// An input that repeats with a period of at most this is spelled out once, for all tiles to read.
constexpr int64_t kLongestPeriod = 16 << 10;

// How to read an input that is neither whole nor one number.
struct Broadcast {
  StridedWalk walk;
  /// Zero unless it is spelled out, in which case `start` is its place in scratch memory.
  int64_t period = 0, start = 0;
};

struct Broadcasts {
  explicit Broadcasts(const KernelContext& c) : inputs(c.input_count()) {
    const Tensor& output = c.output();
    for (int i = 0; i < c.input_count(); ++i) {
      const Tensor& input = c.input(i);
      if (input.size() == 1 || input.size() == output.size()) continue;
      Broadcast& broadcast = inputs[i].emplace(StridedWalk::broadcasting(output.shape(), {&input}));
      const auto first =
          std::ranges::find_if(input.shape(), [](int64_t size) { return size != 1; });
      const int64_t period = product(std::span(output.shape()).last(input.shape().end() - first));
      if (period > kLongestPeriod || 2 * (period + kTile) > output.size()) continue;
      broadcast.period = period;
      broadcast.start = std::exchange(scratch_floats, scratch_floats + period + kTile);
    }
  }

  std::vector<std::optional<Broadcast>> inputs;
  int64_t scratch_floats = 0;
};

// An input, and what it stands for if it is bytes.
struct Source {
  Source(const KernelContext& c, std::span<const Quantization> quantizations, int i)
      : tensor(c.input(i)),
        quantization(quantizations.empty() ? Quantization() : quantizations[i]) {}

  const Tensor& tensor;
  Quantization quantization;
};

// The input's elements from `offset` on, as floats: where they lie, or else in `spare`.
const float* read_run(const Source& input, int64_t offset, int64_t count, float* spare) {
  const auto& [x, q] = input;
  if (x.dtype() == DType::Float32) return x.data<float>() + offset;
  if (x.dtype() == DType::Bool) {
    simd::bools_to_floats(x.data<bool>() + offset, spare, count);
  } else {
    simd::dequantize(bytes_of(x) + offset, sign_flip(x.dtype()), q.scale, q.zero, spare, count);
  }
  return spare;
}

simd::MapOperand repeat_one(const Source& input, int64_t offset, float* tile) {
  std::fill_n(tile, simd::kMaxLanes, *read_run(input, offset, 1, tile));
  return {tile, true};
}

simd::MapOperand gather_tile(const Source& input, const StridedWalk& walk, int64_t begin,
                             int64_t count, float* tile) {
  simd::MapOperand operand{tile};
  walk.over(begin, begin + count, [&](const StridedWalk::Run& run) {
    float* target = tile + (run.position - begin);
    const bool repeats = run.steps[0] == 0;
    if (run.count == count) {
      operand = repeats ? repeat_one(input, run.offsets[0], tile)
                        : simd::MapOperand{read_run(input, run.offsets[0], count, tile)};
    } else if (repeats) {
      std::fill_n(target, run.count, *read_run(input, run.offsets[0], 1, target));
    } else if (const float* source = read_run(input, run.offsets[0], run.count, target);
               source != target) {
      std::copy_n(source, run.count, target);
    }
  });
  return operand;
}

// One period, and a tile more, so that a tile may start anywhere in it.
void spell_out(const Source& input, const Broadcast& broadcast, float* target) {
  // That is longer than any one run, so all of it is copied.
  gather_tile(input, broadcast.walk, 0, broadcast.period + kTile, target);
}

simd::MapOperand read_tile(const Source& input, const std::optional<Broadcast>& broadcast,
                           const float* scratch, int64_t start, int64_t count, float* tile) {
  if (!broadcast) return {read_run(input, start, count, tile)};
  if (broadcast->period) return {scratch + broadcast->start + start % broadcast->period};
  return gather_tile(input, broadcast->walk, start, count, tile);
}

void run_tiles(const MapProgram& program, std::span<const Quantization> quantizations,
               const KernelContext& c, const Broadcasts& broadcasts, const float* scratch,
               int64_t begin, int64_t end) {
  alignas(64) float tiles[kMaxRegisters][kTile];
  simd::MapOperand registers[kMaxRegisters];
  // The instructions that have work in each tile; the others give one number for all.
  int varying[kMaxRegisters], varying_count = 0;
  const std::vector<MapInstruction>& code = program.code();
  for (int k = 0; k < program.length(); ++k) {
    if (code[k].op == MapOp::Constant) {
      std::fill_n(tiles[k], simd::kMaxLanes, number_of(code[k]));
      registers[k] = {tiles[k], true};
    } else if (code[k].op == MapOp::Input && c.input(code[k].operands[0]).size() == 1) {
      registers[k] = repeat_one({c, quantizations, code[k].operands[0]}, 0, tiles[k]);
    } else {
      varying[varying_count++] = k;
    }
  }
  Tensor& output = c.output();
  const bool gives_floats = output.dtype() == DType::Float32;
  const int last = program.length() - 1;
  for (int64_t start = begin; start < end; start += kTile) {
    const int64_t count = std::min(kTile, end - start);
    for (const int k : std::span(varying, varying_count)) {
      const auto [first, second, third] = code[k].operands;
      if (code[k].op == MapOp::Input) {
        registers[k] = read_tile({c, quantizations, first}, broadcasts.inputs[first], scratch,
                                 start, count, tiles[k]);
        continue;
      }
      const simd::MapOperand operands[] = {registers[first], registers[second], registers[third]};
      float* result = gives_floats && k == last ? output.data<float>() + start : tiles[k];
      simd::map(code[k].function(), operands, result, count);
      registers[k] = {result};
    }
    if (output.dtype() == DType::Bool) {
      simd::floats_to_bools(tiles[last], output.data<bool>() + start, count);
    } else if (!gives_floats) {
      const Quantization& q = quantizations.back();
      simd::quantize(tiles[last], q.scale, q.zero, sign_flip(output.dtype()),
                     static_cast<uint8_t*>(output.raw()) + start, count);
    }
  }
}

}  // namespace

float number_of(const MapInstruction& constant) {
  const auto bits = static_cast<uint32_t>(constant.bits);
  return constant.dtype == DType::Bool ? static_cast<float>(bits != 0) : std::bit_cast<float>(bits);
}

bool fits_tiles(const MapProgram& program) {
  const auto fits = [](const MapInstruction& instruction) {
    const bool is_float = instruction.dtype == DType::Float32;
    if (!is_float && (instruction.dtype != DType::Bool || instruction.op == MapOp::Cast))
      return false;
    return operand_count(instruction.op) == 0 || simd::can_map(instruction.op);
  };
  return program.length() <= kMaxRegisters && std::ranges::all_of(program.code(), fits);
}

Kernel tile_kernel(MapProgram program, std::vector<Quantization> quantizations) {
  const int64_t cost = kTile * (program.computation_count() + 1) / 2;
  return [cost, program = std::move(program),
          quantizations = std::move(quantizations)](KernelContext& c) {
    const auto& broadcasts = state_for_shapes<Broadcasts>(c, [&] { return Broadcasts(c); });
    auto* scratch =
        static_cast<float*>(host_of(c).scratch(broadcasts.scratch_floats * sizeof(float)));
    for (int i = 0; i < c.input_count(); ++i) {
      const std::optional<Broadcast>& broadcast = broadcasts.inputs[i];
      if (broadcast && broadcast->period)
        spell_out({c, quantizations, i}, *broadcast, scratch + broadcast->start);
    }
    const int64_t size = c.output().size();
    parallel_for(pieces_for(size, kTile), cost, [&](int64_t begin, int64_t end) {
      run_tiles(program, quantizations, c, broadcasts, scratch, begin * kTile,
                std::min(end * kTile, size));
    });
  };
}

}  // namespace plait::cpu
