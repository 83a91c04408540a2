/* The constants of a prepare token. docs/format.md gives the bytes. */
#ifndef TSR_STORE_FORMAT_TOKEN_H
#define TSR_STORE_FORMAT_TOKEN_H

enum {
    TSR_TOKEN_CREATES = 1,
    TSR_TOKEN_CLEARED = 2,
    TSR_TOKEN_DROPPED = 4,
    TSR_TOKEN_EXPECTS = 8,
    TSR_TOKEN_ALL_FLAGS = 15
};
static const char tsr_token_magic[8] = {'T', 'S', 'R', 'T', 'O', 'K', 'E', 'N'};

#endif
