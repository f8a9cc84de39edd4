cmake_minimum_required(VERSION 3.24...4.1)

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(fp8mm VERSION ${version} LANGUAGES C CXX)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
endif()
foreach(language C CXX CUDA)
  set(CMAKE_${language}_VISIBILITY_PRESET hidden)
endforeach()
foreach(language CXX CUDA)
  set(CMAKE_${language}_STANDARD 20)
  set(CMAKE_${language}_STANDARD_REQUIRED ON)
  set(CMAKE_${language}_EXTENSIONS OFF)
endforeach()
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# The core looks for plug-ins beside itself, in the build tree as in an installed one.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_INSTALL_RPATH $ORIGIN)

find_package(Threads REQUIRED)
find_package(Python COMPONENTS Interpreter)
include(cmake/fetch_headers.cmake)
include(cmake/python_package.cmake)
include(cmake/plugins.cmake)

add_library(fp8mm_options INTERFACE)
target_include_directories(fp8mm_options INTERFACE ${PROJECT_SOURCE_DIR}/cpp ${PROJECT_SOURCE_DIR}/cpp/include)
target_compile_definitions(fp8mm_options INTERFACE FP8MM_VERSION="${PROJECT_VERSION}")
target_compile_options(fp8mm_options INTERFACE
  "$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra>")
option(FP8MM_WERROR "Treat compiler warnings as errors" OFF)
if(FP8MM_WERROR)
  target_compile_options(fp8mm_options INTERFACE
    "$<$<COMPILE_LANGUAGE:C,CXX>:-Werror>"
    "$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings;-Xcompiler=-Werror>")
endif()

add_subdirectory(cpp/backends/cpu)
add_subdirectory(cpp/core)

if(FP8MM_BUILD_CUDA)
  if(CMAKE_VERSION VERSION_LESS 3.25.2)
    message(FATAL_ERROR "The CUDA plug-in needs CMake 3.25.2 or later, not ${CMAKE_VERSION}. "
                        "Run `pip install cmake`, or set FP8MM_CUDA=OFF.")
  endif()
  enable_language(CUDA)
  add_subdirectory(cpp/backends/cuda)
endif()

if(FP8MM_PYTHON)
  fp8mm_add_abi_module()
  add_subdirectory(cpp/bindings)
  add_subdirectory(cpp/bench)
endif()
