/* Damages one file, or swaps two: each answer is then right or a damage error, and a repair makes up nothing. */
#include <sys/stat.h>
#include <unistd.h>

#include "image.h"
#include "model.h"
#include "os/file.h"
#include "store/format/names.h"
#include "store/read/snapshot.h"

enum { PAGE = 4096, SEGMENT = 128 << 10, MOST_SHARERS = 3 };

typedef enum { BIT_FLIP, TRUNCATION, ZEROED_PAGE, MISSING, SWAPPED, DAMAGE_KINDS } damage_kind;
static const char *const damage_names[] = {"bit flip", "truncation", "zeroed page", "missing", "swapped"};

typedef enum { HEAD, INDEX, DATA, LOCK, FILE_KINDS } file_kind;
static const char *const file_suffixes[] = {"HEAD", ".index", ".data", "lock"};

typedef struct {
    damage_kind kind;
    bool hits[FILE_KINDS]; /* The kinds of file whose bytes differ. */
} damage;

static model truth;
static image sound; /* Of the store's directory. */

/* ---- The stores */

/* Three checkpoints that share payloads, with scales, ties, metadata, an empty tensor and one of two blocks. */
static void build_checkpoints(tsr_store *store) {
    truth = (model){.tensor_limit = 10};
    for (unsigned step = 0; step < 3; step++) {
        editor edit = edit_begin(store, &truth, &last_error);
        edit_put_many(&edit, step, 0, 2, 5000, 0);
        edit_put_many(&edit, step, 2, 2, 700, 1 + step); /* Their files have one size, which a swap could exploit. */
        edit_put(&edit, step, 4, (payload){.start = 500 + step, .size = 9000, .quantized = true});
        edit_put(&edit, step, 5, (payload){0});
        edit_tie(&edit, step, 6, 2);
        edit_note_tensor(&edit, step, 3, 10 + step);
        edit_note_collection(&edit, step, 20 + step);
        if (step == 0)
            edit_put(&edit, step, 7, (payload){.start = 600, .size = (256 << 10) + 64});
        MUST(edit_commit(&edit));
    }
}

/* Layers of these sizes. Each overwrites and removes names of those below, whose old values must never show through. */
static void build_layers(tsr_store *store, const unsigned *sizes, unsigned count) {
    for (unsigned layer = 0; layer < count; layer++) {
        editor edit = edit_begin(store, &truth, &last_error);
        for (unsigned n = 0; n < sizes[layer]; n++) {
            unsigned i = n * truth.tensor_limit / sizes[layer];
            if (n % 8 == 1 && truth.collections[0].tensors[i].exists)
                edit_remove(&edit, 0, i);
            else
                edit_put_many(&edit, 0, i, 1, 48, layer);
        }
        MUST(edit_commit(&edit));
    }
    tsr_snapshot *snap;
    MUST(tsr_snapshot_open(store, collection_name(0), NULL, &snap, &last_error));
    REQUIRE(snap->manifest.layer_count == count);
    REQUIRE(truth.name_size == 0 || snap->manifest.layers[1].size > SEGMENT + 8 * PAGE);
    tsr_snapshot_close(snap);
}

static void build_stack(tsr_store *store) {
    truth = (model){.tensor_limit = 540};
    build_layers(store, (const unsigned[]){540, 130, 8}, 3);
}

/* Long names give the two lower layers several segments each, so that they can be damaged in part. */
static void build_wide_stack(tsr_store *store) {
    truth = (model){.tensor_limit = MAX_TENSORS, .name_size = TSR_MAX_NAME};
    build_layers(store, (const unsigned[]){MAX_TENSORS, 255, 8}, 3);
}

static void keep_as_sound(void) {
    require_store(store_path(), &truth);
    image_free(&sound);
    image_load(&sound, store_path());
    path_name replica = path_of(scratch(), "replica");
    image_write(&sound, replica.text);
}

/* ---- Doing damage */

