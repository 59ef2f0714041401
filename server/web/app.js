// Text from the user, the model or the server is only ever added as text nodes, never as markup.
import { element, markdown } from "./markdown.js";

const $ = (id) => document.getElementById(id);

// Wraps an event handler, so that its failure is shown.
const reporting = (handler) => async (event) => {
  event?.preventDefault();
  $("problem").hidden = true;
  try {
    await handler();
  } catch (error) {
    $("problem").textContent = error.message;
    $("problem").hidden = false;
  }
};

async function call(path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  if ($("key").value) headers.Authorization = `Bearer ${$("key").value}`;
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
  $("key-form").hidden = response.status !== 401;
  if (response.ok) return response;
  if (response.status === 401) {
    $("key").focus();
    throw new Error($("key").value ? "That key was refused." : "Enter the API key to go on.");
  }
  const reply = await response.json().catch(() => ({}));
  throw new Error(reply.error?.message ?? `HTTP ${response.status}`);
}

// ---- Tabs

const tabs = [...document.querySelectorAll("[role=tab]")];

function show(chosen) {
  for (const tab of tabs) {
    tab.setAttribute("aria-selected", tab === chosen);
    tab.tabIndex = tab === chosen ? 0 : -1;
    $(tab.getAttribute("aria-controls")).hidden = tab !== chosen;
  }
}

for (const tab of tabs) {
  tab.onclick = () => show(tab);
  tab.onkeydown = (event) => {
    const usable = tabs.filter((other) => !other.disabled);
    const at = usable.indexOf(tab);
    const to = { ArrowLeft: at - 1, ArrowRight: (at + 1) % usable.length, Home: 0, End: -1 }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    show(usable.at(to));
    usable.at(to).focus();
  };
}

// ---- Chat

