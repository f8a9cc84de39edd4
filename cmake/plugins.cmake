# What the builds of all plug-ins share.
include_guard()

# Sets <out_var> to AUTO, ON or OFF, from the option <name> or else the environment variable.
function(fp8mm_plugin_mode out_var name)
  set(${name} "" CACHE STRING "AUTO, ON or OFF; if empty, the environment variable or else AUTO")
  set(value "${${name}}")
  if(value STREQUAL "")
    set(value "$ENV{${name}}")
  endif()
  string(TOUPPER "${value}" mode)
  if(mode MATCHES "^(AUTO)?$")
    set(${out_var} AUTO PARENT_SCOPE)
  elseif(mode MATCHES "^(ON|1|TRUE|YES)$")
    set(${out_var} ON PARENT_SCOPE)
  elseif(mode MATCHES "^(OFF|0|FALSE|NO)$")
    set(${out_var} OFF PARENT_SCOPE)
  else()
    message(FATAL_ERROR "${name} is '${value}'; set it to AUTO, ON or OFF.")
  endif()
endfunction()

# Makes the module <target> a plug-in: it exports its entry point alone, and is installed beside the core.
function(fp8mm_make_plugin target)
  set(exports ${FP8MM_ROOT}/cmake/exports.map)
  target_link_libraries(${target} PRIVATE fp8mm_options)
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
  # A plug-in that is a project of its own is installed as it was built. CMake would give it a run path of
  # empty entries to overwrite later, and the loader takes those for the current folder.
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${exports} BUILD_WITH_INSTALL_RPATH ON)
  install(TARGETS ${target} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endfunction()

# fp8mm_add_foreign_plugin(<name> <compiler> [-D<option>=<value>...])
#
# A project has one C++ compiler, so a plug-in that needs its vendor's is a project of its own, in
# cpp/backends/<name>. This builds it along with the core.
function(fp8mm_add_foreign_plugin name compiler)
  include(ExternalProject)
  set(library ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libfp8mm_${name}.so)
  ExternalProject_Add(fp8mm_${name}
    SOURCE_DIR ${FP8MM_ROOT}/cpp/backends/${name}
    PREFIX ${PROJECT_BINARY_DIR}/${name}
    BINARY_DIR ${PROJECT_BINARY_DIR}/${name}/build
    LIST_SEPARATOR ,
    CMAKE_ARGS -DCMAKE_CXX_COMPILER=${compiler} -DCMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER}
               -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM} -DCMAKE_BUILD_TYPE=${CMAKE_BUILD_TYPE}
               -DCMAKE_LIBRARY_OUTPUT_DIRECTORY=${CMAKE_LIBRARY_OUTPUT_DIRECTORY} -DCMAKE_INSTALL_PREFIX=<INSTALL_DIR>
               -DPython_EXECUTABLE=${Python_EXECUTABLE} -DFP8MM_WERROR=${FP8MM_WERROR} ${ARGN}
    BUILD_ALWAYS ON
    BUILD_BYPRODUCTS ${library}
    USES_TERMINAL_BUILD ON
    INSTALL_COMMAND "")
  install(PROGRAMS ${library} DESTINATION ${CMAKE_INSTALL_LIBDIR})
endfunction()
