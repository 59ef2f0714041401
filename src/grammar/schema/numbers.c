#include "grammar/schema/numbers.h"

#include <math.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "grammar/expr/regex.h"

enum {
    MAX_DIGITS = 400,  /* On each side of the point: enough for any double. */
    MAX_DECIMALS = 300 /* Of a numeral, so that none that is not 0 is read as 0. */
};

/* Without leading or trailing zeros, but that `whole` is at least "0". */
typedef struct {
    int sign;
    char whole[MAX_DIGITS + 1], fraction[MAX_DIGITS + 1];
} decimal;

/* `text` is an integer, or Python's repr of a float. */
static decimal read_decimal(pippin_exprs *store, const char *text) {
    decimal number = {.whole = "0"};
    bool negative = *text == '-';
    text += negative;
    long length = (long)strcspn(text, "e"), point = (long)strcspn(text, ".e");
    long shift = text[length] ? strtol(text + length + 1, NULL, 10) : 0, wholes = 0;
    if (point + shift > MAX_DIGITS || !strchr("0123456789", *text)) {
        pippin_exprs_fail(store, PIPPIN_ERR_LIMIT, "a number in the schema is too large");
        return number;
    }
    for (long place = point + shift > 0 ? point + shift - 1 : -1; place >= -MAX_DIGITS; place--) {
        long at = point + shift - 1 - place;
        if ((at += at >= point) >= length && place < 0) break;
        char digit = at >= 0 && at < length ? text[at] : '0';
        if (digit != '0') number.sign = negative ? -1 : 1;
        if (place < 0)
            number.fraction[-place - 1] = digit;
        else if (number.sign)
            number.whole[wholes++] = digit;
    }
    for (size_t end = strlen(number.fraction); end && number.fraction[end - 1] == '0';) number.fraction[--end] = 0;
    return number;
}

static decimal decimal_of(pippin_exprs *store, const pippin_json *number) {
    if (number->kind == PIPPIN_JSON_INTEGER) return read_decimal(store, number->text);
    pippin_buffer text = {0};
    pippin_format_float(&text, number->real);
    if (text.failed) pippin_exprs_fail_nomem(store);
    decimal result = read_decimal(store, text.failed ? "0" : text.data);
    pippin_buffer_free(&text);
    return result;
}

static pippin_expr digits(pippin_exprs *store, size_t least, size_t most) {
    return pippin_expr_repeat(store, pippin_expr_range(store, '0', '9'), (uint32_t)least, (uint32_t)most);
}

static pippin_expr decimals(pippin_exprs *store, size_t most) {
    return pippin_expr_optional(store, pippin_expr_then(store, pippin_expr_text(store, "."), digits(store, 1, most)));
}

pippin_expr pippin_expr_numeral(pippin_exprs *store, bool fraction, bool exponent) {
    pippin_expr minus = pippin_expr_optional(store, pippin_expr_text(store, "-")), zero = pippin_expr_text(store, "0");
    pippin_expr whole = pippin_expr_then(store, pippin_expr_range(store, '1', '9'), digits(store, 0, PIPPIN_UNBOUNDED));
    if (!fraction) return pippin_expr_or(store, pippin_expr_then(store, minus, whole), zero);
    whole = pippin_expr_then(store, minus, pippin_expr_or(store, whole, zero));
    if (!exponent) return pippin_expr_then(store, whole, decimals(store, MAX_DECIMALS));
    pippin_expr sign = pippin_expr_or(store, pippin_expr_text(store, "+"), minus);
    pippin_expr letter = pippin_expr_or(store, pippin_expr_text(store, "e"), pippin_expr_text(store, "E"));
    pippin_expr hundreds = pippin_expr_optional(store, pippin_expr_range(store, '0', '2')); /* So that it is finite. */
    pippin_expr power = PIPPIN_SEQUENCE(store, letter, sign, hundreds, digits(store, 1, 2));
    return PIPPIN_SEQUENCE(store, whole, decimals(store, PIPPIN_UNBOUNDED), pippin_expr_optional(store, power));
}

pippin_expr pippin_expr_fraction(pippin_exprs *store) {
    static const char pattern[] = "-?(0|[1-9]\\d{0,6})\\.\\d{0,7}[1-9]";
    return pippin_expr_regex(store, pattern, strlen(pattern), false, 0);
}

static bool holds(pippin_exprs *store, pippin_expr expr, const char *text, size_t size) {
    expr = pippin_expr_after(store, expr, text, size);
    return store->nodes[expr].nullable;
}

pippin_expr pippin_expr_with_tiny(pippin_exprs *store, pippin_expr interval) {
    static const char pattern[] = "[1-9](\\.\\d+)?e-(0?[5-9]|1\\d)", least[] = "0.0000000000000000001",
                      most[] = "0.0001";
    if (!holds(store, interval, most, strlen(most)) || !holds(store, interval, least, strlen(least))) return interval;
    return pippin_expr_or(store, pippin_expr_regex(store, pattern, strlen(pattern), false, 0), interval);
}

