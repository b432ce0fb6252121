# What `cmake --install` writes. A wheel holds the same tree, inside its Python package.
cmake_path(GET CMAKE_CXX_COMPILER PARENT_PATH compiler_folder)
cmake_path(GET compiler_folder PARENT_PATH environment)
include(CMakeDependentOption)
cmake_dependent_option(PLAIT_BUNDLE "Install the conda environment's libraries along with plait" ON
                       "EXISTS ${environment}/conda-meta;NOT PLAIT_SANITIZE" OFF)

# install_binary(TARGET FOLDER WAY_TO_LIB [OPTIONS of install...])
function(install_binary target folder way_to_lib)
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH
               "$ORIGIN/${way_to_lib}" "$ORIGIN/${way_to_lib}/plait")
  install(TARGETS ${target} ${ARGN} DESTINATION ${folder})
endfunction()

install_binary(plait lib . EXPORT plait)
install_binary(plait_cli bin ../lib)
add_custom_target(plait_package DEPENDS plait_cli _core)
if(TARGET plait_stub)
  add_dependencies(plait_package plait_stub)
endif()
if(TARGET plait_onnxruntime)
  install_binary(plait_onnxruntime lib . EXPORT plait)
  install_binary(plait_c_api lib .)
  add_dependencies(plait_package plait_onnxruntime)
endif()
if(TARGET plait_cuda)
  # In a wheel, NVIDIA's packages from PyPI are the neighbours. Else the system's toolkit serves.
  set_property(TARGET plait_cuda PROPERTY INSTALL_RPATH
               "$ORIGIN/../../nvidia/cu13/lib" "$ORIGIN/../../nvidia/cudnn/lib"
               "$ORIGIN/../../nvidia/nccl/lib")
  install_binary(plait_cuda lib . OPTIONAL)
  add_dependencies(plait_package plait_cuda)
endif()

install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/plait ${PLAIT_GENERATED}/plait DESTINATION include)
install(EXPORT plait NAMESPACE plait:: FILE plaitConfig.cmake DESTINATION lib/cmake/plait)
install(FILES ${PROJECT_BINARY_DIR}/plaitConfigVersion.cmake DESTINATION lib/cmake/plait)

if(SKBUILD)  # scikit-build-core is making a wheel, and copies the Python packages itself.
  set(licenses ${SKBUILD_METADATA_DIR}/licenses)
  install_binary(_core . lib)
  if(TARGET plait_onnxruntime_capi)
    install_binary(plait_onnxruntime_capi onnxruntime/capi ../../lib)
    add_dependencies(plait_package plait_onnxruntime_capi)
  endif()
  install(FILES ${PLAIT_GENERATED}/_op_methods.py ${PROJECT_BINARY_DIR}/python/plait/_core.pyi
          DESTINATION .)
  install(FILES ${PROJECT_SOURCE_DIR}/python/pytest_popart.py DESTINATION ${SKBUILD_PLATLIB_DIR})
  # What popart falls back on, where the user has no onnx. The user's pip settings say where
  # packages come from, but must not say where these go.
  set(onnx ${SKBUILD_PLATLIB_DIR}/popart/_bundled)
  install(CODE "
    execute_process(
      COMMAND env PIP_USER=0 PIP_REQUIRE_VIRTUALENV=0 \"${Python_EXECUTABLE}\" -I -m pip install
              --quiet --no-deps --no-compile --only-binary=:all: --root-user-action=ignore
              --target \"${onnx}\" onnx==1.22.* protobuf typing_extensions
      COMMAND_ERROR_IS_FATAL ANY)")
else()
  set(licenses share/licenses/plait)
  install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${licenses})
endif()
if(NOT PLAIT_BUNDLE)
  return()
endif()

add_library(plaitrt MODULE newer_runtime.cpp)
set(versions ${CMAKE_CURRENT_SOURCE_DIR}/newer_runtime.map)
target_link_options(plaitrt PRIVATE -Wl,--version-script=${versions} -Wl,--no-undefined)
target_link_libraries(plaitrt PRIVATE gcc)
set_target_properties(plaitrt PROPERTIES LINK_DEPENDS ${versions} INSTALL_RPATH "$ORIGIN")
add_dependencies(plait_cli plaitrt)
install(TARGETS plaitrt DESTINATION lib/plait)

install(CODE "
  list(TRANSFORM CMAKE_INSTALL_MANIFEST_FILES PREPEND \"\$ENV{DESTDIR}\" OUTPUT_VARIABLE installed)
  execute_process(
    COMMAND \"${Python_EXECUTABLE}\" -B \"${CMAKE_CURRENT_SOURCE_DIR}/bundle.py\" \"${environment}\"
            \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}\" \"${licenses}\" \${installed}
    COMMAND_ERROR_IS_FATAL ANY)")
