// Prefix beam search (Hannun et al., 2014). All probabilities are logarithms.
#include <algorithm>
#include <map>
#include <utility>

#include "base/parallel.h"
#include "ops/nn/ctc.h"
#include "ops/nn/families.h"
#include "ops/nn/formulas.h"

namespace plait {
namespace {

enum Input { LogProbabilities, Lengths };
enum Output { Scores, LabelLengths, Labels };

// Gives each sequence of labels one number, for as long as the search lasts.
class Prefixes {
 public:
  static constexpr int64_t kEmpty = 0;
  /// The parent and the last label of the empty prefix.
  static constexpr int64_t kNone = -1;

  int64_t parent(int64_t prefix) const { return links_[prefix].first; }
  int64_t last_label(int64_t prefix) const { return links_[prefix].second; }

  int64_t extended(int64_t prefix, int64_t label) {
    const auto [entry, is_new] = numbers_.try_emplace({prefix, label}, std::ssize(links_));
    if (is_new) links_.push_back(entry->first);
    return entry->second;
  }

  Ints labels(int64_t prefix) const {
    Ints labels;
    for (; prefix != kEmpty; prefix = parent(prefix)) labels.push_back(last_label(prefix));
    std::ranges::reverse(labels);
    return labels;
  }

 private:
  using Link = std::pair<int64_t, int64_t>;

  std::vector<Link> links_{{kNone, kNone}};
  std::map<Link, int64_t> numbers_;
};

// A prefix, with the probabilities of the paths that spell it, by how they end.
struct Beam {
  int64_t prefix = Prefixes::kEmpty;
  double after_blank = kLogZero;
  double after_label = kLogZero;

  double total() const { return log_add(after_blank, after_label); }
};

class BeamSearch {
 public:
  BeamSearch(int64_t classes, int64_t blank, int64_t width)
      : classes_(classes), blank_(blank), width_(width) {}

  /// Best first.
  const std::vector<Beam>& beams() const { return beams_; }
  Ints labels(const Beam& beam) const { return prefixes_.labels(beam.prefix); }

  void step(const double* emitted) {
    propose(emitted);
    merge_equal_prefixes();
    keep_best();
  }

 private:
  // The beam followed by the label; for the blank, the beam's own prefix.
  Beam& candidate(int64_t beam, int64_t label) { return candidates_[beam * classes_ + label]; }

  void propose(const double* emitted) {
    candidates_.resize(beams_.size() * classes_);
    for (int64_t i = 0; i < std::ssize(beams_); ++i) {
      const Beam& beam = beams_[i];
      const double total = beam.total();
      for (int64_t label = 0; label < classes_; ++label) {
        candidate(i, label) = {beam.prefix, kLogZero, total + emitted[label]};
      }
      candidate(i, blank_) = {beam.prefix, total + emitted[blank_], kLogZero};
      // The last label counts again only after a blank.
      const int64_t last = prefixes_.last_label(beam.prefix);
      if (last == Prefixes::kNone) continue;
      candidate(i, last).after_label = beam.after_blank + emitted[last];
      candidate(i, blank_).after_label = beam.after_label + emitted[last];
    }
  }

  // One beam followed by a label may spell another beam.
  void merge_equal_prefixes() {
    std::map<int64_t, int64_t> beam_of;
    for (int64_t i = 0; i < std::ssize(beams_); ++i) beam_of[beams_[i].prefix] = i;
    for (const auto& [prefix, beam] : beam_of) {
      const auto parent = beam_of.find(prefixes_.parent(prefix));
      if (parent == beam_of.end()) continue;
      double& extended = candidate(parent->second, prefixes_.last_label(prefix)).after_label;
      double& kept = candidate(beam, blank_).after_label;
      kept = log_add(kept, std::exchange(extended, kLogZero));
    }
  }

  void keep_best() {
    std::vector<std::pair<double, int64_t>> costs;
    for (int64_t i = 0; i < std::ssize(candidates_); ++i) {
      const double total = candidates_[i].total();
      if (total > kLogZero) costs.emplace_back(-total, i);  // which also leaves out NaN
    }
    const int64_t count = std::min(width_, std::ssize(costs));
    std::partial_sort(costs.begin(), costs.begin() + count, costs.end());
    beams_.clear();
    for (const auto& [cost, index] : std::span(costs).first(count)) {
      Beam& beam = beams_.emplace_back(candidates_[index]);
      const int64_t label = index % classes_;
      if (label != blank_) beam.prefix = prefixes_.extended(beam.prefix, label);
    }
  }

  int64_t classes_;
  int64_t blank_;
  int64_t width_;
  Prefixes prefixes_;
  std::vector<Beam> beams_{{.after_blank = 0}};
  std::vector<Beam> candidates_;
};

void beam_search_shape(ShapeContext& c) {
  const int64_t paths = c.attrs()[attr::top_paths], width = c.attrs()[attr::beam_width];
  require(paths >= 1 && paths <= width, "top_paths needs to be from 1 to beam_width {}, got {}",
          width, paths);
  const Dims& x = ctc_input_shape(c);
  require_shape(c, Lengths, "lengths", {x[1]});
  c.set_shape(Scores, {x[1], paths});
  c.set_shape(LabelLengths, {x[1], paths});
  c.set_shape(Labels, {x[1], paths, x[0]});
}

// Labels are padded with zeros. A path that does not exist is empty, and has the score -inf.
void beam_search_kernel(KernelContext& c) {
  const Tensor x = c.input(LogProbabilities).astype(DType::Float64);
  const int64_t steps = x.dim(0), batch = x.dim(1), classes = x.dim(2);
  const int64_t paths = c.attrs()[attr::top_paths];
  const Ints lengths = c.ints(Lengths);
  Floats scores(batch * paths, kLogZero);
  for (const Output i : {LabelLengths, Labels}) {
    std::fill_n(c.output(i).data<int64_t>(), c.output(i).size(), 0);
  }
  parallel_for(batch, 1000 * steps * classes, [&](int64_t begin, int64_t end) {
    for (int64_t n = begin; n < end; ++n) {
      require_length(lengths[n], steps, "a length");
      BeamSearch search(classes, c.attrs()[attr::blank], c.attrs()[attr::beam_width]);
      for (int64_t t = 0; t < lengths[n]; ++t) {
        search.step(x.data<double>() + (t * batch + n) * classes);
      }
      for (int64_t i = 0; i < std::min(paths, std::ssize(search.beams())); ++i) {
        const int64_t path = n * paths + i;
        const Ints labels = search.labels(search.beams()[i]);
        scores[path] = search.beams()[i].total();
        c.output(LabelLengths).data<int64_t>()[path] = std::ssize(labels);
        std::ranges::copy(labels, c.output(Labels).data<int64_t>() + path * steps);
      }
    }
  });
  convert(Tensor({batch, paths}, scores), c.output(Scores));
}

}  // namespace

void register_ctc_beam_search(OpRegistry& r) {
  r.define(op::CTCBeamSearch)
      .shape(beam_search_shape)
      .kernel(beam_search_kernel)
      .no_gradient("it is a search, for inference");
}

}  // namespace plait