static file_kind kind_of(const image_entry *file) {
    file_kind kind = HEAD;
    while (kind < LOCK && !strstr(file->name, file_suffixes[kind]))
        kind++;
    return kind;
}

static const image_entry *pick_file(bool needs_bytes) {
    for (;;) {
        const image_entry *file = &sound.entries[random_below(sound.entry_count)];
        if (!needs_bytes || sound.nodes[file->node].size > 0)
            return file;
    }
}

/* Any byte, but often one near an end, where headers, footers and lists of checksums are. */
static size_t pick_offset(size_t size) {
    size_t near = random_below(tsr_min(size, 200));
    unsigned place = random_below(6);
    return place == 0 ? near : place == 1 ? size - 1 - near : random_below(size);
}

static void overwrite(const image_entry *file, const void *data, size_t size, damage *done) {
    const image_node *before = &sound.nodes[file->node];
    path_name path = path_of(store_path(), file->name);
    write_file(path.text, data, size);
    done->hits[kind_of(file)] |= size != before->size || memcmp(data, before->data, size) != 0;
}

static void change_bytes(const image_entry *file, size_t at, damage *done) {
    const image_node *before = &sound.nodes[file->node];
    uint8_t *bytes = malloc(before->size);
    REQUIRE(bytes);
    memcpy(bytes, before->data, before->size);
    if (done->kind == BIT_FLIP)
        bytes[at] ^= (uint8_t)(1U << random_below(8));
    if (done->kind == ZEROED_PAGE)
        memset(bytes + at / PAGE * PAGE, 0, tsr_min(PAGE, before->size - at / PAGE * PAGE));
    size_t cut = random_below(2) ? at : at / PAGE * PAGE;
    overwrite(file, bytes, done->kind == TRUNCATION ? cut : before->size, done);
    free(bytes);
}

static damage do_damage(unsigned number) {
    static const damage_kind mix[] = {BIT_FLIP,   BIT_FLIP,    BIT_FLIP,    BIT_FLIP, TRUNCATION,
                                      TRUNCATION, ZEROED_PAGE, ZEROED_PAGE, MISSING,  SWAPPED};
    damage done = {.kind = mix[random_below(TSR_COUNT_OF(mix))]};
    const image_entry *file = pick_file(done.kind < MISSING), *other = pick_file(false);
    size_t at = done.kind < MISSING ? pick_offset(sound.nodes[file->node].size) : 0;
    set_trial("damage %u: %s, %s, at %zu or with %s", number, damage_names[done.kind], file->name, at, other->name);
    if (done.kind == MISSING) {
        path_name path = path_of(store_path(), file->name);
        done.hits[kind_of(file)] = unlink(path.text) == 0;
    } else if (done.kind == SWAPPED) {
        overwrite(file, sound.nodes[other->node].data, sound.nodes[other->node].size, &done);
        overwrite(other, sound.nodes[file->node].data, sound.nodes[file->node].size, &done);
    } else {
        change_bytes(file, at, &done);
    }
    return done;
}

static void undo_damage(const damage *done) {
    for (const image_entry *file = sound.entries; file < sound.entries + sound.entry_count; file++) {
        path_name path = path_of(store_path(), file->name);
        if (done->hits[kind_of(file)])
            write_file(path.text, sound.nodes[file->node].data, sound.nodes[file->node].size);
    }
}

/* ---- Living with it */

static tsr_store *open_damaged(void) {
    tsr_store *store;
    MUST(tsr_store_open(store_path(), &TSR_SIZED(tsr_store_options, .allow_damaged = true), &store, &last_error));
    return store;
}

