import Foundation
import Support

private let usage = """
    Answers a question with the Core ML language model of this release, greedily.

    Usage: Chat QUESTION

    COREML_PACKAGE  Another model: a package, or a folder of parts, with its tokenizer beside it.
    MAX_NEW_TOKENS  Ends the answer there. By default it may fill the context.
    PRINT_IDS=1     Prints the answer's token ids in place of its text.
    """

/// How the model's publisher wants it run.
private struct Settings {
    let stopIds: Set<Int>
    let repetitionPenalty: Float

    init(folder: URL, coder: any TextCoder) throws {
        let name = exists("generation_config.json", in: folder) ? "generation_config.json" : "config.json"
        let generation = try JSON(name, in: folder)
        let listed = (generation["eos_token_id"].items + [generation["eos_token_id"]]).compactMap(\.integer)
        let token = try JSON("tokenizer_config.json", in: folder)["eos_token"]
        let named = (token.string ?? token["content"].string).flatMap(coder.id(of:))
        stopIds = Set(listed + [named].compactMap { $0 })
        repetitionPenalty = Float(generation["repetition_penalty"].number ?? 1)
    }

    func choose(from scores: [Float], after ids: [Int]) throws -> Int {
        var logits = scores
        for id in ids { logits[id] = scores[id] > 0 ? scores[id] / repetitionPenalty : scores[id] * repetitionPenalty }
        guard let best = logits.max(), best.isFinite, !logits.contains(where: \.isNaN) else {
            throw Failure("the model gave a logit that is not finite")
        }
        return logits.firstIndex(of: best)!
    }
}

/// Prints what is new in a text that grows.
private struct Printer {
    private var shown = 0

    /// A character may take several tokens, so an unfinished one waits.
    mutating func show(_ text: String, final: Bool = false) {
        var scalars = text.unicodeScalars.dropFirst(shown)
        while !final && scalars.last == "\u{fffd}" { scalars.removeLast() }
        FileHandle.standardOutput.write(Data((String(scalars) + (final ? "\n" : "")).utf8))
        shown += scalars.count
    }
}

private func answer(_ question: String) async throws {
    let url = try findModel(at: modelLocation())
    let folder = url.pathExtension == "mlpackage" ? url.deletingLastPathComponent() : url
    let coder = try await loadTextCoder(from: folder)
    let settings = try Settings(folder: folder, coder: coder)
    let prompt = try coder.prompt(for: question)
    var model = try await loadModel(at: url)
    guard prompt.count < model.context else {
        throw Failure("the prompt has \(prompt.count) tokens, and the context only \(model.context)")
    }
    guard let limit = Int(setting("MAX_NEW_TOKENS") ?? "\(model.context)") else { throw Failure(usage) }
    let printsIds = setting("PRINT_IDS") == "1"

    var answer: [Int] = []
    var fed = 0
    var printer = Printer()
    while answer.count < min(limit, model.context - prompt.count) {
        let ids = prompt + answer
        let token = try settings.choose(from: model.feed(ids, from: fed), after: ids)
        if settings.stopIds.contains(token) { break }
        fed = ids.count
        answer.append(token)
        if !printsIds { printer.show(try coder.decode(answer)) }
    }
    printer.show(printsIds ? "\(answer)" : try coder.decode(answer), final: true)
}

@main
enum Chat {
    static func main() async {
        let arguments = CommandLine.arguments
        await runProgram {
            guard arguments.count == 2 else { throw Failure(usage) }
            try await answer(arguments[1])
        }
    }
}
