# The benchmark loads these kernels through the driver, so they are a bare fatbin and no part of a library.
if(NOT TARGET fp8mm_cuda)
  return()
endif()

# The fatbin has machine code as well as PTX, since a driver older than the toolkit can't compile that PTX.
# The code for sm_80 also runs on Ada.
set(architectures 80 90)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
  list(APPEND architectures 100 120)
endif()
list(TRANSFORM architectures REPLACE ".+" "-gencode=arch=compute_\\0,code=sm_\\0" OUTPUT_VARIABLE machine_code)

set(fatbin ${PROJECT_BINARY_DIR}/lib/fp8mm_bench.fatbin)
set(source ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu)
add_custom_command(
  OUTPUT ${fatbin}
  COMMAND ${CMAKE_COMMAND} -E make_directory ${PROJECT_BINARY_DIR}/lib
  COMMAND ${CMAKE_CUDA_COMPILER} -fatbin -O3 -std=c++20
          "$<$<BOOL:${CMAKE_CUDA_HOST_COMPILER}>:-ccbin=${CMAKE_CUDA_HOST_COMPILER}>"
          ${machine_code} -gencode=arch=compute_90,code=compute_90
          -o ${fatbin} ${source}
  DEPENDS ${source}
  COMMAND_EXPAND_LISTS VERBATIM)
add_custom_target(fp8mm_bench_kernels ALL DEPENDS ${fatbin})
install(FILES ${fatbin} DESTINATION lib)
