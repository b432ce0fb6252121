// The two halves of CTCLoss: the likelihood of each target, and its gradient.
#include "ir/convert.h"
#include "ops/tensor/strided_copy.h"
#include "runtime/cuda/rules.h"

namespace plait::cuda {
namespace {

using kernels::Lattices;

std::string describe_mistake(const kernels::Fault& fault) {
  const auto [mistake, number, limit, unused] = fault.values;
  if (mistake == Lattices::Target)
    return message("the target {} is not one of the {} classes", number, limit);
  return message("{} length needs to be from 0 to {}, got {}",
                 mistake == Lattices::InputLength ? "an input" : "a target", limit, number);
}

Lattices lattices_of(const KernelContext& c) {
  const Tensor& x = c.input(0);
  const int64_t room = c.input(1).dim(1);
  Tensor tables = temporary(DType::Float64, {x.dim(1), x.dim(0) + 3, 2 * room + 1});
  return {.x = array_of(x),
          .targets = array_of(c.input(1)),
          .input_lengths = array_of(c.input(2)),
          .target_lengths = array_of(c.input(3)),
          .steps = x.dim(0),
          .batch = x.dim(1),
          .classes = x.dim(2),
          .room = room,
          .blank = c.attrs()[attr::blank],
          .tables = tables.data<double>(),
          .site = Queue::current()->fault_site(describe_mistake)};
}

void likelihood_kernel(KernelContext& c) {
  Lattices lattices = lattices_of(c);
  lattices.likelihood = array_of(c.output());
  launch(lattices);
}

void occupancy_kernel(KernelContext& c) {
  write_as(c.output(), widened(c.output().dtype()), [&](Tensor& occupancy) {
    fill(occupancy, zero_of(occupancy.dtype()));
    Lattices lattices = lattices_of(c);
    lattices.occupancy = array_of(occupancy);
    launch(lattices);
  });
}

}  // namespace

void add_ctc(Rules& rules) {
  rules.add(op::CTCLikelihood, likelihood_kernel);
  rules.add(op::CTCOccupancy, occupancy_kernel);
}

}  // namespace plait::cuda