let history = [];
let awaited = []; // The calls that have no result yet. The next messages are their results.
let running = null; // The AbortController of the answer under way.

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const blocks = (rest + part.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      if (block === "data: [DONE]") return;
      const event = JSON.parse(block.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
  throw new Error("The answer was cut off.");
}

function speeds({ usage, timings }) {
  const cached = usage.prompt_tokens_details.cached_tokens;
  const rate = (tokens, seconds) => (tokens > 0 && seconds > 0 ? ` at ${(tokens / seconds).toFixed(0)} tokens/s` : "");
  return [
    `${usage.completion_tokens} tokens${rate(usage.completion_tokens - 1, timings.decode_seconds)}`,
    `first after ${timings.first_token_seconds.toFixed(2)} s`,
    `prompt of ${usage.prompt_tokens} (${cached} cached)${rate(usage.prompt_tokens - cached, timings.prefill_seconds)}`,
  ].join(" · ");
}

function jsonSetting(id, name) {
  try {
    return $(id).value.trim() ? JSON.parse($(id).value) : undefined;
  } catch (error) {
    throw new Error(`${name}: ${error.message}`);
  }
}

function chatRequest(messages) {
  const schema = jsonSetting("schema", "The schema is not JSON");
  const number = (id) => ($(id).value === "" ? undefined : Number($(id).value));
  const system = $("system").value ? [{ role: "system", content: $("system").value }] : [];
  return {
    model: $("model").value,
    messages: [...system, ...messages],
    temperature: number("temperature"),
    max_completion_tokens: number("max-tokens"),
    response_format: schema === undefined ? undefined : { type: "json_schema", json_schema: { name: "answer", schema } },
    tools: jsonSetting("tools", "The tools are not JSON"),
    stream: true,
    stream_options: { include_usage: true },
  };
}

const scrollToEnd = () => scrollTo(0, document.body.scrollHeight);

function addCall(node, reply, { index, id, function: { name, arguments: piece } }) {
  if (name) {
    reply.tool_calls[index] = { id, type: "function", function: { name, arguments: "" } };
    node.append(element("div", "call", element("span", "", name), element("pre")));
  }
  reply.tool_calls[index].function.arguments += piece;
  node.children[index].lastChild.append(piece);
}

// Fills in `reply` as it comes, and returns the reason for its end.
async function showAnswer(response, node, reply, isJson) {
  const [thinking, text, calls, note] = node.children;
  let finish;
  for await (const event of events(response)) {
    const following = innerHeight + scrollY >= document.body.scrollHeight - 40;
    const { delta, finish_reason } = event.choices[0] ?? {};
    if (delta?.content) {
      reply.content += delta.content;
      text.replaceChildren(...(isJson ? [element("pre", "", reply.content)] : markdown(reply.content)));
    }
    if (delta?.reasoning_content) {
      thinking.hidden = false;
      thinking.lastChild.append(delta.reasoning_content);
    }
    for (const call of delta?.tool_calls ?? []) addCall(calls, reply, call);
    finish ??= finish_reason;
    note.textContent = event.usage ? speeds(event) + (finish === "length" ? " · at the limit" : "") : "Writing…";
    if (following) scrollToEnd();
  }
  return finish;
}

function awaitResults(calls) {
  awaited = calls;
  const call = calls[0]?.function;
  $("prompt").placeholder = call ? `The result of ${call.name} ${call.arguments}` : "Write a message";
}

async function ask(turns) {
  const request = chatRequest(turns);
  const thinking = element("details", "", element("summary", "", "Reasoning"), element("p"));
  const note = element("p", "note", "Reading…");
  const answer = element("div", "message assistant", thinking, element("div", "content"), element("div"), note);
  const reply = { role: "assistant", content: "", tool_calls: [] };
  thinking.hidden = answer.ariaBusy = true;
  $("messages").append(answer);
  $("send").textContent = "Stop";
  scrollToEnd();
  running = new AbortController();
  let finish;
  try {
    const response = await call("v1/chat/completions", request, running.signal);
    finish = await showAnswer(response, answer, reply, request.response_format);
  } catch (error) {
    note.textContent = "Stopped";
    if (error.name !== "AbortError") {
      answer.remove();
      throw error;
    }
  } finally {
    running = null;
    answer.ariaBusy = false;
    $("send").textContent = "Send";
  }
  if (finish !== "tool_calls") reply.tool_calls = [];
  turns.push(reply);
  awaitResults(reply.tool_calls);
}

async function send() {
  if (running) return running.abort();
  const content = $("prompt").value;
  if (!content.trim()) return;
  const turns = history; // "New chat" may replace it meanwhile.
  const [call, ...others] = awaited;
  const question = element("div", call ? "message user result" : "message user", element("p", "", content));
  turns.push(call ? { role: "tool", tool_call_id: call.id, content } : { role: "user", content });
  $("messages").append(question);
  $("prompt").value = "";
  if (others.length) return awaitResults(others);
  try {
    await ask(turns);
  } catch (error) {
    turns.pop();
    question.remove();
    $("prompt").value ||= content;
    throw error;
  }
}

$("chat-form").onsubmit = reporting(send);
$("prompt").onkeydown = (event) => {
  if (event.key === "Escape") running?.abort();
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!running) $("chat-form").requestSubmit();
};
$("clear").onclick = () => {
  running?.abort();
  history = [];
  awaitResults([]);
  $("messages").replaceChildren();
  $("prompt").focus();
};

// ---- Decisions

const CRITERIA_LABELS = { choice: "Options, one a line: name, or name: description", score: "Levels, one a line, lowest first" };

function addQuestion(instructions = "", type = "choice", criteria = "") {
  const card = $("question").content.firstElementChild.cloneNode(true);
  const find = (selector) => card.querySelector(selector);
  find(".instructions").value = instructions;
  find("textarea").value = criteria;
  find(".type").value = type;
  find(".type").onchange = () => {
    const label = CRITERIA_LABELS[find(".type").value];
    find(".criteria").hidden = !label;
    find(".criteria span").textContent = label;
  };
  find(".type").onchange();
  find(".remove").onclick = () => {
    card.remove();
    $("add").focus();
  };
  card.oninput = () => find(".answer").replaceChildren();
  $("questions").append(card);
  return card;
}

function readQuestion(card) {
  const question = { type: card.querySelector(".type").value, instructions: card.querySelector(".instructions").value };
  const lines = card.querySelector("textarea").value.split("\n").map((line) => line.trim()).filter(Boolean);
  const option = (line) => line.match(/^(.+?):\s+(.+)$/)?.slice(1) ?? [line, null];
  if (question.type === "choice") question.criteria = Object.fromEntries(lines.map(option));
  if (question.type === "score") question.criteria = lines;
  return question;
}

