"""Keeps the first of the documents that have the same text.

Usage: deduplicate.py INPUT.parquet OUT_DIR [COLUMN]

The input is read batch by batch, so it may be larger than memory.
"""

import hashlib
import sys
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import gpushuffle

PARTITIONS = 16
DIGEST = pa.field("digest", pa.binary(16))


def with_digests(file: pq.ParquetFile, column: str) -> Iterator[pa.RecordBatch]:
    for batch in file.iter_batches():
        digests = [
            None if text is None else hashlib.blake2b(text.encode(), digest_size=16).digest()
            for text in batch[column].to_pylist()
        ]
        yield batch.append_column(DIGEST, pa.array(digests, DIGEST.type))


def main(source: str, out: str, column: str = "text") -> None:
    file, kept = pq.ParquetFile(source), 0
    Path(out).mkdir(parents=True)
    schema = file.schema_arrow.append(DIGEST)
    with gpushuffle.Shuffler(schema, on="digest", partitions=PARTITIONS) as shuffler:
        shuffler.insert(with_digests(file, column))
        shuffler.finish_inserting()
        # Equal texts are now in one partition, and still in the order of the file.
        for partition, documents in shuffler:
            first = pa.table(gpushuffle.distinct(documents, on="digest", partitions=1))
            pq.write_table(first.drop_columns("digest"), f"{out}/part.{partition}.parquet")
            kept += len(first)
    print(f"kept {kept} of {file.metadata.num_rows} documents")


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
