"""Seeded tables of every kind of column that Parquet files commonly have."""

from decimal import Decimal

import numpy as np
import pyarrow as pa

INTEGERS = [pa.int8(), pa.int16(), pa.int32(), pa.int64()]
INTEGERS += [pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64()]
TIMES = [pa.date32(), pa.time64("us"), pa.timestamp("us"), pa.timestamp("ms", "UTC")]
FLOATS = [pa.float32(), pa.float64()]
DECIMALS = [pa.decimal128(9, 2), pa.decimal128(18, 0), pa.decimal128(30, 5)]
STRINGS = [pa.string(), pa.large_string(), pa.binary()]
NESTED = [
    pa.list_(pa.int32()),
    pa.list_(pa.list_(pa.string())),
    pa.struct({"a": pa.int64(), "b": pa.struct({"c": pa.string()})}),
    pa.list_(pa.struct({"x": pa.float64(), "y": pa.list_(pa.bool_())})),
    pa.map_(pa.string(), pa.int64()),
]
TYPES = [pa.bool_(), *INTEGERS, *TIMES, *FLOATS, *DECIMALS, *STRINGS, pa.binary(5), *NESTED]


def random_table(seed, rows, types=TYPES):
    random = np.random.default_rng(seed)
    return pa.table({f"c{i}": random_array(random, type, rows) for i, type in enumerate(types)})


def random_array(random, type, rows):
    """Each array draws its own share of nulls, number of distinct values and run length."""
    nulls = random.random(rows) < random.choice([0, 0.02, 0.5, 0.98])
    if pa.types.is_struct(type):
        children = [random_array(random, field.type, rows) for field in type]
        return pa.StructArray.from_arrays(children, fields=list(type), mask=pa.array(nulls))
    if pa.types.is_list(type) or pa.types.is_map(type):
        lengths = np.where(nulls, 0, random.geometric(0.4, rows) - 1)
        starts = np.concatenate([[0], np.cumsum(lengths)]).astype("int32")
        offsets, total = pa.array(starts, mask=np.append(nulls, False)), int(starts[-1])
        if pa.types.is_list(type):
            return pa.ListArray.from_arrays(offsets, random_array(random, type.value_type, total))
        keys = pa.array([f"key {index}" for index in range(total)], pa.string())
        return pa.MapArray.from_arrays(offsets, keys, random_array(random, type.item_type, total))
    values = random_values(random, type, int(random.choice([1, 7, 300, max(rows, 1)])))
    picks = random.integers(0, len(values), rows).repeat(random.choice([1, 1, 40]))[:rows]
    return values.take(pa.array(picks, mask=nulls))


def random_values(random, type, count):
    if type == pa.bool_():
        return pa.array(random.random(count) < 0.5)
    if type in FLOATS:
        return pa.array(random.normal(0, 1e6, count)).cast(type, safe=False)
    if type in TIMES:
        stored = pa.int32() if type.bit_width == 32 else pa.int64()
        end = 40_000 if type.bit_width == 32 else 86_400_000_000
        return pa.array(random.integers(0, end, count), stored).cast(type)
    if type in INTEGERS:
        numbers = np.frombuffer(random.bytes(count * type.byte_width), type.to_pandas_dtype())
        return pa.array(numbers >> int(random.integers(0, type.bit_width // 2 + 1)))
    if type in DECIMALS:
        digits = ("".join(map(str, random.integers(0, 10, type.precision))) for _ in range(count))
        signs = random.choice(["", "-"], count)
        texts = (f"{sign}{own}e-{type.scale}" for sign, own in zip(signs, digits, strict=True))
        return pa.array(map(Decimal, texts), type)
    if pa.types.is_fixed_size_binary(type):
        return pa.array([random.bytes(type.byte_width) for _ in range(count)], type)
    stem = "naïve 日本 " * int(random.choice([0, 1, 30]))
    lengths = random.geometric(0.2, count) - 1
    return pa.array([stem + random.bytes(n).hex() for n in lengths], pa.string()).cast(type)
