#include "text/tool_formats.h"

#define JSON_CALL(key) .before_name = "{\"name\": \"", .after_name = "\", \"" key "\": "
#define LIST(closing) .open = "[", .between = ", ", .close = "]" closing
#define EACH(opening, gap, padding) .mark = (opening), .open = (padding), .between = gap opening padding, .close = ""
#define KEYS(before, after, end, gap)                                                                                  \
    .before_key = (before), .after_key = (after), .after_value = (end), .separator = (gap)
#define BRACED_CALL .before_name = "call:", .after_name = "{", KEYS("", ":", "", ",")

/* A template shows which of these it writes, whatever its family. docs/reference/tools.md says who publishes each. */
const pippin_tool_format pippin_tool_formats[] = {
    {.mark = "<tool_call>", LIST("</tool_call>"), JSON_CALL("arguments"), .after_arguments = "}"},
    {EACH("<tool_call>", "\n", "\n"), .before_name = "<function=", .after_name = ">",
     KEYS("\n<parameter=", ">\n", "\n</parameter>", ""), .after_arguments = "\n</function>\n</tool_call>"},
    {EACH("<tool_call>", "\n", "\n"), JSON_CALL("arguments"), .after_arguments = "}\n</tool_call>",
     .hint = "<tool_call>"},
    {EACH("<function name=\"", "\n", ""), .before_name = "", .after_name = "\">",
     KEYS("<param name=\"", "\">", "</param>", ""), .cdata = true, .after_arguments = "</function>"},
    {EACH("<|tool_call>", "", ""), BRACED_CALL, .quote = "<|\"|>", .after_arguments = "}<tool_call|>"},
    {EACH("<start_function_call>", "", ""), BRACED_CALL, .quote = "<escape>",
     .after_arguments = "}<end_function_call>"},
    {.mark = "<|tool_call_start|>",
     LIST("<|tool_call_end|>"),
     .before_name = "",
     .after_name = "(",
     KEYS("", "=", "", ", "),
     .after_arguments = ")",
     .hint = "List of tools: "},
    {.mark = "<|tool_call|>", LIST(""), JSON_CALL("arguments"), .after_arguments = "}", .hint = "<|tool_call|>"},
    {EACH("[TOOL_CALLS]", "", ""), .before_name = "", .after_name = "[ARGS]", .after_arguments = ""},
    {EACH("[TOOL_CALLS]", "", ""), .before_name = "", .after_name = "[CALL_ID]" PIPPIN_CALL_ID "[ARGS]",
     .after_arguments = ""},
    {.mark = "[TOOL_CALLS]", LIST(""), JSON_CALL("arguments"), .after_arguments = ", \"id\": \"" PIPPIN_CALL_ID "\"}"},
    {.mark = "", .open = "", .close = "", JSON_CALL("parameters"), .after_arguments = "}"},
};
const size_t pippin_tool_format_count = PIPPIN_COUNT(pippin_tool_formats);
