#include "runtime/cpu/elementwise/tile_program.h"

#include <algorithm>

#include "base/parallel.h"
#include "ir/axes.h"
#include "ops/tensor/broadcasting.h"
#include "runtime/cpu/rules.h"

namespace plait::cpu {
namespace {

constexpr int64_t kTile = 256;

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

// The input's elements from `offset` on, as floats: where they lie, or else in `spare`.
const float* read_run(const Tensor& input, int64_t offset, int64_t count, float* spare) {
  if (input.dtype() == DType::Float32) return input.data<float>() + offset;
  simd::bools_to_floats(input.data<bool>() + offset, spare, count);
  return spare;
}

simd::MapOperand repeat_one(const Tensor& input, int64_t offset, float* tile) {
  std::fill_n(tile, simd::kMaxLanes, *read_run(input, offset, 1, tile));
  return {tile, true};
}

simd::MapOperand gather_tile(const Tensor& input, const StridedWalk& walk, int64_t begin,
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
void spell_out(const Tensor& input, const Broadcast& broadcast, float* target) {
  // That is longer than any one run, so all of it is copied.
  gather_tile(input, broadcast.walk, 0, broadcast.period + kTile, target);
}

void run_tiles(const TileProgram& program, const KernelContext& c, const Broadcasts& broadcasts,
               const float* scratch, int64_t begin, int64_t end) {
  alignas(64) float tiles[kMaxTileRegisters][kTile];
  simd::MapOperand registers[kMaxTileRegisters];
  const int inputs = c.input_count();
  for (int i = 0; i < inputs; ++i) {
    if (c.input(i).size() == 1) registers[i] = repeat_one(c.input(i), 0, tiles[i]);
  }
  Tensor& output = c.output();
  const bool gives_floats = output.dtype() == DType::Float32;
  for (int64_t start = begin; start < end; start += kTile) {
    const int64_t count = std::min(kTile, end - start);
    for (int i = 0; i < inputs; ++i) {
      const std::optional<Broadcast>& broadcast = broadcasts.inputs[i];
      if (broadcast && broadcast->period) {
        registers[i] = {scratch + broadcast->start + start % broadcast->period};
      } else if (broadcast) {
        registers[i] = gather_tile(c.input(i), broadcast->walk, start, count, tiles[i]);
      } else if (c.input(i).size() != 1) {
        registers[i] = {read_run(c.input(i), start, count, tiles[i])};
      }
    }
    int target = inputs;
    for (const TileInstruction& instruction : program) {
      const auto [first, second, third] = instruction.operands;
      const simd::MapOperand operands[] = {registers[first], registers[second], registers[third]};
      const bool is_output = gives_floats && &instruction == &program.back();
      float* result = is_output ? output.data<float>() + start : tiles[target];
      simd::map(instruction.function, operands, result, count);
      registers[target++] = {result};
    }
    if (!gives_floats) simd::floats_to_bools(tiles[target - 1], output.data<bool>() + start, count);
  }
}

}  // namespace

Attributes encode(const TileProgram& program) {
  Ints code;
  Floats constants;
  for (const auto& [function, operands] : program) {
    code.insert(code.end(),
                {static_cast<int64_t>(function.op), operands[0], operands[1], operands[2]});
    constants.insert(constants.end(), {function.alpha, function.beta});
  }
  return {{"code", code}, {"constants", constants}};
}

TileProgram decode(const Attributes& attrs) {
  const Ints& code = attrs.ints("code");
  const Floats& constants = attrs.floats("constants");
  TileProgram program(code.size() / 4);
  for (size_t i = 0; i < program.size(); ++i) {
    program[i].function = {static_cast<simd::MapOp>(code[4 * i]),
                           static_cast<float>(constants[2 * i]),
                           static_cast<float>(constants[2 * i + 1])};
    std::copy_n(&code[4 * i + 1], 3, program[i].operands.begin());
  }
  return program;
}

Kernel tile_kernel(TileProgram program) {
  return [program = std::move(program)](KernelContext& c) {
    const auto& broadcasts = state_for_shapes<Broadcasts>(c, [&] { return Broadcasts(c); });
    auto* scratch =
        static_cast<float*>(host_of(c).scratch(broadcasts.scratch_floats * sizeof(float)));
    for (int i = 0; i < c.input_count(); ++i) {
      const std::optional<Broadcast>& broadcast = broadcasts.inputs[i];
      if (broadcast && broadcast->period)
        spell_out(c.input(i), *broadcast, scratch + broadcast->start);
    }
    const int64_t size = c.output().size();
    const int64_t cost = kTile * (std::ssize(program) + 1) / 2;
    parallel_for(pieces_for(size, kTile), cost, [&](int64_t begin, int64_t end) {
      run_tiles(program, c, broadcasts, scratch, begin * kTile, std::min(end * kTile, size));
    });
  };
}

}  // namespace plait::cpu
