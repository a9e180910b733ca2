"""We read what other libraries write, and they read what we write."""

import json
import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from random_tables import (
    DECIMALS,
    FLOATS,
    INTEGERS,
    NESTED,
    STRINGS,
    TIMES,
    TYPES,
    random_table,
)
from support import import_peer, run

import gpushuffle

FIXED = [pa.binary(5), *DECIMALS]
ENCODINGS = {
    "PLAIN": TYPES,
    "RLE_DICTIONARY": TYPES,
    "RLE": [pa.bool_(), pa.list_(pa.bool_())],
    "DELTA_BINARY_PACKED": [*INTEGERS, *TIMES, pa.list_(pa.int32())],
    "DELTA_LENGTH_BYTE_ARRAY": [*STRINGS, pa.list_(pa.string())],
    "DELTA_BYTE_ARRAY": [*STRINGS, *FIXED, pa.list_(pa.string())],
    "BYTE_STREAM_SPLIT": [*FLOATS, *INTEGERS, *FIXED, pa.list_(pa.float32())],
}
CODECS = ["none", "snappy", "zstd", "lz4", "gzip"]


def read(path, context):
    tables = list(gpushuffle.read_parquet(path, context=context))
    assert {table.device for table in tables} == {context.device}
    table = pa.concat_tables(map(pa.table, tables))
    table.validate(full=True)
    return table


