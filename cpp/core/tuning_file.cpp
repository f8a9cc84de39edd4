#include "core/tuning_file.hpp"

#include <cerrno>
#include <cmath>
#include <cstdio>
#include <memory>
#include <new>
#include <system_error>

#include "core/errors.hpp"
#include "core/json_tree.hpp"
#include "core/names.hpp"

namespace fp8mm {
namespace {

constexpr int64_t kVersion = 1;
constexpr size_t kMaxBytes = 64 << 20;  // Naming a model's weights by mistake then fails quickly.

// Completes "FP8MM_TUNING names <path>, which ...".
struct Fault {
  std::string what;
};

std::string read_bytes(const std::string& path) {
  const auto close = [](FILE* file) { std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"));
  std::string bytes;
  char piece[4096];
  while (const size_t count = file ? std::fread(piece, 1, sizeof piece, file.get()) : 0) {
    bytes.append(piece, count);
    if (bytes.size() > kMaxBytes) throw Fault{"is too large to be a tuning file"};
  }
  if (!file || std::ferror(file.get())) {
    if (errno == ENOMEM) throw std::bad_alloc();
    throw Fault{concat("can't be read (", std::generic_category().message(errno), ")")};
  }
  return bytes;
}

JsonTree parse(const std::string& bytes) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF"))
    throw Fault{"is UTF-16, but must be UTF-8"};
  try {
    return parse_json(bytes);
  } catch (const JsonError& error) {
    throw Fault{concat("is not valid JSON (", error.reason, ")")};
  }
}

// A value and its place in the file, so that a complaint can name both.
struct Field {
  const JsonNode& node;
  std::string place;
  const nlohmann::json& value = node.value;

  bool has(const char* key) const { return node.members.contains(key); }

  [[noreturn]] void refuse(std::string_view expected) const {
    const std::string actual = value.is_structured() ? concat("an ", value.type_name()) : value.dump();
    throw Fault{concat("is damaged: ", place, " is ", actual, ", but must be ", expected)};
  }

  Field operator[](const char* key) const {
    if (!value.is_object()) refuse("an object");
    const std::string inner = concat(place, place.empty() ? "" : ".", key);
    if (!has(key)) throw Fault{concat("is damaged: ", inner, " is missing")};
    return {*node.members.at(key), inner};
  }

  int64_t count() const {
    const double number = value.is_number() ? value.get<double>() : -1;
    if (number < 0 || number > INT32_MAX || number != std::floor(number)) refuse("a whole number below 2^31");
    return static_cast<int64_t>(number);
  }

  double time() const {
    if (!value.is_number() || value.get<double>() < 0) refuse("a positive number");
    return value.get<double>();
  }

  bool flag() const {
    if (!value.is_boolean()) refuse("true or false");
    return value.get<bool>();
  }

  std::string text() const {
    if (!value.is_string()) refuse("a string");
    std::string text = value.get<std::string>();
    if (text.find('\0') != text.npos) refuse("free of NUL, which would cut a message short");
    return text;
  }

  // The index of the value among `names`. Empty names are skipped.
  int32_t one_of(std::span<const std::string_view> names) const {
    std::string list;
    for (int32_t index = 0; index < std::ssize(names); ++index) {
      if (names[index].empty()) continue;
      if (value.is_string() && text() == names[index]) return index;
      append_item(list, names[index]);
    }
    refuse(concat("one of ", list));
  }
};

void read_device(const Field& device, TuningFile& file) {
  file.device_name = device["name"].text();
  file.units = device["units"].count();
  if (device.has("backend")) {
    file.backend = device["backend"].one_of(kBackendNames);
  } else {
    file.backend = file.device_name.starts_with("NVIDIA") ? FP8MM_CUDA : FP8MM_CPU;
  }
}

void read_entry(const Field& entry, TuningFile& file) {
  std::string_view formats[kTypeCount];
  for (fp8mm_type type = 0; type < kTypeCount; ++type) formats[type] = is_fp8(type) ? kTypes[type].name : "";
  const auto format = [&](const char* key) { return entry[key].one_of(formats); };
  const TuningFile::Problem problem{entry["m"].count(), entry["n"].count(), entry["k"].count(),
                                    format("a_format"), format("b_format"), entry["fast_accum"].flag()};
  const TuningFile::Entry measured{entry["kernel"].text(), entry["microseconds"].time()};
  TuningFile::Entry& kept = file.entries.try_emplace(problem, measured).first->second;
  if (measured.microseconds < kept.microseconds) kept = measured;
}

}  // namespace

TuningFile read_tuning_file(const std::string& path) {
  try {
    const JsonTree tree = parse(read_bytes(path));
    const Field root{tree.front(), ""};
    if (!root.has("format") || !root["format"].value.is_string() || root["format"].text() != "fp8mm-tuning") {
      throw Fault{"is not a tuning file: it lacks \"format\": \"fp8mm-tuning\""};
    }
    const int64_t version = root["version"].count();
    if (version == 0) root["version"].refuse("at least 1");
    if (version > kVersion) {
      fail_unsupported("FP8MM_TUNING names ", path, ", which has version ", version, ", but fp8mm ",
                       FP8MM_VERSION, " reads only version ", kVersion,
                       "; upgrade fp8mm, write it again with `fp8mm tune`, or unset FP8MM_TUNING");
    }
    TuningFile file;
    file.path = path;
    read_device(root["device"], file);
    const Field entries = root["entries"];
    if (!entries.value.is_array()) entries.refuse("an array");
    for (size_t index = 0; index < entries.node.items.size(); ++index) {
      read_entry({*entries.node.items[index], concat("entries[", index, "]")}, file);
    }
    return file;
  } catch (const Fault& fault) {
    fail_invalid("FP8MM_TUNING names ", path, ", which ", fault.what,
                 "; correct that, write the file with `fp8mm tune`, or unset FP8MM_TUNING");
  }
}

}  // namespace fp8mm
