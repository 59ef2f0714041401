#include "grammar/schema/formats.h"

#include <string.h>

#include "base/status.h"

/* RFC 3339, without the year 0 and leap seconds, which most readers refuse. */
#define YEAR "(000[1-9]|00[1-9]\\d|0[1-9]\\d\\d|[1-9]\\d{3})"
#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define DATE                                                                                                           \
    "(" YEAR "-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"                    \
    "|(\\d\\d" FOURTH "|" FOURTH "00)-02-29)"
#define MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME MINUTE ":[0-5]\\d(\\.\\d+)?([Zz]|[+-]" MINUTE ")"
#define HOURS "T(\\d+H(\\d+M(\\d+S)?)?|\\d+M(\\d+S)?|\\d+S)"
#define DURATION "P((\\d+D|\\d+M(\\d+D)?|\\d+Y(\\d+M(\\d+D)?)?)(" HOURS ")?|" HOURS "|\\d+W)"

#define LABEL "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
#define HOSTNAME "(?=.{1,253}$)" LABEL "(\\." LABEL ")*"
#define ATOM "[\\w!#$%&'*+/=?^`{|}~-]+"
#define EMAIL ATOM "(\\." ATOM ")*@" LABEL "(\\." LABEL ")*"

/* RFC 3986. */
#define HEX "[0-9a-fA-F]"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define H16 HEX "{1,4}"
#define UP_TO(n) "((" H16 ":){0," #n "}" H16 ")?::"
#define IPV6                                                                                                           \
    "(((" H16 ":){6}|::(" H16                                                                                          \
    ":){5}|" UP_TO(0) "(" H16 ":){4}|" UP_TO(1) "(" H16 ":){3}|" UP_TO(2) "(" H16 ":){2}|" UP_TO(3) H16                \
        ":|" UP_TO(4) ")(" H16 ":" H16 "|" IPV4 ")|" UP_TO(5) H16 "|" UP_TO(6) ")"
#define PART(more) "([\\w.~!$&'()*+,;=" more "-]|%" HEX "{2})"
#define PATH "(/" PART(":@") "*)*"
#define ROOTED "//(" PART(":") "*@)?(\\[" IPV6 "\\]|" PART("") "*)(:\\d*)?" PATH "|/(" PART(":@") "+" PATH ")?"
#define QUERY "(\\?" PART(":@/?") "*)?(#" PART(":@/?") "*)?"
#define URI "[a-zA-Z][a-zA-Z0-9+.-]*:(" ROOTED "|" PART(":@") "+" PATH ")?" QUERY
#define URI_REFERENCE URI "|(" ROOTED "|" PART("@") "+" PATH ")?" QUERY

#define POINTER "(/([^~/]|~[01])*)*"

const char *pippin_format_pattern(const char *name) {
    /* The international formats get their ASCII subsets. */
    static const char *const formats[][2] = {
        {"date", DATE},
        {"time", TIME},
        {"date-time", DATE "[Tt]" TIME},
        {"duration", DURATION},
        {"email", EMAIL},
        {"idn-email", EMAIL},
        {"hostname", HOSTNAME},
        {"idn-hostname", HOSTNAME},
        {"ipv4", IPV4},
        {"ipv6", IPV6},
        {"uri", URI},
        {"iri", URI},
        {"uri-reference", URI_REFERENCE},
        {"iri-reference", URI_REFERENCE},
        {"uuid", HEX "{8}(-" HEX "{4}){3}-" HEX "{12}"},
        {"json-pointer", POINTER},
        {"relative-json-pointer", "(0|[1-9]\\d*)(#|" POINTER ")"},
        {"uri-template", ""},
        {"regex", ""},
    };
    for (size_t i = 0; i < PIPPIN_COUNT(formats); i++)
        if (!strcmp(name, formats[i][0])) return formats[i][1];
    return NULL;
}