/* The same digit and then `equal`, or one beyond it and then `rest`. */
static pippin_expr compare_digit(pippin_exprs *store, char digit, bool above, pippin_expr equal, pippin_expr rest) {
    pippin_expr beyond = pippin_expr_range(store, above ? digit + 1 : '0', above ? '9' : digit - 1);
    return pippin_expr_or(store, pippin_expr_then(store, pippin_expr_range(store, digit, digit), equal),
                          pippin_expr_then(store, beyond, rest));
}

/* Unsigned numerals above or below the bound's magnitude, built from the last digit to the first. */
static pippin_expr compare_magnitude(pippin_exprs *store, const decimal *bound, bool above, bool exclusive) {
    pippin_expr any = digits(store, 0, PIPPIN_UNBOUNDED), any_decimals = decimals(store, PIPPIN_UNBOUNDED);
    pippin_expr zeros = pippin_expr_star(store, pippin_expr_text(store, "0"));
    pippin_expr expr = above ? any : zeros;
    if (exclusive) expr = above ? PIPPIN_SEQUENCE(store, zeros, pippin_expr_range(store, '1', '9'), any) : 0;
    for (size_t i = strlen(bound->fraction); i--;) {
        expr = compare_digit(store, bound->fraction[i], above, expr, any);
        if (!above) expr = pippin_expr_optional(store, expr);
    }
    expr = pippin_expr_then(store, pippin_expr_text(store, "."), expr);
    if (*bound->fraction ? !above : !exclusive) expr = pippin_expr_optional(store, expr);
    size_t length = strlen(bound->whole);
    for (size_t after = 0; after < length; after++)
        expr = compare_digit(store, bound->whole[length - 1 - after], above, expr,
                             pippin_expr_then(store, digits(store, after, after), any_decimals));
    pippin_expr other = above ? digits(store, length + 1, PIPPIN_UNBOUNDED) : digits(store, 1, length - 1);
    return pippin_expr_or(store, pippin_expr_then(store, other, any_decimals), expr);
}

pippin_expr pippin_expr_beyond(pippin_exprs *store, const pippin_json *bound, bool above, bool exclusive) {
    /* A reader rounds 0.99999999999999999 to 1, so an exclusive bound becomes the next double. */
    pippin_json next = {.kind = PIPPIN_JSON_FLOAT};
    if (exclusive && pippin_json_number(bound, &next.real) && next.real != 0 && fabs(next.real) < 0x1p53) {
        next.real = nextafter(next.real, above ? INFINITY : -INFINITY);
        bound = &next;
        exclusive = false;
    }
    decimal number = decimal_of(store, bound);
    pippin_expr any = pippin_expr_then(store, digits(store, 1, PIPPIN_UNBOUNDED), decimals(store, PIPPIN_UNBOUNDED));
    pippin_expr positive = above ? any : PIPPIN_NOTHING, negative = above ? PIPPIN_NOTHING : any;
    if (number.sign >= 0) positive = compare_magnitude(store, &number, above, exclusive);
    if (number.sign < 0 || (!number.sign && !above)) negative = compare_magnitude(store, &number, !above, exclusive);
    return pippin_expr_or(store, pippin_expr_then(store, pippin_expr_text(store, "-"), negative), positive);
}

pippin_expr pippin_expr_multiple_of(pippin_exprs *store, const pippin_json *factor) {
    decimal number = decimal_of(store, factor);
    if (number.sign <= 0) return pippin_exprs_fail(store, PIPPIN_ERR_FORMAT, "\"multipleOf\" must be above 0");
    uint32_t value = 0;
    for (int part = 0; part < 2; part++)
        for (const char *digit = part ? number.fraction : number.whole; *digit && value <= PIPPIN_MAX_FACTOR; digit++)
            value = value * 10 + (uint32_t)(*digit - '0');
    if (value > PIPPIN_MAX_FACTOR)
        return pippin_exprs_fail(store, PIPPIN_ERR_UNSUPPORTED,
                                 "\"multipleOf\" cannot be enforced when its digits make a number above %d",
                                 PIPPIN_MAX_FACTOR);
    return pippin_expr_multiple(store, value, (uint32_t)strlen(number.fraction));
}

pippin_expr pippin_expr_number(pippin_exprs *store, const pippin_json *number) {
    decimal value = decimal_of(store, number);
    pippin_expr point = pippin_expr_text(store, "."), rest = pippin_expr_text(store, value.fraction);
    if (*value.fraction)
        rest = pippin_expr_then(store, point, rest);
    else if (number->kind == PIPPIN_JSON_FLOAT)
        rest = pippin_expr_optional(store, pippin_expr_text(store, ".0"));
    return PIPPIN_SEQUENCE(store, pippin_expr_text(store, value.sign < 0 ? "-" : ""),
                           pippin_expr_text(store, value.whole), rest);
}
