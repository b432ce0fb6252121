#include "runtime/distributed/exchange.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/convert.h"
#include "ir/fact.h"
#include "plait/op/shape_context.h"
#include "runtime/op_handles.h"

namespace plait::distributed {
namespace {

// Random, because no two runs give the same: a collective is never folded, merged or replayed.
Op collective(const PrivateOp& handle, ShapeRule shape, Kernel kernel) {
  Op op(handle);
  op.shape(std::move(shape)).kernel(std::move(kernel)).with(Trait::Random);
  op.no_gradient("it is a collective");
  return op;
}

void scalar_outputs(ShapeContext& c) {
  for (int i = 0; i < c.output_count(); ++i) c.set_shape(i, {});
}

void outputs_like_inputs(ShapeContext& c) {
  for (int i = 0; i < c.output_count(); ++i) {
    c.set_dtype(i, c.dtype(i));
    c.set_shape(i, c.shape(i));
  }
}

int bucket_of(const Attributes& attrs) {
  return static_cast<int>(attrs[attr::bucket]);
}

}  // namespace

Exchange::Exchange(Job& job, Link& link, bool is_sharded)
    : job_(job), link_(link), is_sharded_(is_sharded) {
  define_ops();
}

void Exchange::define_ops() {
  const auto bound = [this](auto method) {
    return [this, method](auto& c) { (this->*method)(c); };
  };
  const auto tensor_count = [this](const ShapeContext& c) {
    return bucket(bucket_of(c.attrs())).tensor_count();
  };
  ops_.share = collective(op::RankShare, scalar_outputs, bound(&Exchange::share));
  ops_.send = collective(op::SendBucket, scalar_outputs, bound(&Exchange::send));
  ops_.verdict = collective(op::Verdict, scalar_outputs, bound(&Exchange::verdict));
  ops_.receive =
      collective(op::ReceiveBucket, bound(&Exchange::receive_shape), bound(&Exchange::receive));
  ops_.receive.output_count(tensor_count).with(Trait::MakesOutputs);
  ops_.sum = collective(op::AllReduce, outputs_like_inputs, bound(&Exchange::sum));
  ops_.sum.output_count([](const ShapeContext& c) { return c.input_count(); });
  ops_.gather = collective(op::AllGather, outputs_like_inputs, bound(&Exchange::gather));
  ops_.gather.output_count(tensor_count).with(Trait::UpdatesFirstInput);
  // These only copy tensors and hand them to the link, so they serve on its device too.
  for (Op* op : {&ops_.send, &ops_.receive, &ops_.gather}) op->cuda(op->reference_kernel);
}

int Exchange::add_bucket(std::vector<Shape> shapes, DType dtype, DType sent) {
  const DType widest = is_sharded_ ? dtype : sent;
  buckets_.emplace_back(Bucket(std::move(shapes), widest, link_, job_.rank(), job_.size()), sent);
  return static_cast<int>(buckets_.size()) - 1;
}

void Exchange::begin(Step step) {
  step_ = std::move(step);
  stage_ = Stage::BeforeShare;
  buckets_sent_ = 0;
  refusal_ = nullptr;
  diverged_rank_.reset();
}

void Exchange::abandon(const std::string& reason) {
  if (refusal_) std::rethrow_exception(refusal_);
  if (job_.size() == 1) return link_.wait();
  // The others may have changed their weights by now, so there is no way back.
  if (stage_ == Stage::AfterVerdict) job_.communicator().abort(reason);
  if (stage_ == Stage::BeforeVerdict && step_.updates) {
    // The others come to the verdict only once all buckets have travelled, whatever is in them.
    while (buckets_sent_ < buckets_.size()) start_next_sum(nullptr);
    link_.wait();
  }
  job_.refuse(reason);
}

Floats Exchange::rendezvous(double number) {
  try {
    return job_.rendezvous(step_.call, number);
  } catch (const Error&) {
    refusal_ = std::current_exception();
    throw;
  }
}

void Exchange::start_next_sum(void* stream) {
  const auto& [bucket, dtype] = buckets_[buckets_sent_++];
  link_.start_sum(bucket.rows(dtype), is_sharded_, stream);
}

void Exchange::share(KernelContext& c) {
  // If every label of the batch is ignored, the ranks that were not told to count for nothing share
  // the step equally.
  constexpr double kLeftOut = -1;
  shares_ = rendezvous(step_.samples == 0.0 ? kLeftOut
                                            : step_.samples.value_or(c.input(0).item<double>()));
  const bool has_terms = std::ranges::max(shares_) > 0;
  for (double& share : shares_) share = share == kLeftOut ? 0 : has_terms ? share : 1;
  const double total = std::accumulate(shares_.begin(), shares_.end(), 0.0);
  if (!(total > 0)) {
    refusal_ = std::make_exception_ptr(Error("the step is refused: no rank has any samples"));
    std::rethrow_exception(refusal_);
  }
  stage_ = Stage::BeforeVerdict;
  for (double& share : shares_) share /= total;
  *c.output(0).data<double>() = shares_[job_.rank()];
  *c.output(1).data<int64_t>() = 0;
}

void Exchange::send(KernelContext& c) {
  copy_elements(c.input(0), c.output());
  if (!step_.updates) return;
  const auto& [bucket, dtype] = buckets_[bucket_of(c.attrs())];
  for (int i = 0; i < bucket.tensor_count(); ++i) {
    Tensor place = bucket.whole(i, dtype);
    copy_elements(c.input(1 + i), place);
  }
  start_next_sum(c.stream());
}

void Exchange::verdict(KernelContext& c) {
  link_.wait();
  const Floats losses = rendezvous(c.input(1).item<double>());
  stage_ = Stage::AfterVerdict;
  double mean = 0;
  for (int rank = 0; rank < job_.size(); ++rank) {
    // The loss of no samples is often NaN.
    if (shares_[rank] == 0) continue;
    if (!std::isfinite(losses[rank]) && !diverged_rank_) diverged_rank_ = rank;
    mean += shares_[rank] * losses[rank];
  }
  *c.output(0).data<double>() = mean;
  *c.output(1).data<int64_t>() = 0;
}

Tensor Exchange::received(const Attributes& attrs, int tensor) const {
  const auto& [bucket, dtype] = buckets_[bucket_of(attrs)];
  return is_sharded_ ? bucket.own_part(tensor, dtype) : bucket.whole(tensor, dtype);
}

void Exchange::receive_shape(ShapeContext& c) const {
  for (int i = 0; i < c.output_count(); ++i) c.output(i) = type_of(received(c.attrs(), i));
}

void Exchange::receive(KernelContext& c) {
  for (int i = 0; i < c.output_count(); ++i) c.set_output(i, received(c.attrs(), i));
}

void Exchange::sum(KernelContext& c) {
  Floats numbers;
  for (int i = 0; i < c.input_count(); ++i) {
    const Floats own = c.floats(i);
    numbers.insert(numbers.end(), own.begin(), own.end());
  }
  job_.communicator().sum(numbers);
  const double* next = numbers.data();
  for (int i = 0; i < c.output_count(); ++i) {
    convert(Tensor::borrow(DType::Float64, c.output(i).shape(), next), c.output(i));
    next += c.output(i).size();
  }
}

void Exchange::gather(KernelContext& c) {
  const Bucket& bucket = this->bucket(bucket_of(c.attrs()));
  const DType dtype = c.output().dtype();
  const int count = bucket.tensor_count();
  if (!step_.updates) {
    for (int i = 0; i < count; ++i) copy_elements(c.input(i), c.output(i));
    return;
  }
  for (int i = 0; i < count; ++i) {
    Tensor place = bucket.own_part(i, dtype);
    copy_elements(c.input(count + i), place);
  }
  link_.gather(bucket.rows(dtype), c.stream());
  for (int i = 0; i < count; ++i) copy_elements(bucket.whole(i, dtype), c.output(i));
}

}  // namespace plait::distributed
