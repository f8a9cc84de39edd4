fp8mm_fetch_headers(json_headers
  REQUIREMENT nlohmann-json==3.12.0
  SHA256 5f6132720fb25d0d70bf0742f8397b49a540dcc193e7312a914f6aa49f054810
  SUBDIR nlohmann_json/include
  OVERRIDE FP8MM_JSON_INCLUDE)

add_library(fp8mm_core OBJECT
  api.cpp choice.cpp decision.cpp devices.cpp explain.cpp json_tree.cpp lowering.cpp operand.cpp overlap.cpp plan.cpp
  plan_feed_forward.cpp tuning.cpp tuning_file.cpp validate_feed_forward.cpp validate_linear.cpp
  validate_product.cpp validate_quantize.cpp)
target_include_directories(fp8mm_core SYSTEM PRIVATE ${json_headers})
target_link_libraries(fp8mm_core PRIVATE fp8mm_options Threads::Threads)

add_library(fp8mm SHARED plugin.cpp)
add_library(fp8mm::fp8mm ALIAS fp8mm)
target_include_directories(fp8mm PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/cpp/include>)
target_link_libraries(fp8mm PRIVATE fp8mm_options fp8mm_core fp8mm_cpu Threads::Threads ${CMAKE_DL_LIBS})
# The library is never unloaded (nodelete), because worker threads and per-thread state outlive a dlclose.
set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
target_link_options(fp8mm PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
set_target_properties(fp8mm PROPERTIES LINK_DEPENDS ${exports})

if(NOT FP8MM_PYTHON)
  add_library(fp8mm_static STATIC no_plugins.cpp $<TARGET_OBJECTS:fp8mm_core> $<TARGET_OBJECTS:fp8mm_cpu>)
  add_library(fp8mm::static ALIAS fp8mm_static)
  set_target_properties(fp8mm_static PROPERTIES OUTPUT_NAME fp8mm EXPORT_NAME static)
  target_include_directories(fp8mm_static PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/cpp/include>)
  # The C++ runtime is listed by name, because a project in C alone doesn't link it.
  target_link_libraries(fp8mm_static PRIVATE $<BUILD_INTERFACE:fp8mm_options> INTERFACE stdc++ m -pthread)
endif()
