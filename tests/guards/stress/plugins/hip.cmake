# The .cu files come from the ordinary build. Those with host code are checked as part of the CUDA plug-in.
set(FP8MM_ROCM $ENV{ROCM_PATH})
include(${backends}/hip/headers.cmake)
include_directories(SYSTEM ${hip_headers})
add_compile_definitions(__HIP_PLATFORM_AMD__)

target_sources(host PRIVATE ${sources} ${backends}/gpu/backend.cpp)
target_compile_definitions(host PRIVATE "FP8MM_HIP_ARCHITECTURES=\"gfx942, gfx950\"")
file(GLOB_RECURSE kernels ${BUILT}/hip/build/*.cu.o ${BUILT}/hip/build/instances.cpp.o)
link_plugin(${kernels})

# The plug-in takes the runtime that the process has loaded already.
add_library(amdhip64 SHARED idle_hip.cpp)
set_target_properties(amdhip64 PROPERTIES SOVERSION 6)
check_launches()
target_link_libraries(launches -Wl,--no-as-needed amdhip64)
