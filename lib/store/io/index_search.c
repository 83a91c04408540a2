/* The pages of LMDB 0.9, whose layout is part of the store's format:
 *
 *     page  | number: 8 | unused: 2 | flags: 2 | end of offsets: 2 | unused: 2 | offsets of nodes: 2 each ... nodes |
 *     node  | value's size: 4 | flags: 2 | key's size: 2 | key | value, or the number of its overflow page: 8 |
 *
 * In a branch, a node's first six bytes are the number of the child instead, and the first node's key does not count.
 */
#include "store/io/index_search.h"

#include "store/format/keys.h"

enum { PAGE_OFFSETS_END = 12, PAGE_HEADER = 16 };
enum { NODE_FLAGS = 4, NODE_KEY_SIZE = 6, NODE_HEADER = 8, NODE_OVERFLOWS = 1 };
enum { META_ROOT = 128, META_TRANSACTION = 144 }; /* In pages 0 and 1, of which the later one counts. */
enum { SEARCHES_IN_STEP = 32, CACHE_LINE = 64 };

static size_t load_short(const uint8_t *at) {
    uint16_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

tsr_tree tsr_tree_around(const void *key, size_t page_size, unsigned depth) {
    const uint8_t *page = (const uint8_t *)key - (uintptr_t)key % page_size;
    const uint8_t *map = page - tsr_load_word(page) * page_size, *other = map + page_size;
    const uint8_t *meta = tsr_load_word(other + META_TRANSACTION) > tsr_load_word(map + META_TRANSACTION) ? other : map;
    return (tsr_tree){.map = map, .page_size = page_size, .root = tsr_load_word(meta + META_ROOT), .depth = depth};
}

/* A binary search of one page, which stands on the last node that is known not to be above its key. */
typedef struct {
    tsr_bytes key, *value;
    const uint8_t *page;
    size_t low, left;
} search;

static const uint8_t *node_at(const search *it, size_t index) {
    return it->page + load_short(it->page + PAGE_HEADER + 2 * index);
}

static tsr_bytes key_of(const uint8_t *node) {
    return tsr_bytes_of(node + NODE_HEADER, load_short(node + NODE_KEY_SIZE));
}

static void start_on_page(search *it) {
    it->low = 0;
    it->left = (load_short(it->page + PAGE_OFFSETS_END) - PAGE_HEADER) / 2;
}

static void prefetch_next_node(const search *it) {
    const uint8_t *node = node_at(it, it->low + it->left / 2);
    __builtin_prefetch(node + NODE_KEY_SIZE);
    __builtin_prefetch(node + NODE_HEADER + it->key.size - 1);
}

static void search_pages(search *searches, size_t count) {
    size_t most = 0;
    for (search *it = searches; it < searches + count; it++) {
        most = tsr_max(most, it->left);
        prefetch_next_node(it);
    }
    for (; most > 1; most -= most / 2)
        for (search *it = searches; it < searches + count; it++) {
            size_t half = it->left / 2;
            it->low += half * (tsr_key_compare(key_of(node_at(it, it->low + half)), it->key) <= 0);
            it->left -= half;
            prefetch_next_node(it);
        }
}

/* The keys are in order, so the first and the last bound all the others. */
static void start_on_root(search *searches, size_t count) {
    search ends[] = {searches[0], searches[count - 1]};
    start_on_page(&ends[0]);
    start_on_page(&ends[1]);
    search_pages(ends, 2);
    for (search *it = searches; it < searches + count; it++) {
        it->low = ends[0].low;
        it->left = ends[1].low - ends[0].low + 1;
    }
}

static void enter_children(const tsr_tree *tree, search *searches, size_t count) {
    for (search *it = searches; it < searches + count; it++) {
        uint64_t child = tsr_load_word(node_at(it, it->low)) & (((uint64_t)1 << 48) - 1);
        it->page = tree->map + child * tree->page_size;
        __builtin_prefetch(it->page);
        __builtin_prefetch(it->page + CACHE_LINE);
    }
    for (search *it = searches; it < searches + count; it++)
        start_on_page(it);
}

static void take_value(const tsr_tree *tree, const search *it) {
    const uint8_t *node = node_at(it, it->low);
    tsr_bytes key = key_of(node);
    if (tsr_key_compare(key, it->key) != 0)
        return;
    const uint8_t *value = key.data + key.size;
    if (load_short(node + NODE_FLAGS) & NODE_OVERFLOWS)
        value = tree->map + tsr_load_word(value) * tree->page_size + PAGE_HEADER;
    *it->value = tsr_bytes_of(value, (uint32_t)tsr_load_word(node));
    __builtin_prefetch(value + it->value->size);
}

void tsr_tree_search(const tsr_tree *tree, tsr_pair *entries, size_t count) {
    const uint8_t *root = tree->map + tree->root * tree->page_size;
    for (tsr_pair *next = entries; next < entries + count;) {
        search searches[SEARCHES_IN_STEP];
        size_t size = 0;
        for (; next < entries + count && size < SEARCHES_IN_STEP; next++)
            if (!next->value.data)
                searches[size++] = (search){.key = next->key, .value = &next->value, .page = root};
        if (size == 0)
            break;
        start_on_root(searches, size);
        search_pages(searches, size);
        for (unsigned level = 1; level < tree->depth; level++) {
            enter_children(tree, searches, size);
            search_pages(searches, size);
        }
        for (size_t i = 0; i < size; i++)
            take_value(tree, &searches[i]);
    }
}
