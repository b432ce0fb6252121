#include "cli/diagnosis.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "ir/convert.h"
#include "plait/op/check.h"

namespace plait::cli {
namespace {

std::string listed(std::span<const int64_t> rows) {
  const size_t shown = std::min<size_t>(rows.size(), 20);
  return fmt::format("row{} {}{}", rows.size() > 1 ? "s" : "", fmt::join(rows.first(shown), ", "),
                     shown < rows.size() ? message(" and {} more", rows.size() - shown) : "");
}

bool is_finite(const Tensor& tensor) {
  if (!is_float(tensor.dtype())) return true;
  return std::ranges::all_of(to_floats(tensor), [](double x) { return std::isfinite(x); });
}

// For each array, its rows that are not finite. All are listed, so that they can be mended at once.
std::map<std::string, Ints> rows_not_finite(const Dataset& data) {
  std::map<std::string, Ints> rows;
  for (int64_t row = 0; row < data.size(); ++row) {
    for (const auto& [name, tensor] : data.batch({&row, 1})) {
      if (!is_finite(tensor)) rows[name].push_back(row);
    }
  }
  return rows;
}

}  // namespace

std::string blame_rows(const Trainer& trainer, const Dataset& data, Ints batch) {
  std::ranges::sort(batch);
  Strings findings;
  for (const auto& [name, rows] : rows_not_finite(data)) {
    const auto is_in_batch = [&](int64_t row) { return std::ranges::binary_search(batch, row); };
    if (std::ranges::none_of(rows, is_in_batch)) continue;
    findings.push_back(message("the array '{}' has NaN or infinity in {}", name, listed(rows)));
  }
  if (!findings.empty()) return fmt::format("{}, counting from 0", fmt::join(findings, "; "));

  Ints culprits;
  for (const int64_t row : batch) {
    const Ints alone(std::max<int64_t>(1, data.fixed_batch_size()), row);
    if (!is_finite(trainer.evaluate(data.batch(alone))[trainer.loss_name()]))
      culprits.push_back(row);
  }
  if (!culprits.empty() && culprits.size() < batch.size()) {
    return message("the data is finite, but not the loss of {}, counting from 0", listed(culprits));
  }
  return message("the data is finite, so --lr may be too high; the batch has {}", listed(batch));
}

}  // namespace plait::cli
