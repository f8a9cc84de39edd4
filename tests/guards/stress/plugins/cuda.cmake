# The quantisers, passes and general kernels have host code in their .cu files. nvcc makes that quickly when it only
# checks the device code, which no test here runs. The HIP plug-in shares those files.
include(${backends}/gpu/sources.cmake)
file(GLOB_RECURSE mixed ${backends}/cuda/*.cu)
target_sources(host PRIVATE ${sources} ${mixed} ${FP8MM_GPU_SOURCES} idle_cuda.cpp idle_tensor_maps.cpp)
target_compile_definitions(host PRIVATE FP8MM_HAS_SM89=1 FP8MM_HAS_SM90=1 FP8MM_HAS_FAMILY_CODE=1)
target_include_directories(host SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})

get_target_property(for_cxx host COMPILE_OPTIONS)
list(TRANSFORM flags REPLACE "," ";-fsanitize=" OUTPUT_VARIABLE for_cuda)
list(TRANSFORM for_cuda PREPEND -Xcompiler=)
list(APPEND for_cuda -std=c++20 -O1 -Xcompiler=-g1 --fdevice-syntax-only --expt-relaxed-constexpr --diag-suppress=2810)
set_target_properties(host PROPERTIES
  COMPILE_OPTIONS "$<$<COMPILE_LANGUAGE:CXX>:${for_cxx}>;$<$<COMPILE_LANGUAGE:CUDA>:${for_cuda}>")

file(GLOB_RECURSE kernels ${BUILT}/cpp/backends/cuda/*.o)
list(FILTER kernels INCLUDE REGEX "/(sm[0-9]+_[^/]*\\.cu|instances\\.cpp)\\.o$")
link_plugin(${kernels})
set_target_properties(plugin host PROPERTIES CUDA_RUNTIME_LIBRARY None)
check_launches()
check_refusal(less_shared_memory "shared memory")
