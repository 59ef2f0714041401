import Foundation
import Support

private let usage = """
    Answers typed questions with the Core ML decision model of this release.

    Usage: Decide REQUEST

    REQUEST is JSON, or a file of it:
    {"state": "I was charged twice.", "questions": {"upset": {"type": "noul", "instructions": "Are they upset?"}}}
    A fitted model knows its questions, so they may be left out.

    COREML_PACKAGE  Another model: a package with its tokenizer and settings beside it, or their folder.
    """

private func decide(_ given: String) async throws {
    let isJSON = given.drop(while: \.isWhitespace).hasPrefix("{")
    guard let data = isJSON ? Data(given.utf8) : FileManager.default.contents(atPath: given) else {
        throw Failure("the request is neither JSON nor a file of it\n\n\(usage)")
    }
    let request = try JSON(parsing: data)
    guard !request["state"].isNull else { throw Failure("a request needs a state") }
    let url = modelLocation()
    let folder = url.pathExtension == "mlpackage" ? url.deletingLastPathComponent() : url
    let coder = try await loadTextCoder(from: folder)
    let answers: JSON
    if exists("coreml_config.json", in: folder) {
        var decider = try await Decider(folder: folder)
        answers = try decider.ask(request, coder: coder)
    } else {
        answers = try await Fitted(at: url).ask(request, coder: coder)
    }
    print(JSON.object([("answers", answers)]).text())
}

@main
enum Decide {
    static func main() async {
        let arguments = CommandLine.arguments
        await runProgram {
            guard arguments.count == 2 else { throw Failure(usage) }
            try await decide(arguments[1])
        }
    }
}
