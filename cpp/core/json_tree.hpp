// A JSON document that can be freed without memory. The parser's own tree allocates in its destructor, and
// ends the process if that fails.
#pragma once

#include <deque>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace fp8mm {

struct JsonNode {
  // For an array or an object this is empty, and `items` or `members` has the contents.
  nlohmann::json value;
  std::vector<const JsonNode*> items = {};
  std::map<std::string, const JsonNode*> members = {};
};

// All the nodes of a document, with the root first.
using JsonTree = std::deque<JsonNode>;

struct JsonError {
  std::string reason;
};

// The text may have comments. Throws JsonError if it is otherwise not valid JSON.
JsonTree parse_json(const std::string& text);

}  // namespace fp8mm
