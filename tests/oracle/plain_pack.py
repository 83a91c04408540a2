"""A second reader and writer of packs, written from docs/pack-format.md with nothing of tsrdb's."""

import struct
from collections import Counter

from plain_reader import Record, Tensor, number, read_extent, read_metadata, round_up, words
from xxhash import xxh3_64_intdigest as checksum

MAGIC = bytes.fromhex("89 54 53 52 50 4B 0D 0A")
BLOCK, TIE, SIDE_FILE = 1 << 18, 2, 6


def sized(data):
    return number(len(data)) + data


def contents_term(name, tensor):
    digests = [word for role, part in tensor.parts.items() for word in (role, block_sums(part)[1])]
    return checksum(sized(name) + words(tensor.dtype, len(tensor.shape), *tensor.shape, *digests) + fields_of(tensor))


def block_sums(data):
    sums = [checksum(data[at : at + BLOCK]) for at in range(0, len(data), BLOCK)]
    return sums, sums[0] if len(sums) == 1 else checksum(words(*sums))


def fields_of(tensor):
    return b"".join(number(tag) + sized(body) for tag, body in sorted(tensor.fields.items()))


def totals_of(tensors):
    totals = [0, 0, 0, 0]
    for tensor in tensors.values():
        at = 2 if SIDE_FILE in tensor.fields else 0
        totals[at] += 1
        totals[at + 1] += len(tensor.parts.get(0, b""))
    return totals, sum(contents_term(name.encode(), tensor) for name, tensor in tensors.items()) % 2**64


def read_pack(data):
    """The entries by name, side files among them, and the collection's metadata. It checks every byte."""
    own, version, needed, _, size, root_at, root_sum = struct.unpack_from("<7Q", data, 8)
    assert data[:8] == MAGIC and own == checksum(data[16:64]) and (version, needed, size) == (1, 0, len(data))
    assert checksum(data[root_at:]) == root_sum
    root = Record(data[root_at:])
    totals, contents, meta, index_at = [root.number() for _ in range(4)], root.word(), root.extent(), root.number()
    segments = root.list(lambda: (root.bytes(), root.number(), root.number(), root.word()))
    assert not root.fields()

    entries, at = [], index_at
    for first_key, count, length, expected in segments:
        segment = Record(data[at : at + length])
        entries += [(segment.bytes(), segment.bytes()) for _ in range(count)]
        assert checksum(segment.data) == expected and segment.at == length and entries[-count][0] == first_key
        at += length
    assert at == root_at and [key for key, _ in entries] == sorted({key for key, _ in entries})

    padding = bytearray(data[:index_at])

    def read(extent):
        blocks = -(-extent.size // extent.block)
        padding[extent.offset : extent.offset + extent.size] = bytes(extent.size)
        if blocks > 1:
            sums_at = extent.offset + round_up(extent.size, 8)
            padding[sums_at : sums_at + 8 * blocks] = bytes(8 * blocks)
        return read_extent({1: data[:index_at]}, extent, Counter())

    tensors = {}
    for key, header in ((key, Record(value)) for key, value in entries if key[0] == 1):
        dtype, shape = header.number(), header.list(header.number)
        parts = dict(header.list(lambda header=header: (header.number(), read(header.extent()))))
        tensors[key[1:].decode()] = Tensor(dtype, shape, parts, header.fields())
    metadata = read_metadata(read(meta)) if meta else {}
    assert (totals, contents) == totals_of(tensors) and not any(padding[64:])
    return tensors, metadata


def write_metadata(metadata):
    rows, body, start = [], b"", 8 + 32 * len(metadata)
    for key in sorted(metadata, key=str.encode):
        kind, is_array, count, data = metadata[key]
        for item in (key.encode(), words(kind | is_array << 8, count) + data):
            rows += [start + len(body), len(item)]
            body += item + bytes(8 - len(item) % 8)
    return words(len(metadata), *rows) + body if metadata else b""


def renumber_ties(tensors):
    sizes = Counter(tensor.fields.get(TIE) for tensor in tensors.values())
    numbers, renumbered = {}, {}
    for name in sorted(tensors, key=str.encode):
        tie, fields = tensors[name].fields.get(TIE), {**tensors[name].fields}
        fields.pop(TIE, None)
        renumbered[name] = tensors[name]._replace(fields=fields)
        if tie and sizes[tie] > 1:
            fields[TIE] = words(numbers.setdefault(tie, contents_term(name.encode(), renumbered[name])))
    return renumbered


def seal(body, root, version=1, needed=0, ignorable=0):
    """The pack that has `body` between its preamble and its root."""
    covered = words(version, needed, ignorable, 64 + len(body) + len(root), 64 + len(body), checksum(root))
    return MAGIC + words(checksum(covered)) + covered + body + root


def write_pack(tensors, metadata, alter_entries=list, root_fields=b"", **preamble):
    """The one pack of these contents. The other arguments make packs that tsrdb would not write."""
    out, placed = bytearray(64), {b"": number(0)}

    def place(data):
        if data not in placed:
            out.extend(bytes(-len(out) % (4096 if len(data) >= 1 << 20 else 64)))
            sums, digest = block_sums(data)
            placed[data] = number(len(data)) + words(1) + number(len(out) // 64) + bytes([1, 18]) + words(digest)
            out.extend(data)
            if len(sums) > 1:
                placed[data] += words(sums[0])
                out.extend(bytes(-len(out) % 8) + words(*sums))
        return placed[data]

    meta, entries, tensors = place(write_metadata(metadata)), [], renumber_ties(tensors)
    for name, tensor in tensors.items():
        header = b"".join(map(number, (tensor.dtype, len(tensor.shape), *tensor.shape, len(tensor.parts))))
        header += b"".join(number(role) + place(part) for role, part in tensor.parts.items())
        entries.append((b"\1" + name.encode(), header + fields_of(tensor)))

    segments = []
    for key, value in alter_entries(entries):
        if not segments or len(segments[-1][1]) >= 1 << 16:
            segments.append(([], bytearray()))
        segments[-1][0].append(key)
        segments[-1][1].extend(sized(key) + sized(value))
    totals, contents = totals_of(tensors)
    root = b"".join(map(number, totals)) + words(contents) + meta + number(len(out)) + number(len(segments))
    for keys, data in segments:
        root += sized(keys[0]) + number(len(keys)) + number(len(data)) + words(checksum(data))
        out.extend(data)
    return seal(bytes(out[64:]), root + root_fields, **preamble)
