"""Uses a table through PyIceberg: table.py rows|files|nans TABLE [FILTER], or table.py append TABLE with rows as JSON on standard input."""

import json
import os
import sys
import warnings
from typing import Any

import pyarrow
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.exceptions import CommitFailedException, ValidationException
from pyiceberg.table import Table

MOST_ATTEMPTS = 50


def plain(value: Any) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)


def append(table: Table, rows: list[dict[str, Any]]) -> None:
    for attempts_left in reversed(range(MOST_ATTEMPTS)):
        try:
            return table.refresh().append(pyarrow.Table.from_pylist(rows, table.schema().as_arrow()))
        # Another engine may expire the snapshot that an attempt builds on, and delete its files mid-read.
        except (CommitFailedException, ValidationException, OSError):
            if not attempts_left:
                raise


def main(verb: str, name: str, condition: str = "true") -> None:
    storage = {"s3.endpoint": os.environ["S3_ENDPOINT"], "s3.region": os.environ["AWS_REGION"]}
    table = RestCatalog("lab", uri=os.environ["ICEBERG_CATALOG_URL"], **storage).load_table(name)
    match verb:
        case "rows":
            json.dump(table.scan(condition).to_arrow().to_pylist(), sys.stdout, default=plain)
        case "files":
            json.dump([task.file.file_path for task in table.scan(condition).plan_files()], sys.stdout)
        case "nans":
            json.dump(
                [task.file.nan_value_counts for task in table.scan(condition).plan_files()], sys.stdout, default=dict
            )
        case "append":
            append(table, json.load(sys.stdin))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
