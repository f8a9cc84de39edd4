add_library(fp8mm_cpu OBJECT
  backend.cpp code_table.cpp epilogue.cpp gemm.cpp gemm_plan.cpp instruction_set.cpp machine.cpp quantize.cpp
  settings.cpp staging.cpp thread_pool.cpp isa/portable.cpp)
find_package(Threads REQUIRED)
target_link_libraries(fp8mm_cpu PRIVATE fp8mm_options PUBLIC Threads::Threads)
set_target_properties(fp8mm_cpu PROPERTIES POSITION_INDEPENDENT_CODE ON)
# A fused multiply-add that the source didn't ask for would make instruction sets disagree.
target_compile_options(fp8mm_cpu PRIVATE -ffp-contract=off)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # The pool's threads outlive dlclose(), so their code must too.
  target_link_options(fp8mm_cpu INTERFACE LINKER:-z,nodelete)
endif()
