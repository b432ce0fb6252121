// The operands of the libraries' routines, which all compute in double.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <vector>

namespace cuda_emulator {

enum class Real { Half, Bfloat16, Float, Double, Int8, Int32 };

size_t size_of(Real type);

struct Operand {
  const char* name;
  const void* data;
  size_t bytes;
};

/// For work that is running. Faults unless the device can reach them all, and no output overlaps
/// another operand.
void check_operands(std::initializer_list<Operand> inputs, std::initializer_list<Operand> outputs);
/// Checks a workspace and overwrites it, as the real routine might.
void spoil_workspace(void* workspace, size_t bytes);

std::vector<double> load(Real type, const void* data, int64_t count);
/// Keeps the 10 bits of each mantissa that tensor cores read.
void round_to_tf32(std::vector<double>& values);

/// The factors of a routine's result and of what the output held.
struct Blend {
  Blend() = default;
  /// They lie in host memory, as doubles if the routine computes in double and else as floats.
  Blend(Real type, const void* alpha_pointer, const void* beta_pointer);

  /// data = alpha * values + beta * data. If beta is 0, data is not read.
  void store(Real type, const double* values, int64_t count, void* data) const;

  double alpha = 1, beta = 0;
};

}  // namespace cuda_emulator
