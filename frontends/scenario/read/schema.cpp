#include "frontends/scenario/read/schema.h"

#include <cmath>

#include "base/json.h"
#include "frontends/scenario/read/keys.h"

namespace shardcheck {
namespace {

using List = Value::List;
using Object = Value::Object;

Object schema_of(const Type& type);

void add_bound(Object& schema, const char* keyword, double bound) {
  if (std::isinf(bound)) return;
  schema.push_back({keyword, std::trunc(bound) == bound ? Value(static_cast<std::int64_t>(bound))
                                                        : Value(bound)});
}

Object number_schema(const Type& type) {
  Object schema{{"type", type.form == Form::kInteger ? "integer" : "number"}};
  add_bound(schema, type.excludes_least ? "exclusiveMinimum" : "minimum", type.least);
  add_bound(schema, type.excludes_most ? "exclusiveMaximum" : "maximum", type.most);
  return schema;
}

Object list_schema(const Type& type) {
  Object schema{{"type", "array"}, {"items", schema_of(type.parts[0])}};
  if (type.least > 0) add_bound(schema, "minItems", type.least);
  add_bound(schema, "maxItems", type.most);
  return schema;
}

Object object_schema(const Type& type) {
  Object properties;
  List required;
  for (const Key& key : type.keys) {
    Object property = schema_of(key.type);
    property.insert(property.begin(), {"description", key.description});
    properties.push_back({key.name, std::move(property)});
    if (key.required) required.emplace_back(key.name);
  }
  Object schema{{"type", "object"}, {"additionalProperties", false}, {"properties", properties}};
  if (!required.empty()) schema.push_back({"required", required});
  return schema;
}

Object schema_of(const Type& type) {
  List alternatives;
  switch (type.form) {
    case Form::kNull:
      return {Member{"type", "null"}};
    case Form::kFlag:
      return {Member{"type", "boolean"}};
    case Form::kText:
      return {Member{"type", "string"}};
    case Form::kInteger:
    case Form::kNumber:
      return number_schema(type);
    case Form::kChoice:
      return {Member{"enum", List(type.choices.begin(), type.choices.end())}};
    case Form::kList:
      return list_schema(type);
    case Form::kObject:
      return object_schema(type);
    case Form::kMap:
      return {{"type", "object"}, {"additionalProperties", schema_of(type.parts[0])}};
    case Form::kOneOrMore:
      alternatives = {schema_of(type.parts[0]), list_schema(type)};
      break;
    case Form::kEither:
      for (const Type& part : type.parts) alternatives.emplace_back(schema_of(part));
  }
  return {Member{"anyOf", alternatives}};
}

Value requiring(const Words& keys) {
  return Object{Member{"required", List(keys.begin(), keys.end())}};
}

}  // namespace

std::string scenario_schema() {
  Object schema{{"$schema", "http://json-schema.org/draft-07/schema#"},
                {"title", "shardcheck scenario"},
                {"oneOf", List{requiring({"parallel"}), requiring({"world_size", "program"})}}};
  for (Member& member : schema_of(scenario_type())) schema.push_back(std::move(member));
  return format_json(schema);
}

}  // namespace shardcheck
