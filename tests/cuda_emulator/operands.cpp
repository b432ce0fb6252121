#include "operands.h"

#include "runtime/cuda/kernels/mma.h"

#include <bit>
#include <cstring>

#include "failure.h"
#include "memory.h"

namespace cuda_emulator {
namespace {

template <class Body>
auto with_type(Real type, const Body& body) {
  if (type == Real::Half) return body(_Float16{});
  if (type == Real::Bfloat16) return body(__bf16{});
  if (type == Real::Int8) return body(int8_t{});
  if (type == Real::Int32) return body(int32_t{});
  return type == Real::Float ? body(float{}) : body(double{});
}

void require_aligned(Real type, const void* data) {
  require(uintptr_t(data) % size_of(type) == 0, cudaErrorMisalignedAddress,
          "an operand at {} is misaligned", data);
}

void require_apart(const Operand& a, const Operand& b) {
  const auto first = uintptr_t(a.data), second = uintptr_t(b.data);
  require(
      &a == &b || !a.bytes || !b.bytes || first + a.bytes <= second || second + b.bytes <= first,
      cudaErrorLaunchFailure, "{} overlaps {}", a.name, b.name);
}

double scalar_at(Real type, const void* pointer) {
  require(pointer && allocation_at(pointer).space != Space::Device, cudaErrorInvalidValue,
          "alpha and beta must lie in host memory");
  if (type == Real::Double) return *static_cast<const double*>(pointer);
  if (type == Real::Int32) return *static_cast<const int32_t*>(pointer);
  return *static_cast<const float*>(pointer);
}

}  // namespace

size_t size_of(Real type) {
  return with_type(type, [](auto element) { return sizeof(element); });
}

void check_operands(std::initializer_list<Operand> inputs, std::initializer_list<Operand> outputs) {
  for (const auto& operands : {inputs, outputs}) {
    for (const Operand& operand : operands) {
      require_reachable(operand.data, operand.bytes, operand.name);
      for (const Operand& output : outputs) require_apart(output, operand);
    }
  }
}

void spoil_workspace(void* workspace, size_t bytes) {
  require_reachable(workspace, bytes, "the workspace");
  if (bytes > 0) std::memset(workspace, 0xFF, bytes);
}

std::vector<double> load(Real type, const void* data, int64_t count) {
  require_aligned(type, data);
  return with_type(type, [&]<class T>(T) {
    return std::vector<double>(static_cast<const T*>(data), static_cast<const T*>(data) + count);
  });
}

void round_to_tf32(std::vector<double>& values) {
  for (double& value : values) value = round_to_tf32(static_cast<float>(value));
}

Blend::Blend(Real type, const void* alpha_pointer, const void* beta_pointer)
    : alpha(scalar_at(type, alpha_pointer)), beta(scalar_at(type, beta_pointer)) {}

void Blend::store(Real type, const double* values, int64_t count, void* data) const {
  require_aligned(type, data);
  with_type(type, [&]<class T>(T) {
    T* elements = static_cast<T*>(data);
    for (int64_t i = 0; i < count; ++i) {
      const double kept = beta == 0 ? 0 : beta * static_cast<double>(elements[i]);
      elements[i] = static_cast<T>(alpha * values[i] + kept);
    }
  });
}

}  // namespace cuda_emulator
