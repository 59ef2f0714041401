#include "text/tool_formats.h"

#define JSON_CALL(key) .before_name = "{\"name\": \"", .after_name = "\", \"" key "\": "
#define LIST(closing) .open = "[", .between = ", ", .close = "]" closing
#define EACH(opening, gap, padding) .mark = (opening), .open = (padding), .between = gap opening padding, .close = ""
#define KEYS(before, after, end, gap)                                                                                  \
    .before_key = (before), .after_key = (after), .after_value = (end), .separator = (gap)
#define GEMMA_CALL .before_name = "call:", .after_name = "{", KEYS("", ":", "", ",")

const pippin_tool_format pippin_tool_formats[] = {
    /* SmolLM2. */
    {.mark = "<tool_call>", LIST("</tool_call>"), JSON_CALL("arguments"), .after_arguments = "}"},
    /* Qwen3.5. */
    {EACH("<tool_call>", "\n", "\n"), .before_name = "<function=", .after_name = ">",
     KEYS("\n<parameter=", ">\n", "\n</parameter>", ""), .after_arguments = "\n</function>\n</tool_call>"},
    /* Hermes, Qwen2.5, Qwen3, Granite 4 and SmolLM3. */
    {EACH("<tool_call>", "\n", "\n"), JSON_CALL("arguments"), .after_arguments = "}\n</tool_call>",
     .hint = "<tool_call>"},
    /* MiniCPM5. */
    {EACH("<function name=\"", "\n", ""), .before_name = "", .after_name = "\">",
     KEYS("<param name=\"", "\">", "</param>", ""), .cdata = true, .after_arguments = "</function>"},
    /* Gemma 4. */
    {EACH("<|tool_call>", "", ""), GEMMA_CALL, .quote = "<|\"|>", .after_arguments = "}<tool_call|>"},
    /* FunctionGemma. */
    {EACH("<start_function_call>", "", ""), GEMMA_CALL, .quote = "<escape>", .after_arguments = "}<end_function_call>"},
    /* LFM2 and LFM2.5. */
    {.mark = "<|tool_call_start|>",
     LIST("<|tool_call_end|>"),
     .before_name = "",
     .after_name = "(",
     KEYS("", "=", "", ", "),
     .after_arguments = ")",
     .hint = "List of tools: "},
    /* Granite 3. */
    {.mark = "<|tool_call|>", LIST(""), JSON_CALL("arguments"), .after_arguments = "}", .hint = "<|tool_call|>"},
    /* Ministral 3. */
    {EACH("[TOOL_CALLS]", "", ""), .before_name = "", .after_name = "[ARGS]", .after_arguments = ""},
    /* Mistral Small 3.2. */
    {EACH("[TOOL_CALLS]", "", ""), .before_name = "", .after_name = "[CALL_ID]" PIPPIN_CALL_ID "[ARGS]",
     .after_arguments = ""},
    /* Mistral Nemo. */
    {.mark = "[TOOL_CALLS]", LIST(""), JSON_CALL("arguments"), .after_arguments = ", \"id\": \"" PIPPIN_CALL_ID "\"}"},
    /* Llama 3.1 to 3.3. */
    {.mark = "", .open = "", .close = "", JSON_CALL("parameters"), .after_arguments = "}"},
};
const size_t pippin_tool_format_count = PIPPIN_COUNT(pippin_tool_formats);
