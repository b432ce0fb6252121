// NCCL is loaded on demand, so that the module serves one device without it.
#include "runtime/cuda/nccl_link.h"

#include <dlfcn.h>

#include "ir/device_memory.h"
#include "plait/op/check.h"
#include "runtime/cuda/status.h"

#if __has_include(<nccl.h>)
#include <nccl.h>

/// A function of NCCL, with the type that its header gives it.
#define NCCL_FUNCTION(name) decltype(&::name) name = reinterpret_cast<decltype(name)>(find(#name))

namespace plait::cuda {
namespace {

void* find(const char* name) {
  if (void* loaded = dlsym(RTLD_DEFAULT, name)) return loaded;
  void* library = dlopen("libnccl.so.2", RTLD_NOW);
  if (!library) fail("training on several CUDA devices needs NCCL: {}", dlerror());
  void* address = dlsym(library, name);
  require(address != nullptr, "NCCL has no {}", name);
  return address;
}

struct Nccl {
  NCCL_FUNCTION(ncclGetErrorString);
  NCCL_FUNCTION(ncclGetUniqueId);
  NCCL_FUNCTION(ncclCommInitRank);
  NCCL_FUNCTION(ncclAllReduce);
  NCCL_FUNCTION(ncclReduceScatter);
  NCCL_FUNCTION(ncclAllGather);
};

const Nccl& nccl() {
  static const Nccl functions;
  return functions;
}

void check_nccl(ncclResult_t result, std::string_view call) {
  if (result != ncclSuccess) fail("{} failed: {}", call, nccl().ncclGetErrorString(result));
}

ncclComm_t connect(distributed::Job& job) {
  ncclUniqueId id{};
  job.together("the start of NCCL", [&] {
    const Nccl& loaded = nccl();
    require_device();
    if (job.rank() == 0) check_nccl(loaded.ncclGetUniqueId(&id), "ncclGetUniqueId");
  });
  job.communicator().broadcast(&id, sizeof(id));
  ncclComm_t communicator = nullptr;
  job.together("the start of NCCL", [&] {
    const ncclResult_t result = nccl().ncclCommInitRank(&communicator, job.size(), id, job.rank());
    require(result != ncclInvalidUsage,
            "NCCL refuses to start, most likely because two ranks have the same GPU; give each its "
            "own with CUDA_VISIBLE_DEVICES");
    check_nccl(result, "ncclCommInitRank");
  });
  return communicator;
}

ncclDataType_t nccl_type(const Tensor& rows) {
  if (rows.dtype() == DType::BFloat16) return ncclBfloat16;
  return rows.dtype() == DType::Float64 ? ncclFloat64 : ncclFloat32;
}

class NcclLink final : public distributed::Link {
 public:
  NcclLink(distributed::Job& job, ncclComm_t communicator)
      : job_(job), communicator_(communicator) {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
    stream_.reset(stream,
                  [](auto each) { check_release(cudaStreamDestroy(each), "cudaStreamDestroy"); });
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
    filled_.reset(event,
                  [](auto each) { check_release(cudaEventDestroy(each), "cudaEventDestroy"); });
  }

  Tensor allocate(int64_t bytes) override { return to_cuda(Tensor(DType::UInt8, {bytes})); }

  void start_sum(Tensor rows, bool own_row_only, void* stream) override {
    or_abort([&] {
      if (stream) wait_on_device_for(static_cast<cudaStream_t>(stream));
      if (own_row_only) {
        check_nccl(nccl().ncclReduceScatter(rows.raw(), own_row(rows), rows.dim(1), nccl_type(rows),
                                            ncclSum, communicator_, stream_.get()),
                   "ncclReduceScatter");
      } else {
        check_nccl(nccl().ncclAllReduce(rows.raw(), rows.raw(), rows.size(), nccl_type(rows),
                                        ncclSum, communicator_, stream_.get()),
                   "ncclAllReduce");
      }
    });
  }

  void wait() override {
    or_abort([&] { check(cudaStreamSynchronize(stream_.get()), "cudaStreamSynchronize"); });
  }

  void gather(Tensor rows, void* stream) override {
    or_abort([&] {
      check_nccl(nccl().ncclAllGather(own_row(rows), rows.raw(), rows.dim(1), nccl_type(rows),
                                      communicator_, static_cast<cudaStream_t>(stream)),
                 "ncclAllGather");
    });
  }

 private:
  void* own_row(Tensor& rows) const { return distributed::row_of(rows, job_.rank()); }

  void wait_on_device_for(cudaStream_t other) {
    check(cudaEventRecord(filled_.get(), other), "cudaEventRecord");
    check(cudaStreamWaitEvent(stream_.get(), filled_.get(), 0), "cudaStreamWaitEvent");
  }

  // The other ranks would wait for ever in a collective that this one cannot make.
  void or_abort(const std::function<void()>& work) {
    try {
      work();
    } catch (const Error& error) {
      if (job_.size() > 1) job_.communicator().abort(error.what());
      throw;
    }
  }

  distributed::Job& job_;
  ncclComm_t communicator_;
  /// Sums have a stream of their own, so that they overlap the backward pass.
  std::shared_ptr<CUstream_st> stream_;
  std::shared_ptr<CUevent_st> filled_;
};

}  // namespace

std::unique_ptr<distributed::Link> make_nccl_link(distributed::Job& job) {
  // It is never destroyed, since that may wait for ranks whose Trainers live longer.
  static const ncclComm_t communicator = connect(job);
  std::unique_ptr<distributed::Link> link;
  job.together("the start of a link",
               [&] { link = std::make_unique<NcclLink>(job, communicator); });
  return link;
}

}  // namespace plait::cuda

#else

std::unique_ptr<plait::distributed::Link> plait::cuda::make_nccl_link(distributed::Job& job) {
  constexpr const char* kReason =
      "training on several CUDA devices needs NCCL, which was not installed when plait was built";
  job.refuse(kReason);
  throw Error(kReason);
}

#endif
