"""Writes the Spark fixtures: write_spark.py DIRECTORY. It needs pyspark, which is too large for the lab to install."""

import pathlib
import shutil
import sys
import tempfile

from pyspark.sql import SparkSession

ROWS = """
select * from values
  (9007199254740993L, cast(19.90 as decimal(9,2)), cast(-0.000000000000000001 as decimal(38,18)), 'é', date'2026-02-03',
   timestamp'9999-12-31 23:59:59.999999Z', array(named_struct('sku', 'a', 'at', timestamp'2026-02-03 04:05:06Z')),
   map('k', array(1, null))),
  (null, null, null, null, null, null, null, null)
  as rows(id, price, fine, name, day, until, items, tags)
"""


def main(directory: str) -> None:
    builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    spark = builder.config("spark.driver.host", "127.0.0.1").config("spark.sql.session.timeZone", "UTC").getOrCreate()
    for codec, is_legacy in [("snappy", False), ("gzip", True), ("lz4", False), ("lz4_raw", True), ("zstd", False)]:
        spark.conf.set("spark.sql.parquet.writeLegacyFormat", is_legacy)
        with tempfile.TemporaryDirectory() as scratch:
            spark.sql(ROWS).coalesce(1).write.parquet(f"{scratch}/rows", compression=codec)
            name = f"{codec}{'-legacy' if is_legacy else ''}.parquet"
            shutil.copy(next(pathlib.Path(scratch, "rows").glob("*.parquet")), f"{directory}/{name}")


if __name__ == "__main__":
    main(*sys.argv[1:])