/* Only padding and dead payloads are under no checksum, and no answer depends on those. */
static refusals require_honest_answers(const damage *done) {
    refusals refused = {0};
    MUST(compare_store(store_path(), &truth, &refused, &last_error));
    tsr_store *store = open_damaged();
    tsr_status verdict = tsr_store_verify(store, NULL, NULL, &last_error);
    tsr_store_close(store);
    bool within_data = done->kind == BIT_FLIP || done->kind == ZEROED_PAGE;
    bool evident = refused.questions > 0 || done->hits[HEAD] || done->hits[INDEX] || (done->hits[DATA] && !within_data);
    REQUIRE(verdict == (evident ? TSR_ERR_CORRUPT : TSR_OK));
    if (done->hits[HEAD] && within_data)
        REQUIRE(refused.questions == 0); /* The other copy serves. */
    if (done->hits[DATA] && done->kind == BIT_FLIP)
        REQUIRE(refused.tensors <= MOST_SHARERS);
    return refused;
}

static void count_finding(void *context, const tsr_finding *finding) {
    ((unsigned *)context)[finding->kind]++;
}

static void require_honest_repair(bool with_replica, refusals refused) {
    path_name replica_path = path_of(scratch(), "replica");
    tsr_store *store = open_damaged(), *replica = with_replica ? open_store(replica_path.text) : NULL;
    unsigned findings[TSR_FINDING_RECOVERED + 1] = {0}, tensors_lost = 0;
    tsr_observer observer = TSR_SIZED(tsr_observer, .finding = count_finding, .context = findings);
    MUST(tsr_store_repair(store, &TSR_SIZED(tsr_repair_options, .observer = &observer, .replica = replica),
                          &last_error));
    tsr_store_close(replica);
    tsr_store_close(store);

    static model left;
    left = truth;
    unsigned lost = forget_lost(store_path(), &left, &tensors_lost);
    require_store(store_path(), &left);
    REQUIRE(tensors_lost <= refused.tensors);
    REQUIRE(lost == 0 || (!with_replica && findings[TSR_FINDING_DROPPED] > 0));
    collect_garbage(store_path());
    require_no_dead_files(store_path());
}

/* With HEAD and an index gone at once, an older state may be all that is left. The repair must say so. */
static void require_declared_recovery(void) {
    tsr_store *store = open_damaged();
    unsigned findings[TSR_FINDING_RECOVERED + 1] = {0};
    tsr_observer observer = TSR_SIZED(tsr_observer, .finding = count_finding, .context = findings);
    MUST(tsr_store_repair(store, &TSR_SIZED(tsr_repair_options, .observer = &observer), &last_error));
    MUST(tsr_store_verify(store, NULL, NULL, &last_error));
    REQUIRE(findings[TSR_FINDING_RECOVERED] > 0);
    tsr_store_close(store);
}

/* The same bytes are saved again, and must not be shared with their damaged copies. */
static void require_sound_save(void) {
    static model saved;
    saved = truth;
    tsr_store *store = open_damaged();
    editor edit = edit_begin(store, &saved, &last_error);
    edit_clear(&edit, 0);
    for (unsigned i = 0; i < truth.tensor_limit; i++)
        if (truth.collections[0].tensors[i].exists)
            edit_put(&edit, 0, i, truth.collections[0].tensors[i].value);
    MUST(edit_commit(&edit));
    tsr_snapshot *snap;
    MUST(tsr_snapshot_open(store, collection_name(0), NULL, &snap, &last_error));
    MUST(compare_snapshot(snap, &saved, &saved.collections[0], NULL, &last_error));
    tsr_snapshot_close(snap);
    tsr_store_close(store);
}

static void require_harmless_gc(const damage *done, refusals refused) {
    tsr_store *store = open_damaged();
    tsr_status status = tsr_store_gc(store, &TSR_SIZED(tsr_gc_options, .thorough = true), NULL, &last_error);
    tsr_store_close(store);
    REQUIRE(status == TSR_ERR_CORRUPT || (status == TSR_OK && !done->hits[INDEX]));
    refusals now = {0};
    MUST(compare_store(store_path(), &truth, &now, &last_error));
    REQUIRE(now.tensors <= refused.tensors);
}

