/* Tells PyTorch's kinds of file apart. */
#include "formats/import/builder.h"
#include "formats/pytorch/archive.h"
#include "formats/pytorch/distributed.h"
#include "formats/pytorch/legacy.h"
#include "formats/pytorch/structure.h"

static bool is_tar(const tsr_file *file) {
    static const char *const first_members[] = {"././@PaxHeader", "sys_info", "pickle"};
    for (size_t i = 0; file->size >= 512 && i < TSR_COUNT_OF(first_members); i++)
        if (memcmp(file->data, first_members[i], strlen(first_members[i]) + 1) == 0)
            return memmem(file->data, tsr_min(file->size, 2048), "sys_info", sizeof "sys_info") != NULL;
    return false;
}

static tsr_match probe_pytorch(const tsr_file *file) {
    bool sure = tsr_torch_is_legacy(file) || is_tar(file) || tsr_distcp_is_index(file) || tsr_distcp_is_part(file);
    return sure ? TSR_MATCH_SURE : tsr_torch_archive_probe(file);
}

static tsr_status read_saved(tsr_checkpoint *checkpoint, tsr_checkpoint *constants) {
    const tsr_file *file = checkpoint->file;
    if (tsr_torch_is_legacy(file))
        TSR_TRY(tsr_torch_legacy_read(checkpoint));
    else if (file->size >= 2 && memcmp(file->data, "PK", 2) == 0)
        TSR_TRY(tsr_torch_archive_read(checkpoint, constants));
    else
        return TSR_FAIL_AT(checkpoint->err, TSR_ERR_FORMAT, "the magic", 0,
                           "is that of neither a zip archive nor the legacy form of torch.save");
    if (constants->pickle.root.kind != TSR_PY_NONE)
        tsr_source_remark(checkpoint->source, "took the tensors and attributes of a TorchScript module, not its code");
    return tsr_checkpoint_import(checkpoint, tsr_py_length(constants->pickle.root) > 0 ? constants : NULL);
}

static tsr_status read_pytorch(tsr_source *source, const tsr_file *file, tsr_error *err) {
    if (tsr_distcp_is_index(file))
        return tsr_distcp_read(source, file, err);
    if (tsr_distcp_is_part(file))
        return tsr_distcp_refuse_part(source, file, err);
    if (is_tar(file))
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED,
                        "this is the tar form of PyTorch 0.1: load it with PyTorch and save it again");
    tsr_checkpoint checkpoint = {.source = source, .err = err, .file = file}, constants = checkpoint;
    tsr_status status = read_saved(&checkpoint, &constants);
    tsr_checkpoint_free(&checkpoint);
    tsr_checkpoint_free(&constants);
    return status;
}

const tsr_format tsr_format_pytorch = {
    .info = {.name = "pytorch", .suffixes = ".pt .pth .bin .ckpt"},
    .probe = probe_pytorch,
    .read = read_pytorch,
};
