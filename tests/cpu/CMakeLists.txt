# A project of its own, with the CPU back end alone, so that it cross-compiles with nothing but a compiler.
cmake_minimum_required(VERSION 3.24...4.1)
project(fp8mm_cpu_check LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(cpp ${PROJECT_SOURCE_DIR}/../../cpp)

add_library(fp8mm_options INTERFACE)
target_include_directories(fp8mm_options INTERFACE ${cpp} ${cpp}/include)
target_compile_options(fp8mm_options INTERFACE -Wall -Wextra -Werror)
add_subdirectory(${cpp}/backends/cpu cpu)

add_executable(check main.cpp check_gemm.cpp check_passes.cpp check_rows.cpp check_sparsify.cpp product.cpp)
target_compile_options(check PRIVATE -O1 -ffp-contract=off)
target_link_libraries(check PRIVATE fp8mm_options fp8mm_cpu)
