#include "frontends/scenario/read/schema.h"

#include <cmath>

#include "base/json.h"
#include "base/lists.h"
#include "frontends/scenario/read/keys.h"

namespace shardcheck {
namespace {

Json schema_of(const Type& type);

void add_bound(Json& schema, const char* keyword, double bound) {
  if (std::isinf(bound)) return;
  schema[keyword] =
      std::trunc(bound) == bound ? Json(static_cast<std::int64_t>(bound)) : Json(bound);
}

Json number_schema(const Type& type) {
  Json schema{{"type", type.form == Form::kInteger ? "integer" : "number"}};
  add_bound(schema, type.excludes_least ? "exclusiveMinimum" : "minimum", type.least);
  add_bound(schema, type.excludes_most ? "exclusiveMaximum" : "maximum", type.most);
  return schema;
}

Json list_schema(const Type& type) {
  Json schema{{"type", "array"}, {"items", schema_of(type.parts[0])}};
  if (type.least > 0) add_bound(schema, "minItems", type.least);
  add_bound(schema, "maxItems", type.most);
  return schema;
}

Json object_schema(const Type& type) {
  Json schema{{"type", "object"}, {"additionalProperties", false}, {"properties", Json::object()}};
  for (const Key& key : type.keys) {
    Json& property = schema["properties"][key.name] = {{"description", key.description}};
    property.update(schema_of(key.type));
    if (key.required) schema["required"].push_back(key.name);
  }
  return schema;
}

Json schema_of(const Type& type) {
  switch (type.form) {
    case Form::kNull:
      return {{"type", "null"}};
    case Form::kFlag:
      return {{"type", "boolean"}};
    case Form::kText:
      return {{"type", "string"}};
    case Form::kInteger:
    case Form::kNumber:
      return number_schema(type);
    case Form::kChoice:
      return {{"enum", type.choices}};
    case Form::kList:
      return list_schema(type);
    case Form::kObject:
      return object_schema(type);
    case Form::kMap:
      return {{"type", "object"}, {"additionalProperties", schema_of(type.parts[0])}};
    case Form::kOneOrMore:
      return {{"anyOf", Json::array({schema_of(type.parts[0]), list_schema(type)})}};
    case Form::kEither:
      break;
  }
  return {{"anyOf", transformed(type.parts, schema_of)}};
}

Json requiring(const Words& keys) { return {{"required", keys}}; }

}  // namespace

std::string scenario_schema() {
  Json schema{{"$schema", "http://json-schema.org/draft-07/schema#"},
              {"title", "shardcheck scenario"},
              {"oneOf", {requiring({"parallel"}), requiring({"world_size", "program"})}}};
  schema.update(schema_of(scenario_type()));
  return format_json(schema);
}

}  // namespace shardcheck
