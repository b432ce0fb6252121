#include "cli/training_ranks.h"

#include <cstdio>
#include <cstdlib>
#include <numeric>

namespace plait::cli {

Ranks::Ranks(bool is_distributed) : job_(is_distributed ? &distributed::Job::get() : nullptr) {}

void Ranks::print(const std::string& line) const {
  if (!reports()) return;
  std::puts(line.c_str());
  std::fflush(stdout);
}

double Ranks::sum(const std::string& what, double number) const {
  if (!job_) return number;
  const Floats numbers = job_->rendezvous(what, number);
  return std::accumulate(numbers.begin(), numbers.end(), 0.0);
}

void Ranks::together(const std::string& what, const std::function<void()>& work) const {
  if (!job_) return work();
  job_->together(what, work);
}

void Ranks::require_same(const distributed::Settings& settings) const {
  if (job_) job_->require_same("the start of training", settings);
}

void Ranks::run(const std::function<void()>& command) const {
  try {
    command();
    sum("the end of training", 0);
  } catch (const std::exception& error) {
    if (reports()) throw;
    job_->refuse(error.what());
    std::exit(1);
  }
}

}  // namespace plait::cli
