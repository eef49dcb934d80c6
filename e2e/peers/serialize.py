"""Encodes values with Confluent's serializers, which also register their schemas.

Standard input has {"type", "topic", "part", "files", "values"} and, for Protobuf, "message". `files` maps names to schemas, and
the last may refer to the others. "url" names another registry than the lab's. Standard output gets each encoded value in base64.
"""

import base64
import datetime
import decimal
import importlib
import importlib.resources
import json
import os
import pathlib
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.serialization import MessageField, SerializationContext

Encoder = Callable[[Any, SerializationContext], Any]

# A value such as {"$decimal": "1.50"} stands for one that JSON lacks.
TYPED: dict[str, Callable[[str], Any]] = {
    "$bytes": base64.b64decode,
    "$date": datetime.date.fromisoformat,
    "$datetime": datetime.datetime.fromisoformat,
    "$decimal": decimal.Decimal,
    "$float": float,
    "$time": datetime.time.fromisoformat,
}


def typed(fields: dict[str, Any]) -> Any:
    return next((TYPED[name](text) for name, text in fields.items() if name in TYPED), fields)


def with_references(registry: SchemaRegistryClient, request: dict[str, Any]) -> Schema:
    *others, (_, root) = request["files"].items()
    references = []
    for name, text in others:
        subject = f"{request['topic']}/{name}"
        stored = registry.register_schema_full_response(subject, Schema(json.dumps(text), request["type"]))
        version = stored.version or registry.get_latest_version(subject).version
        references.append(SchemaReference(name, subject, version))
    return Schema(json.dumps(root), request["type"], references)


def avro(registry: SchemaRegistryClient, request: dict[str, Any]) -> Encoder:
    from confluent_kafka.schema_registry.avro import AvroSerializer

    serializer: Encoder = AvroSerializer(registry, with_references(registry, request))
    return serializer


def json_schema(registry: SchemaRegistryClient, request: dict[str, Any]) -> Encoder:
    from confluent_kafka.schema_registry.json_schema import JSONSerializer

    serializer: Encoder = JSONSerializer(with_references(registry, request), registry)
    return serializer


def protobuf(registry: SchemaRegistryClient, request: dict[str, Any]) -> Encoder:
    from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
    from google.protobuf.json_format import ParseDict
    from grpc_tools import protoc

    with tempfile.TemporaryDirectory() as directory:
        for name, text in request["files"].items():
            pathlib.Path(directory, name).write_text(text)
        well_known = importlib.resources.files("grpc_tools") / "_proto"
        if protoc.main(["protoc", f"-I{directory}", f"-I{well_known}", f"--python_out={directory}", *request["files"]]):
            sys.exit("protoc failed")
        sys.path.insert(0, directory)
        kind: Any = importlib.import_module(list(request["files"])[-1].replace(".proto", "_pb2"))
    for name in request["message"].split("."):
        kind = getattr(kind, name)
    serializer = ProtobufSerializer(kind, registry)
    return lambda value, context: serializer(ParseDict(value, kind()), context)


def main() -> None:
    request = json.load(sys.stdin, object_hook=typed)
    registry = SchemaRegistryClient({"url": request.get("url") or os.environ["REGISTRY_URL"]})
    encode = {"AVRO": avro, "JSON": json_schema, "PROTOBUF": protobuf}[request["type"]](registry, request)
    context = SerializationContext(request["topic"], MessageField(request["part"]))
    json.dump([base64.b64encode(encode(value, context)).decode() for value in request["values"]], sys.stdout)


if __name__ == "__main__":
    main()