/* Changes the damaged store, in one of four ways. Returns whether that was a repair. */
static bool go_on(const damage *done, refusals refused, unsigned turn) {
    if (turn % 4 == 2 && !done->hits[HEAD])
        require_sound_save();
    else if (turn % 4 == 3)
        require_harmless_gc(done, refused);
    else if (done->hits[HEAD] && done->hits[INDEX])
        require_declared_recovery();
    else
        require_honest_repair(turn % 4 == 1, refused);
    return turn % 4 < 2 || (turn % 4 == 2 && done->hits[HEAD]);
}

/* One trial in `every` goes on to change the store. */
static void run_trials(void (*build)(tsr_store *), unsigned trials, unsigned every) {
    tsr_store *store = open_store(store_path());
    build(store);
    tsr_store_close(store);
    keep_as_sound();
    unsigned refusing = 0, repairs = 0, hits[FILE_KINDS] = {0};
    for (unsigned number = 0; number < trials;) {
        damage done = do_damage(number);
        if (!done.hits[HEAD] && !done.hits[INDEX] && !done.hits[DATA] && !done.hits[LOCK])
            continue; /* Zeros were zeroed, or a file swapped with itself. */
        refusals refused = require_honest_answers(&done);
        refusing += refused.questions > 0;
        for (size_t kind = 0; kind < FILE_KINDS; kind++)
            hits[kind] += done.hits[kind];
        if (number % every == 0) {
            repairs += go_on(&done, refused, number / every);
            image_write(&sound, store_path());
        } else {
            undo_damage(&done);
        }
        number++;
    }
    assert_true(refusing > 0 && hits[HEAD] > 0 && hits[INDEX] > 0 && hits[DATA] > 0);
    print_message("damages: %u\nwith errors: %u\nrepairs: %u\n", trials, refusing, repairs);
}

static void damaged_checkpoints_give_right_bytes_or_an_error(void **state) {
    (void)state;
    run_trials(build_checkpoints, scaled(9500, 25000), scaled(10, 1));
}

static void damaged_layer_never_uncovers_an_older_value(void **state) {
    (void)state;
    run_trials(build_stack, scaled(400, 4000), scaled(4, 1));
}

static void damaged_segment_never_uncovers_an_older_value(void **state) {
    (void)state;
    run_trials(build_wide_stack, scaled(100, 1000), scaled(2, 1));
}

/* As after half a restore from backup. The newer files are then the only copy of the latest state. */
static void repair_under_an_outdated_head_keeps_the_newer_files(void **state) {
    (void)state;
    tsr_store *store = open_store(store_path());
    build_checkpoints(store);
    image old;
    image_load(&old, store_path());
    editor edit = edit_begin(store, &truth, &last_error);
    edit_put_many(&edit, 2, 0, 2, 5000, 9);
    MUST(edit_commit(&edit));
    keep_as_sound();
    damage done = {0};
    for (const image_entry *file = old.entries; file < old.entries + old.entry_count; file++)
        for (const image_entry *now = sound.entries; now < sound.entries + sound.entry_count; now++)
            if (kind_of(file) == HEAD && kind_of(now) == HEAD)
                overwrite(now, old.nodes[file->node].data, old.nodes[file->node].size, &done);
    image_free(&old);

    tsr_snapshot *snap;
    assert_int_equal(tsr_snapshot_open(store, collection_name(2), NULL, &snap, NULL), TSR_ERR_CORRUPT);
    assert_int_equal(tsr_store_gc(store, NULL, NULL, NULL), TSR_ERR_CORRUPT);
    MUST(tsr_store_repair(store, NULL, &last_error));
    tsr_store_close(store);
    path_name damaged = path_of(store_path(), "damaged");
    for (const image_entry *file = sound.entries; file < sound.entries + sound.entry_count; file++) {
        path_name in_place = path_of(store_path(), file->name), aside = path_of(damaged.text, file->name);
        assert_true(access(in_place.text, F_OK) == 0 || access(aside.text, F_OK) == 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PROOF(damaged_checkpoints_give_right_bytes_or_an_error),
        PROOF(damaged_layer_never_uncovers_an_older_value),
        PROOF(damaged_segment_never_uncovers_an_older_value),
        PROOF(repair_under_an_outdated_head_keeps_the_newer_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
