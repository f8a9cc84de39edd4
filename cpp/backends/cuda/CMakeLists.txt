# Sets <out_var> to nvcc's flags for code that any of the given capabilities can run, with PTX for later GPUs.
# The code uses nothing newer than Hopper has, so Hopper and later GPUs share one pass of the front end.
# ccache would take the short -gencode for a debugging flag, and then miss in any other folder.
function(fp8mm_portable_code out_var)
  foreach(capability IN LISTS ARGN)
    if(capability LESS 89)
      set(virtual 80)
    elseif(capability EQUAL 89)
      set(virtual 89)
    else()
      set(virtual 90)
    endif()
    list(APPEND flags --generate-code=arch=compute_${virtual},code=sm_${capability})
  endforeach()
  set(${out_var} ${flags} --generate-code=arch=compute_${virtual},code=compute_${virtual} PARENT_SCOPE)
endfunction()

# Generates a translation unit for the kernel <name> from this folder's instance.cu.in and the caller's variables.
# The other arguments are its flags.
function(fp8mm_add_instance name)
  configure_file(instance.cu.in ${name}.cu @ONLY)
  set_property(SOURCE ${CMAKE_CURRENT_BINARY_DIR}/${name}.cu PROPERTY COMPILE_OPTIONS ${ARGN})
  set(instances ${instances} ${name} PARENT_SCOPE)
endfunction()

# Links the instances that this folder added, perhaps none, and the given sources into the plug-in.
function(fp8mm_add_family family)
  list(TRANSFORM instances REPLACE "(.+)" "Instance \\1()" OUTPUT_VARIABLE declarations)
  list(TRANSFORM instances APPEND "()" OUTPUT_VARIABLE calls)
  list(JOIN calls ", " calls)
  configure_file(../instances.cpp.in instances.cpp @ONLY)
  list(TRANSFORM instances REPLACE "(.+)" "${CMAKE_CURRENT_BINARY_DIR}/\\1.cu" OUTPUT_VARIABLE sources)
  add_library(fp8mm_${family} OBJECT ${sources} ${CMAKE_CURRENT_BINARY_DIR}/instances.cpp ${ARGN})
  target_link_libraries(fp8mm_${family} PRIVATE fp8mm_cuda_options)
  target_link_libraries(fp8mm_cuda PRIVATE fp8mm_${family})
endfunction()

fp8mm_portable_code(portable ${FP8MM_CUDA_CAPABILITIES})
list(GET FP8MM_CUDA_CAPABILITIES -1 newest)
set(has_sm89 $<VERSION_GREATER_EQUAL:${newest},89>)
set(has_sm90 $<IN_LIST:90,${FP8MM_CUDA_CAPABILITIES}>)

add_library(fp8mm_cuda_options INTERFACE)
target_link_libraries(fp8mm_cuda_options INTERFACE fp8mm_options)
target_include_directories(fp8mm_cuda_options INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(fp8mm_cuda_options SYSTEM INTERFACE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_definitions(fp8mm_cuda_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:FP8MM_HAS_SM89=${has_sm89};FP8MM_HAS_SM90=${has_sm90}>")
# Diagnostic 2810 takes an assignment to a [[nodiscard]] type for a discarded result.
target_compile_options(fp8mm_cuda_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Xfatbin=-compress-all;--diag-suppress=2810>")
# The same machine code, packed tighter. Drivers before CUDA 12.4 can't unpack it, and CUDA 13 needs a later one anyway.
if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  target_compile_options(fp8mm_cuda_options INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:--compress-mode=size>)
endif()

include(../gpu/sources.cmake)
add_library(fp8mm_cuda MODULE
  ${FP8MM_GPU_SOURCES} backend.cpp driver.cpp occupancy.cu rates.cpp selective/selective.cu)
set_target_properties(fp8mm_cuda PROPERTIES CUDA_RUNTIME_LIBRARY Static)
target_link_libraries(fp8mm_cuda PRIVATE fp8mm_cuda_options Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(fp8mm_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=-warn-spills;${portable}>")
# The quantiser of a SwiGLU's gradient spills three words on sm_120. ptxas has no switch for that warning alone.
set_property(SOURCE ${FP8MM_ROOT}/cpp/backends/gpu/quantize/tiles.cu PROPERTY COMPILE_OPTIONS -Xptxas=-w)
fp8mm_make_plugin(fp8mm_cuda)

if(newest GREATER_EQUAL 90)
  fp8mm_fetch_headers(cutlass
    REQUIREMENT nvidia-cutlass==4.2.0.0
    SHA256 f9599ada45c7bcb6bf53f7d3f0a7d154183e53451c01bfa59eecd37dd4a693f6
    SUBDIR cutlass_library/source/include
    OVERRIDE FP8MM_CUTLASS_INCLUDE)
  target_include_directories(fp8mm_cuda_options SYSTEM INTERFACE ${cutlass})
endif()

set(instances "")
add_subdirectory(sm80)
add_subdirectory(sm90)
add_subdirectory(sm90_registers)
add_subdirectory(blackwell)
