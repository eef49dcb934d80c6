"""Runs DuckDB statements in a directory, and prints the last one's rows as JSON: query.py DIRECTORY SQL"""

import json
import os
import sys

import duckdb


def main(directory: str, statements: str) -> None:
    os.chdir(directory)
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("SET TimeZone = 'UTC'")
    json.dump(database.execute(statements).fetchall(), sys.stdout, default=str)


if __name__ == "__main__":
    main(*sys.argv[1:])
