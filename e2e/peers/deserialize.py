"""Decodes keys or values with Confluent's deserializers, knowing only what the registry says.

Standard input has {"type", "topic", "part", "encoded"}, with each in base64, and perhaps another registry's "url".
Standard output gets them as JSON, with text for the values that JSON lacks.
"""

import base64
import json
import os
import pathlib
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.serialization import MessageField, SerializationContext

Decoder = Callable[[bytes, SerializationContext], Any]


def avro(registry: SchemaRegistryClient, _first: bytes) -> Decoder:
    from confluent_kafka.schema_registry.avro import AvroDeserializer

    deserializer: Decoder = AvroDeserializer(registry)
    return deserializer


def json_schema(registry: SchemaRegistryClient, _first: bytes) -> Decoder:
    from confluent_kafka.schema_registry.json_schema import JSONDeserializer

    deserializer: Decoder = JSONDeserializer(None, schema_registry_client=registry)
    return deserializer


def protobuf(registry: SchemaRegistryClient, first: bytes) -> Decoder:
    """As a consumer would, it compiles the registered schema. The first record names the message."""
    from confluent_kafka.schema_registry.confluent import meta_pb2
    from confluent_kafka.schema_registry.confluent.type import decimal_pb2
    from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2
    from google.protobuf.json_format import MessageToDict
    from grpc_tools import protoc

    imports = descriptor_pb2.FileDescriptorSet()
    for module in [descriptor_pb2, timestamp_pb2, meta_pb2, decimal_pb2]:
        module.DESCRIPTOR.CopyToProto(imports.file.add())
    text = registry.get_schema(int.from_bytes(first[1:5])).schema_str or ""
    with tempfile.TemporaryDirectory() as directory:
        pathlib.Path(directory, "registered.proto").write_text(text)
        pathlib.Path(directory, "in").write_bytes(imports.SerializeToString())
        sets = [f"--descriptor_set_in={directory}/in", f"--descriptor_set_out={directory}/out"]
        if protoc.main(["protoc", f"-I{directory}", *sets, "registered.proto"]):
            sys.exit(f"protoc refuses:\n{text}")
        [file] = descriptor_pb2.FileDescriptorSet.FromString(pathlib.Path(directory, "out").read_bytes()).file
    messages = descriptor_pool.Default().AddSerializedFile(file.SerializeToString()).message_types_by_name
    kind = messages[file.message_type[first[6] // 2 if first[5] else 0].name]
    deserializer = ProtobufDeserializer(message_factory.GetMessageClass(kind))
    return lambda encoded, context: MessageToDict(deserializer(encoded, context), preserving_proto_field_name=True)


def main() -> None:
    request = json.load(sys.stdin)
    encoded = [base64.b64decode(text) for text in request["encoded"]]
    registry = SchemaRegistryClient({"url": request.get("url") or os.environ["REGISTRY_URL"]})
    decode = {"AVRO": avro, "JSON": json_schema, "PROTOBUF": protobuf}[request["type"]](registry, encoded[0])
    context = SerializationContext(request["topic"], MessageField(request["part"]))
    json.dump([decode(each, context) for each in encoded], sys.stdout, default=str)


if __name__ == "__main__":
    main()
