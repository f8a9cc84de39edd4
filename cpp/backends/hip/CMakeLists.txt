# The HIP plug-in. cmake/hip.cmake builds it with ROCm's clang, and sets FP8MM_ROCM, FP8MM_HIP_ARCHITECTURES and
# FP8MM_CORE_COMPILER.
cmake_minimum_required(VERSION 3.24...4.1)

# Strings cross between the plug-in and the core, so the plug-in takes the core's C++ library and not one that
# its own compiler brings along.
execute_process(COMMAND ${FP8MM_CORE_COMPILER} -print-file-name=crtbegin.o OUTPUT_VARIABLE crtbegin
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
cmake_path(GET crtbegin PARENT_PATH gcc_folder)
set(CMAKE_CXX_FLAGS_INIT "--no-default-config --sysroot=/ --gcc-install-dir=${gcc_folder}")

project(fp8mm_hip LANGUAGES CXX)
include(../../../cmake/settings.cmake)

add_library(fp8mm_hip_options INTERFACE)
target_link_libraries(fp8mm_hip_options INTERFACE fp8mm_options)
target_include_directories(fp8mm_hip_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_definitions(fp8mm_hip_options INTERFACE __HIP_PLATFORM_AMD__)

# Every ROCm 6 and 7 loads version 5 of the code objects. The floating-point options keep the quantisers' bytes equal
# to other back ends'.
list(TRANSFORM FP8MM_HIP_ARCHITECTURES PREPEND --offload-arch= OUTPUT_VARIABLE device_options)
list(APPEND device_options --rocm-path=${FP8MM_ROCM} -mcode-object-version=5
     -ffp-contract=off -fno-gpu-flush-denormals-to-zero -fhip-fp32-correctly-rounded-divide-sqrt)

# conda-forge's ROCm keeps its device libraries where clang doesn't look, and has no HIP headers.
if(IS_DIRECTORY ${FP8MM_ROCM}/lib/amdgcn/bitcode)
  list(APPEND device_options --rocm-device-lib-path=${FP8MM_ROCM}/lib/amdgcn/bitcode)
endif()
include(headers.cmake)
if(NOT hip_headers STREQUAL "${FP8MM_ROCM}/include")
  file(STRINGS ${hip_headers}/hip/hip_version.h version REGEX "define HIP_VERSION_(MAJOR|MINOR) ")
  string(REGEX MATCHALL "[0-9]+" version "${version}")
  list(JOIN version . version)
  list(APPEND device_options --hip-version=${version}.0)
endif()
target_include_directories(fp8mm_hip_options SYSTEM INTERFACE ${hip_headers})

# Adds sources to <target>. Those that end in .cu hold kernels, and are compiled as HIP.
function(fp8mm_add_hip_sources target)
  target_sources(${target} PRIVATE ${ARGN})
  list(FILTER ARGN INCLUDE REGEX "\\.cu$")
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-x;hip;${device_options}")
endfunction()

add_subdirectory(ck)

include(${FP8MM_ROOT}/cpp/backends/gpu/sources.cmake)
add_library(fp8mm_hip MODULE)
fp8mm_add_hip_sources(fp8mm_hip ${FP8MM_GPU_SOURCES} backend.cpp driver.cpp runtime.cpp)
target_link_libraries(fp8mm_hip PRIVATE fp8mm_hip_options fp8mm_ck ${CMAKE_DL_LIBS})
list(JOIN FP8MM_HIP_ARCHITECTURES ", " built)
set_source_files_properties(backend.cpp PROPERTIES COMPILE_DEFINITIONS FP8MM_HIP_ARCHITECTURES="${built}")
fp8mm_make_plugin(fp8mm_hip)
