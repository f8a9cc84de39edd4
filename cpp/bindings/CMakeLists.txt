fp8mm_fetch_headers(dlpack_headers
  REQUIREMENT apache-tvm-ffi==0.1.16
  SHA256 2206cb58c78d842e2068dcaeb8605f0b46611a2fe4bcc719d91d9f6de9192d69
  SUBDIR tvm_ffi/3rdparty/dlpack/include
  OVERRIDE FP8MM_DLPACK_INCLUDE)
# These are the headers of the oldest supported jaxlib, because a handler runs on later ones, but not on
# earlier ones.
fp8mm_fetch_headers(xla_headers
  REQUIREMENT jaxlib==0.10.2
  SHA256 1faca3c5d4662cb4a6130a68105d68bb520764817e165d6eebfd6786c0d1f30f
  SUBDIR jaxlib/include
  OVERRIDE FP8MM_XLA_INCLUDE)

# Python's symbols stay undefined, and come from whichever interpreter loads the library.
add_library(fp8mm_bindings MODULE
  array.cpp conversions.cpp dlpack_reader.cpp feed_forward_layer.cpp layer.cpp joined_input.cpp linear_layer.cpp multiply.cpp operands.cpp
  python_caller.cpp python_module.cpp rows.cpp schema.cpp slow_path.cpp stored.cpp xla_handlers.cpp)
target_include_directories(fp8mm_bindings SYSTEM PRIVATE ${dlpack_headers} ${xla_headers})
target_link_libraries(fp8mm_bindings PRIVATE fp8mm_options fp8mm)
# The XLA headers' own symbols stay hidden, so that they can't bind to another library's copy of them.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(fp8mm_bindings PRIVATE LINKER:--version-script=${exports})
set_target_properties(fp8mm_bindings PROPERTIES LINK_DEPENDS ${exports})

install(TARGETS fp8mm_bindings LIBRARY DESTINATION lib)
