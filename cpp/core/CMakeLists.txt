fp8mm_fetch_headers(json_headers
  REQUIREMENT nlohmann-json==3.12.0
  SHA256 5f6132720fb25d0d70bf0742f8397b49a540dcc193e7312a914f6aa49f054810
  SUBDIR nlohmann_json/include
  OVERRIDE FP8MM_JSON_INCLUDE)

add_library(fp8mm SHARED
  api.cpp choice.cpp decision.cpp devices.cpp explain.cpp json_tree.cpp lowering.cpp operand.cpp overlap.cpp plan.cpp
  plan_feed_forward.cpp plugin.cpp tuning.cpp tuning_file.cpp validate_feed_forward.cpp validate_linear.cpp
  validate_product.cpp validate_quantize.cpp)
add_library(fp8mm::fp8mm ALIAS fp8mm)
target_include_directories(fp8mm PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/cpp/include>)
target_include_directories(fp8mm SYSTEM PRIVATE ${json_headers})
target_link_libraries(fp8mm PRIVATE fp8mm_options fp8mm_cpu Threads::Threads ${CMAKE_DL_LIBS})
# nodelete, because worker threads and per-thread state outlive a dlclose.
set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
target_link_options(fp8mm PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
set_target_properties(fp8mm PROPERTIES LINK_DEPENDS ${exports})
