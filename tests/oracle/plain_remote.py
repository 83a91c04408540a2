"""A second reader of remotes, written from docs/remote-format.md with nothing of tsrdb's. It checks all it reads."""

from typing import NamedTuple

from plain_codecs import BlockReader
from plain_reader import Record, Tensor, read_metadata, words
from xxhash import xxh3_64_intdigest as checksum

BLOCK, SEGMENT = 256 << 10, 2 << 20
METADATA_ROLE, TIE, SIDE_FILE = 3, 2, 6


class Listed(NamedTuple):
    generation: int
    counts: list
    download: int
    contents: int
    inventory: tuple


class Segment(NamedTuple):
    age: int
    whole: bytes
    deltas: list


def digest_of(part):
    sums = [checksum(part[at : at + BLOCK]) for at in range(0, len(part), BLOCK)]
    return sums[0] if len(sums) == 1 else checksum(words(*sums))


def take_object(record):
    return record.word(), record.word(), record.number()


def read_catalog(data):
    assert data[:8] == b"\x89TSRCAT\n" and data[8:32] == words(checksum(data[16:]), 1, 0)
    catalog, listed = Record(data[40:]), {}
    revision, newest = catalog.word(), catalog.word()
    for entry in map(Record, catalog.list(catalog.bytes)):
        name, generation, _time = entry.bytes().decode(), entry.number(), entry.number()
        counts, download, saved = [entry.number() for _ in range(4)], entry.number(), entry.number()
        assert saved <= generation <= newest <= revision and name not in listed
        assert all(earlier.generation < generation for earlier in listed.values())
        listed[name] = Listed(generation, counts, download, entry.word(), take_object(entry))
        assert not entry.fields()
    catalog.list(catalog.bytes)
    assert not catalog.fields()
    return listed


def read_contents(data, part_of):
    """As plain_reader gives a collection, with a tie group's number for its word."""
    contents, tensors, metadata = Record(data), {}, {}

    def take_parts():
        return dict(contents.list(lambda: (contents.number(), part_of(contents.number(), contents.word()))))

    while contents.at < len(data):
        if contents.number() == 0:
            metadata = read_metadata(take_parts()[METADATA_ROLE])
            continue
        name, form, tie = contents.bytes().decode(), Record(contents.bytes()), contents.number()
        dtype, shape, fields = form.number(), form.list(form.number), form.fields()
        tensors[name] = Tensor(dtype, shape, take_parts(), fields | ({TIE: words(tie)} if tie else {}))
    assert list(tensors) == sorted(tensors, key=str.encode)
    return tensors, metadata


def count(tensors):
    """Tensors and their bytes, then side files and theirs."""
    sizes = {False: [], True: []}
    for name, tensor in tensors.items():
        sizes[name.startswith("tsrdb.files/") and SIDE_FILE in tensor.fields].append(len(tensor.parts.get(0, b"")))
    return [total for kind in sizes.values() for total in (len(kind), sum(kind))]


class Remote:
    """A remote in a directory. `seen` names each feature of the format that has been read."""

    def __init__(self, root):
        self.root, self.seen = root, set()
        self.collections = read_catalog((root / "catalog").read_bytes())

    def fetch(self, folder, expected, size):
        data = (self.root / f"objects/{folder:016x}/{expected:016x}").read_bytes()
        assert (checksum(data), len(data)) == (expected, size)
        return data

    def take_histories(self, inventory):
        """A part's size and digest to the digests of its versions, and its segments."""
        objects, histories = inventory.list(lambda: self.fetch(*take_object(inventory))), {}

        def take_piece():
            data, offset, size = objects[inventory.number()], inventory.number(), inventory.number()
            assert offset + size <= len(data) and checksum(data[offset : offset + size]) == inventory.word()
            return data[offset : offset + size]

        for _ in range(inventory.number()):
            size, digests, segments = inventory.number(), inventory.list(inventory.word), []
            for _ in range(0, size, SEGMENT):
                deltas, age = inventory.number(), inventory.number()
                assert age <= deltas < len(digests) <= 128
                segments.append(Segment(age, take_piece(), [take_piece() for _ in range(deltas)]))
            histories[size, digests[-1]] = digests, segments
        return histories

    def decode(self, piece, size, base):
        blocks = BlockReader(Record(piece), self.seen)
        data = b"".join(
            blocks.block(min(BLOCK, size - at), base and base[at : at + BLOCK]) for at in range(0, size, BLOCK)
        )
        assert blocks.record.at == len(piece)
        return data

    def assemble(self, size, digests, segments, held):
        lag, base = next(((k, held[d]) for k, d in enumerate(reversed(digests)) if d in held), (len(digests), None))
        part = b""
        for at, segment in zip(range(0, size, SEGMENT), segments, strict=True):
            length = min(SEGMENT, size - at)
            if lag <= len(segment.deltas):
                steps, data = lag, base[at : at + length]
            else:
                steps, data = segment.age, self.decode(segment.whole, length, None)
            for delta in segment.deltas[len(segment.deltas) - steps :]:
                data = self.decode(delta, length, data)
            part += data
            met = {"chain": steps > 1, "second segment": at > 0, "delta before the whole": steps > segment.age}
            self.seen.update(name for name, is_met in met.items() if is_met)
        assert digest_of(part) == digests[-1]
        return part

    def read(self, name, held=()):
        """The tensors and the metadata. `held` are parts that the reader has, to which it applies deltas if it can."""
        listed, held = self.collections[name], {digest_of(part): part for part in held}
        inventory = Record(self.fetch(*listed.inventory))
        contents, histories = inventory.bytes(), self.take_histories(inventory)
        assert checksum(contents) == listed.contents and not inventory.fields()
        parts = {key: self.assemble(key[0], *history, held) for key, history in histories.items()}
        tensors, metadata = read_contents(contents, lambda *key: parts[key])

        segments = [segment for _, each in histories.values() for segment in each]
        needed = [piece for it in segments for piece in (it.whole, *it.deltas[len(it.deltas) - it.age :])]
        assert listed.download == len(inventory.data) + sum(map(len, needed)) and listed.counts == count(tensors)
        return tensors, metadata
