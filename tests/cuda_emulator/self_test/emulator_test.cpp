// The emulator gives correct CUDA code its results, and catches what would go wrong on a GPU.
#include <cublas_v2.h>
#include <cudnn_frontend.h>
#include <nvrtc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <vector>

#include "kernels.h"

#if __has_include(<nccl.h>)
#include <nccl.h>
#endif

using Catch::Matchers::ContainsSubstring;
using Floats = std::vector<float>;

namespace {

Floats counting(int count) {
  Floats values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

cudaStream_t new_stream() {
  cudaStream_t stream;
  REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
  return stream;
}

struct Device {
  ~Device() { cudaDeviceReset(); }

  float* upload(const Floats& values) const {
    float* data;
    REQUIRE(cudaMalloc(&data, values.size() * sizeof(float)) == cudaSuccess);
    cudaMemcpyAsync(data, values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice,
                    stream);
    REQUIRE(outcome() == "no error");
    return data;
  }

  Floats download(const float* data, int count) const {
    Floats values(count);
    cudaMemcpyAsync(values.data(), data, count * sizeof(float), cudaMemcpyDeviceToHost, stream);
    REQUIRE(outcome() == "no error");
    return values;
  }

  template <class... Parameters>
  cudaError_t launch(void (*kernel)(Parameters...), dim3 grid, dim3 block,
                     std::type_identity_t<Parameters>... arguments) const {
    void* pointers[] = {&arguments..., nullptr};
    return cudaLaunchKernel(kernel, grid, block, pointers, 0, stream);
  }

  std::string outcome() const { return cudaGetErrorString(cudaStreamSynchronize(stream)); }

  cudaStream_t stream = new_stream();
};

}  // namespace

TEST_CASE_METHOD(Device, "Shuffles, shared memory, barriers and atomics add up") {
  float* total = upload({0});
  launch(sum, 8, 128, upload(counting(1000)), 1000, total);
  CHECK(download(total, 1) == Floats{999 * 500});
}

TEST_CASE_METHOD(Device, "Every thread runs once, in a shuffled order") {
  const int threads = 2 * 3 * 4, count = 5 * 2 * 3 * threads;
  float* list = upload(Floats(count));
  launch(sign_in, {5, 2, 3}, {2, 3, 4}, list, reinterpret_cast<unsigned*>(upload({0})));
  Floats order = download(list, count);
  CHECK(!std::is_sorted(order.begin(), order.begin() + threads));
  CHECK(!std::ranges::is_sorted(order, {}, [](float number) { return int(number) / threads; }));
  std::ranges::sort(order);
  CHECK(order == counting(count));
}

TEST_CASE_METHOD(Device, "Kernels that have their barriers are right") {
  float* data = upload(counting(kTile));
  Floats expected = counting(kTile);
  SECTION("through shared memory") {
    launch(reverse_through_shared, 1, kTile, data, true);
    std::ranges::reverse(expected);
  }
  SECTION("in global memory") {
    launch(reverse_in_place, 1, kTile, data, true);
    std::ranges::reverse(expected);
  }
  SECTION("with shared memory used twice") {
    launch(rotate_twice, 1, kTile, data, true);
    std::ranges::rotate(expected, expected.begin() + 2);
  }
  SECTION("within a warp") {
    launch(swap_in_warp, 1, kTile, data, true);
    for (float& value : expected) value = int(value) ^ 1;
  }
  CHECK(download(data, kTile) == expected);
}

TEST_CASE_METHOD(Device, "A missing barrier is caught") {
  float* data = upload(counting(kTile));
  SECTION("before shared memory is read") {
    launch(reverse_through_shared, 1, kTile, data, false);
    CHECK_THAT(outcome(), ContainsSubstring("a barrier may be missing") &&
                              ContainsSubstring("reverse_through_shared") &&
                              ContainsSubstring("kernels.cu:"));
  }
  SECTION("before shared memory is written again") {
    launch(rotate_twice, 1, kTile, data, false);
    CHECK_THAT(outcome(), ContainsSubstring("of shared memory races"));
  }
  SECTION("in global memory") {
    launch(reverse_in_place, 1, kTile, data, false);
    CHECK_THAT(outcome(), ContainsSubstring("of global memory races"));
  }
  SECTION("within a warp") {
    launch(swap_in_warp, 1, 32, data, false);
    CHECK_THAT(outcome(), ContainsSubstring("with no barrier between them"));
  }
  SECTION("between blocks, where there can be none") {
    launch(increment_first, 2, 1, data);
    CHECK_THAT(outcome(), ContainsSubstring("races with a write by another block"));
  }
}

TEST_CASE_METHOD(Device, "Threads that cannot all meet are caught") {
  SECTION("at a barrier") {
    launch(wait_at_two_barriers, 1, 32);
    CHECK_THAT(outcome(), ContainsSubstring("different barriers"));
  }
  SECTION("at a shuffle") {
    launch(shuffle_without_half_the_warp, 1, 32, upload(Floats(32)));
    CHECK_THAT(outcome(), ContainsSubstring("deadlock"));
  }
}

TEST_CASE_METHOD(Device, "A write out of bounds is caught") {
  float* data = upload(Floats(10));
  Floats on_host(10);
  SECTION("one past the end") {
    launch(fill, 1, 32, data, 11, 1);
    CHECK_THAT(outcome(), ContainsSubstring("a write of 4 bytes is out of bounds, at offset 40 of "
                                            "an allocation of 40 bytes") &&
                              ContainsSubstring("thread (10, 0, 0)"));
  }
  SECTION("one before the start") {
    launch(fill, 1, 32, data - 1, 10, 1);
  }
  SECTION("in freed memory") {
    cudaFree(data);
    launch(fill, 1, 32, data, 10, 1);
  }
  SECTION("in the host's memory") {
    launch(fill, 1, 32, on_host.data(), 10, 1);
  }
  SECTION("in shared memory") {
    launch(write_shared, 1, 1, data, kTile);
  }
  CHECK(cudaStreamSynchronize(stream) == cudaErrorIllegalAddress);
  CHECK(cudaMalloc(&data, 4) == cudaErrorIllegalAddress);  // The fault is sticky.
}

TEST_CASE_METHOD(Device, "A misaligned write is caught") {
  char* bytes = reinterpret_cast<char*>(upload(Floats(10)));
  launch(fill, 1, 1, reinterpret_cast<float*>(bytes + 2), 1, 1);
  CHECK(cudaStreamSynchronize(stream) == cudaErrorMisalignedAddress);
}

TEST_CASE_METHOD(Device, "Memory that was never written holds NaN") {
  float* data;
  cudaMalloc(&data, sizeof(float));
  CHECK(std::isnan(download(data, 1)[0]));
}

TEST_CASE_METHOD(Device, "The host cannot touch device memory") {
  const volatile float* data = upload({1});
  const pid_t child = fork();
  if (child == 0) {
    std::signal(SIGSEGV, [](int) { _exit(SIGSEGV); });
    _exit(*data == 1 ? 0 : 1);
  }
  int status = 0;
  waitpid(child, &status, 0);
  CHECK(WEXITSTATUS(status) == SIGSEGV);
}

TEST_CASE_METHOD(Device, "A missing synchronisation gives stale data") {
  float *data = upload({1}), *pinned;
  cudaMallocHost(&pinned, sizeof(float));
  *pinned = 2;
  SECTION("before the host reads a result") {
    cudaMemcpyAsync(pinned, data, sizeof(float), cudaMemcpyDeviceToHost, stream);
    CHECK(*pinned == 2);
    cudaStreamSynchronize(stream);
    CHECK(*pinned == 1);
  }
  SECTION("before the host reuses a staging buffer") {
    cudaMemcpyAsync(data, pinned, sizeof(float), cudaMemcpyHostToDevice, stream);
    *pinned = 3;
    CHECK(download(data, 1) == Floats{3});
  }
  SECTION("between two streams, until one waits for an event of the other") {
    const Device other;
    other.launch(fill, 1, 1, data, 1, 4);
    CHECK(download(data, 1) == Floats{1});
    cudaEvent_t filled;
    cudaEventCreateWithFlags(&filled, cudaEventDisableTiming);
    cudaEventRecord(filled, other.stream);
    other.launch(fill, 1, 1, data, 1, 5);
    cudaStreamWaitEvent(stream, filled);
    CHECK(download(data, 1) == Floats{4});
  }
  SECTION("between the legacy stream and one that does not block") {
    cudaMemsetAsync(data, 0, sizeof(float), cudaStreamLegacy);
    CHECK(download(data, 1) == Floats{1});
    stream = cudaStreamPerThread;
    CHECK(download(data, 1) == Floats{0});
  }
}

TEST_CASE_METHOD(Device, "Launches have a GPU's limits") {
  float* data = upload({0});
  CHECK(launch(fill, {1, 2}, 1024, data, 1, 1) == cudaSuccess);
  CHECK(launch(fill, 1, 1025, data, 1, 1) == cudaErrorInvalidConfiguration);
  CHECK(launch(fill, 1, {1, 1, 65}, data, 1, 1) == cudaErrorInvalidConfiguration);
  CHECK(launch(fill, 0, 1, data, 1, 1) == cudaErrorInvalidConfiguration);
  CHECK(launch(fill, {1, 65536}, 1, data, 1, 1) == cudaErrorInvalidConfiguration);
  CHECK(cudaLaunchKernel(wait_at_two_barriers, 1, 1, nullptr, 49153) == cudaErrorInvalidValue);
  launch(fill_shared, 1, 1, data, 12288);
  CHECK(outcome() == "no error");
  launch(fill_shared, 1, 1, data, 12289);
  CHECK_THAT(outcome(), ContainsSubstring("49152 bytes of shared memory"));
}

TEST_CASE_METHOD(Device, "A graph replays what was captured, and a capture forbids waiting") {
  float* data = upload({0, 10});
  cudaGraph_t graph;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
  launch(add_one, 1, 32, data, 2);
  SECTION("replays") {
    cudaGraphExec_t executable;
    REQUIRE(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
    cudaGraphInstantiate(&executable, graph, 0);
    CHECK(download(data, 2) == Floats{0, 10});
    for (int i = 0; i < 3; ++i) cudaGraphLaunch(executable, stream);
    CHECK(download(data, 2) == Floats{3, 13});
  }
  SECTION("a wait") {
    CHECK(cudaStreamSynchronize(stream) == cudaErrorStreamCaptureUnsupported);
    CHECK(cudaStreamEndCapture(stream, &graph) == cudaErrorStreamCaptureInvalidated);
  }
  SECTION("an allocation") {
    CHECK(cudaMalloc(&data, 4) == cudaErrorStreamCaptureUnsupported);
    CHECK(cudaStreamEndCapture(stream, &graph) == cudaErrorStreamCaptureInvalidated);
  }
}

TEST_CASE_METHOD(Device, "cuBLAS is column-major, and minds its leading dimensions") {
  cublasHandle_t handle;
  cublasCreate(&handle);
  cublasSetStream(handle, stream);
  // A = [1 2; 3 4] with a gap after each column, and B = [5 6; 7 8].
  const float *a = upload({1, 3, -1, 2, 4}), *b = upload({5, 7, 6, 8}), one = 1, zero = 0;
  float* c = upload(Floats(4, NAN));
  const auto multiply = [&](cublasOperation_t op_a, int lda) {
    return cublasGemmStridedBatchedEx_64(handle, op_a, CUBLAS_OP_N, 2, 2, 2, &one, a, CUDA_R_32F,
                                         lda, 0, b, CUDA_R_32F, 2, 0, &zero, c, CUDA_R_32F, 2, 0, 1,
                                         CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  };
  multiply(CUBLAS_OP_N, 3);
  CHECK(download(c, 4) == Floats{19, 43, 22, 50});
  multiply(CUBLAS_OP_T, 3);
  CHECK(download(c, 4) == Floats{26, 38, 30, 44});
  CHECK(multiply(CUBLAS_OP_N, 1) == CUBLAS_STATUS_INVALID_VALUE);
  multiply(CUBLAS_OP_N, 4);
  CHECK_THAT(outcome(), ContainsSubstring("A is out of bounds"));
}

TEST_CASE_METHOD(Device, "cuDNN uses TF32 unless told not to, and minds sizes and workspace") {
  namespace fe = cudnn_frontend;
  cudnnHandle_t handle;
  cudnnCreate(&handle);
  cudnnSetStream(handle, stream);
  // 4097 needs 12 bits of mantissa.
  float *x = upload({4097, 2, 3}), *w = upload({1, 10}), *y = upload(Floats(2));
  float* workspace = upload(Floats(256));
  const auto convolve = [&](int64_t width, const std::vector<fe::NumericalNote_t>& unwanted) {
    const auto row = [](int64_t uid, int64_t size) {
      return fe::graph::Tensor_attributes{
          uid, fe::DataType_t::FLOAT, {1, 1, 1, size}, {size, size, size, 1}, uid == 3};
    };
    fe::graph::Graph graph;
    graph.set_io_data_type(fe::DataType_t::FLOAT);
    *graph.conv_fprop(graph.tensor(row(1, 3)), graph.tensor(row(2, 2)), {{0, 0}, {1, 1}, {1, 1}}) =
        row(3, width);
    return graph.deselect_numeric_notes(unwanted).check_support().is_good() &&
           graph.execute(handle, {{1, x}, {2, w}, {3, y}}, workspace).is_good();
  };
  CHECK(convolve(2, {}));
  CHECK(download(y, 2) == Floats{4116, 32});
  CHECK(convolve(2, {fe::NumericalNote_t::TENSOR_CORE}));
  CHECK(download(y, 2) == Floats{4117, 32});
  CHECK_FALSE(convolve(3, {}));
  workspace = upload(Floats(1));
  convolve(2, {});
  CHECK_THAT(outcome(), ContainsSubstring("the workspace is out of bounds"));
}

#if __has_include(<nccl.h>)
TEST_CASE_METHOD(Device, "NCCL adds over processes, and catches ranks that disagree") {
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  float* data = upload({1, 2});
  const pid_t child = fork();
  const int rank = child == 0 ? 1 : 0;
  ncclComm_t communicator;
  ncclCommInitRank(&communicator, 2, id, rank);
  launch(add_one, 1, 32, data, rank);
  ncclAllReduce(data, data, 2, ncclFloat32, ncclSum, communicator, stream);
  const Floats sums = download(data, 2);
  ncclAllReduce(data, data, 1 + rank, ncclFloat32, ncclSum, communicator, stream);
  const std::string disagreement = outcome();
  if (child == 0) _exit(0);
  waitpid(child, nullptr, 0);
  CHECK(sums == Floats{3, 4});
  CHECK_THAT(disagreement, ContainsSubstring("differ in the kind, type or count"));
}
#endif

TEST_CASE_METHOD(Device, "Generated source runs only if the real NVRTC makes a cubin of it") {
  const std::string helper = "float twice(float x) { return 2 * x; }\n";
  const std::string kernel =
      "extern \"C\" __global__ void scale(float* x) { x[threadIdx.x] = twice(x[threadIdx.x]); }\n";
  nvrtcProgram program;
  const auto compile = [&](const std::string& source) {
    const char* option = "--gpu-architecture=sm_80";
    nvrtcCreateProgram(&program, source.c_str(), "scale.cu", 0, nullptr, nullptr);
    return nvrtcCompileProgram(program, 1, &option);
  };
  // The host compiler would take this one.
  CHECK(compile("__host__ " + helper + kernel) == NVRTC_ERROR_COMPILATION);
  REQUIRE(compile("__device__ " + helper + kernel) == NVRTC_SUCCESS);

  size_t bytes;
  nvrtcGetCUBINSize(program, &bytes);
  std::string image(bytes, '\0');
  nvrtcGetCUBIN(program, image.data());
  char header[20] = {};
  std::ifstream(std::filesystem::path(image.c_str()).replace_extension("cubin")).read(header, 20);
  constexpr char kCudaMachine = '\xBE';
  CHECK(std::string(header, 4) == "\177ELF");
  CHECK(header[18] == kCudaMachine);

  cudaLibrary_t library;
  cudaKernel_t scale;
  cudaLibraryLoadData(&library, image.data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
  REQUIRE(cudaLibraryGetKernel(&scale, library, "scale") == cudaSuccess);
  float* data = upload({1, 2});
  void* arguments[] = {&data};
  cudaLaunchKernel(static_cast<const void*>(scale), 1, 2, arguments, 0, stream);
  CHECK(download(data, 2) == Floats{2, 4});
  cudaLaunchKernel(static_cast<const void*>(scale), 1, 3, arguments, 0, stream);
  CHECK_THAT(outcome(), ContainsSubstring("out of bounds"));
}
