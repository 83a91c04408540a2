#include "formats/import/diagnose.h"

#define MAGIC(offset, text) (offset), sizeof(text) - 1, (text)

static const struct {
    size_t offset, size;
    const char *magic, *verdict;
} impostors[] = {
    {MAGIC(0, "\x1f\x8b\x08"), "is compressed with gzip; unpack it first, with gunzip"},
    {MAGIC(0, "\x28\xb5\x2f\xfd"), "is compressed with zstd; unpack it first, with unzstd"},
    {MAGIC(0, "\xfd\x37zXZ\0"), "is compressed with xz; unpack it first, with unxz"},
    {MAGIC(4, "1AY&SY"), "is compressed with bzip2; unpack it first, with bunzip2"},
    {MAGIC(0, "\x04\x22\x4d\x18"), "is compressed with LZ4; unpack it first, with unlz4"},
    {MAGIC(0, "7z\xbc\xaf\x27\x1c"), "is a 7-Zip archive; unpack it first"},
    {MAGIC(0, "Rar!\x1a\x07"), "is a RAR archive; unpack it first"},
    {MAGIC(257, "ustar"), "is a tar archive; unpack it first"},
    {MAGIC(0, "lmgg"), "is in GGML, the format before GGUF; llama.cpp has a script that converts it"},
    {MAGIC(0, "fmgg"), "is in GGMF, a format before GGUF; llama.cpp has a script that converts it"},
    {MAGIC(0, "tjgg"), "is in GGJT, a format before GGUF; llama.cpp has a script that converts it"},
    {MAGIC(4, "TFL3"), "is a TensorFlow Lite model, which tsrdb does not read"},
    {MAGIC(0, "\0\x05\x16\x07"), "is a macOS resource fork; the weights are in the file without the leading \"._\""},
    {MAGIC(0, "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"), "starts with zeros, as a download does that was never filled in"},
    {MAGIC(0, "\xff\xfe"), "is UTF-16 text; a shard index must be UTF-8"},
    {MAGIC(0, "\xfe\xff"), "is UTF-16 text; a shard index must be UTF-8"},
};

/* The start of a file as one line, if all of that start is text. */
static bool read_opening(const tsr_file *file, char *line, size_t capacity) {
    size_t used = 0, start = file->size >= 3 && memcmp(file->data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    for (size_t i = start; i < file->size && used + 1 < capacity; i++) {
        uint8_t byte = file->data[i];
        bool is_space = byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
        if (byte < ' ' && !is_space)
            return false;
        if (!is_space || (used > 0 && line[used - 1] != ' '))
            line[used++] = (char)(is_space ? ' ' : byte < 0x7F ? byte : '?');
    }
    line[used - (used > 0 && line[used - 1] == ' ')] = '\0';
    return true;
}

tsr_status tsr_diagnose(const tsr_file *file, tsr_error *err) {
    if (file->size == 0)
        return TSR_FAIL(err, TSR_ERR_TRUNCATED, "%s is empty; did its download fail?", file->path);
    for (size_t i = 0; i < TSR_COUNT_OF(impostors); i++)
        if (file->size >= impostors[i].offset + impostors[i].size &&
            memcmp(file->data + impostors[i].offset, impostors[i].magic, impostors[i].size) == 0)
            return TSR_FAIL(err, TSR_ERR_FORMAT, "%s %s", file->path, impostors[i].verdict);

    char text[256];
    if (!read_opening(file, text, sizeof text))
        return TSR_OK;
    if (strncmp(text, "version ", 8) == 0 && strstr(text, "oid sha256:"))
        return TSR_FAIL(err, TSR_ERR_FORMAT, "%s is a Git LFS pointer, not the weights; fetch them with `git lfs pull`",
                        file->path);
    if (text[0] == '<')
        return TSR_FAIL(err, TSR_ERR_FORMAT,
                        "%s is an %s page, not weights: the download gave an error, a login or a preview instead",
                        file->path, strncmp(text, "<?xml", 5) == 0 && !strcasestr(text, "html") ? "XML" : "HTML");
    if (text[0] == '{')
        return TSR_FAIL(err, TSR_ERR_FORMAT,
                        "%s is JSON, not weights, and no shard index as it has no weight_map: %.80s", file->path, text);
    if (file->size >= 8)
        return TSR_FAIL(err, TSR_ERR_FORMAT, "%s is text, not weights: \"%.120s\"", file->path, text);
    return TSR_OK;
}
