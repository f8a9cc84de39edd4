# In C alone, so that the static library has to bring the libraries of C++ along.
cmake_minimum_required(VERSION 3.17)
project(static_consumer LANGUAGES C)

find_package(fp8mm REQUIRED)
link_libraries(fp8mm::static)
add_executable(cpu ../../../../examples/c/cpu.c)
add_executable(no_gpu no_gpu.c)
