// Markdown as elements and text nodes. Nothing is ever parsed as HTML, and no image is fetched.
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

const MAX_DEPTH = 12; // Deeper quotes and lists stay text.
// Spans have bounds, so that a long run of marks takes linear time.
const SPAN = new RegExp([
  /\\(?<escaped>[!-/:-@[-`{-~])/,
  /(?<ticks>`{1,3})(?<code>[^`].{0,999}?)\k<ticks>/,
  /\*\*(?<strong>\S(?:.{0,999}?\S)??)\*\*(?!\*)/,
  /~~(?<del>\S(?:.{0,999}?\S)??)~~/,
  /(?<![\p{L}\p{N}])(?<mark>[*_])(?<em>[^\s*_](?:.{0,999}?\S)??)\k<mark>(?![\p{L}\p{N}])/u,
  /!?\[(?<label>[^\]]{1,300})\]\((?<url>https?:\/\/[^\s)]{1,2000})\)/,
].map((pattern) => pattern.source).join("|"), "gu");

function spans(text) {
  const nodes = [];
  let at = 0;
  for (const match of text.matchAll(SPAN)) {
    const { escaped, code, label, url } = match.groups;
    const tag = ["strong", "del", "em"].find((name) => match.groups[name]);
    const node = tag ? element(tag, "", ...spans(match.groups[tag]))
      : code ? element("code", "", code)
      : url ? Object.assign(element("a", "", label), { href: url, title: url, target: "_blank", rel: "noreferrer" })
      : escaped;
    nodes.push(text.slice(at, match.index), node);
    at = match.index + match[0].length;
  }
  return [...nodes, text.slice(at)];
}

const FENCE = /^\s*(`{3,}|~{3,})[^`]*$/;
const HEADING = /^(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])( *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( {0,3})(?:[-*+]|(\d{1,9})[.)]) +/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[ |:-]+$/;

function takeWhile(lines, test) {
  const end = lines.findIndex((line, i) => !test(line, i));
  return lines.splice(0, end < 0 ? lines.length : end);
}

function code(lines) {
  const fence = lines.shift().match(FENCE)[1];
  const inside = takeWhile(lines, (line) => !line.trim().startsWith(fence));
  lines.shift();
  return element("pre", "", element("code", "", inside.join("\n")));
}

function list(lines, depth) {
  const number = lines[0].match(ITEM)[2];
  const node = number ? Object.assign(element("ol"), { start: number }) : element("ul");
  for (let match; (match = lines[0]?.match(ITEM)) && !match[2] === !number; ) {
    const first = lines.shift().slice(match[0].length);
    const indent = (line) => line.search(/\S/);
    const rest = takeWhile(lines, (line) => indent(line) < 0 || indent(line) > match[1].length);
    const inside = rest.map((line) => line.slice(Math.min(indent(line), match[0].length)));
    node.append(element("li", "", ...blocks([first, ...inside], depth + 1)));
  }
  return node;
}

function table(lines) {
  const cells = (line) => line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/);
  const row = (tag, line) => element("tr", "", ...cells(line).map((cell) => element(tag, "", ...spans(cell.trim()))));
  const [head, , ...body] = takeWhile(lines, (line) => line.includes("|"));
  return element("table", "", row("th", head), ...body.map((line) => row("td", line)));
}

// Takes one block off `lines`.
function block(lines, depth) {
  const line = lines[0];
  if (FENCE.test(line)) return code(lines);
  if (HEADING.test(line)) {
    const [, level, text] = lines.shift().match(HEADING);
    return element(`h${Math.min(level.length + 1, 6)}`, "", ...spans(text));
  }
  if (RULE.test(line)) return lines.shift() && element("hr");
  if (QUOTE.test(line) && depth < MAX_DEPTH) {
    const inside = takeWhile(lines, (other) => QUOTE.test(other)).map((other) => other.replace(QUOTE, ""));
    return element("blockquote", "", ...blocks(inside, depth + 1));
  }
  if (ITEM.test(line) && depth < MAX_DEPTH) return list(lines, depth);
  const opensTable = (i) => lines[i].includes("|") && TABLE_RULE.test(lines[i + 1] ?? "");
  if (opensTable(0)) return table(lines);
  const ends = (other, i) => !other.trim() || opensTable(i) || [FENCE, HEADING, RULE, QUOTE, ITEM].some((kind) => kind.test(other));
  return element("p", "", ...spans(takeWhile(lines, (other, i) => !i || !ends(other, i)).join("\n")));
}

function blocks(lines, depth) {
  const nodes = [];
  while (lines.length) {
    if (lines[0].trim()) nodes.push(block(lines, depth));
    else lines.shift();
  }
  return nodes;
}

export const markdown = (text) => blocks(text.split(/\r?\n/), 0);
