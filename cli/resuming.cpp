#include "cli/resuming.h"

#include <filesystem>
#include <sstream>

#include "formats/safetensors.h"
#include "plait/op/check.h"
#include "training/fingerprint.h"

namespace plait::cli {
namespace {

namespace fs = std::filesystem;

const std::string kPrefix = "train.", kRowsKey = kPrefix + "row_checksums";
constexpr int kSampledRows = 16;

// Of evenly spaced rows. One checksum of all would keep a run from going on once the row that
// stopped it has been mended.
std::string row_checksums(const Dataset& data) {
  std::string text;
  for (int64_t i = 0; i < kSampledRows; ++i) {
    std::string row;
    for (const auto& [name, tensor] : data.batch(Ints{i * data.size() / kSampledRows})) {
      row += fingerprint(tensor);
    }
    const std::string whole = fingerprint(Tensor({1}, Strings{row}));
    text += whole.substr(whole.rfind(' '));
  }
  return text.substr(1);
}

bool are_mostly_equal(const std::string& checksums, const std::string& others) {
  std::istringstream first(checksums), second(others);
  int equal = 0;
  for (std::string a, b; first >> a && second >> b;) equal += a == b;
  return 2 * equal >= kSampledRows;
}

}  // namespace

Notes notes_on_run(const Dataset& data, const BatchOrder& order, const EpochOptions& options) {
  return {{kPrefix + "--batch-size", to_text(order.batch_size())},
          {kPrefix + "--no-shuffle", options.shuffle ? "not given" : "given"},
          {kPrefix + "--validation", to_text(options.validation)},
          {kPrefix + "examples", to_text(data.size())},
          {kRowsKey, row_checksums(data)}};
}

void require_same_run(const Dataset& data, const BatchOrder& order, const EpochOptions& options) {
  Notes stored = read_safetensors(options.checkpoint).metadata;
  const auto require_same = [&](const std::string& what, const std::string& then,
                                const std::string& now) {
    require(then == now,
            "cannot resume '{}': the batches or the split would change, since {} was {}, and is "
            "now {}",
            options.checkpoint, what, then, now);
  };
  if (options.shuffle) require_same("--seed", stored["seed"], to_text(options.seed));
  if (!stored.contains(kRowsKey)) {
    // A Trainer wrote it, or a plait that took no notes. Only its count of steps is left to go by.
    const int64_t steps = options.epochs * order.steps_per_epoch();
    return require(std::stoll(stored["steps"]) <= steps,
                   "cannot resume '{}': it has taken {} steps, but --epochs and --batch-size come "
                   "to only {}",
                   options.checkpoint, stored["steps"], steps);
  }
  const Notes notes = notes_on_run(data, order, options);
  for (const auto& [key, now] : notes) {
    if (key == kRowsKey) continue;
    const std::string what = key.substr(kPrefix.size());
    require_same(what == "examples" ? "the number of examples" : what, stored[key], now);
  }
  require(are_mostly_equal(stored[kRowsKey], notes.at(kRowsKey)),
          "cannot resume '{}': it was trained on other data, or on rows in another order",
          options.checkpoint);
}

std::string set_aside(const std::string& path) {
  if (!fs::is_regular_file(path)) return "";
  const std::string extension = fs::path(path).extension();
  for (int number = 1;; ++number) {
    const fs::path place = fs::path(path).replace_extension(message(".{}{}", number, extension));
    if (fs::exists(fs::symlink_status(place))) continue;
    fs::rename(path, place);
    return place;
  }
}

}  // namespace plait::cli
