/* Aligned columns. Rows are printed in batches, so a long listing starts at once; columns only ever widen. */
#include "output.h"

#define BATCH_BYTES (256 * TSR_KIB)
#define WIDEST_COLUMN 80 /* A wider cell overflows its column instead of widening it. */
#define GAP 2

static size_t width_of(const char *cell) {
    return tsr_cli_escape(cell, strlen(cell), CLI_TERMINAL, NULL);
}

static void print_spaces(size_t count) {
    static const char spaces[] = "                                ";
    for (size_t step = 0; count > 0; count -= step) {
        step = tsr_min(count, sizeof spaces - 1);
        tsr_cli_write(spaces, step);
    }
}

/* Returns the next row. Padding is printed only before a cell with text, so that no line ends in spaces. */
static const char *print_row(const cli_table *table, const char *cell) {
    size_t owed = 0;
    for (size_t column = 0; table->alignment[column]; column++, cell += strlen(cell) + 1) {
        size_t padding = table->widths[column] - tsr_min(width_of(cell), table->widths[column]);
        size_t before = table->alignment[column] == 'r' ? padding : 0;
        owed += before;
        if (*cell) {
            print_spaces(owed);
            tsr_cli_escape(cell, strlen(cell), CLI_TERMINAL, tsr_cli_write);
            owed = 0;
        }
        owed += padding - before + GAP;
    }
    tsr_cli_write("\n", 1);
    return cell;
}

static void print_batch(cli_table *table) {
    for (size_t at = 0; at < table->size;)
        at = (size_t)(print_row(table, table->cells + at) - table->cells);
    table->size = 0;
}

tsr_status tsr_cli_table_add(cli_table *table, const char *const *cells, tsr_error *err) {
    size_t end = table->size;
    for (size_t column = 0; table->alignment[column]; column++) {
        const char *cell = cells[column] ? cells[column] : "";
        size_t size = strlen(cell) + 1, width = width_of(cell);
        TSR_TRY(tsr_reserve(&table->cells, &table->capacity, end + size, 1, err));
        memcpy(table->cells + end, cell, size);
        end += size;
        if (width <= WIDEST_COLUMN)
            table->widths[column] = tsr_max(table->widths[column], width);
    }
    table->size = end;
    if (table->size >= BATCH_BYTES)
        print_batch(table);
    return tsr_cli_output_status(err);
}

void tsr_cli_table_end(cli_table *table) {
    print_batch(table);
    free(table->cells);
    *table = (cli_table){.alignment = table->alignment};
}
