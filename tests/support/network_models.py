"""Four pretrained networks that are not chat models, converted by coremltools at fixed shapes."""

import numpy as np
from safetensors.numpy import load_file, save_file

REPOSITORIES = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "distilgpt2": "distilbert/distilgpt2",
    "resnet18": "timm/resnet18.a1_in1k",
    "whisper": "openai/whisper-tiny",
}
TOKENS, PADDING = 128, 16
TEXT = "The orchard lay on a slope above the river, and each autumn its apples went to market by boat. " * 8


def token_ids(name):
    from transformers import AutoTokenizer

    ids = AutoTokenizer.from_pretrained(REPOSITORIES[name])(TEXT)["input_ids"]
    return np.array([ids[:TOKENS]], np.int32)


def example(name):
    random = np.random.default_rng(0)
    if name == "minilm":
        mask = (np.arange(TOKENS) < TOKENS - PADDING).astype(np.int32)[None]
        return {"input_ids": token_ids(name), "attention_mask": mask}
    if name == "distilgpt2":
        return {"input_ids": token_ids(name)}
    if name == "resnet18":
        return {"image": random.standard_normal((1, 3, 224, 224), np.float32)}
    return {"mel": random.standard_normal((1, 80, 3000), np.float32) / 2}


def load(name):
    """In fp32. It takes the example's arrays in their order, and gives one tensor."""
    import torch

    repository = REPOSITORIES[name]
    if name == "resnet18":
        import timm

        return timm.create_model(f"hf_hub:{repository}", pretrained=True).eval()
    from transformers import AutoModel, AutoModelForCausalLM

    # The masks are made here, since the code that transformers has for that does not convert.
    class Sentences(torch.nn.Module):
        def forward(self, ids, mask):
            additive = (1 - mask[:, None, None, :].float()) * -1e4
            return self.model(ids, additive, torch.zeros_like(ids), self.positions).last_hidden_state

    class Causal(torch.nn.Module):
        def forward(self, ids):
            return self.model(ids, attention_mask=self.causal, position_ids=self.positions, use_cache=False).logits

    class Encoder(torch.nn.Module):
        def forward(self, mel):
            return self.model(mel).last_hidden_state

    network = {"minilm": Sentences, "distilgpt2": Causal, "whisper": Encoder}[name]()
    model = (AutoModelForCausalLM if name == "distilgpt2" else AutoModel).from_pretrained(repository, dtype="float32")
    network.model = model.encoder if name == "whisper" else model
    network.register_buffer("positions", torch.arange(TOKENS)[None])
    network.register_buffer("causal", torch.full((1, 1, TOKENS, TOKENS), -1e4).triu(1))
    return network.eval()


def arguments(name, folder):
    import torch

    arrays = load_file(folder / "input.safetensors")
    order = ["input_ids", "attention_mask"] if name == "minilm" else arrays
    return [torch.from_numpy(arrays[key]) for key in order]


def write(name, folder):
    """model.mlpackage, input.safetensors, and PyTorch's result as expected.safetensors."""
    import coremltools as ct
    import torch

    inputs, network = example(name), load(name)
    save_file(inputs, folder / "input.safetensors")
    with torch.no_grad():
        given = arguments(name, folder)
        save_file({"output": network(*given).contiguous().numpy()}, folder / "expected.safetensors")
        traced = torch.jit.trace(network, given, check_trace=False)
    ct.convert(
        traced,
        inputs=[ct.TensorType(key, array.shape, array.dtype.type) for key, array in inputs.items()],
        outputs=[ct.TensorType("output")],
        minimum_deployment_target=ct.target.iOS18,
        skip_model_load=True,
    ).save(str(folder / "model.mlpackage"))


def relative_error(folder, result_file):
    expected, result = load_file(folder / "expected.safetensors")["output"], load_file(result_file)["output"]
    assert result.shape == expected.shape
    return float(np.linalg.norm(result.astype(np.float64) - expected) / np.linalg.norm(expected.astype(np.float64)))


def converted(cached, name):
    return cached(f"network-{name}-1", lambda folder: write(name, folder))
