# Runs the CUDA back end on the CPU: see docs/cuda-emulator.md. Without the toolkit, whose headers
# declare all that is here, this target is empty.
add_custom_target(cuda_emulator)
find_package(CUDAToolkit 13 QUIET)
find_file(PLAIT_CUDNN_HEADER cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS} NO_CACHE)
find_file(PLAIT_NCCL_HEADER nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} NO_CACHE)
if(NOT CUDAToolkit_FOUND OR NOT PLAIT_CUDNN_HEADER)
  return()
endif()
list(GET CUDAToolkit_INCLUDE_DIRS 0 cuda_headers)
cmake_path(GET PLAIT_CUDNN_HEADER PARENT_PATH cudnn_headers)

# The two sanitizers only insert calls, which access_checks.cpp answers. No load may be moved out
# of the branch that guards it, since it would be reported.
set(kernel_flags
    -O1 -g1 -fno-strict-aliasing -fno-tree-loop-im -Wno-unknown-pragmas -fno-sanitize=all
    -fsanitize=thread,bounds-strict -fno-sanitize-recover=bounds-strict
    --param=tsan-instrument-func-entry-exit=0 --param=tsan-distinguish-volatile=1)
list(JOIN kernel_flags " " kernel_flags_text)

# The doubles, in place of all of NVIDIA's libraries.
file(GLOB double_sources CONFIGURE_DEPENDS *.cpp)
if(NOT PLAIT_NCCL_HEADER)
  list(FILTER double_sources EXCLUDE REGEX "/nccl\\.cpp$")
endif()
add_library(cuda_doubles SHARED ${double_sources})
target_include_directories(cuda_doubles PUBLIC include)
target_include_directories(cuda_doubles SYSTEM PUBLIC ${cuda_headers} ${cudnn_headers})
target_compile_options(cuda_doubles PRIVATE -fno-semantic-interposition -fno-sanitize=all)
target_link_options(cuda_doubles PRIVATE -Wl,-Bsymbolic-functions -Wl,--no-undefined)
target_link_libraries(cuda_doubles PRIVATE fmt::fmt ${CMAKE_DL_LIBS} rt)
set_property(
  SOURCE nvrtc.cpp toolchain.cpp
  PROPERTY COMPILE_DEFINITIONS
           EMULATOR_COMPILER="${CMAKE_CXX_COMPILER}"
           EMULATOR_ADDR2LINE="${CMAKE_ADDR2LINE}"
           EMULATOR_KERNEL_FLAGS="${kernel_flags_text}"
           EMULATOR_HEADERS="${CMAKE_CURRENT_SOURCE_DIR}/include"
           EMULATOR_CUDA_HEADERS="${cuda_headers}"
           EMULATOR_REAL_NVRTC="${CUDA_nvrtc_LIBRARY}"
           EMULATOR_KERNEL_CACHE="${PROJECT_BINARY_DIR}/generated_kernels")

# Gives a target .cu files, compiled as C++.
function(add_emulated_kernels target)
  set(flags ${kernel_flags} -fno-plt -include cuda_emulator/cuda_source.h)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${flags}")
  target_sources(${target} PRIVATE ${ARGN})
  target_link_libraries(${target} PRIVATE cuda_doubles)
  add_dependencies(cuda_emulator ${target})
endfunction()

if(TARGET plait_cuda_host)
  add_library(plait_cuda_emulated MODULE ${PROJECT_SOURCE_DIR}/runtime/cuda/dnn_graph.cpp)
  add_emulated_kernels(plait_cuda_emulated ${PLAIT_CUDA_KERNEL_SOURCES})
  target_include_directories(plait_cuda_emulated BEFORE PRIVATE include
                                                                ${PROJECT_SOURCE_DIR}/extensions)
  target_link_options(plait_cuda_emulated PRIVATE -Wl,-Bsymbolic-functions -Wl,--no-undefined)
  target_link_libraries(plait_cuda_emulated PRIVATE plait_cuda_host plait_internal ${CMAKE_DL_LIBS})

  add_library(cuda_plugin_emulated MODULE)
  add_emulated_kernels(cuda_plugin_emulated ${PROJECT_SOURCE_DIR}/tests/python/runtime/cuda/cuda_plugin.cu)
  target_link_libraries(cuda_plugin_emulated PRIVATE plait)
endif()

if(Catch2_FOUND)
  add_executable(cuda_emulator_tests self_test/emulator_test.cpp)
  add_emulated_kernels(cuda_emulator_tests self_test/kernels.cu)
  target_compile_options(cuda_emulator_tests PRIVATE -O0 -fPIC)
  target_link_libraries(cuda_emulator_tests PRIVATE Catch2::Catch2WithMain)
endif()
