"""A second reader of the on-disk format, written from docs/format.md with nothing of tsrdb's. It checks everything."""

import struct
from collections import Counter
from typing import NamedTuple

import lmdb
from xxhash import xxh3_64_intdigest as checksum


class Record:
    def __init__(self, data):
        self.data, self.at = data, 0

    def raw(self, size):
        self.at += size
        assert self.at <= len(self.data)
        return self.data[self.at - size : self.at]

    def word(self):
        return int.from_bytes(self.raw(8), "little")

    def number(self):
        byte = self.raw(1)[0]
        return byte if byte < 0x80 else byte - 0x80 + (self.number() << 7)

    def bytes(self):
        return self.raw(self.number())

    def list(self, item):
        return [item() for _ in range(self.number())]

    def fields(self):
        found = {}
        while self.at < len(self.data):
            tag = self.number()
            found[tag] = self.bytes()
        return found

    def range(self):
        return self.number(), self.number(), self.word()

    def extent(self):
        size = self.number()
        if size == 0:
            return None
        file, offset, hash_id, block = self.word(), self.number() * 64, self.number(), 1 << self.number()
        assert hash_id == 1
        digest = self.word()
        return Extent(size, file, offset, block, digest, self.word() if size > block else digest)


class Extent(NamedTuple):
    size: int
    file: int
    offset: int
    block: int
    digest: int
    first_block: int


class Tensor(NamedTuple):
    dtype: int
    shape: list
    parts: dict
    fields: dict


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def number(value):
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + number(value >> 7)


def round_up(value, step):
    return -(-value // step) * step


def read_extent(files, extent, used):
    data = files[extent.file][extent.offset :]
    payload = data[: extent.size]
    sums = [checksum(payload[at : at + extent.block]) for at in range(0, extent.size, extent.block)]
    assert sums[0] == extent.first_block
    length = extent.size
    if len(sums) > 1:
        length = round_up(extent.size, 8) + 8 * len(sums)
        assert data[round_up(extent.size, 8) : length] == words(*sums)
        assert checksum(words(*sums)) == extent.digest
    used[extent.file] += round_up(length, 64)
    return payload


def read_metadata(data):
    """A key to its (type, is an array, count, data)."""
    directory, found = Record(data), {}
    for _ in range(directory.word()):
        key_at, key_size, value_at, value_size = (directory.word() for _ in range(4))
        assert data[key_at + key_size] == data[value_at + value_size] == key_at % 8 == value_at % 8 == 0
        kind, count = struct.unpack_from("<QQ", data, value_at)
        value = data[value_at + 16 : value_at + value_size]
        found[data[key_at : key_at + key_size].decode()] = (kind & 0xFF, bool(kind & 0x100), count, value)
    return found


def read_index(path, size, digest, tensor_keys):
    data = path.read_bytes()
    trailer_at, trailer_digest = struct.unpack("<QQ", data[-16:])
    assert len(data) == size and trailer_digest == digest == checksum(data[trailer_at:-16])
    trailer = Record(data[trailer_at:-16])
    trailer.word(), trailer.number()
    assert trailer.number() == tensor_keys
    trailer.bytes()
    segments = trailer.list(lambda: (trailer.bytes(), trailer.number(), trailer.range()))
    interior = trailer.list(trailer.range)
    assert trailer.fields().keys() <= {2}
    for offset, length, expected in interior + [pages for _, _, pages in segments]:
        assert checksum(data[offset : offset + length]) == expected

    with lmdb.open(str(path), subdir=False, readonly=True, lock=False) as env, env.begin() as txn:
        entries = list(txn.cursor())
    reached = counted = 0
    for first_key, count, (offset, length, _) in segments:
        assert offset == reached and first_key == (entries[counted][0] if counted else b"")
        assert all(key in data[offset : offset + length] for key, _ in entries[counted : counted + count])
        reached, counted = offset + length, counted + count
    assert (reached, counted) == (trailer_at, len(entries))
    headers = {key[1:]: value for key, value in entries if key[0] == 1}
    assert len(headers) == tensor_keys
    return headers


def read_collection(store, manifest):
    name, _generation, _time = manifest.bytes().decode(), manifest.number(), manifest.number()
    count, payload_bytes, contents, meta = manifest.number(), manifest.number(), manifest.word(), manifest.extent()
    indexes = manifest.list(lambda: (manifest.word(), manifest.number(), manifest.word(), manifest.number()))
    listed = manifest.list(lambda: (manifest.word(), manifest.number(), manifest.number()))
    fields = manifest.fields()
    assert fields.keys() <= {2, 4, 6}
    side_count = Record(fields[6]) if fields.get(6, b"")[:8] == words(contents) else None
    files = {file: (store / f"{file:016x}.data").read_bytes() for file, _, _ in listed}

    headers, tensors, used = {}, {}, Counter()
    for index, *facts in reversed(indexes):
        headers |= read_index(store / f"{index:016x}.index", *facts)
    for key, header in ((key, Record(value)) for key, value in headers.items() if value):
        dtype, shape = header.number(), header.list(header.number)
        parts = dict(header.list(lambda header=header: (header.number(), header.extent())))
        digests = [word for role, extent in parts.items() for word in (role, extent.digest)]
        term = number(len(key)) + key + words(dtype, len(shape), *shape, *digests) + header.data[header.at :]
        contents -= checksum(term)
        parts = {role: read_extent(files, extent, used) for role, extent in parts.items()}
        tensors[key.decode()] = Tensor(dtype, shape, parts, header.fields())
    metadata = read_metadata(read_extent(files, meta, used)) if meta else {}

    assert contents % 2**64 == 0 and count == len(tensors)
    assert payload_bytes == sum(len(tensor.parts.get(0, b"")) for tensor in tensors.values())
    if side_count:
        sizes = [
            tensor.shape[0] for key, tensor in tensors.items() if key.startswith("tsrdb.files/") and 6 in tensor.fields
        ]
        assert (side_count.word(), side_count.number(), side_count.number())[1:] == (len(sizes), sum(sizes))
    assert listed == sorted((file, len(files[file]), total) for file, total in used.items())
    return name, (tensors, metadata)


def read_store(store):
    """A collection's name to its tensors and its metadata."""
    data = (store / "HEAD").read_bytes()
    assert data[: len(data) // 2] == data[len(data) // 2 :] and len(data) % 8192 == 0
    expected, length = struct.unpack_from("<QQ", data, 8)
    assert data[:8] == b"\x89TSRDB\r\n" and checksum(data[16:length]) == expected
    assert data[24:48] == words(1, 0, 0)
    head = Record(data[64:length])
    manifests = head.list(head.bytes)
    assert head.fields().keys() <= {2}
    return dict(read_collection(store, Record(manifest)) for manifest in manifests)
