#include "training/replicas.h"

#include <algorithm>

#include "ir/convert.h"
#include "plait/op/dims.h"
#include "runtime/backend/device.h"
#include "training/fingerprint.h"

namespace plait {
namespace {

// A view of some elements of a tensor in the host's memory.
Tensor elements(const Tensor& tensor, distributed::Range range) {
  const auto* first = static_cast<const std::byte*>(tensor.raw());
  return Tensor::borrow(tensor.dtype(), {range.size()},
                        first + range.begin * size_of(tensor.dtype()));
}

bool is_sum(const std::string& name, const StateLayout& layout) {
  return std::ranges::count(layout.sums, name) > 0;
}

std::unique_ptr<distributed::Link> make_link(distributed::Job& job, const std::string& device) {
  if (device != "cuda") return distributed::make_host_link(job.communicator());
  std::shared_ptr<const Backend> backend;
  job.together("the start of CUDA", [&] { backend = make_backend({.device = device}); });
  return static_cast<const DeviceBackend&>(*backend).make_link(job);
}

}  // namespace

Replicas::Replicas(const Graph& model, const TrainerOptions& options)
    : job_(distributed::Job::get()),
      communicator_(job_.communicator()),
      is_sharded_(options.shard_optimizer) {
  job_.require_same("the start of a Trainer", fingerprint(model, options));
  static int trainers = 0;
  number_ = ++trainers;
  own_cores_ = job_.own_cores();
  link_ = make_link(job_, options.device);
}

std::unique_ptr<distributed::Exchange> Replicas::new_exchange() const {
  return std::make_unique<distributed::Exchange>(job_, *link_, is_sharded_);
}

std::string Replicas::call(const std::string& what) const {
  return message("Trainer {}'s {}", number_, what);
}

TensorMap Replicas::from_first_rank(const std::string& what, const TensorMap& own) {
  distributed::Settings types;
  TensorMap tensors;
  for (const auto& [name, tensor] : own) {
    const bool is_numbers = tensor.kind() == Kind::Tensor && tensor.dtype() != DType::String;
    types.emplace_back(message("the weight '{}'", name),
                       is_numbers ? to_string(tensor) : fingerprint(tensor));
  }
  job_.require_same(call(what), types);
  for (const auto& [name, tensor] : own) {
    tensors[name] = tensor;
    if (tensor.kind() != Kind::Tensor || tensor.dtype() == DType::String) continue;
    Tensor first = rank() == 0 ? tensor : Tensor::uninitialized(tensor.dtype(), tensor.shape());
    communicator_.broadcast(first.raw(), first.bytes());
    // Most often the ranks have read the same file, and need not hold its weights twice.
    if (!identical(first, tensor)) tensors[name] = first;
  }
  return tensors;
}

Tensor Replicas::whole(const Tensor& own, const StateLayout::Shard& shard) {
  Tensor whole = Tensor::uninitialized(own.dtype(), shard.whole);
  const std::vector<distributed::Range> ranges = communicator_.collect(shard.range);
  for (int owner = 0; owner < job_.size(); ++owner) {
    Tensor part = elements(whole, ranges[owner]);
    if (owner == rank()) copy_elements(own.to_host(), part);
    communicator_.broadcast(part.raw(), part.bytes(), owner);
  }
  return whole;
}

// Returns the sum of the ranks' terms, which becomes rank 0's term, as zero becomes the others'.
Tensor Replicas::move_to_first_rank(Tensor& term) {
  Floats numbers = to_floats(term.to_host());
  communicator_.sum(numbers);
  const Tensor sum = Tensor(term.shape(), numbers).astype(term.dtype());
  copy_elements(rank() == 0 ? sum : Tensor(term.dtype(), term.shape()), term);
  return sum;
}

void Replicas::save(const std::string& path, Checkpoint own, const StateLayout& layout) {
  job_.rendezvous(call("save_checkpoint"));
  for (auto& [name, tensor] : own.tensors) {
    if (layout.shards.contains(name)) tensor = whole(tensor, layout.shards.at(name));
    if (is_sum(name, layout)) tensor = move_to_first_rank(tensor);
    if (rank() != 0) tensor = Tensor();
  }
  job_.together(call("save_checkpoint"), [&] {
    if (rank() == 0) write_checkpoint(path, own);
  });
}

Checkpoint Replicas::load(const std::string& path, Checkpoint own, const StateLayout& layout) {
  Checkpoint file = own;
  for (const auto& [name, shard] : layout.shards) {
    file.tensors[name] = Tensor::borrow(own.tensors.at(name).dtype(), shard.whole, nullptr);
  }
  job_.together(call("load_checkpoint"), [&] {
    if (rank() == 0) file = read_checkpoint(path, file);
  });
  own.progress = communicator_.collect(file.progress)[0];
  for (auto& [name, part] : own.tensors) {
    Tensor tensor = std::move(file.tensors.at(name));
    if (rank() != 0) tensor = Tensor(tensor.dtype(), tensor.shape());
    if (!is_sum(name, layout)) communicator_.broadcast(tensor.raw(), tensor.bytes());
    const auto shard = layout.shards.find(name);
    part = shard == layout.shards.end() ? tensor : elements(tensor, shard->second.range).clone();
  }
  return own;
}

}  // namespace plait
