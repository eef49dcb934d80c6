"""Writes the same rows with pyarrow in each codec and page layout: write_arrow.py DIRECTORY"""

import datetime
import decimal
import sys
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

MOMENT = datetime.datetime(2026, 2, 3, 4, 5, 6, 789012)
COLUMNS: dict[str, tuple[Any, Any]] = {
    "tiny": (-128, pa.int8()),
    "huge": (2**64 - 1, pa.uint64()),
    "ratio": (0.1, pa.float32()),
    "odd": (float("nan"), pa.float64()),
    "price": (decimal.Decimal("-12345678901234567890.10"), pa.decimal128(22, 2)),
    "name": ('é "x"', pa.dictionary(pa.int8(), pa.large_string())),
    "blob": (b"\x00\xff", pa.binary()),
    "day": (MOMENT.date(), pa.date32()),
    "clock": (MOMENT.time(), pa.time64("us")),
    "at": (1770091506789012345, pa.timestamp("ns", "Europe/Paris")),
    "local": (MOMENT, pa.timestamp("us")),
    "lists": ([[1, None], [], None], pa.list_(pa.list_(pa.int64()))),
    "counts": ([(7, "seven")], pa.map_(pa.int32(), pa.string())),
    "place": ({"city": "Oslo", "open": True}, pa.struct([("city", pa.string()), ("open", pa.bool_())])),
    "nothing": (None, pa.null()),
}


def main(directory: str) -> None:
    table = pa.table({name: pa.array([value, None], kind) for name, (value, kind) in COLUMNS.items()})
    for codec in ["none", "snappy", "gzip", "brotli", "lz4", "zstd"]:
        for pages in ["1.0", "2.0"]:
            pq.write_table(table, f"{directory}/{codec}-{pages}.parquet", compression=codec, data_page_version=pages)
    pq.write_metadata(table.schema, f"{directory}/_common_metadata")


if __name__ == "__main__":
    main(*sys.argv[1:])
