# Only the files without kernels are compiled again. The programs run on the first SYCL device and check its results.
set(icpx $ENV{FP8MM_SYCL_COMPILER})
cmake_path(SET toolchain NORMALIZE ${icpx}/../..)
include_directories(SYSTEM ${toolchain}/include)
add_compile_definitions(SYCL_DISABLE_FSYCL_SYCLHPP_WARNING)

set(objects ${BUILT}/sycl/build)
file(GLOB_RECURSE without_kernels RELATIVE ${objects}/CMakeFiles/fp8mm_sycl_host.dir
     ${objects}/CMakeFiles/fp8mm_sycl_host.dir/*.o)
list(TRANSFORM without_kernels REPLACE "(.*)\\.o" "${backends}/sycl/\\1")
target_sources(host PRIVATE ${without_kernels})

include(${backends}/sycl/flags.cmake)
# Linking makes the kernels' SPIR-V, so it is icpx's job. The sanitizer's symbols come from the program.
file(GLOB kernels ${objects}/CMakeFiles/fp8mm_sycl_portable.dir/*.o ${objects}/xmx/CMakeFiles/fp8mm_xmx.dir/*.o)
add_custom_command(OUTPUT ${plugin} DEPENDS host $<TARGET_OBJECTS:host> fp8mm COMMAND_EXPAND_LISTS
  COMMAND ${icpx} -shared -o ${plugin} $<TARGET_OBJECTS:host> ${kernels}
          ${sycl_link_flags} -Xspirv-translator ${xmx_extensions})
add_custom_target(plugin ALL DEPENDS ${plugin})

add_library(on_sycl OBJECT ../place_sycl.cpp)
target_link_libraries(on_sycl ${toolchain}/lib/libsycl.so)
add_program(sycl_soak SOURCES ../soak.cpp WITH caller on_sycl)
add_program(sycl_plans SOURCES ../plans.cpp WITH caller on_sycl)
add_check(sycl_soak 400 4 1000)
add_check(sycl_plans 100 4)
if(SANITIZE STREQUAL "thread")
  add_fault(host_race "ThreadSanitizer: data race.*planted" sycl_soak 400 4 1000)
else()
  add_fault(leak "LeakSanitizer" sycl_soak 400 4 1000)
endif()
