"""A bucket in the lab's MinIO."""

import contextlib
import os
import pathlib
import re
from collections.abc import Iterator

import pyarrow.fs

from .harness import Bench

ENDPOINT = os.environ["S3_ENDPOINT"]


class Bucket:
    def __init__(self, name: str) -> None:
        self.name = name
        self.store = pyarrow.fs.S3FileSystem(
            access_key=os.environ["AWS_ACCESS_KEY_ID"],
            secret_key=os.environ["AWS_SECRET_ACCESS_KEY"],
            region=os.environ["AWS_REGION"],
            endpoint_override=ENDPOINT,
            allow_bucket_creation=True,
            allow_bucket_deletion=True,
        )

    def section(self, prefix: str, **more: object) -> dict[str, object]:
        """A Pipeline's source or sink. The keys are in the environment."""
        place = {"bucket": self.name, "prefix": prefix, "endpoint": ENDPOINT, "region": os.environ["AWS_REGION"]}
        return {"s3": {**place, **more}}

    def upload(self, file: pathlib.Path, key: str) -> None:
        with self.store.open_output_stream(f"{self.name}/{key}", compression=None) as stream:
            stream.write(file.read_bytes())

    def download(self, suffix: str, directory: pathlib.Path) -> list[pathlib.Path]:
        """The objects whose names end so, in order, with the numbers in a name compared as numbers."""
        files = []
        for found in self.store.get_file_info(pyarrow.fs.FileSelector(self.name, recursive=True)):
            if found.is_file and found.path.endswith(suffix):
                files.append(directory / found.base_name)
                with self.store.open_input_stream(found.path, compression=None) as stream:
                    files[-1].write_bytes(stream.read())
        return sorted(files, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), file.name))


@contextlib.contextmanager
def bucket(bench: Bench) -> Iterator[Bucket]:
    made = Bucket(bench.name("bench"))
    made.store.create_dir(made.name)
    try:
        yield made
    finally:
        made.store.delete_dir(made.name)
