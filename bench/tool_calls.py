"""How many of 40 simple requests a model answers with the right tool calls, through OpenAI's client and `pippin serve`.

A request is right if the calls and their arguments are the expected ones, apart from order and letter case, or if
none is expected and the answer is text. Decoding is greedy. A model wrote the requests and their answers.
"""

import argparse
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import openai

from server import HOST, serving

Call = tuple[str, dict[str, Any]]


def tool(name: str, description: str, **properties: tuple[str, str]) -> Any:
    schemas = {key: {"type": kind, "description": text} for key, (kind, text) in properties.items()}
    parameters = {"type": "object", "properties": schemas, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


TOOLS = [
    tool("get_weather", "Get the current weather in a city.", city=("string", "The city's name")),
    tool("set_timer", "Start a countdown timer.", minutes=("integer", "How long it runs")),
    tool("get_stock_price", "Get the latest price of a stock.", symbol=("string", "The ticker symbol")),
    tool("send_message", "Send a text message.", to=("string", "The contact's name"), text=("string", "What to say")),
    tool("set_light", "Turn a room's light on or off.", room=("string", "The room"), on=("boolean", "True for on")),
]


def weather(*cities: str) -> list[Call]:
    return [("get_weather", {"city": city}) for city in cities]


def timer(minutes: int) -> list[Call]:
    return [("set_timer", {"minutes": minutes})]


def stock(*symbols: str) -> list[Call]:
    return [("get_stock_price", {"symbol": symbol}) for symbol in symbols]


def message(to: str, text: str) -> list[Call]:
    return [("send_message", {"to": to, "text": text})]


def light(room: str, on: bool) -> list[Call]:
    return [("set_light", {"room": room, "on": on})]


REQUESTS: dict[str, list[Call]] = {
    "What's the weather in Paris?": weather("Paris"),
    "Is it raining in Tokyo right now?": weather("Tokyo"),
    "How hot is it in Cairo today?": weather("Cairo"),
    "Tell me the weather for Buenos Aires.": weather("Buenos Aires"),
    "Do I need an umbrella in Dublin?": weather("Dublin"),
    "weather nairobi": weather("Nairobi"),
    "Set a timer for 10 minutes.": timer(10),
    "Start a 45 minute timer, please.": timer(45),
    "I need a countdown of three minutes for my tea.": timer(3),
    "Set a timer for half an hour.": timer(30),
    "Time my pasta: 12 minutes.": timer(12),
    "What is the price of AAPL?": stock("AAPL"),
    "How is MSFT trading today?": stock("MSFT"),
    "Look up the stock NVDA.": stock("NVDA"),
    "How much is a share of Tesla?": stock("TSLA"),
    "Give me a quote for IBM.": stock("IBM"),
    'Send Anna the message "I am on my way".': message("Anna", "I am on my way"),
    'Text "Happy birthday" to Tom.': message("Tom", "Happy birthday"),
    "Message Priya: the meeting is at noon": message("Priya", "the meeting is at noon"),
    'Please tell Omar "call me" by text.': message("Omar", "call me"),
    "Turn on the light in the kitchen.": light("kitchen", True),
    "Switch off the bedroom light.": light("bedroom", False),
    "Lights on in the garage, please.": light("garage", True),
    "Can you turn the office light off?": light("office", False),
    "It is dark in the hallway. Put the light on.": light("hallway", True),
    "What's the weather in Oslo and in Madrid?": weather("Oslo", "Madrid"),
    "Get the prices of AMZN and GOOG.": stock("AMZN", "GOOG"),
    "Set a timer for 5 minutes and turn off the kitchen light.": timer(5) + light("kitchen", False),
    "Check the weather in Lima and the price of INTC.": weather("Lima") + stock("INTC"),
    "Turn on the lights in the bathroom and the attic.": light("bathroom", True) + light("attic", True),
    "Hello!": [],
    "What is the capital of Italy?": [],
    "Who wrote Hamlet?": [],
    "Tell me a short joke.": [],
    "Thanks, that is all for today.": [],
    "What is 7 times 8?": [],
    "How do you say 'good morning' in Spanish?": [],
    "Name three primary colours.": [],
    "Why is the sky blue?": [],
    "Write one sentence about cats.": [],
}


def spelled(calls: list[Call]) -> list[str]:
    return sorted(json.dumps(call, sort_keys=True).lower() for call in calls)


def mistake(client: openai.OpenAI, request: str) -> str | None:
    reply = client.chat.completions.create(
        model="any", messages=[{"role": "user", "content": request}], tools=TOOLS, temperature=0, max_tokens=96
    )
    choice = reply.choices[0]
    made = [call.function for call in choice.message.tool_calls or [] if call.type == "function"]
    if made and choice.finish_reason != "tool_calls":
        return "a call that was cut off"
    calls = [(call.name, json.loads(call.arguments)) for call in made]
    if spelled(calls) == spelled(REQUESTS[request]) and (calls or choice.message.content):
        return None
    return json.dumps(calls or choice.message.content)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pippin", type=Path, default=Path("build/pippin"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--first", type=int, help="only so many requests")
    given = parser.parse_args()
    os.environ["no_proxy"] = HOST
    requests = list(REQUESTS)[: given.first]
    with (
        serving(given.pippin, "serve", given.model, "--threads", given.threads) as server,
        ThreadPoolExecutor(8) as pool,
    ):
        client = openai.OpenAI(base_url=f"http://{HOST}:{server.port}/v1", api_key="any", max_retries=0)
        found = zip(requests, pool.map(lambda request: mistake(client, request), requests), strict=True)
        wrong = {request: answer for request, answer in found if answer}
    print(
        f"{Path(given.model).name} is right about tools in {len(requests) - len(wrong)} of {len(requests)} requests.\n"
    )
    for request, answer in wrong.items():
        print(f"- `{request}` got `{answer}`.")


if __name__ == "__main__":
    main()
