#include "core/json_tree.hpp"

#include <string_view>

namespace fp8mm {
namespace {

using Json = nlohmann::json;

// Receives the parser's events.
class Builder {
 public:
  explicit Builder(JsonTree& tree) : tree_(tree) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string&) { return add(value); }
  bool string(const std::string& value) { return add(value); }
  bool binary(const Json::binary_t&) { return false; }  // JSON text has no binary values.
  bool start_object(size_t) { return open(Json::value_t::object); }
  bool start_array(size_t) { return open(Json::value_t::array); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool key(const std::string& name) {
    key_ = name;
    return true;
  }

  bool parse_error(size_t, const std::string&, const Json::exception& error) {
    // Drops the library's own code from the front, and the file's raw bytes from the end.
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find(' ') + 1);
    throw JsonError{std::string(reason.substr(0, reason.find("; last read")))};
  }

 private:
  bool add(Json value) {
    tree_.push_back({.value = std::move(value)});
    if (open_.empty()) return true;
    JsonNode& parent = *open_.back();
    if (parent.value.is_object()) {
      parent.members[key_] = &tree_.back();
    } else {
      parent.items.push_back(&tree_.back());
    }
    return true;
  }

  bool open(Json::value_t kind) {
    add(kind);
    open_.push_back(&tree_.back());
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  JsonTree& tree_;
  std::vector<JsonNode*> open_;
  std::string key_;
};

}  // namespace

JsonTree parse_json(const std::string& text) {
  JsonTree tree;
  Builder builder(tree);
  Json::sax_parse(text, &builder, Json::input_format_t::json, /*strict=*/true, /*ignore_comments=*/true);
  return tree;
}

}  // namespace fp8mm
