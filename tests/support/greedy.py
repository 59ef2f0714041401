"""Greedy generation by transformers, as an oracle."""

NEW_TOKENS = 24


def expected_from(folder, lm, messages, stateful=True, **settings):
    from transformers import AutoTokenizer, DynamicCache

    class HalfCache(DynamicCache):
        """Core ML's states are fp16, which is enough to decide a near tie."""

        def update(self, key, value, *args, **kwargs):
            return super().update(key.half().float(), value.half().float(), *args, **kwargs)

    if stateful:
        settings["past_key_values"] = HalfCache()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    prompt = inputs["input_ids"][0].tolist()
    output = lm.generate(inputs["input_ids"], max_new_tokens=NEW_TOKENS, do_sample=False, **settings)
    tokens = output[0, len(prompt) :].tolist()
    stop_ids = settings.get("eos_token_id", [tokenizer.eos_token_id])
    stopped = tokens[-1] in stop_ids
    tokens = tokens[:-1] if stopped else tokens
    return {
        "prompt_tokens": prompt,
        "tokens": tokens,
        "text": tokenizer.decode(tokens, skip_special_tokens=True),
        "finish_reason": "stop" if stopped else "length",
    }
