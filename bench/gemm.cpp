// plait's matrix product beside oneDNN's, both with weights packed ahead of time. Each goes through
// more weights than the caches hold, as a model's layers do. The two take turns.
#include "runtime/cpu/product/product.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <oneapi/dnnl/dnnl.hpp>
#include <vector>

#include "plait/tensor.h"
#include "runtime/cpu/product/weight_pool.h"

namespace {

using dnnl::memory;
using plait::Tensor;
using Run = std::function<void()>;

constexpr int64_t kWeightBytes = 48 << 20;
constexpr int kRounds = 7;

struct Problem {
  int64_t m, k, n;
  Tensor a = filled(m, k), b = filled(k, n), c = filled(m, n);
  int64_t layers =
      std::clamp<int64_t>(kWeightBytes / b.bytes(), 1, 2000000000 / (m * k * n * 8) + 1);

  static Tensor filled(int64_t rows, int64_t columns) {
    return {{rows, columns}, std::vector<float>(rows * columns, 0.5f)};
  }
};

double seconds_of(const Run& run) {
  const auto start = std::chrono::steady_clock::now();
  run();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

Run with_plait(Problem& p) {
  std::vector<plait::cpu::PackedWeights> weights;
  plait::cpu::WeightPool pool;
  const plait::cpu::WeightPool::Use use(pool);
  for (int64_t i = 0; i < p.layers; ++i)
    weights.emplace_back(plait::cpu::WeightMatrix{{p.b.data<float>(), p.n, 1}, p.k, p.n});
  return [&p, weights] {
    for (const auto& packed : weights) {
      plait::cpu::multiply({.m = p.m,
                            .n = p.n,
                            .k = p.k,
                            .a = {p.a.data<float>(), p.k, 1},
                            .packed_b = packed,
                            .epilogue = {p.c.data<float>(), p.n}});
    }
  };
}

Run with_onednn(Problem& p, double& setup_seconds) {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  static dnnl::stream stream(engine);
  const auto wrap = [](Tensor& tensor) {
    return memory({tensor.shape(), memory::data_type::f32, memory::format_tag::ab}, engine,
                  tensor.raw());
  };
  memory a = wrap(p.a), b = wrap(p.b), c = wrap(p.c);
  dnnl::matmul::primitive_desc chosen;
  dnnl::matmul product;
  setup_seconds = seconds_of([&] {
    chosen = {engine,
              a.get_desc(),
              {p.b.shape(), memory::data_type::f32, memory::format_tag::any},
              c.get_desc()};
    product = dnnl::matmul(chosen);
  });
  std::vector<memory> weights;
  for (int64_t i = 0; i < p.layers; ++i) {
    memory& packed = weights.emplace_back(chosen.weights_desc(), engine);
    dnnl::reorder(b, packed).execute(stream, b, packed);
  }
  return [=] {
    for (const memory& packed : weights) {
      product.execute(stream, {{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, packed}, {DNNL_ARG_DST, c}});
    }
    stream.wait();
  };
}

}  // namespace

int main() {
  constexpr int64_t kSizes[][3] = {{1, 768, 3072},   {12, 384, 1536},  {30, 1536, 384},
                                   {128, 768, 3072}, {128, 3072, 768}, {512, 384, 1536},
                                   {49, 2048, 512},  {3136, 64, 256}};
  fmt::print("| m × k × n | plait | oneDNN | Ratio | oneDNN's set-up, in runs |\n");
  fmt::print("|---|--:|--:|--:|--:|\n");
  for (const auto& [m, k, n] : kSizes) {
    Problem problem{m, k, n};
    double setup = 0, best[] = {1e9, 1e9};
    const Run runs[] = {with_plait(problem), with_onednn(problem, setup)};
    for (int turn = 0; turn < 2 * kRounds; ++turn) {
      best[turn % 2] = std::min(best[turn % 2], seconds_of(runs[turn % 2]) / problem.layers);
    }
    const double gigaflop = 2e-9 * m * k * n;
    fmt::print("| {} × {} × {} | {:.0f} | {:.0f} | {:.2f} | {:.1f} |\n", m, k, n,
               gigaflop / best[0], gigaflop / best[1], best[1] / best[0], setup / best[1]);
  }
}
