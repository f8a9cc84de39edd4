# The SYCL plug-in. It is a project of its own, because it needs a SYCL compiler: see cmake/sycl.cmake.
cmake_minimum_required(VERSION 3.24...4.1)
project(fp8mm_sycl LANGUAGES CXX)

include(../../../cmake/settings.cmake)
include(flags.cmake)

set(FP8MM_SYCL_TARGETS "" CACHE STRING "GPUs to compile native code for besides SPIR-V, such as pvc;bmg_g21")
list(TRANSFORM FP8MM_SYCL_TARGETS PREPEND intel_gpu_ OUTPUT_VARIABLE sycl_targets)
list(PREPEND sycl_targets spir64)

# fp8mm_add_sycl_kernels(<target> SOURCES <file>... [ONLY_FOR <architecture>...])
#
# An object library of kernels. ONLY_FOR leaves out the native targets that can't compile them.
function(fp8mm_add_sycl_kernels target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;ONLY_FOR")
  if(arg_ONLY_FOR)
    list(JOIN arg_ONLY_FOR | names)
    list(FILTER sycl_targets INCLUDE REGEX "^(spir64|intel_gpu_(${names}))$")
  endif()
  add_library(${target} OBJECT ${arg_SOURCES})
  target_link_libraries(${target} PRIVATE fp8mm_options)
  target_compile_options(${target} PRIVATE ${sycl_flags} "-fsycl-targets=$<JOIN:${sycl_targets},$<COMMA>>")
endfunction()

# Makes a plug-in of the portable kernels and the XMX kernels in the target <xmx>.
function(fp8mm_add_sycl_plugin target xmx)
  add_library(${target} MODULE)
  target_link_libraries(${target} PRIVATE fp8mm_sycl_host fp8mm_sycl_portable ${xmx})
  target_link_options(${target} PRIVATE ${sycl_link_flags} "-fsycl-targets=$<JOIN:${sycl_targets},$<COMMA>>"
                      $<$<CONFIG:Release>:-s>)
  # pip puts the SYCL runtime in its environment's lib folder, which is four levels above an installed
  # plug-in.
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME fp8mm_sycl INSTALL_RPATH "$ORIGIN/../../../..;${toolchain}/lib")
  fp8mm_make_plugin(${target})
endfunction()

cmake_path(GET CMAKE_CXX_COMPILER PARENT_PATH compiler_folder)
cmake_path(GET compiler_folder PARENT_PATH toolchain)

# Without -fsycl, a file that has no kernels compiles in half the time.
add_library(fp8mm_sycl_host OBJECT backend.cpp devices.cpp queue.cpp)
target_link_libraries(fp8mm_sycl_host PRIVATE fp8mm_options)
target_include_directories(fp8mm_sycl_host SYSTEM PRIVATE ${toolchain}/include)
target_compile_definitions(fp8mm_sycl_host PRIVATE SYCL_DISABLE_FSYCL_SYCLHPP_WARNING)

fp8mm_add_sycl_kernels(fp8mm_sycl_portable SOURCES
  decode.cpp dequantize.cpp experts.cpp general.cpp quantize.cpp selective.cpp transform.cpp)
add_subdirectory(xmx)
fp8mm_add_sycl_plugin(fp8mm_sycl fp8mm_xmx)

option(FP8MM_XMX_STAND_IN "Also build a plug-in for tests, whose XMX kernels run on the CPU" OFF)
if(FP8MM_XMX_STAND_IN)
  add_subdirectory(${FP8MM_ROOT}/tests/sycl/xmx xmx_stand_in)
endif()
