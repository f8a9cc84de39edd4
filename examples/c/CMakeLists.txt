# cmake -S examples/c -B build-examples -Dfp8mm_DIR="$(fp8mm info --cmake-dir)"
cmake_minimum_required(VERSION 3.17)
project(fp8mm_examples LANGUAGES C)

find_package(fp8mm 0.2 REQUIRED)
add_executable(cpu cpu.c)
target_link_libraries(cpu PRIVATE fp8mm::fp8mm)

find_package(CUDAToolkit)
if(CUDAToolkit_FOUND)
  add_executable(cuda cuda.c)
  target_link_libraries(cuda PRIVATE fp8mm::fp8mm CUDA::cudart_static)
endif()
