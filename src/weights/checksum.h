/* Against accidents, not forgers. Its lanes let it keep up with memory, since loading waits for it. */
#ifndef PIPPIN_WEIGHTS_CHECKSUM_H
#define PIPPIN_WEIGHTS_CHECKSUM_H

#include "base/bytes.h"

static inline uint64_t pippin_checksum_add(uint64_t sum, uint64_t word) {
    sum = (sum ^ word) * 0x9e3779b97f4a7c15;
    return sum ^ sum >> 32;
}

static inline uint64_t pippin_checksum(const uint8_t *bytes, size_t size) {
    enum { LANES = 8 };
    uint64_t lanes[LANES] = {0}, sum = size;
    for (; size >= sizeof lanes; bytes += sizeof lanes, size -= sizeof lanes) {
#pragma GCC unroll 8
        for (size_t i = 0; i < LANES; i++) {
            uint64_t word;
            memcpy(&word, bytes + i * sizeof word, sizeof word);
            lanes[i] = pippin_checksum_add(lanes[i], word);
        }
    }
    for (size_t i = 0; i < size; i++) sum = pippin_checksum_add(sum, bytes[i]);
#pragma GCC unroll 8
    for (size_t i = 0; i < LANES; i++) sum = pippin_checksum_add(sum, lanes[i]);
    return sum;
}

#endif
