# oneDNN is a peer, and comes with the tests' packages.
find_package(dnnl CONFIG QUIET)
if(dnnl_FOUND)
  add_executable(bench_gemm gemm.cpp)
  target_link_libraries(bench_gemm PRIVATE plait_internal DNNL::dnnl)
endif()
