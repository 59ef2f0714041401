#include "formats/protobuf.h"
#include "support/check.h"

#define MESSAGE(damage, ...)                                                                                           \
    ((pippin_proto){{(const uint8_t[]){__VA_ARGS__}, sizeof((uint8_t[]){__VA_ARGS__})}, (damage)})

static void numbers_come_packed_or_not(void **state) {
    (void)state;
    const uint8_t *damage = NULL;
    pippin_proto message = MESSAGE(&damage, 0x08, 0x96, 0x01, /* Another field. */ 0x15, 1, 2, 3, 4, /* Packed. */ 0x0a,
                                   0, 0x0a, 11, 7, 0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01);
    static const int64_t expected[] = {150, 7, -2};
    pippin_proto_numbers numbers = {message, 1, PIPPIN_WIRE_VARINT};
    uint64_t bits;
    for (size_t i = 0; i < PIPPIN_COUNT(expected); i++) {
        assert_true(pippin_proto_next_number(&numbers, &bits));
        assert_int_equal(bits, expected[i]);
    }
    assert_false(pippin_proto_next_number(&numbers, &bits));
    assert_null(damage);
}

static void an_empty_message_differs_from_none(void **state) {
    (void)state;
    const uint8_t *damage = NULL;
    pippin_proto message = MESSAGE(&damage, 0x12, 0), child;
    assert_true(pippin_proto_find(message, 2, &child));
    assert_false(pippin_proto_find(message, 1, &child));
    assert_int_equal(pippin_proto_choice(message, 100, &child), 2);
    assert_int_equal(pippin_proto_int(child, 1), 0);
    assert_null(damage);
}

static void damage_is_located(void **state) {
    (void)state;
    const uint8_t *damage;
    const pippin_proto cases[] = {
        MESSAGE(&damage, 0x08, 1, 0x12, 5, 0),       /* Longer than its parent. */
        MESSAGE(&damage, 0x08, 1, 0x10, 0x80),       /* A number cut off. */
        MESSAGE(&damage, 0x08, 1, 0x00, 0),          /* Field 0. */
        MESSAGE(&damage, 0x08, 1, 0x13, 0x14),       /* A group. */
        MESSAGE(&damage, 0x08, 1, 0x0d, 0, 0, 0, 0), /* The wrong wire type. */
        MESSAGE(&damage, 0x08, 1, 0x10, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0),
    };
    for (size_t i = 0; i < PIPPIN_COUNT(cases); i++) {
        damage = NULL;
        assert_int_equal(pippin_proto_int(cases[i], 1), 1);
        assert_ptr_equal(damage, cases[i].bytes.data + 2);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_come_packed_or_not),
        cmocka_unit_test(an_empty_message_differs_from_none),
        cmocka_unit_test(damage_is_located),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
