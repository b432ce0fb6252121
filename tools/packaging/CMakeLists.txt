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
install_binary(plait_onednn lib .)
install_binary(plait_cli bin ../lib)
install_binary(_core . lib COMPONENT wheel EXCLUDE_FROM_ALL)
add_custom_target(plait_package DEPENDS plait_cli _core)
if(TARGET plait_stub)
  add_dependencies(plait_package plait_stub)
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
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION share/licenses/plait)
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
            \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}\" \${installed}
    COMMAND_ERROR_IS_FATAL ANY)"
  ALL_COMPONENTS)
