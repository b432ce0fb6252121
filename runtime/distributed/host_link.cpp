// A sum is an all-to-all, an addition and an all-gather. That sends as few bytes as a ring, and
// unlike MPI's own reductions it takes bfloat16, rounds it only once, and has each number added up
// by one rank alone, so that all get the same bits.
#pragma GCC optimize("O3")

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "ir/narrow_floats.h"
#include "runtime/distributed/communicator.h"
#include "runtime/distributed/link.h"

namespace plait::distributed {
namespace {

template <class T>
struct Number {
  using Stored = T;
  static T read(T x) { return x; }
  static T write(T x) { return x; }
};

struct BFloat16 {
  using Stored = uint16_t;
  static float read(uint16_t bits) { return decode_bfloat16(bits); }
  static uint16_t write(float x) { return encode_bfloat16(x); }
};

template <class Format>
void add_rows(const void* rows, int count, int64_t width, void* result) {
  using Stored = typename Format::Stored;
  constexpr int64_t kBlock = 1024;
  for (int64_t begin = 0; begin < width; begin += kBlock) {
    const int64_t length = std::min(kBlock, width - begin);
    decltype(Format::read({})) sums[kBlock] = {};
    for (int row = 0; row < count; ++row) {
      const Stored* terms = static_cast<const Stored*>(rows) + row * width + begin;
      for (int64_t i = 0; i < length; ++i) sums[i] += Format::read(terms[i]);
    }
    Stored* totals = static_cast<Stored*>(result) + begin;
    for (int64_t i = 0; i < length; ++i) totals[i] = Format::write(sums[i]);
  }
}

auto adder_for(DType dtype) {
  if (dtype == DType::BFloat16) return add_rows<BFloat16>;
  if (dtype == DType::Float64) return add_rows<Number<double>>;
  return add_rows<Number<float>>;
}

class HostLink final : public Link {
 public:
  explicit HostLink(Communicator& communicator) : communicator_(communicator) {}

  Tensor allocate(int64_t bytes) override {
    if (bytes > received_.size()) received_ = Tensor::uninitialized(DType::UInt8, {bytes});
    return Tensor(DType::UInt8, {bytes});
  }

  void start_sum(Tensor rows, bool own_row_only, void*) override {
    if (!communicator_.allows_threads()) return sum({std::move(rows), own_row_only});
    if (!courier_.joinable()) {
      courier_ = std::jthread([this](const std::stop_token& stop) { deliver(stop); });
    }
    const std::lock_guard lock(mutex_);
    pending_.push_back({std::move(rows), own_row_only});
    arrived_.notify_one();
  }

  void wait() override {
    courier_.request_stop();
    if (courier_.joinable()) courier_.join();
  }

  void gather(Tensor rows, void*) override {
    communicator_.all_gather(rows.raw(), row_bytes(rows));
  }

 private:
  struct Sum {
    Tensor rows;
    bool own_row_only;
  };

  void sum(Sum task) {
    Tensor& rows = task.rows;
    communicator_.all_to_all(rows.raw(), received_.raw(), row_bytes(rows));
    const auto add = adder_for(rows.dtype());
    add(received_.raw(), communicator_.size(), rows.dim(1), row_of(rows, communicator_.rank()));
    if (!task.own_row_only) gather(rows, nullptr);
  }

  // Once asked to stop, it still does all that is pending.
  void deliver(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (arrived_.wait(lock, stop, [&] { return !pending_.empty(); })) {
      Sum task = std::move(pending_.front());
      pending_.pop_front();
      lock.unlock();
      sum(std::move(task));
      lock.lock();
    }
  }

  Communicator& communicator_;
  /// Room for the terms of the largest sum.
  Tensor received_;

  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<Sum> pending_;
  /// Does the sums while the backward pass goes on. Between steps there is no thread, so a process
  /// may fork.
  std::jthread courier_;
};

}  // namespace

std::unique_ptr<Link> make_host_link(Communicator& communicator) {
  return std::make_unique<HostLink>(communicator);
}

}  // namespace plait::distributed