function bar(label, probability, best) {
  const fill = element("div", "fill");
  fill.style.width = `${100 * probability}%`;
  const percent = element("span", "", `${(100 * probability).toFixed(1)}%`);
  return element("div", best ? "bar best" : "bar", element("span", "", label), element("div", "track", fill), percent);
}

function showDecision(card, answer) {
  const rows = answer.type === "noul"
    ? [["Yes", answer.noul], ["No", 1 - answer.noul]]
    : Object.entries(answer.probabilities).map(([key, p]) => [answer.legend?.[key] ?? key, p]);
  const most = Math.max(...rows.map(([, p]) => p));
  const nodes = rows.map(([label, p]) => bar(label, p, p === most));
  const score = answer.type === "score" ? `Score ${answer.score.toFixed(2)} of ${rows.length - 1} · ` : "";
  if (answer.type !== "noul") nodes.push(element("p", "note", `${score}Confidence ${answer.confidence.toFixed(2)}`));
  card.querySelector(".answer").replaceChildren(...nodes);
}

async function decide() {
  const cards = [...$("questions").children];
  const questions = Object.fromEntries(cards.map((card, i) => [i + 1, readQuestion(card)]));
  const began = performance.now();
  $("ask").disabled = true;
  $("decide-status").textContent = "Deciding…";
  try {
    const reply = await (await call("v1/systemone", { model: $("model").value, state: $("state").value, questions })).json();
    cards.forEach((card, i) => showDecision(card, reply.answers[i + 1]));
    const seconds = (performance.now() - began) / 1000;
    $("decide-status").textContent = `${seconds.toFixed(2)} s`;
  } catch (error) {
    $("decide-status").textContent = "";
    throw error;
  } finally {
    $("ask").disabled = false;
  }
}

function clearDecisions() {
  for (const answer of document.querySelectorAll(".answer")) answer.replaceChildren();
  $("decide-status").textContent = "";
}

$("decide-form").onsubmit = reporting(decide);
$("state").oninput = clearDecisions;
$("add").onclick = () => addQuestion().querySelector("input").focus();
addQuestion("Which team should handle this?", "choice", "billing: Invoices and payments\nsupport: Faults in the product\nsales: New orders");
addQuestion("Is this urgent?", "noul");

// ---- The model

function shapeText({ shape = [], lower, upper }) {
  const size = (n) => (n < 0 ? "?" : n);
  const axis = (n, i) => (lower && upper && lower[i] !== upper[i] ? `${size(lower[i])}…${size(upper[i])}` : size(n));
  return shape.map(axis).join(" × ") || "not described";
}

function functionCard(entry) {
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const rows = ["input", "state", "output"].flatMap((kind) =>
    entry[`${kind}s`].map((feature) => row("td", [kind, feature.name, feature.dtype, shapeText(feature)])));
  const head = element("thead", "", row("th", ["Kind", "Name", "Type", "Shape"]));
  const table = element("table", "", head, element("tbody", "", ...rows));
  return element("div", "card", element("h2", "", `Function ${entry.name}`), table);
}

async function loadModel() {
  const model = await (await call(`v1/models/${encodeURIComponent($("model").value)}`)).json();
  const facts = {
    Name: model.id,
    Kind: `${model.kind} ${model.format}`,
    Context: model.context_length && `${model.context_length.toLocaleString("en")} tokens`,
    "A full cache": model.state_bytes && `${(model.state_bytes / 1e6).toFixed(1)} MB`,
    Kernels: model.kernels,
    Threads: model.threads,
  };
  const fact = ([name, value]) => element("div", "", element("dt", "", name), element("dd", "", value));
  $("facts").replaceChildren(...Object.entries(facts).filter(([, value]) => value).map(fact));
  $("functions").replaceChildren(...model.functions.map(functionCard));
  clearDecisions();
  $("tab-chat").disabled = model.kind !== "chat";
  const selected = tabs.find((tab) => tab.ariaSelected === "true" && !tab.disabled);
  show(selected ?? tabs.find((tab) => !tab.disabled));
}

async function loadModels() {
  const { data } = await (await call("v1/models")).json();
  $("model").replaceChildren(...data.map((model) => new Option(model.id, model.id)));
  await loadModel();
  $("prompt").focus();
}

$("model").onchange = reporting(loadModel);
$("key-form").onsubmit = reporting(loadModels);
reporting(loadModels)();
