"""`read_parquet` and `write_parquet`."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import FLIGHTS, in_order, numbered

import gpushuffle
from gpushuffle import InvalidArgumentError, IoError, read_parquet, write_parquet


def test_files_are_read_in_order_and_again_for_each_reader(context, tmp_path):
    table = numbered(3000)
    for part in range(3):
        pq.write_table(table.slice(1000 * part, 1000), tmp_path / f"{part}.parquet", 300)
    tables = read_parquet(tmp_path, context=context)
    assert pa.schema(tables) == pa.schema(tables.schema) == table.schema
    assert {piece.device for piece in tables} == {context.device}
    assert pa.concat_tables(map(pa.table, tables)) == pa.table(tables) == pa.table(tables) == table
    chosen = read_parquet([tmp_path / "2.parquet"], columns=["text", "key"], context=context)
    assert pa.table(chosen) == table.slice(2000).select(["text", "key"])


def test_rows_are_counted_without_any_column(context, flights):
    assert sum(map(len, read_parquet(FLIGHTS, columns=[], context=context))) == len(flights)


def test_the_device_stream_gives_the_rows_where_they_are(context, flights):
    class OnlyDevice:
        def __arrow_c_device_stream__(self):
            return read_parquet(FLIGHTS, context=context).__arrow_c_device_stream__()

    [part] = gpushuffle.shuffle(OnlyDevice(), "dest", partitions=1, context=context)
    assert part.device == context.device and pa.table(part) == flights


def test_a_job_can_go_from_reader_to_writer(context, flights, tmp_path):
    tables = read_parquet(FLIGHTS, columns="dest", context=context)
    counts = gpushuffle.group_by(tables, "dest", ["count"], context=context)
    write_parquet(counts, tmp_path / "counts.parquet", context=context)
    expected = flights.group_by("dest").aggregate([([], "count_all")])
    assert in_order(pq.read_table(tmp_path)) == in_order(expected.rename_columns(["dest", "count"]))


def test_files_larger_than_the_limit_stream_through(context, tmp_path):
    table, limit = pa.table({"n": range(6_000_000)}), 32 << 20
    small = gpushuffle.Context(context.device, device_limit=limit)
    pq.write_table(table, tmp_path / "in.parquet")
    write_parquet(read_parquet(tmp_path, context=small), tmp_path / "out.parquet", context=small)
    assert pq.read_table(tmp_path / "out.parquet") == table
    assert small.usage().peak_bytes <= limit < table.nbytes


def test_a_reader_holds_no_rows_before_or_after_its_loop(context):
    tables = read_parquet([FLIGHTS], context=context)
    assert context.usage().current_bytes == 0
    for _ in tables:
        break
    del _
    assert context.usage().current_bytes == 0


def test_bad_inputs_are_named(context, tmp_path):
    with pytest.raises(IoError, match="missing.parquet"):
        read_parquet(tmp_path / "missing.parquet", context=context)
    with pytest.raises(InvalidArgumentError, match="nowhere.*tailnum"):
        read_parquet(FLIGHTS, columns=["nowhere"], context=context)
    path = tmp_path / "damaged.parquet"
    pq.write_table(numbered(5000), path)
    whole, at = path.read_bytes(), pq.read_metadata(path).row_group(0).column(1).data_page_offset
    path.write_bytes(whole[:at] + bytes(200) + whole[at + 200 :])
    for read in list, pa.table:
        with pytest.raises(OSError, match=r'damaged\.parquet.*"row"'):
            read(read_parquet(path, context=context))
    assert len(pa.table(read_parquet(path, columns="key", context=context))) == 5000


def test_types_and_metadata_come_back(context, tmp_path):
    words = pa.array(["b", "a", None, "b"]).dictionary_encode()
    table = pa.table({"word": words, "span": pa.array([1, 2, 3, None], "duration[s]")})
    table, path = table.replace_schema_metadata({"made": "here"}), tmp_path / "a.parquet"
    for data, expected in ([table, table], pa.concat_tables([table] * 2)), (table[:0], table[:0]):
        write_parquet(data, path, context=context)
        for found in pq.read_table(path), pa.table(read_parquet(path, context=context)):
            assert found.schema.equals(table.schema, check_metadata=True)
            assert found.to_pydict() == expected.to_pydict()


def test_a_failed_write_leaves_the_old_file(context, tmp_path):
    path, table = tmp_path / "a.parquet", numbered(10)
    write_parquet(table, path, context=context)

    def interrupted():
        yield table
        raise KeyboardInterrupt

    union = pa.UnionArray.from_sparse(pa.array([0], "int8"), [pa.array([1])])
    for data, options, error, cause in [
        (interrupted(), {}, KeyboardInterrupt, None),
        (iter([table, table.select(["key"])]), {}, InvalidArgumentError, "schema"),
        (pa.table({"either": union}), {}, InvalidArgumentError, "either"),
        (table, {"compression": "zip"}, InvalidArgumentError, "one of snappy"),
    ]:
        with pytest.raises(error, match=cause):
            write_parquet(data, path, context=context, **options)
        assert list(tmp_path.iterdir()) == [path] and pq.read_table(path) == table
    for target, cause in (tmp_path, "not a regular file"), (tmp_path / "no/a", "not found"):
        with pytest.raises(IoError, match=f"cannot write {target}: .*{cause}"):
            write_parquet(table, target, context=context)


def test_a_file_may_be_rewritten_from_itself_through_a_link(cpu, tmp_path):
    path, link, table = tmp_path / "a.parquet", tmp_path / "link.parquet", numbered(10)
    pq.write_table(table, path)
    path.chmod(0o600)
    link.symlink_to(path)
    write_parquet(read_parquet(link, columns="row", context=cpu), link, context=cpu)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert pq.read_table(path) == table.select(["row"])
