import Foundation
import Support

/// A model that reads the questions with the state, and gives a logit for each option.
struct Decider {
    private let config: JSON
    private let offsets: JSON
    private let compiled: CompiledPackage
    private var loaded: [String: Function] = [:]

    init(folder: URL) async throws {
        config = try JSON("coreml_config.json", in: folder)
        offsets = try JSON("score_bias.json", in: folder)["offsets"]
        guard let name = config["package"].string else { throw Failure("\(folder.path) holds no decision model") }
        compiled = try await CompiledPackage(folder.appendingPathComponent(name))
    }

    /// From the cheapest function that holds them all, or else in two halves.
    private mutating func score(_ prompts: [Prompt]) throws -> [Float] {
        let pack = Pack(prompts)
        for (name, _) in config["functions"].members.sorted(by: { $0.value.number ?? 0 < $1.value.number ?? 0 }) {
            guard let inputs = pack.inputs(for: name, config: config) else { continue }
            let function = try loaded[name] ?? Function(compiled, name: name)
            loaded[name] = function
            return Array(try function.call(inputs)["logits"].row().prefix(pack.optionCount))
        }
        guard prompts.count > 1 else {
            throw Failure(
                "no function holds a question of \(prompts[0].ids.count) tokens and \(pack.optionCount) options")
        }
        let half = prompts.count / 2
        return try score(Array(prompts[..<half])) + score(Array(prompts[half...]))
    }

    mutating func ask(_ request: JSON, coder: any TextCoder) throws -> JSON {
        let named = request["questions"].members
        guard !named.isEmpty else { throw Failure("a request needs questions") }
        let questions = try named.map { try Question($0.value) }
        var logits = try score(questions.map { try Prompt(state: request["state"], question: $0, coder: coder) })[...]
        var answers: [(key: String, value: JSON)] = []
        for (name, question) in zip(named.map(\.key), questions) {
            let bias = question.type == "score" ? offsets["\(question.options.count)"].items.compactMap(\.number) : []
            let temperature = config["temperature_by_type"][question.type].number ?? 1
            let own = question.options.indices.map { index in
                (Double(logits.removeFirst()) + (index < bias.count ? bias[index] : 0)) / temperature
            }
            answers.append((name, try question.answer(logits: own)))
        }
        return .object(answers)
    }
}
