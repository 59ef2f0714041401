"""The structs of include/pippin/*.h. A test compares every offset and size with the compiler's."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
)

DecideCallback = CFUNCTYPE(c_bool, c_void_p)
EmbedCallback = CFUNCTYPE(c_bool, c_void_p, c_size_t)
ConvertCallback = CFUNCTYPE(c_bool, c_void_p, c_int, c_uint64, c_uint64)
ValidateCallback = CFUNCTYPE(c_bool, c_void_p, c_char_p, c_char_p)


class ErrorText(Structure):
    c_name = "pippin_error"
    _fields_ = [("message", c_char * 1024)]


class ModelOptions(Structure):
    c_name = "pippin_model_options"
    _fields_ = [
        ("size", c_size_t),
        ("threads", c_int),
        ("math", c_int),
        ("quantize", c_int),
        ("no_passes", c_bool),
        ("context", c_size_t),
        ("tokenizer", c_char_p),
        ("function", c_char_p),
        ("draft", c_char_p),
        ("draft_block", c_size_t),
        ("kv_cache", c_int),
        ("source", c_char_p),
        ("base", c_char_p),
        ("draft_quantize", c_int),
        ("draft_vocabulary", c_size_t),
        ("device", c_char_p),
    ]


class ModelInfo(Structure):
    c_name = "pippin_model_info"
    _fields_ = [
        ("path", c_char_p),
        ("is_package", c_bool),
        ("kernels", c_char_p),
        ("threads", c_int),
        ("tokenizer_folder", c_char_p),
        ("tokenizer_name", c_char_p),
        ("state_bytes", c_uint64),
        ("context", c_size_t),
        ("device", c_char_p),
    ]


class FeatureInfo(Structure):
    c_name = "pippin_feature_info"
    _fields_ = [
        ("name", c_char_p),
        ("type", c_int),
        ("rank", c_size_t),
        ("shape", POINTER(c_int64)),
        ("lower", POINTER(c_int64)),
        ("upper", POINTER(c_int64)),
        ("optional", c_bool),
        ("form", c_int),
        ("labels", POINTER(c_char_p)),
        ("label_count", c_size_t),
        ("integer_labels", c_bool),
    ]


class Array(Structure):
    c_name = "pippin_ndarray"
    _fields_ = [
        ("name", c_char_p),
        ("type", c_int),
        ("rank", c_size_t),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
    ]


class Arrays(Structure):
    c_name = "pippin_ndarrays"
    _fields_ = [("items", POINTER(Array)), ("count", c_size_t), ("overflow", c_char_p)]


class ChatOptions(Structure):
    c_name = "pippin_chat_options"
    _fields_ = [
        ("size", c_size_t),
        ("variables", c_char_p),
        ("no_generation_prompt", c_bool),
        ("parse_special", c_bool),
        ("truncate", c_bool),
        ("max_tokens", c_size_t),
        ("time", c_int64),
        ("tools", c_void_p),
        ("continue_final_message", c_bool),
    ]


class Prompt(Structure):
    c_name = "pippin_prompt"
    _fields_ = [
        ("text", c_void_p),
        ("text_size", c_size_t),
        ("ids", POINTER(c_int32)),
        ("count", c_size_t),
        ("dropped_messages", c_size_t),
    ]


class TokenValue(Structure):
    c_name = "pippin_token_value"
    _fields_ = [("id", c_int32), ("value", c_float)]


class GenerateOptions(Structure):
    c_name = "pippin_generate_options"
    _fields_ = [
        ("size", c_size_t),
        ("temperature", c_double),
        ("top_p", c_double),
        ("min_p", c_double),
        ("repetition_penalty", c_double),
        ("top_k", c_int32),
        ("seeded", c_bool),
        ("ignore_eos", c_bool),
        ("split_reasoning", c_bool),
        ("no_text", c_bool),
        ("seed", c_uint64),
        ("max_tokens", c_size_t),
        ("presence_penalty", c_double),
        ("frequency_penalty", c_double),
        ("logit_bias", POINTER(TokenValue)),
        ("logit_bias_count", c_size_t),
        ("stop", POINTER(c_char_p)),
        ("stop_count", c_size_t),
        ("logprobs", c_bool),
        ("top_logprobs", c_size_t),
        ("cache", c_void_p),
        ("client", c_char_p),
        ("recompute", c_bool),
        ("grammar", c_void_p),
        ("max_reasoning_tokens", c_size_t),
        ("prompt_logprobs", c_bool),
    ]


class Text(Structure):
    c_name = "pippin_text"
    _fields_ = [("data", c_void_p), ("size", c_size_t), ("fresh", c_size_t)]


class Progress(Structure):
    c_name = "pippin_progress"
    _fields_ = [
        ("finish", c_int),
        ("error", c_char_p),
        ("content", Text),
        ("reasoning", Text),
        ("tokens", POINTER(c_int32)),
        ("token_count", c_size_t),
        ("fresh_token", c_size_t),
        ("stop_id", c_int32),
        ("logprobs", POINTER(c_float)),
        ("top_logprobs", POINTER(TokenValue)),
        ("top_count", c_size_t),
        ("prompt_tokens", c_size_t),
        ("cached_tokens", c_size_t),
        ("pending_tokens", c_size_t),
        ("decode_passes", c_size_t),
        ("prefill_seconds", c_double),
        ("decode_seconds", c_double),
        ("seed", c_uint64),
        ("drafted_tokens", c_size_t),
        ("accepted_tokens", c_size_t),
        ("draft_seconds", c_double),
        ("reasoning_tokens", c_size_t),
        ("stop_string", c_char_p),
        ("prompt_logprobs", POINTER(c_float)),
        ("prompt_top_logprobs", POINTER(TokenValue)),
    ]


class DecideOptions(Structure):
    c_name = "pippin_decide_options"
    _fields_ = [
        ("size", c_size_t),
        ("model_name", c_char_p),
        ("temperature", c_double),
        ("callback", DecideCallback),
        ("context", c_void_p),
        ("parse_special", c_bool),
        ("cache", c_void_p),
        ("client", c_char_p),
        ("before_pass", c_void_p),
    ]


class EmbedderInfo(Structure):
    c_name = "pippin_embedder_info"
    _fields_ = [("dimensions", c_size_t), ("max_tokens", c_size_t), ("normalized", c_bool), ("head_outputs", c_size_t)]


class EmbedText(Structure):
    c_name = "pippin_embed_text"
    _fields_ = [("text", c_char_p), ("size", c_size_t)]


class EmbedOptions(Structure):
    c_name = "pippin_embed_options"
    _fields_ = [
        ("size", c_size_t),
        ("prompt_name", c_char_p),
        ("prompt", c_char_p),
        ("truncate", c_bool),
        ("normalize", c_bool),
        ("parse_special", c_bool),
        ("callback", EmbedCallback),
        ("context", c_void_p),
        ("logits", c_void_p),
        ("tokens", c_void_p),
    ]


class ConvertOptions(Structure):
    c_name = "pippin_convert_options"
    _fields_ = [
        ("size", c_size_t),
        ("quantize", c_int),
        ("int8_table", c_bool),
        ("stateless", c_bool),
        ("force", c_bool),
        ("max_context_length", c_size_t),
        ("max_query_length", c_size_t),
        ("calibrate_self", c_bool),
        ("calibration_file", c_char_p),
        ("calibration_tokens", c_size_t),
        ("math", c_int),
        ("source_name", c_char_p),
        ("source_revision", c_char_p),
        ("threads", c_int),
        ("progress", ConvertCallback),
        ("user", c_void_p),
        ("functions", c_char_p),
        ("block_size", c_size_t),
        ("sink", c_size_t),
        ("window", c_size_t),
        ("lut_bits", c_size_t),
        ("no_sink", c_bool),
        ("max_kl", c_double),
        ("calibration_encoding", c_char_p),
        ("base", c_char_p),
        ("target", c_int),
        ("max_part_bytes", c_size_t),
        ("head", c_void_p),
        ("mtp", c_bool),
        ("no_calibration", c_bool),
        ("bits", c_double),
    ]


class ValidateOptions(Structure):
    c_name = "pippin_validate_options"
    _fields_ = [
        ("size", c_size_t),
        ("against", c_char_p),
        ("tokenizer", c_char_p),
        ("text", c_char_p),
        ("text_size", c_size_t),
        ("max_tokens", c_size_t),
        ("window", c_size_t),
        ("max_kl", c_double),
        ("min_top1", c_double),
        ("max_perplexity_ratio", c_double),
        ("max_weight_error", c_double),
        ("max_probability_difference", c_double),
        ("skip", POINTER(c_char_p)),
        ("skip_count", c_size_t),
        ("keep_report", c_bool),
        ("threads", c_int),
        ("math", c_int),
        ("progress", ValidateCallback),
        ("user", c_void_p),
        ("source", c_char_p),
        ("base", c_char_p),
        ("target", c_int),
    ]
