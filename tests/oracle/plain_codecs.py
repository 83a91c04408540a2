"""A second decoder of coded blocks, written from docs/remote-codecs.md with nothing of tsrdb's."""

import zstandard

CODINGS = ["bytes", "planes", "unchanged", "sparse", "xor"]
RUNS = ["raw", "repeated", "zstd", "paired"]


def values_of(data, width):
    return [int.from_bytes(data[at : at + width], "little") for at in range(0, len(data) - width + 1, width)]


def exponent(value, width):
    return value if width == 1 else value >> (8 * width - 9) & 0xFF


class BlockReader:
    """Takes blocks from a plain_reader.Record, and adds the name of each feature that it meets to the set `seen`."""

    def __init__(self, record, seen):
        self.record, self.seen = record, seen

    def run(self, size, kinds=RUNS):
        if size == 0:
            return b""
        kind = kinds[self.record.number()]
        self.seen.add(kind)
        if kind == "raw":
            return self.record.raw(size)
        if kind == "repeated":
            return self.record.raw(1) * size
        if kind == "paired":
            return self.paired(size)
        frame = zstandard.ZstdDecompressor().decompressobj()
        data = frame.decompress(self.record.bytes())
        assert frame.eof and not frame.unused_data and len(data) == size
        return data

    def paired(self, size):
        lowest, pairs = self.record.raw(1)[0], self.run((size + 1) // 2, RUNS[:3])
        data = bytearray((lowest + nibble) % 256 for pair in pairs for nibble in (pair % 16, pair // 16))[:size]
        position = 0
        for _ in range(self.record.number()):
            self.seen.add("outlier")
            position += self.record.number()
            data[position] = self.record.raw(1)[0]
            position += 1
        return bytes(data)

    def planes(self, count, width):
        values = [int.from_bytes(row, "little") for row in zip(*(self.run(count) for _ in range(width)), strict=True)]
        return values if width == 1 else [value >> 1 | (value & 1) << (8 * width - 1) for value in values]

    def changes(self, base, width):
        bound, move_count, leap_count = (self.record.number() for _ in range(3))
        assert bound <= 255 and max(move_count, leap_count) <= len(base)
        small = [position for position, value in enumerate(base) if exponent(value, width) < bound]
        steps, moves, leaps = self.run(len(small)), self.run(move_count), iter(self.planes(leap_count, width))
        self.seen.update(name for name, count in (("step", small), ("move", moves), ("leap", leap_count)) if count)
        values = list(base)

        def apply(position, z):
            values[position] = (values[position] + (-(z + 1) // 2 if z % 2 else z // 2)) % (1 << 8 * width)

        for position, step in zip(small, steps, strict=True):
            apply(position, step if step < 255 else next(leaps))
        position = 0
        for move in moves:
            position += move % 84 if move < 252 else (84, 336, 1344, 5376)[move - 252]
            assert position < len(values)
            if move < 252:
                apply(position, 1 if move < 84 else 2 if move < 168 else next(leaps))
                position += 1
            else:
                self.seen.add(f"skip {move}")
        assert next(leaps, None) is None
        return values

    def block(self, size, base=None):
        coding = CODINGS[self.record.number()]
        self.seen.add(coding)
        assert coding in ("bytes", "planes") or len(base) == size
        if coding == "bytes":
            return self.run(size)
        if coding == "unchanged":
            return base
        width = self.record.number()
        assert width in (1, 2, 4, 8) and width <= size
        self.seen.add(f"width {width}")
        if coding == "sparse":
            values = self.changes(values_of(base, width), width)
        else:
            values = self.planes(size // width, width)
        if coding == "xor":
            values = [value ^ old for value, old in zip(values, values_of(base, width), strict=True)]
        return b"".join(value.to_bytes(width, "little") for value in values) + self.record.raw(size % width)
