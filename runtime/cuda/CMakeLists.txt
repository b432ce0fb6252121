# libplait_cuda.so, which libplait loads on demand. It is built if the toolkit and cuDNN are found.
# The GPUs to compile for are listed as in CMAKE_CUDA_ARCHITECTURES; none leaves nvcc out.
if(NOT DEFINED PLAIT_CUDA_ARCHITECTURES)
  set(PLAIT_CUDA_ARCHITECTURES 80-real 90)
endif()
find_package(CUDAToolkit 13 QUIET)
find_path(PLAIT_CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(PLAIT_CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
if(NOT CUDAToolkit_FOUND OR NOT PLAIT_CUDNN_INCLUDE_DIR OR NOT PLAIT_CUDNN_LIBRARY)
  message(STATUS "The CUDA back end is left out: it needs the CUDA toolkit 13 and cuDNN")
  return()
endif()

set(extensions ${PROJECT_SOURCE_DIR}/extensions)
file(GLOB host_sources CONFIGURE_DEPENDS *.cpp ${extensions}/*/cuda/*.cpp
     ${PROJECT_SOURCE_DIR}/assembly/cuda/*.cpp)
list(FILTER host_sources EXCLUDE REGEX "/dnn_graph\\.cpp$")
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cu ${extensions}/*/cuda/*.cu)
file(GLOB extension_sources ${extensions}/*/cuda/*.c*)
set_source_files_properties(
  ${extension_sources} PROPERTIES INCLUDE_DIRECTORIES "${extensions};${PROJECT_SOURCE_DIR}/include")
set(PLAIT_CUDA_KERNEL_SOURCES ${kernel_sources} PARENT_SCOPE)

# The start of every source that NVRTC compiles, as a string literal.
set(prelude "")
foreach(header ${PROJECT_SOURCE_DIR}/patterns/fusion/map_op.h kernels/types.h
               kernels/elements.h kernels/functions.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  file(READ ${header} text)
  string(REGEX REPLACE "#(pragma once|include [^\n]*)" "" text "${text}")
  string(APPEND prelude "${text}")
endforeach()
file(CONFIGURE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/prelude.inc CONTENT "R\"cuda(@prelude@)cuda\"\n" @ONLY)

# The host code links no CUDA library, so that the tests' emulator can take their place.
add_library(plait_cuda_host OBJECT EXCLUDE_FROM_ALL ${host_sources})
set_target_properties(plait_cuda_host PROPERTIES POSITION_INDEPENDENT_CODE ON)
list(GET CUDAToolkit_INCLUDE_DIRS 0 cuda_headers)
target_include_directories(plait_cuda_host SYSTEM PRIVATE ${cuda_headers} ${PLAIT_CUDNN_INCLUDE_DIR})
target_include_directories(plait_cuda_host PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(plait_cuda_host PRIVATE plait_internal PUBLIC ${CMAKE_DL_LIBS})
target_precompile_headers(plait_cuda_host PRIVATE ${internal_headers})
if(NOT PLAIT_CUDA_ARCHITECTURES)
  return()
endif()

set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
set(CMAKE_CUDA_ARCHITECTURES ${PLAIT_CUDA_ARCHITECTURES})
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
enable_language(CUDA)

# The project's warning flags are not nvcc's. Without contraction, kernels round as the CPU's do.
add_library(plait_cuda_kernels OBJECT ${kernel_sources})
set_target_properties(plait_cuda_kernels PROPERTIES POSITION_INDEPENDENT_CODE ON
                                                    COMPILE_OPTIONS --fmad=false)
target_include_directories(plait_cuda_kernels PRIVATE ${PROJECT_SOURCE_DIR})

# cuDNN's front end is headers alone, which NVIDIA publishes on PyPI. The user's pip settings say
# where packages come from, but must not say where these go.
find_path(PLAIT_CUDNN_FRONTEND_DIR cudnn_frontend.h HINTS ${PLAIT_CUDNN_INCLUDE_DIR})
if(NOT PLAIT_CUDNN_FRONTEND_DIR)
  set(frontend ${CMAKE_CURRENT_BINARY_DIR}/cudnn_frontend)
  execute_process(
    COMMAND env PIP_USER=0 PIP_REQUIRE_VIRTUALENV=0 ${Python_EXECUTABLE} -I -m pip install --quiet
            --no-deps --no-compile --only-binary=:all: --root-user-action=ignore
            --python-version 3.11 --target ${frontend} nvidia-cudnn-frontend==1.18.0
    COMMAND_ERROR_IS_FATAL ANY)
  find_path(PLAIT_CUDNN_FRONTEND_DIR cudnn_frontend.h HINTS ${frontend}/include REQUIRED)
endif()

add_library(plait_cuda MODULE dnn_graph.cpp)
target_include_directories(plait_cuda SYSTEM PRIVATE ${PLAIT_CUDNN_FRONTEND_DIR}
                                                     ${PLAIT_CUDNN_INCLUDE_DIR})
target_compile_definitions(plait_cuda PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
target_compile_options(plait_cuda PRIVATE ${light_optimization} -fvisibility=hidden)
set_target_properties(plait_cuda PROPERTIES LINKER_LANGUAGE CXX)
target_link_options(plait_cuda PRIVATE -Wl,-Bsymbolic-functions -Wl,--no-undefined)
target_link_libraries(plait_cuda PRIVATE plait_cuda_host plait_cuda_kernels plait_internal
                                         CUDA::cudart CUDA::cublas CUDA::cublasLt CUDA::nvrtc ${PLAIT_CUDNN_LIBRARY})
