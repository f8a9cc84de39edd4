# Links a plug-in again with its host code under the sanitizer. PLUGIN names it, and the kernels come as they are from
# the ordinary build in the folder BUILT, because compiling them again would take most of an hour.

set(backends ${root}/cpp/backends)
file(GLOB_RECURSE sources ${backends}/${PLUGIN}/*.cpp)

if(PLUGIN STREQUAL "cuda")
  set(CMAKE_CUDA_ARCHITECTURES 90-virtual)
  enable_language(CUDA)
endif()

add_library(host OBJECT)
target_link_libraries(host fp8mm_options)
target_include_directories(host PRIVATE ${backends}/${PLUGIN})
set_target_properties(host PROPERTIES POSITION_INDEPENDENT_CODE ON)
set(plugin ${PROJECT_BINARY_DIR}/fp8mm/lib/libfp8mm_${PLUGIN}.so)

# Makes the plug-in of `host` and the given objects and sources.
function(link_plugin)
  add_library(plugin MODULE ${ARGN})
  target_link_libraries(plugin host)
  target_link_options(plugin PRIVATE LINKER:--version-script=${root}/cmake/exports.map LINKER:--no-undefined)
  set_target_properties(plugin PROPERTIES
    OUTPUT_NAME fp8mm_${PLUGIN} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fp8mm/lib)
endfunction()

# The idle runtime lowers one of its limits, so a launch must fail with these words.
function(check_refusal planted words)
  add_test(NAME launches_finds_${planted} COMMAND launches ${PLUGIN} 3000 1)
  set_tests_properties(launches_finds_${planted} PROPERTIES
    ENVIRONMENT PLANTED=${planted} PASS_REGULAR_EXPRESSION "failed while launching.*${words}")
endfunction()

# Tests the plug-in on an idle runtime, which is one that checks each launch and runs nothing.
function(check_launches)
  add_executable(launches launches.cpp described.cpp)
  add_check(launches ${PLUGIN} 3000 4)
  check_refusal(fewer_threads "too many")
endfunction()

include(${PLUGIN}.cmake)

add_test(NAME the_plugin_is_watched COMMAND ${CMAKE_NM} --dynamic ${plugin})
set_tests_properties(the_plugin_is_watched PROPERTIES PASS_REGULAR_EXPRESSION "__asan_report_load|__tsan_read")
