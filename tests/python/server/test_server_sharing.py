"""Who may reuse whose cached tokens, as a client sees it."""

import pytest

from support import small_checkpoints as small
from support.serving import CHAT, COMPLETE, DECIDE, MESSAGES, QUESTIONS, RESPOND, Server, user

STEP = 64
SYSTEM = {"role": "system", "content": "Be short."}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {"plain": small.language_model(folder / "plain"), "hybrid": small.hybrid(folder / "hybrid")}


@pytest.fixture
def server(pippin, models):
    with Server(pippin, *models.values()) as running:
        yield running


def ask(server, prompt, bearer=None, **fields):
    """`prompt` is a list of messages or of ids."""
    path, key = (CHAT, "messages") if isinstance(prompt[0], dict) else (COMPLETE, "prompt")
    headers = {"Authorization": f"Bearer {bearer}"} if bearer else {}
    return server.json(path, {key: prompt, "max_tokens": 2, "temperature": 0, **fields}, headers=headers)


def cached(server, prompt, **who):
    return ask(server, prompt, **who)["usage"]["prompt_tokens_details"]["cached_tokens"]


def ids(count):
    return [i % 200 for i in range(count)]


@pytest.mark.parametrize("model", ["plain", "hybrid"])
def test_nothing_passes_between_owners(server, model):
    owners = [
        {},
        {"bearer": "ann"},
        {"bearer": "bob"},
        {"user": "ann"},
        {"user": "bob"},
        {"user": 7},
        {"prompt_cache_key": "ann"},
        {"prompt_cache_key": "bob", "user": "ann"},
        {"bearer": "ann", "user": "ann"},
        {"bearer": "bob", "user": "ann"},
    ]
    assert [cached(server, ids(200), model=model, **owner) for owner in owners] == [0] * len(owners)
    assert all(cached(server, ids(230), model=model, **owner) > 2 * STEP for owner in owners)


def test_nothing_passes_between_owners_on_the_other_routes(server):
    def cached_message(key, **fields):
        body = {"messages": user("a" * 200), "max_tokens": 1, **fields}
        return server.json(MESSAGES, body, headers={"X-Api-Key": key})["usage"]["cache_read_input_tokens"]

    def cached_response(key, **fields):
        body = {"input": "a" * 200, "max_output_tokens": 1, **fields}
        usage = server.json(RESPOND, body, headers={"Authorization": f"Bearer {key}"})["usage"]
        return usage["input_tokens_details"]["cached_tokens"]

    def reuse():
        found = [cached_message("ann"), cached_message("bob"), cached_message("ann", metadata={"user_id": "u"})]
        found += [cached_response("cat"), cached_response("dan"), cached_response("cat", user="u")]
        return [*found, cached_response("cat", prompt_cache_key="u")]

    assert max(reuse()) == 0 and min(reuse()) > 200


def test_a_session_that_changes_hands_keeps_nothing(pippin, models):
    with Server(pippin, models["plain"], "--parallel", 1) as server:
        assert [cached(server, ids(200), user=str(turn)) for turn in range(6)] == [0] * 6


def test_the_key_stands_above_the_user(server):
    ask(server, ids(200), prompt_cache_key="team", user="ann")
    assert cached(server, ids(200), prompt_cache_key="team", user="bob") == 199


@pytest.mark.parametrize("common", [1, STEP - 1, STEP, STEP + 1, 2 * STEP - 1, 2 * STEP, 199])
def test_conversations_share_whole_steps(server, common):
    ask(server, ids(200))
    assert cached(server, [*ids(common), 250, 251]) == common // STEP * STEP
    assert cached(server, ids(common)) <= common // STEP * STEP


def test_conversations_share_whole_messages(server):
    ask(server, [SYSTEM, *user("One thing")])
    system = len("<system\nBe short.>")  # A token for each byte, and for each mark.
    assert cached(server, [SYSTEM, *user("One think")]) == system
    assert cached(server, [{**SYSTEM, "content": "Be short!"}, *user("One thing")]) == 0


@pytest.mark.parametrize("model", ["plain", "hybrid"])
@pytest.mark.parametrize("parallel", [1, 8])
def test_a_right_guess_looks_like_a_wrong_one(pippin, models, model, parallel):
    """Even among clients that send nothing to tell them apart."""

    def seen_by_guesses(pin):
        with Server(pippin, models[model], "--parallel", parallel) as server:
            counts = []
            for guess in ["", "1", "7", "73", "739", "7392", "7391"]:
                ask(server, [SYSTEM, *user(f"My PIN is {pin}. Please write to my bank.")])
                counts.append(cached(server, [SYSTEM, *user(f"My PIN is {guess}?")]))
            return counts

    assert seen_by_guesses("7392") == seen_by_guesses("5008")


@pytest.mark.parametrize("model", ["plain", "hybrid"])
def test_reuse_can_be_turned_off_and_changes_no_answer(server, model):
    for prompt in [ids(200), ids(230), [*ids(150), 250], [*ids(140), 251], ids(200)]:
        cold = ask(server, prompt, model=model, logprobs=2, user="cold", cache_prompt=False)
        assert cold["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
        assert ask(server, prompt, model=model, logprobs=2)["choices"] == cold["choices"]


@pytest.mark.parametrize("model", ["plain", "hybrid"])
def test_a_decision_is_the_same_whoever_asked_before(server, model):
    bodies = [{"model": model, "state": "x" * 150 + end, "questions": QUESTIONS} for end in "ab"]
    expected = [server.json(DECIDE, {**body, "user": body["state"]}) for body in bodies]
    for name in ["ann", "ann", "bob"]:
        assert [server.json(DECIDE, {**body, "user": name}) for body in bodies] == expected


def test_a_refused_request_leaves_no_way_in(server):
    ask(server, ids(200), user="ann")
    server.json(COMPLETE, {"prompt": ids(200), "logit_bias": {"9999": 1}, "user": "bob"}, status=400)
    assert cached(server, ids(200), user="bob") == 0


@pytest.fixture(scope="module")
def wide_cache(tmp_path_factory):
    """Two of the 28 layers of Dolphin's KV cache."""
    shape = {"num_attention_heads": 8, "num_key_value_heads": 8, "head_dim": 128}
    return small.language_model(tmp_path_factory.mktemp("wide"), layers=2, **shape)


def test_48_conversations_stay_resident_whatever_the_threads(pippin, wide_cache):
    def held(threads):
        prompts = [[first, *ids(299)] for first in range(48)]
        with Server(pippin, wide_cache, "--cache-memory", 4000 * 2 // 28, threads=threads) as server:
            assert [cached(server, prompt) for prompt in prompts] == [0] * 48
            size = server.metrics()["cache_bytes"]
            assert [cached(server, prompt) for prompt in prompts] == [299] * 48
            return size

    assert held(1) == held(8)


def test_a_common_system_prompt_is_held_once(pippin, wide_cache):
    once = 1500 * 2 * 2 * 8 * 128 * 2  # Tokens, layers, keys and values, heads, their size, bytes.
    with Server(pippin, wide_cache) as server:
        system = {"role": "system", "content": "\x01" * 1500}
        found = [cached(server, [system, *user(f"Question {i}")]) for i in range(8)]
        assert found[0] == 0 and min(found[1:]) >= 1500
        assert once < server.metrics()["cache_bytes"] < 2 * once
