// Reductions of one row of floats, and the normalisations that are built on them.
#pragma once

#include <cstdint>

namespace plait::cpu::simd {

float sum(const float* x, int64_t count);
/// The sum of (a - a_centre) * (b - b_centre).
float centered_dot(const float* a, float a_centre, const float* b, float b_centre, int64_t count);
/// y[j] = the sum of x[i * stride + j] over the rows i.
void sum_columns(const float* x, int64_t stride, int64_t rows, int64_t columns, float* y);

/// y may be x.
void softmax(const float* x, float* y, int64_t count);
void log_softmax(const float* x, float* y, int64_t count);

/// y = (x - centre) * factor * scale + bias. Either of scale and bias may be null.
void normalize(const float* x, float centre, float factor, const float* scale, const float* bias,
               float* y, int64_t count);

/// y = a * a_factor + (b - centre) * b_factor + shift. y may be a or b.
void combine(const float* a, float a_factor, const float* b, float centre, float b_factor,
             float shift, float* y, int64_t count);

}  // namespace plait::cpu::simd