def fallbacks(path, context):
    stats = path / "_stats.json"
    flags = "--round-robin", "--partitions", 1, "--device", context.device, "--stats-json", stats
    run("gpushuffle", "shuffle", path, *flags, "--out", path / "_out")
    return json.loads(stats.read_text())["ranks"][0]["parquet"]["fallbacks"]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_each_encoding_and_codec_of_pyarrow_is_read(context, tmp_path, encoding):
    for seed, (codec, version) in enumerate((c, v) for c in CODECS for v in ("1.0", "2.0")):
        path, is_dictionary = tmp_path / f"{seed}.parquet", encoding == "RLE_DICTIONARY"
        pq.write_table(
            random_table(seed, 2500, ENCODINGS[encoding]),
            path,
            compression=codec,
            data_page_version=version,
            use_dictionary=is_dictionary,
            column_encoding=None if is_dictionary else encoding,
            # A dictionary that outgrows this is followed by plain pages.
            dictionary_pagesize_limit=[1 << 20, 2000][seed // 2 % 2],
            data_page_size=[1 << 20, 3000, 200][seed % 3],
            write_batch_size=101,
            row_group_size=1700,
            write_page_checksum=seed % 4 < 2,
        )
        assert encoding in pq.read_metadata(path).row_group(0).column(1).encodings
        assert read(path, context) == pq.read_table(path), (codec, version)
    assert fallbacks(tmp_path, context) == []


def test_the_delta_encodings_of_duckdb_are_read(context, tmp_path):
    source, path = tmp_path / "_source.parquet", tmp_path / "a.parquet"
    hashes = pa.array(np.random.default_rng(0).integers(0, 2**32, 5000), pa.uint32())
    pq.write_table(random_table(5, 5000).append_column("hash", hashes), source)
    copy = "COPY (FROM read_parquet($source)) TO $path (PARQUET_VERSION v2)"
    import_peer("duckdb").execute(copy, {"source": str(source), "path": str(path)})
    assert read(path, context).to_pydict() == pq.read_table(source).to_pydict()
    assert fallbacks(tmp_path, context) == []


def test_a_column_that_falls_back_to_the_host_is_read_and_reported(context, tmp_path):
    table = random_table(0, 900)
    codecs = dict.fromkeys(table.column_names, "snappy") | {"c3": "brotli"}
    pq.write_table(table, tmp_path / "a.parquet", compression=codecs)
    assert read(tmp_path, context) == pq.read_table(tmp_path)
    [fallback] = fallbacks(tmp_path, context)
    assert fallback["column"] == "c3" and "brotli" in fallback["reason"].lower()


def test_a_page_that_fails_its_checksum_is_refused(context, tmp_path):
    path, table = tmp_path / "a.parquet", pa.table({"n": range(1000), "m": range(1000)})
    options = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    pq.write_table(table, path, **options)
    whole = path.read_bytes()
    at = pq.read_metadata(path).row_group(0).column(1).data_page_offset + 4000
    path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
    with pytest.raises(gpushuffle.IoError, match=r'a\.parquet.*"m".*checksum'):
        read(path, context)
    path.write_bytes(whole)
    assert read(path, context) == table


class Pyarrow:
    def read(self, path):
        return pq.read_table(path)

    def write(self, source, path):
        pq.write_table(pq.read_table(source), path)


class Polars:
    def read(self, path):
        return import_peer("polars").read_parquet(path).to_arrow()

    def write(self, source, path):
        import_peer("polars").read_parquet(source).write_parquet(path)


class Duckdb:
    def read(self, path):
        return pa.table(import_peer("duckdb").read_parquet(str(path)))

    def write(self, source, path):
        import_peer("duckdb").read_parquet(str(source)).write_parquet(str(path))


class Cudf:
    def read(self, path):
        return self.read_on_gpu(path).tbl.to_arrow()

    def write(self, source, path):
        io = import_peer("pylibcudf").io
        table, sink = self.read_on_gpu(source).tbl, io.SinkInfo([str(path)])
        metadata = io.types.TableInputMetadata(table)
        for field, column in zip(pq.read_schema(source), metadata.column_metadata, strict=True):
            column.set_name(field.name)
            if field.type in DECIMALS:
                column.set_decimal_precision(field.type.precision)
        options = io.parquet.ParquetWriterOptions.builder(sink, table).metadata(metadata)
        io.parquet.write_parquet(options.build())

    def read_on_gpu(self, path):
        io = import_peer("pylibcudf").io
        options = io.parquet.ParquetReaderOptions.builder(io.SourceInfo([str(path)])).build()
        return io.parquet.read_parquet(options)


PEERS = [Pyarrow, Polars, Duckdb, Cudf]


@pytest.mark.parametrize("peer", PEERS)
def test_what_others_write_by_default_is_read(context, tmp_path, peer):
    source, path = tmp_path / "_source.parquet", tmp_path / "a.parquet"
    pq.write_table(random_table(11, 5000), source)
    peer().write(source, path)
    own, expected = read(path, context), pq.read_table(path)
    assert own.to_pydict() == expected.to_pydict()
    assert fallbacks(tmp_path, context) == []


@pytest.mark.parametrize("seed, compression", list(enumerate(["snappy", "zstd", "lz4", "none"])))
@pytest.mark.parametrize("peer", PEERS)
def test_others_read_our_file_as_they_read_theirs(context, tmp_path, peer, seed, compression):
    ours, theirs = tmp_path / "ours.parquet", tmp_path / "theirs.parquet"
    # The first has several pages in each column.
    table = random_table(seed, 45_000 if seed == 0 else 3000)
    pq.write_table(table, theirs)
    expected = peer().read(theirs)
    gpushuffle.write_parquet(table, ours, compression=compression, context=context)
    assert peer().read(ours) == expected


@pytest.mark.parametrize("peer", PEERS)
def test_others_read_binaries_that_are_required_or_have_no_bounds(context, tmp_path, peer):
    ours, theirs = tmp_path / "ours.parquet", tmp_path / "theirs.parquet"
    types = [pa.binary(16), pa.binary(70), pa.binary()]
    fields = [pa.field(f"c{at}", type, nullable=False) for at, type in enumerate(types)]
    columns = [[b"%0*d" % (width, row) for row in range(30_000)] for width in (16, 70, 5)]
    table = pa.table(columns, schema=pa.schema(fields))
    pq.write_table(table, theirs)
    gpushuffle.write_parquet(table, ours, context=context)
    assert peer().read(ours) == peer().read(theirs)


def statistics(table, path, context):
    gpushuffle.write_parquet(table, path, context=context)
    [group] = map(pq.read_metadata(path).row_group, range(pq.read_metadata(path).num_row_groups))
    columns = list(map(group.column, range(group.num_columns)))
    assert all(column.has_offset_index for column in columns)
    return [column.statistics for column in columns]


@pytest.mark.parametrize("seed", range(4))
def test_statistics_bound_every_flat_column(context, tmp_path, seed):
    table = random_table(seed, 25_000 if seed == 0 else 800, TYPES[: -len(NESTED)])
    all_stats = statistics(table, tmp_path / "a.parquet", context)
    for column, stats in zip(table.columns, all_stats, strict=True):
        least, most = pc.min_max(column).as_py().values()
        assert stats.null_count == column.null_count
        if column.type in STRINGS and len(most) > 16:
            assert stats.min <= least and most <= stats.max and len(stats.max) <= 64
        else:
            assert (stats.min, stats.max) == (least, most), column.type


def test_statistics_hold_for_nan_zeros_unsigned_and_long_strings(context, tmp_path):
    nan, top = math.nan, "\U0010ffff"
    columns = {
        "nan": [nan, 2.0, 3.0, -1.0],
        "only_nan": [nan, None, nan, nan],
        "zeros": [0.0, 0.0, 0.0, None],
        "unsigned": pa.array([1, 2**63, 2**64 - 1, 5], pa.uint64()),
        "long": ["é" * 99 + "a", "é" * 99 + "b", "é" * 100, None],
        "cannot_be_cut": [top * 40, "a", "b", "c"],
    }
    found = statistics(pa.table(columns), tmp_path / "a.parquet", context)
    stats = dict(zip(columns, found, strict=True))
    assert not stats["nan"].has_min_max
    assert not stats["only_nan"].has_min_max and stats["only_nan"].null_count == 1
    assert (str(stats["zeros"].min), str(stats["zeros"].max)) == ("-0.0", "0.0")
    assert (stats["unsigned"].min, stats["unsigned"].max) == (1, 2**64 - 1)
    assert (stats["long"].min, stats["long"].max) == ("é" * 32, "é" * 31 + "ê")
    assert not stats["cannot_be_cut"].has_min_max or stats["cannot_be_cut"].max >= top * 40
